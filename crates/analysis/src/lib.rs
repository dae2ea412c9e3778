//! Turns a profile into answers: its processes, its sites merged over them, and what could not be seen.
//!
//! Images are given to a [`Merger`] one at a time, so memory follows the number of distinct stacks and
//! not the number of processes. Nothing here does I/O.

#![forbid(unsafe_code)]

mod analysis;
mod breakdown;
mod chains;
mod devices;
mod drivers;
mod findings;
mod frames;
mod frameworks;
mod growth;
mod highlights;
mod history;
mod image;
mod job;
mod kills;
mod labels;
mod leaks;
mod ledgers;
mod lost_owners;
mod memory;
mod merger;
mod nodes;
mod notices;
mod owners;
mod process;
mod process_tree;
mod query;
mod ranks;
mod region_paths;
mod regions;
mod resident;
mod rss;
mod sampling;
mod scan;
mod sites;
mod text;
mod victims;
mod warnings;

pub use analysis::Analysis;
pub use breakdown::{SizeRange, ThreadShare, sizes};
pub use chains::{Chain, ChainRef, Chains, Root, RootThread};
pub use devices::{Device, DeviceId, Holders};
pub use findings::Failure;
pub use frames::*;
pub use growth::Growth;
pub use history::{History, Level, PastMoment};
pub use job::{Figure, Job, Outlier, Spread};
pub use kills::{Cause, Kill};
pub use labels::{Label, Labels};
pub use leaks::LostBySite;
pub use ledgers::{ShownLedger, StaticVariable};
pub use lost_owners::LostOwner;
pub use memline_profile::{
    Api, Arena, Backing, Census, Cgroup, DriverUse, FrameId, Framework, HeapAllocator, HeapBreakdown, IdVec,
    ImageKey, Kind, Ledger, ModuleId, Region, RegionMemory as StoredRegionMemory, RootKind, ScanOutcome,
    Series, StackEnd, Totals, Unwinding,
};
pub use memory::Memory;
pub use merger::Merger;
pub use nodes::{JointPeak, Node};
pub use notices::{Caveat, Figures, Notice, Reach, Warning};
pub use owners::{GroupBy, Groups, Owner, OwnerFinder, Via};
pub use process::{Ending, Point, Process, Thread};
pub use query::{Cost, CostSet, LedgerChoice, MAX_DETAILED, Patterns, Query, When};
pub use ranks::{Roll, rank_list};
pub use region_paths::{RegionPath, RegionPaths};
pub use regions::{MergedRegion, RegionMemory};
pub use rss::{PeakEvidence, Rss};
pub use sampling::Sampling;
pub use scan::{LeakScan, LostBlocks, Unscanned};
pub use sites::{Site, Sites};
