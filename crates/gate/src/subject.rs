//! A profile that is ready to be measured and compared.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use memline_analysis::{
    Analysis, Cost, Ending, IdVec, Kind, OwnerFinder, Process, Sampling, Site, StackId, Warning,
};

use crate::leaks::AppliedSuppressions;
use crate::processes::{command_of, program_name};
use crate::stack_hashes::StackHashes;
use crate::{Doubt, Location, Metric, Reason, Suppressions};

/// How many callers are kept with an owner.
const MAX_CALLERS: usize = 8;
/// An analysis whose processes have their own sites, in which only leaks are still live.
pub struct Subject<'a> {
    /// The merged profile.
    pub analysis: &'a Analysis,
    pub(crate) leaks: AppliedSuppressions,
    pub(crate) owners: OwnerFinder<'a>,
    stack_hashes: OnceLock<StackHashes>,
    /// For each stack, whether it prints a panic's backtrace, unless none does.
    in_backtrace: OnceLock<Option<IdVec<StackId, bool>>>,
}

impl<'a> Subject<'a> {
    /// Applies `suppressions` to an analysis that was made with [`Budget::query`](crate::Budget::query).
    pub fn new(analysis: &'a mut Analysis, suppressions: &Suppressions) -> Self {
        let leaks = suppressions.apply(analysis);
        analysis.discount_suppressed();
        Self {
            analysis,
            leaks,
            owners: OwnerFinder::new(&analysis.stacks),
            stack_hashes: OnceLock::new(),
            in_backtrace: OnceLock::new(),
        }
    }

    /// The program that was run, as it was named. Its arguments may be private, so the gate shows none.
    pub fn program(&self) -> &'a str {
        self.analysis.command.first().map_or("", String::as_str)
    }

    /// How the figures of `metric` were sampled, if they are estimates.
    pub(crate) fn sampling_of(&self, metric: Metric) -> Option<Sampling> {
        let Metric::Memory(kind, _) = metric else { return None };
        self.analysis.sampling_of(kind)
    }

    /// The doubt that the program which was run did not reach its end, if it did not. What it would have gone on to start is
    /// missing too, so this concerns every scope.
    pub(crate) fn cut_short(&self) -> Option<Doubt> {
        let processes = &self.analysis.processes;
        let first = processes.first()?;
        let is_last = |image: &&Process| {
            (&image.host, image.pid) == (&first.host, first.pid) && image.ending != Ending::Exec
        };
        processes.iter().find(is_last).filter(|program| !program.approximate).and_then(Doubt::about_ending)
    }

    /// Why this is not a typical run, from which a budget or a baseline could be made.
    pub(crate) fn why_atypical(&self) -> Option<Doubt> {
        let notice = self.analysis.blind_spots().find(|notice| !notice.warning.is_inherent());
        let processes = || self.analysis.processes.iter();
        let is_inflated = |process: &Process| {
            self.backtrace_share(process, Kind::Heap, Cost::AtPeak)
                > process.totals(Kind::Heap).at_peak_bytes / 20
        };
        let inflated = || {
            Doubt::new(
                Reason::Backtrace,
                "printing a panic's backtrace raised the peak; run with RUST_BACKTRACE=0".into(),
            )
        };
        notice
            .map(Doubt::from)
            .or_else(|| processes().find_map(Doubt::about_ending))
            .or_else(|| processes().any(is_inflated).then(inflated))
    }

    /// The `cost` of the sites of `kind` in `process` that print a panic's backtrace.
    pub(crate) fn backtrace_share(&self, process: &Process, kind: Kind, cost: Cost) -> u64 {
        let sites =
            process.sites.iter().filter(|site| kind.includes(site.kind) && self.is_of_backtrace(site));
        sites.map(|site| cost.of(&site.totals)).fold(0, u64::saturating_add)
    }

    /// Whether the frames have yet to be given names.
    pub(crate) fn lacks_names(&self) -> bool {
        self.analysis.warnings.iter().any(|notice| notice.warning == Warning::NotSymbolized)
    }

    /// The processes, by program. Those that only a sample happened to find are left out, since the next run may miss them.
    pub(crate) fn programs(&self) -> BTreeMap<&'a str, Vec<&'a Process>> {
        let mut programs = BTreeMap::<_, Vec<_>>::new();
        for process in
            self.analysis.processes.iter().filter(|process| process.seen || !process.caveats.is_empty())
        {
            programs.entry(program_name(command_of(process))).or_default().push(process);
        }
        programs
    }

    /// The owner of `site`, and then its callers.
    pub(crate) fn locations(&self, site: &Site) -> Vec<Location> {
        let owner = self.owners.describe(*site);
        let Some(frame) = &owner.frame else { return vec![Location::named("(no stack)")] };
        let mut locations = vec![Location::of(frame)];
        for location in owner.callers.iter().map(Location::of) {
            // Recursion would fill the list with one function.
            if locations.len() <= MAX_CALLERS && !locations.contains(&location) {
                locations.push(location);
            }
        }
        locations
    }

    /// Whether `site` allocates to print the backtrace of a Rust panic, which depends on `RUST_BACKTRACE` and not on the program.
    pub(crate) fn is_of_backtrace(&self, site: &Site) -> bool {
        let stacks = &self.analysis.stacks;
        let by_stack = self.in_backtrace.get_or_init(|| {
            let prints = stacks.map_frames(|frame| {
                stacks.frames_at(frame).filter_map(|it| it.function).any(memline_runtimes::prints_backtrace)
            });
            prints.contains(&true).then(|| stacks.fold(false, |outer, frame| outer || prints[frame]))
        });
        by_stack.as_ref().is_some_and(|by_stack| by_stack[site.stack])
    }

    pub(crate) fn stack_hashes(&self) -> &StackHashes {
        self.stack_hashes.get_or_init(|| StackHashes::new(&self.analysis.stacks))
    }
}
