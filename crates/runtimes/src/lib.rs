//! What memline knows of the languages' runtimes, MPI and GPU drivers. Reports, budgets and the recorder's assertions all go by it.

#![no_std]
#![forbid(unsafe_code)]

pub mod builtin_suppressions;
mod frames;
pub mod frameworks;
pub mod libraries;
pub mod python;

pub use frames::*;
