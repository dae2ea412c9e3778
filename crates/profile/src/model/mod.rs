//! The stored model. Each type is a Protocol Buffers message, and its field numbers are the file format:
//! a number is never reused or given another meaning.

mod breakdown;
mod devices;
mod holdings;
mod image;
mod launcher;
mod leaks;
mod ledger;
mod names;
mod nodes;
mod observed;
mod paths;
mod regions;
mod resident;
mod run;
mod site_table;
mod sites;
mod stacks;
mod timeline;
mod varints;

pub use breakdown::{HeapBreakdown, SizeClass, ThreadHeap};
pub use devices::*;
pub use holdings::*;
pub use image::*;
pub use launcher::*;
pub use leaks::*;
pub use ledger::*;
pub use memline_ids::{Id, IdVec};
pub use memline_layout::{FrameId, ModuleId, NodeId, SiteId};
pub use names::*;
pub use observed::*;
pub use paths::{PathId, Paths};
pub use regions::*;
pub use resident::*;
pub use run::*;
pub use site_table::*;
pub use sites::*;
pub use stacks::*;
pub use timeline::*;
