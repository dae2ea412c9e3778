//! Tests of the `memline` command, on real programs that they build from source.

mod accelerators;
mod accuracy;
mod architecture;
mod cases;
mod confinement;
mod containers;
mod damage;
mod footprint;
mod frames;
mod gate;
mod help;
mod jobs;
mod library;
mod manual;
mod mappings;
mod names;
mod passthrough;
mod pictures;
mod processes;
mod profiles;
mod reports;
mod sampled;
mod sdk;
mod stacks;
mod support;
mod testkit;
