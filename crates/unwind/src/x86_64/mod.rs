//! What unwinding needs to know about x86-64.

mod registers;
mod return_site;
mod rule;

pub use registers::Registers;
pub use rule::Rule;
