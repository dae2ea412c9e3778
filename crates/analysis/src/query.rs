//! What a report asks of a profile.

use std::collections::BTreeSet;

use globset::{Glob, GlobSet};
use memline_profile::Snapshot;
use memline_runtimes::python::Installed;
use memline_symbols::spelling;

use crate::{CallTree, ImageKey, Kind, Language, NamedFrame, StackId, Totals};

/// How many processes are [detailed](Query::detailed), unless more stand out.
pub const MAX_DETAILED: usize = 64;

/// A figure by which sites are ranked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    /// Bytes held when the process peaked.
    AtPeak,
    /// Bytes held at the end.
    Live,
    /// Bytes held at the moment that [`Query::when`] picks.
    AtMoment,
    /// Blocks allocated.
    Allocations,
    /// Bytes allocated.
    Bytes,
    /// Blocks freed before their thread's next allocation.
    Temporaries,
    /// Bytes held at the end that no pointer led to.
    Lost,
    /// Bytes held at the end that a leak scan reached.
    Reachable,
    /// Live bytes on resident pages, in the ledger of [`Query::ledger`].
    Resident,
    /// The allocator's slack on those pages.
    Pinned,
    /// The least by which the live bytes rose in [`When::Between`].
    Grown,
}

impl Cost {
    /// Every cost, in the order of their numbers.
    pub(crate) const ALL: [Self; 11] = [
        Self::AtPeak,
        Self::Live,
        Self::AtMoment,
        Self::Allocations,
        Self::Bytes,
        Self::Temporaries,
        Self::Lost,
        Self::Reachable,
        Self::Resident,
        Self::Pinned,
        Self::Grown,
    ];

    /// Whether it was measured while the program ran, so that light sites may have been folded into their callers.
    pub fn is_folded(self) -> bool {
        matches!(self, Self::AtMoment | Self::Resident | Self::Pinned | Self::Grown)
    }

    /// This figure of `totals`.
    #[inline]
    pub fn of(self, totals: &Totals) -> u64 {
        match self {
            Self::AtPeak => totals.at_peak_bytes,
            Self::Live => totals.live_bytes,
            Self::AtMoment => totals.at_moment_bytes,
            Self::Allocations => totals.allocations,
            Self::Bytes => totals.allocated_bytes,
            Self::Temporaries => totals.temporaries,
            Self::Lost => totals.lost_bytes,
            Self::Reachable => totals.reachable_bytes,
            Self::Resident => totals.resident_bytes,
            Self::Pinned => totals.pinned_bytes,
            Self::Grown => totals.grown_bytes,
        }
    }

    /// This cost, and then the others that break ties.
    pub(crate) fn with_tie_breakers(self) -> [Self; 4] {
        [self, Self::Live, Self::Bytes, Self::Allocations]
    }

    /// The figures of [`Cost::with_tie_breakers`] in `totals`.
    pub(crate) fn rank(self, totals: &Totals) -> [u64; 4] {
        self.with_tie_breakers().map(|cost| cost.of(totals))
    }
}

/// Some costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CostSet(pub(crate) u16);

impl CostSet {
    /// Whether `cost` is among them.
    pub fn has(self, cost: Cost) -> bool {
        self.0 >> cost as u16 & 1 != 0
    }

    pub(crate) fn add(&mut self, cost: Cost) {
        self.0 |= 1 << cost as u16;
    }
}

/// A time or a stretch, counted from the start of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// The kept moment that is nearest to this time.
    At(u64),
    /// The stretch between the moments that are nearest to these times, and its highest moment.
    Between(u64, u64),
}

/// Which of a process's ledgers is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LedgerChoice {
    /// The one with the highest RSS.
    Peak,
    /// The last one.
    End,
    /// The one with the most slack.
    MostSlack,
    /// One whose RSS is largely unused, if the process was like that for long. Otherwise the one with the highest RSS.
    Telling,
}

/// Names to look for. Each is taken both as it stands and as a glob, since `operator[]` is a name.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    texts: Vec<String>,
    globs: GlobSet,
}

impl Patterns {
    /// The patterns in `texts`.
    pub fn new(texts: Vec<String>) -> Result<Self, globset::Error> {
        let globs = GlobSet::new(texts.iter().filter_map(|text| Glob::new(text).ok()))?;
        Ok(Self { texts, globs })
    }

    /// The patterns as they were given.
    pub fn texts(&self) -> &[String] {
        &self.texts
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    /// Whether a pattern matches `name`.
    pub fn matches(&self, name: &str) -> bool {
        self.texts.iter().any(|text| text == name) || self.globs.is_match(name)
    }

    /// Whether a pattern matches `path`, or its last part.
    pub fn matches_path(&self, path: &str) -> bool {
        self.matches(path) || self.matches(crate::text::file_name(path))
    }

    /// Whether a pattern matches the module at `path`, or its file name. A library's version may be left off, as reports do, and as a budget must to
    /// outlast a release. A file of an installed Python package also goes by the names that it and its packages are imported by.
    pub fn matches_module(&self, path: &str) -> bool {
        if self.is_empty() {
            return false;
        }
        let mut import_names = Installed::at(path).into_iter().flat_map(Installed::import_path).scan(
            String::new(),
            |name, part| {
                *name = if name.is_empty() { part.to_owned() } else { format!("{name}.{part}") };
                Some(name.clone())
            },
        );
        let unversioned = path.rfind(".so.").map(|at| &path[..at + ".so".len()]);
        self.matches_path(path)
            || unversioned.is_some_and(|path| self.matches_path(path))
            || import_names.any(|name| self.matches(&name))
    }

    /// Whether a pattern matches the function of `frame`, in any of its spellings.
    pub fn matches_function(&self, frame: &NamedFrame) -> bool {
        let name = frame.function.filter(|_| !self.is_empty());
        if frame.language == Language::Python {
            // A function inside another also goes by its own name.
            return name.is_some_and(|name| {
                self.matches(name) || name.rsplit_once("<locals>.").is_some_and(|(_, own)| self.matches(own))
            });
        }
        // A glob is for the names that reports show.
        name.into_iter().flat_map(spelling::all).any(|name| self.matches(&name))
            || frame.aliases.iter().any(|alias| self.texts.contains(alias))
    }
}

/// Which processes and sites to keep. An empty filter keeps everything.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Processes with one of these numbers.
    pub pids: Vec<u32>,
    /// Processes of one of these ranks.
    pub ranks: Vec<u32>,
    /// Processes whose program matches.
    pub commands: Patterns,
    /// Sites of this kind.
    pub kind: Option<Kind>,
    /// Sites with a matching function anywhere in their stack.
    pub functions: Patterns,
    /// Sites with a matching module anywhere in their stack.
    pub modules: Patterns,
    /// Sites with no matching function or module in their stack.
    pub excluded: Patterns,
    /// Sites inside a matching region, and those regions.
    pub regions: Patterns,
    /// Sites whose blocks were allocated after this snapshot.
    pub since: Option<Snapshot>,
    /// When to find out who held memory.
    pub when: Option<When>,
    /// The ledger for which to find out who held the pages. With `when`, it is always the ledger of that moment.
    pub ledger: Option<LedgerChoice>,
    /// Whether to give each process all the moments that were kept.
    pub history: bool,
    /// The processes whose moments also say who held memory. By default they are the first [`MAX_DETAILED`].
    pub detailed: Option<BTreeSet<ImageKey>>,
    /// Whether those processes' own sites are kept beside the merged ones.
    pub own_sites: bool,
    /// Whether to find out who keeps each site that is still reachable.
    pub chains: bool,
    /// Only sites that held memory at the peak, the end or that moment, which is far quicker on a large profile.
    pub only_holders: bool,
    /// Leave each process its own sites, unfiltered, in place of merging them.
    pub sites_by_process: bool,
    /// Leave an interpreter's own frames out of the stacks that have Python's, but for those that a filter names.
    pub folds_interpreter: bool,
}

impl Query {
    /// Whether it leaves out sites by what is in their stacks or regions.
    pub fn filters_stacks(&self) -> bool {
        !(self.functions.is_empty()
            && self.modules.is_empty()
            && self.excluded.is_empty()
            && self.regions.is_empty())
    }

    /// Whether a filter matches `frame`.
    pub(crate) fn names(&self, frame: &NamedFrame) -> bool {
        [&self.functions, &self.excluded].iter().any(|patterns| patterns.matches_function(frame))
            || [&self.modules, &self.excluded]
                .iter()
                .any(|patterns| patterns.matches_module(frame.module_path))
    }

    /// Whether it leaves out processes.
    pub fn filters_processes(&self) -> bool {
        !(self.pids.is_empty() && self.ranks.is_empty() && self.commands.is_empty())
    }

    pub(crate) fn selects_rank(&self, rank: Option<u32>) -> bool {
        self.ranks.is_empty() || rank.is_some_and(|rank| self.ranks.contains(&rank))
    }

    pub(crate) fn selects_process(&self, pid: u32, command: &[String]) -> bool {
        (self.pids.is_empty() || self.pids.contains(&pid))
            && (self.commands.is_empty()
                || command.first().is_some_and(|program| self.commands.matches_path(program)))
    }
}

impl CallTree {
    /// A function that tells whether a stack passes the filters of `query`.
    pub(crate) fn filter(&self, query: &Query) -> impl Fn(StackId) -> bool {
        const FUNCTION: u8 = 1;
        const MODULE: u8 = 2;
        const EXCLUDED: u8 = 4;
        let flags_of = |frame: NamedFrame| {
            let excluded =
                query.excluded.matches_function(&frame) || query.excluded.matches_module(frame.module_path);
            u8::from(query.functions.matches_function(&frame)) * FUNCTION
                + u8::from(query.modules.matches_module(frame.module_path)) * MODULE
                + u8::from(excluded) * EXCLUDED
        };
        let by_frame = self.map_frames(|frame| self.frames_at(frame).map(flags_of).fold(0, |a, b| a | b));
        let by_stack = self.fold(0, |outer, frame| outer | by_frame[frame]);
        let wanted =
            u8::from(!query.functions.is_empty()) * FUNCTION + u8::from(!query.modules.is_empty()) * MODULE;
        move |stack| by_stack[stack] == wanted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Patterns {
        Patterns::new(vec![text.to_owned()]).unwrap()
    }

    #[test]
    fn a_library_goes_by_its_name_with_or_without_its_version() {
        let names = ["libgeo.so", "libgeo.so.1", "/opt/*/libgeo.so", "libgeo.so.2", "libgeo"];
        let matched = names.map(|name| pattern(name).matches_module("/opt/lib/libgeo.so.1"));
        assert_eq!(matched, [true, true, true, false, false]);
    }

    #[test]
    fn a_function_goes_by_what_reports_show_and_by_what_its_source_says() {
        let function = Some("(anonymous namespace)::make<double>(int)");
        let frame = NamedFrame { function, ..NamedFrame::default() };
        let names = ["make", "make<double>", "(anonymous namespace)::make<double>", "make<int>", "mak"];
        assert_eq!(
            names.map(|name| pattern(name).matches_function(&frame)),
            [true, true, true, false, false]
        );
    }
}
