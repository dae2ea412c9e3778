//! Why a verdict cannot be given.

use std::collections::BTreeSet;

use memline_analysis::{Caveat, Ending, Notice, Process, ScanOutcome, Unscanned, Warning};

use crate::Name;
use crate::processes::title;

/// How many names a message lists, where a scope matches none.
const MAX_LISTED: usize = 5;

/// What kind of thing keeps a limit from a verdict. `docs/budgets.md` has the remedy for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// The profile is incomplete, as this warning says.
    Warning(Warning),
    /// A process did not run to its end.
    CutShort,
    /// The recorder was not in a process.
    NotSeen,
    /// The scope matches nothing in the profile.
    NoMatch,
    /// Some stacks have lost their outer frames, among which the scope's code may have been.
    CutStacks,
    /// Some stacks were followed by frame pointers or through generated code, so their outer frames are not certain.
    UncertainFrames,
    /// A function may have left some stacks by a tail call.
    TailCalls,
    /// A function shares its machine code with an identical one.
    FoldedFunctions,
    /// A function may be inlined in code that has no debug information.
    NoDebugInfo,
    /// There is no limit and no baseline.
    NoBudget,
    /// The baseline is not fit to compare with.
    BadBaseline,
    /// The limit lies inside the error of a peak.
    PeakError,
    /// Only the printing of a panic's backtrace may have crossed the limit on a peak.
    Backtrace,
    /// The heap was sampled.
    Sampled,
    /// A process was not scanned for lost blocks.
    NotScanned,
    /// Threads ran on during the leak scan, so blocks that only they reach may have been taken for lost.
    UnheldThreads,
    /// The profile has no names, and the limit needs them.
    NotSymbolized,
    /// A process's RSS was not read at its end.
    NoRss,
    /// A thread's stack was not measured at its end.
    LowerBound,
    /// The kinds of accelerator memory peak at different moments, so no site has a share of their total.
    SeveralKinds,
    /// No memory of the limit's kind of accelerator was seen.
    KindNotSeen,
    /// Memory that is under no limit would have crossed the heap's.
    UnbudgetedMemory,
    /// The machine code cannot be read.
    NoCode,
    /// The machine code does not bound a frame or a worst case.
    UnknownWorstCase,
}

/// Why a verdict cannot be given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doubt {
    /// The kind of cause.
    pub reason: Reason,
    /// The cause, and the remedy.
    pub message: String,
}

impl Doubt {
    pub(crate) fn new(reason: Reason, message: String) -> Self {
        Self { reason, message }
    }

    /// The stable name of its reason, as JSON has it.
    pub fn code(&self) -> &'static str {
        match self.reason {
            Reason::Warning(warning) => warning.code(),
            Reason::CutShort => "cut_short",
            Reason::NotSeen => "not_seen",
            Reason::NoMatch => "no_match",
            Reason::CutStacks => "cut_stacks",
            Reason::UncertainFrames => "uncertain_frames",
            Reason::TailCalls => "tail_calls",
            Reason::FoldedFunctions => "folded_functions",
            Reason::NoDebugInfo => "no_debug_info",
            Reason::NoBudget => "no_budget",
            Reason::BadBaseline => "bad_baseline",
            Reason::PeakError => "peak_error",
            Reason::Backtrace => "backtrace",
            Reason::Sampled => "sampled",
            Reason::NotScanned => "not_scanned",
            Reason::UnheldThreads => "unheld_threads",
            Reason::NotSymbolized => "not_symbolized",
            Reason::NoRss => "no_rss",
            Reason::LowerBound => "lower_bound",
            Reason::SeveralKinds => "several_kinds",
            Reason::KindNotSeen => "kind_not_seen",
            Reason::UnbudgetedMemory => "unbudgeted_memory",
            Reason::NoCode => "no_code",
            Reason::UnknownWorstCase => "unknown_worst_case",
        }
    }

    /// The doubt that `process` did not run to its end, if it did not. The end of a dismissed worker is its normal one.
    pub(crate) fn about_ending(process: &Process) -> Option<Self> {
        let how = match process.ending {
            Ending::Exit(_) | Ending::Exec | Ending::Snapshot => return None,
            Ending::Detached => "was left running".into(),
            _ if process.is_dismissed => return None,
            Ending::Signal(signal) => format!("was killed by signal {signal}"),
            Ending::OutOfMemory => "was killed for want of memory".into(),
            Ending::StackOverflow(_) => "overflowed its stack".into(),
            Ending::Running => "was still running".into(),
            // Nobody tells how the child of a static program ends.
            Ending::Unknown if !process.seen => return None,
            Ending::Unknown => "was not seen to exit".into(),
        };
        Some(Self::new(
            Reason::CutShort,
            format!("{} {how}, so its figures are not those of a whole run", title(process)),
        ))
    }

    /// The doubt that it is not known what `process` has lost, if it is not.
    pub(crate) fn about_scan(process: &Process) -> Option<Self> {
        let cause = process.why_unscanned()?;
        let is_sampled = cause == Unscanned::Because(ScanOutcome::Sampled);
        let message = format!("what {} lost is not known: {}", title(process), cause.explanation());
        Some(Self::new(if is_sampled { Reason::Sampled } else { Reason::NotScanned }, message))
    }

    /// The doubt that `process` may have lost more or less than its scan found, if some of its threads were not held still.
    pub(crate) fn about_unheld_threads(process: &Process) -> Option<Self> {
        (process.unheld_threads() != 0).then(|| {
            let (count, title) = (process.unheld_threads(), title(process));
            let message = format!(
                "the leak scan could not stop {count} of the threads of {title}, so its figure is uncertain; \
                 end those threads before the exit"
            );
            Self::new(Reason::UnheldThreads, message)
        })
    }

    /// The doubt that `name` matches none of `known`, which are what `noun` describes.
    pub(crate) fn no_match<'n>(name: &Name, noun: &str, known: impl Iterator<Item = &'n str>) -> Self {
        let known: BTreeSet<_> = known.collect();
        let qualified = format!("::{}", name.text());
        let in_namespace = known.iter().find(|known| known.ends_with(&qualified));
        let hint = match in_namespace.or_else(|| memline_input::nearest(name.text(), &known)) {
            Some(nearest) => format!("; did you mean `{nearest}`?"),
            None if (1..=MAX_LISTED).contains(&known.len()) => {
                format!("; the profile has {}", Vec::from_iter(known).join(", "))
            }
            None => String::new(),
        };
        Self::new(Reason::NoMatch, format!("`{}` matches no {noun}{hint}", name.text()))
    }
}

impl From<&Caveat> for Doubt {
    fn from(caveat: &Caveat) -> Self {
        Self::new(Reason::Warning(caveat.warning), caveat.message.to_string())
    }
}

impl From<&Notice> for Doubt {
    fn from(notice: &Notice) -> Self {
        Self::new(Reason::Warning(notice.warning), notice.message.clone())
    }
}
