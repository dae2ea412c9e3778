//! What changed from one snapshot to another. What did not change is left out.

mod frames;
mod owners;
mod stacks;

use std::collections::{BTreeMap, BTreeSet};

use memline_analysis::{HeapAllocator, Kind, Totals};

pub use self::frames::{FrameChange, FrameDiff};
pub(crate) use self::owners::{Comparison, Pair};
pub use self::stacks::{MatchedStack, matched_stacks};
use crate::snapshot::Program;
use crate::{Doubt, Location, Metric, Part, Reason, Snapshot};

/// RSS varies between runs of one program, with where its pages fall. A change below this is taken for that.
const RSS_NOISE_BYTES: u64 = 512 << 10;
/// A change in RSS of less than one part in this many is noise too.
const RSS_NOISE_SHARE: u64 = 50;
/// The kernel starts the main thread up to this much lower, at random.
const MAIN_STACK_NOISE_BYTES: u64 = 8 << 10;
/// A mark includes the recorder's frames, which depend on what it had to look up.
const STACK_NOISE_BYTES: u64 = 2 << 10;

/// What became of something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// Only the new side has it.
    Came,
    /// It is larger.
    Grew,
    /// It is smaller.
    Shrank,
    /// Only the old side has it.
    Went,
}

impl Change {
    fn between(old: Option<u64>, new: Option<u64>) -> Self {
        match (old, new) {
            (None, _) => Self::Came,
            (_, None) => Self::Went,
            _ if new > old => Self::Grew,
            _ => Self::Shrank,
        }
    }

    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Came => "came",
            Self::Grew => "grew",
            Self::Shrank => "shrank",
            Self::Went => "went",
        }
    }
}

impl Part {
    /// The largest change from `old` that two runs of one build may show.
    fn noise(&self, old: u64) -> u64 {
        match self {
            Self::Process(Metric::RssPeak) | Self::Ledger(_) => RSS_NOISE_BYTES.max(old / RSS_NOISE_SHARE),
            Self::Process(Metric::StackPeak) => MAIN_STACK_NOISE_BYTES + STACK_NOISE_BYTES,
            Self::Thread(name) if name == "main" => MAIN_STACK_NOISE_BYTES + STACK_NOISE_BYTES,
            Self::Thread(_) => STACK_NOISE_BYTES,
            _ => 0,
        }
    }
}

/// A figure that changed. It is the highest of any of the program's processes.
#[derive(Clone, Debug)]
pub struct FigureChange {
    /// Which figure it is.
    pub part: Part,
    /// The old figure, unless there was no such region, thread or program.
    pub old: Option<u64>,
    /// The new figure, unless there is no such region, thread or program.
    pub new: Option<u64>,
}

impl FigureChange {
    /// What became of it.
    pub fn change(&self) -> Change {
        Change::between(self.old, self.new)
    }
}

/// A function whose sites changed. Its figures are summed over the program's processes.
#[derive(Clone, Debug)]
pub struct OwnerChange {
    /// The kind of memory.
    pub kind: Kind,
    /// What became of it.
    pub change: Change,
    /// Its old totals. The live bytes are less suppressions.
    pub old: Totals,
    /// Its new totals.
    pub new: Totals,
    /// Whether both sides know what was lost. Otherwise both have 0 for it.
    pub compares_lost: bool,
    /// Its line that changed most, and then the callers by which that changed most, as far as they are known.
    pub locations: Vec<Location>,
}

/// What changed in one program.
pub struct ProgramDiff {
    /// Its name before, if it ran.
    pub old_name: Option<String>,
    /// Its name after, if it ran.
    pub new_name: Option<String>,
    /// The figures of its processes, regions, threads and ledger.
    pub figures: Vec<FigureChange>,
    /// The functions that changed, the weightiest first.
    pub owners: Vec<OwnerChange>,
    /// How many lesser changes are left out.
    pub omitted_owners: usize,
}

impl ProgramDiff {
    /// Its latest name.
    pub fn name(&self) -> &str {
        self.new_name.as_ref().or(self.old_name.as_ref()).map_or("", String::as_str)
    }
}

/// What changed between two profiles or baselines.
pub struct Diff {
    /// The programs in which something did.
    pub programs: Vec<ProgramDiff>,
    /// Why either side is not the whole truth.
    pub doubts: Vec<Doubt>,
}

impl Diff {
    /// The metrics that a diff shows, besides those of the kinds.
    pub const METRICS: [Metric; 1] = [Metric::RssPeak];

    /// Compares the snapshots, and keeps the `top` weightiest changes among the owners of each program.
    pub fn new(old: &Snapshot, new: &Snapshot, top: usize) -> Self {
        let nothing = Program { parts: Some(BTreeMap::new()), ..Program::default() };
        let names =
            pair_programs(old.programs.keys().map(String::as_str), new.programs.keys().map(String::as_str));
        let compare = |(old_name, new_name): (Option<&str>, Option<&str>)| {
            let before = old_name.map_or(&nothing, |name| &old.programs[name]);
            let after = new_name.map_or(&nothing, |name| &new.programs[name]);
            let (owners, omitted_owners) =
                Comparison::new((old.subject, before), (new.subject, after)).changes(top);
            let (old_name, new_name) = (old_name.map(str::to_owned), new_name.map(str::to_owned));
            ProgramDiff { old_name, new_name, figures: figure_changes(before, after), owners, omitted_owners }
        };
        let has_changed =
            |diff: &ProgramDiff| diff.figures.len() + diff.owners.len() + diff.omitted_owners != 0;
        let doubts = [("old", old), ("new", new)].into_iter().flat_map(|(side, snapshot)| {
            let told = move |doubt: &Doubt| {
                Doubt::new(doubt.reason, format!("in the {side} profile, {}", doubt.message))
            };
            snapshot.doubts.iter().map(told)
        });
        let other_views = names.iter().filter_map(|&(old_name, new_name)| {
            let (before, after) = (old.programs[old_name?].hooked_allocators, new.programs[new_name?].hooked_allocators);
            let allocator = HeapAllocator::among(before ^ after).next()?;
            let (side, name) = (if after & allocator.bit() != 0 { "new" } else { "old" }, new_name?);
            let message = format!("only the {side} profile counts blocks of the allocator {} in `{name}`, so its heap may differ with no change to the program", allocator.name());
            Some(Doubt::new(Reason::BadBaseline, message))
        });
        let doubts = doubts.chain(other_views).collect();
        Self { programs: names.into_iter().map(compare).filter(has_changed).collect(), doubts }
    }
}

/// Pairs equal names. If just one is left over on each side, that program was renamed.
pub(crate) fn pair_programs<'n>(
    old: impl Iterator<Item = &'n str>,
    new: impl Iterator<Item = &'n str>,
) -> Vec<(Option<&'n str>, Option<&'n str>)> {
    let (old, new): (BTreeSet<_>, BTreeSet<_>) = (old.collect(), new.collect());
    let mut pairs: Vec<_> = old.intersection(&new).map(|&name| (Some(name), Some(name))).collect();
    match (&Vec::from_iter(&old - &new)[..], &Vec::from_iter(&new - &old)[..]) {
        (&[gone], &[come]) => pairs.push((Some(gone), Some(come))),
        (gone, come) => {
            pairs.extend(come.iter().map(|&name| (None, Some(name))));
            pairs.extend(gone.iter().map(|&name| (Some(name), None)));
        }
    }
    pairs
}

fn figure_changes(old: &Program, new: &Program) -> Vec<FigureChange> {
    let mut changes = Vec::new();
    for &metric in old.figures.keys().chain(new.figures.keys()).collect::<BTreeSet<_>>() {
        let figure = |program: &Program| match (program.figures.get(&metric), metric) {
            (Some(figure), _) => figure.map(Some),
            (None, _) if program.figures.is_empty() => Some(None),
            (None, Metric::Memory(kind, _)) if !program.uses(kind) => Some(Some(0)),
            (None, _) => None,
        };
        changes.extend(figure(old).zip(figure(new)).map(|(old, new)| FigureChange {
            part: Part::Process(metric),
            old,
            new,
        }));
    }
    if let (Some(before), Some(after)) = (&old.parts, &new.parts) {
        // A short run may end before its ledger is taken.
        let has_ledger =
            |parts: &BTreeMap<Part, u64>| parts.keys().any(|part| matches!(part, Part::Ledger(_)));
        let has_ledgers = has_ledger(before) && has_ledger(after);
        for part in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
            let change = FigureChange {
                part: part.clone(),
                old: before.get(part).copied(),
                new: after.get(part).copied(),
            };
            changes.extend((has_ledgers || !matches!(part, Part::Ledger(_))).then_some(change));
        }
    }
    changes.retain(|change| {
        let (old, new) = (change.old.unwrap_or(0), change.new.unwrap_or(0));
        old.abs_diff(new) > change.part.noise(old)
    });
    changes
}
