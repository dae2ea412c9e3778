//! What a report asks of a profile.

use globset::{Glob, GlobSet};
use memline_profile::Snapshot;
use memline_runtimes::python::Installed;
use memline_symbols::spelling;

use crate::{CallTree, Kind, Language, NamedFrame, StackId, Totals};

/// A figure by which sites are ranked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    /// Bytes held when the process peaked.
    AtPeak,
    /// Bytes held at the end.
    Live,
    /// Bytes held at [`Query::moment_ns`].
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
}

impl Cost {
    /// Every cost, in the order of their numbers.
    pub(crate) const ALL: [Self; 8] = [
        Self::AtPeak,
        Self::Live,
        Self::AtMoment,
        Self::Allocations,
        Self::Bytes,
        Self::Temporaries,
        Self::Lost,
        Self::Reachable,
    ];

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
    /// A time since the run began, at which to find out who held memory.
    pub moment_ns: Option<u64>,
    /// Whether to find out who held memory at every moment that was kept.
    pub history: bool,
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
