//! What the dynamic loader has loaded, found without calling anything that allocates or locks.

pub mod binding;
pub mod bootstrap;
pub mod deep_binding;
mod directory;
mod functions;
mod interposition;
mod list;
mod object;
mod patching;
mod probes;
mod symbols;
mod unloading;
pub mod watched_frees;

pub use directory::notice_loads;
pub use functions::Real;
pub use interposition::{
    CXX_RUNTIMES, has_unseen_malloc, is_looking_up, is_plain_call, malloc_allocator, notice_patch, runtime,
};
pub use list::{
    first_definition, first_load_count, for_each_new_object, is_adding, is_consistent, with_list_locked,
    with_new_objects,
};
pub use object::{AddressRange, Object, executed_path, initial_stack_pointer, is_glibc_at_least};
pub use patching::{for_each_import, rebind, redirect, write_jumps};
pub use probes::{is_malloc_ours, is_mmap_overwritten, refuses_heap, refusing_heap};
pub use symbols::{Definition, LinkMap, SymbolTable, hook_address, link_maps, own_map, symbol_hash};
pub use unloading::{note_unload, notice_free, unload_count, watch};
