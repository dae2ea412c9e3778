//! Accelerator memory: on PoCL, the real loaders and NVIDIA's own libraries, and on stand-ins for the drivers.

mod doctor;
mod entry;
mod known_answers;
pub mod lab;
mod reports;
mod sdk;
pub mod tensors;
