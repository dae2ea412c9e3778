//! What a query of a profile gives.

use crate::{
    CallTree, Chains, Failure, Growth, Job, Kill, Kind, Labels, MergedRegion, Node, Notice, Process, Query,
    RegionPaths, Sampling, Sites,
};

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
    /// The chains that sites refer to.
    pub chains: Chains,
    /// The regions of the selected processes.
    pub regions: Vec<MergedRegion>,
    /// The nestings that sites and processes refer to.
    pub region_paths: RegionPaths,
    /// The labels that sites refer to.
    pub labels: Labels,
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
