//! The stored model. Each type is a Protocol Buffers message, and its field numbers are the file format:
//! a number is never reused or given another meaning.

mod devices;
mod id_vec;
mod image;
mod launcher;
mod ledger;
mod names;
mod observed;
mod regions;
mod resident;
mod run;
mod site_table;
mod sites;
mod stacks;
mod timeline;
mod varints;

pub use devices::*;
pub use id_vec::*;
pub use image::*;
pub use launcher::*;
pub use ledger::*;
pub use names::*;
pub use observed::*;
pub use regions::*;
pub use resident::*;
pub use run::*;
pub use site_table::*;
pub use sites::*;
pub use stacks::*;
pub use timeline::*;
