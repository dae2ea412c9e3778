//! The recorder's aarch64 code.

mod abi;
mod cpu;
mod detours;
mod signals;
mod stubs;
mod tls;

pub use abi::*;
pub use cpu::*;
pub use detours::*;
pub use signals::*;
pub(crate) use stubs::*;
pub(crate) use tls::*;
