//! Accelerator memory: CUDA, HIP, Level Zero and OpenCL.
//!
//! [`entry`] puts a wrapper in front of each function in the tables of [`apis`]. The wrapper hands its
//! [`Request`](request::Request) to the row's rule, which says what the call means. Every rule ends in the
//! same few steps of [`request`], and those keep the [`allocations`]. What frameworks carve out of those are the [`tensors`].

mod allocations;
mod apis;
mod devices;
mod entry;
mod owners;
mod request;
mod tensors;
pub mod xla;

pub use allocations::DeviceAllocations;
pub use entry::{driver_in, notice_first_libraries, notice_libraries, unwrapped};
pub use tensors::Tensors;
