//! What unwinding needs to know about aarch64.

mod registers;
mod return_site;
mod rule;

pub use registers::Registers;
pub use rule::Rule;
