//! The recorder's aarch64 code.

mod abi;
mod cpu;
mod stubs;
mod tls;

pub use abi::*;
pub use cpu::*;
pub(crate) use stubs::*;
pub(crate) use tls::*;
