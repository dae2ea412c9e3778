//! A profile that is ready to be measured and compared.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use memline_analysis::{Analysis, Ending, Kind, NamedFrame, OwnerFinder, Process, Sampling, Site, Warning};

use crate::leaks::Settlement;
use crate::{Doubt, Metric, Suppressions, diff};

/// How many callers are kept with an owner.
const MAX_CALLERS: usize = 8;
/// Cargo ends the names of test programs with a hash of this many digits, which changes with the toolchain.
const CARGO_HASH_DIGITS: usize = 16;

/// A function, and where it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The function, or `FILE+0xADDRESS` if it has no name.
    pub function: String,
    /// The source file.
    pub file: Option<String>,
    /// The line.
    pub line: Option<u32>,
    /// The name of the ELF file.
    pub module: Option<String>,
}

impl Place {
    pub(crate) fn named(function: &str) -> Self {
        Self { function: function.to_owned(), ..Self::default() }
    }

    pub(crate) fn of(frame: &NamedFrame) -> Self {
        let address = || format!("{}+{:#x}", frame.module(), frame.offset);
        Self {
            function: frame.function.map_or_else(address, str::to_owned),
            file: frame.file.map(str::to_owned),
            line: frame.line,
            module: Some(frame.module().to_owned()),
        }
    }
}

/// An analysis whose processes have their own sites, in which only leaks are still live.
pub struct Subject<'a> {
    /// The analysis.
    pub analysis: &'a Analysis,
    pub(crate) leaks: Settlement,
    pub(crate) owners: OwnerFinder<'a>,
    paths: OnceLock<diff::Paths>,
}

impl<'a> Subject<'a> {
    /// Applies `suppressions` to an analysis that was made with [`Budget::query`](crate::Budget::query).
    pub fn new(analysis: &'a mut Analysis, suppressions: &Suppressions) -> Self {
        let leaks = suppressions.settle(analysis);
        Self { analysis, leaks, owners: OwnerFinder::new(&analysis.stacks), paths: OnceLock::new() }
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

    /// That the program which was run did not reach its end, if it did not. What it would have gone on to start is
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
    pub(crate) fn mishap(&self) -> Option<Doubt> {
        let notice = self.analysis.blind_spots().find(|notice| !notice.warning.is_inherent());
        notice.map(Doubt::from).or_else(|| self.analysis.processes.iter().find_map(Doubt::about_ending))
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
    pub(crate) fn places(&self, site: &Site) -> Vec<Place> {
        let owner = self.owners.describe(*site);
        let Some(frame) = &owner.frame else { return vec![Place::named("(no stack)")] };
        let mut places = vec![Place::of(frame)];
        for place in owner.callers.iter().map(Place::of) {
            // Recursion would fill the list with one function.
            if places.len() <= MAX_CALLERS && !places.contains(&place) {
                places.push(place);
            }
        }
        places
    }

    pub(crate) fn paths(&self) -> &diff::Paths {
        self.paths.get_or_init(|| diff::Paths::new(&self.analysis.stacks))
    }
}

/// Whether what `process` left counts as leaked. An exec frees everything, and a worker that its program ends with a
/// signal is given no chance to.
pub(crate) fn can_leak(process: &Process) -> bool {
    process.ending != Ending::Exec && !process.is_dismissed
}

/// The most of `kind` that any dismissed worker among `processes` held at its end. In another run it may exit first, and
/// that then counts as leaked, so a limit that is made from this run must have room for it.
pub(crate) fn left_by_dismissed(processes: &[&Process], kind: Kind) -> u64 {
    let left = |process: &&Process| {
        let sites = process.sites.iter().filter(|site| kind.includes(site.kind));
        sites.map(|site| site.totals.live_bytes).fold(0, u64::saturating_add)
    };
    processes.iter().filter(|process| process.is_dismissed).map(left).max().unwrap_or(0)
}

pub(crate) fn command_of(process: &Process) -> &str {
    process.started_as().unwrap_or_default()
}

/// The name of the program at `path` that lasts from one build to the next.
pub(crate) fn program_name(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_hash =
        |part: &str| part.len() == CARGO_HASH_DIGITS && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.rsplit_once('-').filter(|&(_, end)| is_hash(end)).map_or(name, |(stem, _)| stem)
}

/// `process`, as a message names it.
pub(crate) fn title(process: &Process) -> String {
    match process.rank {
        Some(rank) => format!("{} (rank {rank})", process.program()),
        None => format!("{} (pid {})", process.program(), process.pid),
    }
}
