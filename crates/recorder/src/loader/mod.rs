//! What the dynamic loader has loaded, found without calling anything that allocates or locks.

pub mod bootstrap;
mod directory;
mod functions;
mod list;
mod next;
mod object;
mod patching;
mod symbols;
mod unloading;

pub use directory::notice_loads;
pub use functions::Real;
pub use list::{first_definition, for_each_new_object, is_adding, with_list_locked};
pub use next::{CXX_RUNTIMES, runtime};
pub use object::{AddressRange, Object, executed_path};
pub use patching::{rebind, redirect};
pub use symbols::{Definition, LinkMap, SymbolTable, hook_address, link_maps, symbol_hash};
pub use unloading::{notice_free, unload_count, watch};
