//! What a query of a profile gives.

use std::collections::BTreeMap;

use crate::{
    CallTree, Chains, Cost, Failure, Growth, Job, Kill, Kind, Labels, MergedRegion, Node, Notice, Process,
    Query, RegionPaths, Sampling, Site, Sites, Totals,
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
    /// Their branches, which have the bytes that were folded out of `sites`.
    pub branches: Sites,
    /// With [`Query::own_sites`] and several processes: the sites and branches of each that is detailed, by its place.
    pub own_sites: BTreeMap<usize, Sites>,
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

    /// The sites and the branches of `kind` that have some of `cost`.
    pub fn holders(&self, kind: Kind, cost: Cost) -> impl Iterator<Item = Site> + Clone {
        [&self.sites, &self.branches]
            .into_iter()
            .flat_map(move |all| all.with_cost(move |other| kind.includes(other), cost))
    }

    /// Of the sites whose kind `is_wanted` and the branches that have some of `cost`, the `count` that rank highest by it.
    pub fn top(
        &self,
        is_wanted: impl Fn(Kind) -> bool + Copy,
        cost: Cost,
        count: usize,
    ) -> impl Iterator<Item = Site> {
        let mut sites = self.sites.top(is_wanted, cost, count).peekable();
        let mut branches =
            self.branches.top(is_wanted, cost, count).filter(move |it| cost.of(&it.totals) != 0).peekable();
        let next = move || {
            let figure = sites.peek().map(|site| cost.of(&site.totals));
            branches.next_if(|branch| Some(cost.of(&branch.totals)) > figure).or_else(|| sites.next())
        };
        std::iter::from_fn(next).take(count)
    }

    /// Of the [holders](Self::holders): the `count` that rank highest, in order; then how many more there are, and their sum.
    pub fn top_and_rest(&self, kind: Kind, cost: Cost, count: usize) -> (Vec<Site>, usize, Totals) {
        let (mut top, mut more, mut rest) = (Vec::new(), 0, Totals::default());
        for (some, others, sum) in
            [&self.sites, &self.branches].map(|all| all.top_and_rest(kind, cost, count))
        {
            top.extend(some);
            more += others;
            rest += sum;
        }
        top.sort_by_key(|site| std::cmp::Reverse(cost.of(&site.totals)));
        let dropped = top.split_off(count.min(top.len()));
        rest += dropped.iter().map(|site| site.totals).sum();
        (top, more + dropped.len(), rest)
    }

    /// Whether the sites of `kind` have a figure for `cost`, which is one of those that are [folded](Cost::is_folded).
    pub fn has_measured(&self, kind: Kind, cost: Cost) -> bool {
        let mut ledgers = self.processes.iter().filter_map(|process| process.ledger.as_ref());
        match cost {
            Cost::Resident => matches!(kind, Kind::Heap | Kind::Mapped) && ledgers.any(|it| it.has_resident),
            Cost::Pinned => kind == Kind::Heap && ledgers.any(|it| it.has_pinned),
            Cost::Grown => matches!(self.query.when, Some(crate::When::Between(..))),
            _ => self.query.when.is_some(),
        }
    }

    /// How `kind` was sampled, if its figures are estimates.
    pub fn sampling_of(&self, kind: Kind) -> Option<Sampling> {
        self.sampling.filter(|_| kind == Kind::Heap)
    }
}
