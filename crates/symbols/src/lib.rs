//! The symbolizer: finds the debug information of a module and names its addresses.
//!
//! A [`Locator`] turns a [`ModuleIdentity`] into [`Symbols`], which turn addresses into [`Frame`]s.
//! Every file is checked against the identity first, because a wrong name is worse than none.

#![deny(unsafe_code)]

mod allocators;
mod compiler;
mod debuginfod;
pub mod demangle;
mod dwarf;
pub mod elf;
mod identity;
mod locator;
#[allow(unsafe_code)]
mod mapping;
mod notes;
mod search_path;
pub mod spelling;
mod symbol_table;
mod symbols;
mod thunk;

pub use allocators::*;
pub use compiler::has_rust;
pub use elf::{FileStamp, OpenError};
pub use identity::ModuleIdentity;
pub use locator::Locator;
pub use symbols::{Called, Detail, Frame, Location, OtherNames, Symbols};
