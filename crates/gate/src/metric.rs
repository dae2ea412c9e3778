//! The figures that can be limited, and their names.

use std::fmt;
use std::str::FromStr;

use memline_analysis::{Cost, Kind};
use memline_input::NumberError;

/// One figure of a kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Aspect {
    /// What no pointer led to at a normal exit, less suppressions. Only the heap has it.
    Lost,
    /// The most bytes that were live at once.
    Peak,
    /// What some sites held when their process peaked.
    AtPeak,
    /// What was live after a normal exit, less suppressions.
    Leaked,
    /// Blocks allocated.
    Allocations,
    /// The bytes of all blocks allocated.
    Allocated,
    /// The most that one pass of a region left behind.
    Growth,
}

impl Aspect {
    /// The aspects that a whole process has in `kind`.
    pub fn of_process(kind: Kind) -> impl Iterator<Item = Self> {
        let all = [Self::Peak, Self::Lost, Self::Leaked, Self::Allocations, Self::Allocated];
        all.into_iter().filter(move |&aspect| aspect != Self::Lost || kind == Kind::Heap)
    }

    /// Whether it is of what a process leaves at a normal exit, to which suppressions apply.
    pub fn is_leak(self) -> bool {
        matches!(self, Self::Lost | Self::Leaked)
    }

    /// The figure of a site that adds up to it.
    pub fn cost(self) -> Cost {
        match self {
            Self::Peak | Self::AtPeak => Cost::AtPeak,
            Self::Lost => Cost::Lost,
            Self::Leaked => Cost::Live,
            Self::Allocations => Cost::Allocations,
            Self::Allocated | Self::Growth => Cost::Bytes,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Peak => "peak",
            Self::AtPeak => "at_peak",
            Self::Lost => "lost",
            Self::Leaked => "leaked",
            Self::Allocations => "allocations",
            Self::Allocated => "allocated",
            Self::Growth => "growth",
        }
    }
}

/// A figure that can be limited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    /// A figure of a kind, such as `heap.peak`.
    Memory(Kind, Aspect),
    /// `rss.peak`: the most resident memory.
    RssPeak,
    /// `stack.peak`: each thread's mark.
    StackPeak,
    /// `stack.frame`: each function's frame.
    StackFrame,
    /// `stack.worst_case`: the deepest chain of calls from each function.
    StackWorstCase,
}

impl Metric {
    /// `heap.lost`, which needs a leak scan.
    pub const LOST: Self = Self::Memory(Kind::Heap, Aspect::Lost);

    /// Every metric.
    pub fn all() -> impl Iterator<Item = Self> {
        let aspects = |kind| Aspect::of_process(kind).chain([Aspect::AtPeak, Aspect::Growth]);
        let of_kinds = Kind::ALL
            .into_iter()
            .flat_map(move |kind| aspects(kind).map(move |aspect| Self::Memory(kind, aspect)));
        of_kinds.chain([Self::RssPeak, Self::StackPeak, Self::StackFrame, Self::StackWorstCase])
    }

    /// Whether it counts blocks. All others are bytes.
    pub fn is_count(self) -> bool {
        matches!(self, Self::Memory(_, Aspect::Allocations))
    }

    /// Whether it is of what a process leaves at a normal exit.
    pub fn is_leak(self) -> bool {
        matches!(self, Self::Memory(_, aspect) if aspect.is_leak())
    }

    /// Whether it comes from the machine code, and not from the run.
    pub fn is_static(self) -> bool {
        matches!(self, Self::StackFrame | Self::StackWorstCase)
    }

    /// Reads a value of this metric.
    pub fn value(self, text: &str) -> Result<u64, NumberError> {
        if self.is_count() { memline_input::count(text) } else { memline_input::size(text) }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Memory(kind, aspect) => out.pad(&format!("{}.{}", kind.name(), aspect.name())),
            Self::RssPeak => out.pad("rss.peak"),
            Self::StackPeak => out.pad("stack.peak"),
            Self::StackFrame => out.pad("stack.frame"),
            Self::StackWorstCase => out.pad("stack.worst_case"),
        }
    }
}

/// A name that is no metric's.
#[derive(Debug, thiserror::Error)]
#[error("unknown metric `{name}`; {}", match nearest {
    Some(metric) => format!("did you mean `{metric}`?"),
    None => "expected one such as heap.peak, heap.lost, heap.leaked, heap.allocations, gpu.peak, rss.peak, stack.peak or stack.frame".into(),
})]
pub struct UnknownMetric {
    name: String,
    /// The metric that was probably meant.
    pub(crate) nearest: Option<String>,
}

impl FromStr for Metric {
    type Err = UnknownMetric;

    fn from_str(name: &str) -> Result<Self, UnknownMetric> {
        Self::all().find(|metric| metric.to_string() == name).ok_or_else(|| {
            let names = || Self::all().map(|metric| metric.to_string());
            let completed = names().find(|known| known.split('.').next() == Some(name));
            UnknownMetric {
                name: name.to_owned(),
                nearest: completed.or_else(|| memline_input::nearest(name, names())),
            }
        })
    }
}
