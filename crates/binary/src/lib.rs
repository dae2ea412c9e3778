//! ELF and DWARF: finds the debug information of a module and names its addresses.
//!
//! A [`Locator`] turns a [`ModuleIdentity`] into [`Symbols`], which turn addresses into [`Frame`]s.
//! [`Calls`] says where its calls and jumps lead.
//! Every file is checked against the identity first, because a wrong name is worse than none.

#![deny(unsafe_code)]

mod allocators;
mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
pub mod frames;
mod identity;
mod locator;
#[allow(unsafe_code)]
mod mapping;
mod notes;
mod search_path;
pub mod spelling;
mod symbol_table;
mod symbols;

pub use allocators::*;
pub use frames::calls::{Callee, Calls, DynamicSymbols, Exits, Jump};
pub use identity::{FileStamp, ModuleIdentity, OpenError};
pub use locator::Locator;
pub use symbols::{Called, Detail, Frame, Location, OtherNames, Symbols};
