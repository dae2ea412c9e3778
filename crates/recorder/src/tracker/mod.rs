//! The core: counts each block of each allocator at its site, in the live file.
//!
//! A call takes its thread's [`ThreadState`](thread_state::ThreadState). [`record`] finds the call's site through
//! [`stacks`] and [`sites`], and changes that thread's row for the site and the allocator's [`gauge`]. The heap's live
//! blocks are in the [`index`]. The layers above are reached only through the traits of [`layers`].

pub mod allocator;
pub mod environment;
pub mod exec_target;
mod gauge;
pub mod give_way;
pub mod index;
pub mod keyed;
mod layers;
pub mod live;
pub mod memory;
pub mod process;
pub mod record;
mod registry;
mod rows;
pub mod sampler;
mod sites;
pub mod stacks;
pub mod tables;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
pub mod thread;
pub mod thread_state;
pub mod threads;

pub use self::layers::{AllocationEvent, ObserverTags, Observers, Resources, Sources};
pub use self::rows::{add, site_of};
