//! Turns a profile into answers: its processes, its sites merged over them, and what could not be seen.
//!
//! Images are given to a [`Merger`] one at a time, so memory follows the number of distinct stacks and
//! not the number of processes. Nothing here does I/O.

#![forbid(unsafe_code)]

mod devices;
mod findings;
mod frames;
mod growth;
mod highlights;
mod history;
mod image;
mod job;
mod kills;
mod merger;
mod nodes;
mod owners;
mod process;
mod process_tree;
mod query;
mod ranks;
mod regions;
mod resident;
mod sampling;
mod sites;
mod warnings;

pub use devices::{Device, DeviceId, Holders};
pub use frames::*;
pub use growth::Growth;
pub use history::{History, Snapshot};
pub use job::{Figure, Job, Outlier, Spread};
pub use kills::{Cause, Kill};
pub use memline_profile::ids;
pub use memline_profile::{
    Api, Arena, Backing, Census, Cgroup, DriverUse, FrameId, IdVec, ImageKey, Kind, Ledger, ModuleId, Region,
    Series, StackEnd, Totals,
};
pub use merger::Merger;
pub use nodes::{JointPeak, Node};
pub use owners::{Owner, OwnerFinder};
pub use process::{Ending, Memory, Point, Process, Thread};
pub use query::{Cost, Patterns, Query};
pub use ranks::{Roll, rank_list};
pub use regions::{MergedRegion, RegionMemory, RegionPath, RegionPaths};
pub use resident::{PeakEvidence, Rss};
pub use sampling::Sampling;
pub use sites::{Site, Sites};
pub use warnings::{Caveat, Figures, Notice, Reach, Warning};

/// The requests from one call stack that were refused.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    /// The kind of memory that was asked for.
    pub kind: Kind,
    /// The stack.
    pub stack: StackId,
    /// The regions that were open.
    pub regions: RegionPath,
    /// How many requests were refused.
    pub count: u64,
    /// The size of the largest refused request.
    pub largest_bytes: u64,
    /// For accelerator memory, the device.
    pub device: Option<DeviceId>,
    /// For accelerator memory, who held it when the largest request was refused.
    pub holders: Option<Holders>,
}

/// The answer to a [`Query`].
pub struct Analysis {
    /// What was asked.
    pub query: Query,
    /// The command that was run, if that is known.
    pub command: Vec<String>,
    /// How the heap was sampled, if its figures are estimates. Of several runs' ways, it is the coarsest.
    pub sampling: Option<Sampling>,
    /// The selected processes, in the order in which they began.
    pub processes: Vec<Process>,
    /// The selected sites of the selected processes.
    pub sites: Sites,
    /// The refused requests of the selected processes, largest first.
    pub failures: Vec<Failure>,
    /// The sites that grew steadily, the fastest first.
    pub growth: Vec<Growth>,
    /// The machines, by name.
    pub nodes: Vec<Node>,
    /// The ranks, if there are any.
    pub job: Option<Job>,
    /// What cut the run short, if the OOM killer struck or ranks were killed.
    pub kill: Option<Kill>,
    /// The stacks that sites, failures and threads refer to, and the modules that processes refer to.
    pub stacks: CallTree,
    /// The regions of the selected processes.
    pub regions: Vec<MergedRegion>,
    /// The nestings that sites and processes refer to.
    pub region_paths: RegionPaths,
    /// What the reader should know, most serious first. They concern the whole profile.
    pub warnings: Vec<Notice>,
}

impl Analysis {
    /// Whether everything was seen.
    pub fn is_complete(&self) -> bool {
        self.blind_spots().next().is_none()
    }

    /// The warnings which say that something could not be seen.
    pub fn blind_spots(&self) -> impl Iterator<Item = &Notice> {
        self.warnings.iter().filter(|notice| notice.warning.is_incomplete())
    }

    /// How `kind` was sampled, if its figures are estimates.
    pub fn sampling_of(&self, kind: Kind) -> Option<Sampling> {
        self.sampling.filter(|_| kind == Kind::Heap)
    }
}
