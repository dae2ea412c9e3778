//! What a profile is held to: limits with their scopes, and how far it may stray from a baseline.

use std::collections::BTreeMap;
use std::str::FromStr;

use memline_analysis::{Kind, Process, Query, rank_list};

use crate::subject::{command_of, program_name};
use crate::{Aspect, Metric, Name, Suppressions};

/// A tolerance is kept in millionths, so that a limit is the same whole number everywhere.
const MILLION: u64 = 1_000_000;

/// RSS varies with the machine and its libraries, and with where pages fall. It may rise by this share of itself
/// and by this much, unless it is given a tolerance of its own.
const RSS_MILLIONTHS: u64 = MILLION / 5;
const RSS_LEAST_BYTES: u64 = 8 << 20;
/// How many stretches of ranks a scope's text lists.
const MAX_STRETCHES: usize = 4;

/// Some ranks of a job.
#[derive(Clone, Debug)]
pub struct Ranks {
    numbers: Vec<u32>,
    text: String,
}

impl Ranks {
    /// The ranks with these `numbers`.
    pub fn new(mut numbers: Vec<u32>) -> Self {
        numbers.sort_unstable();
        Self { text: rank_list(&numbers, MAX_STRETCHES), numbers }
    }

    /// Whether `process` was started by one of them. A process of no known rank may have been.
    pub(crate) fn has(&self, process: &Process) -> bool {
        process.run_rank.is_none_or(|rank| self.numbers.binary_search(&rank).is_ok())
    }
}

/// What a limit applies to. With nothing set, that is each process.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Processes that run this program.
    pub command: Option<Name>,
    /// Threads with this name.
    pub thread: Option<Name>,
    /// Sites with this file in their stack, and the functions in it.
    pub module: Option<Name>,
    /// Sites with this function in their stack, and the function itself.
    pub function: Option<Name>,
    /// Regions with this label, and the sites inside them.
    pub region: Option<Name>,
    /// The processes of each machine together.
    pub per_node: bool,
    /// Processes of these ranks, in a job whose ranks were given different limits.
    pub ranks: Option<Ranks>,
    /// Processes of exactly this program, as a baseline names it.
    pub(crate) program: Option<String>,
}

impl Scope {
    pub(crate) fn of_program(program: &str) -> Self {
        Self { program: Some(program.to_owned()), ..Self::default() }
    }

    /// Its keys and values, as a budget file has them.
    pub fn parts(&self) -> Vec<(&'static str, &str)> {
        let Self { command, thread, module, function, region, per_node, ranks, program } = self;
        let names = [
            ("command", command),
            ("thread", thread),
            ("module", module),
            ("function", function),
            ("region", region),
        ];
        let named = names.into_iter().filter_map(|(key, name)| Some((key, name.as_ref()?.text())));
        named
            .chain(program.as_deref().map(|name| ("command", name)))
            .chain(per_node.then_some(("per", "node")))
            .chain(ranks.as_ref().map(|ranks| ("ranks", ranks.text.as_str())))
            .collect()
    }

    /// Whether it takes in a process whose first argument is `path`.
    pub fn selects_command(&self, path: &str) -> bool {
        self.command.as_ref().is_none_or(|name| name.matches_path(path) || name.matches(program_name(path)))
            && self.program.as_ref().is_none_or(|program| program == program_name(path))
    }

    /// Whether it takes in `process`, by the name that it was started by or by its executable.
    pub(crate) fn selects_program(&self, process: &Process) -> bool {
        self.selects_command(command_of(process))
            || process
                .command
                .first()
                .is_some_and(|whole| self.program.is_none() && self.selects_command(whole))
            || (self.program.is_none()
                && process.executable.as_deref().is_some_and(|path| self.selects_command(path)))
    }

    pub(crate) fn has_rank_of(&self, process: &Process) -> bool {
        self.ranks.as_ref().is_none_or(|ranks| ranks.has(process))
    }

    pub(crate) fn selects_by_stack(&self) -> bool {
        self.module.is_some() || self.function.is_some()
    }

    /// Refuses a `metric` that has no meaning in this scope.
    pub(crate) fn admit(&self, metric: Metric) -> Result<(), String> {
        let allowed: &[&str] = match metric {
            Metric::Memory(kind, Aspect::Peak) if self.selects_by_stack() => {
                return Err(format!(
                    "a function or module has no peak of its own; `{}.at_peak` is what it held when its process peaked",
                    kind.name()
                ));
            }
            Metric::Memory(_, Aspect::Peak) | Metric::RssPeak if self.per_node => &["per"],
            Metric::Memory(_, Aspect::Peak) => &["command", "region"],
            Metric::Memory(_, Aspect::AtPeak) => &["command", "module", "function", "region"],
            Metric::Memory(..) => &["command", "module", "function", "region", "per"],
            Metric::RssPeak => &["command"],
            Metric::StackPeak => &["command", "thread"],
            Metric::StackFrame | Metric::StackWorstCase => &["command", "module", "function"],
        };
        match self.parts().into_iter().find(|(key, _)| !allowed.contains(key)) {
            Some((key, _)) if allowed == ["per"] => {
                Err(format!("a node's `{metric}` cannot be divided by `{key}`"))
            }
            Some((key, _)) => {
                Err(format!("`{metric}` is not measured by `{key}`; give it a [[budget]] of its own"))
            }
            None => Ok(()),
        }
    }
}

/// The most that a figure may be.
#[derive(Clone, Debug)]
pub struct Limit {
    /// The figure.
    pub metric: Metric,
    /// Whose figure.
    pub scope: Scope,
    /// A figure equal to this passes.
    pub most: u64,
    /// Where it was set: `FILE:LINE`, `--max` or `baseline`.
    pub origin: String,
}

/// Reads the `METRIC=VALUE` of `--max`.
impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or("expected METRIC=VALUE, such as heap.peak=200MiB")?;
        let metric: Metric = name.trim().parse()?;
        Ok(Self { metric, scope: Scope::default(), most: metric.value(value)?, origin: "--max".into() })
    }
}

/// How far a figure may rise above a baseline's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    /// This many millionths of the baseline's figure.
    Millionths(u64),
    /// This many bytes or blocks.
    Amount(u64),
    /// The larger of a share in millionths and an amount.
    Either(u64, u64),
}

impl Tolerance {
    /// The tolerance where none is set.
    pub const DEFAULT: Self = Self::Millionths(MILLION / 20);

    /// Reads `5%`, or a size with its unit. A bare number could be either, unless it is 0 or `metric` is a count.
    pub(crate) fn parse(text: &str, metric: Option<Metric>) -> Result<Self, String> {
        let text = text.trim();
        let expected =
            || "expected a share such as \"5%\" or \"0.5%\", or a size such as \"64 KiB\"".to_owned();
        if let Some(number) = text.strip_suffix('%') {
            let percent = number.trim().parse().ok().filter(|percent: &f64| (0.0..1e9).contains(percent));
            return Ok(Self::Millionths(
                (percent.ok_or_else(expected)? * (MILLION / 100) as f64).round() as u64
            ));
        }
        match metric.filter(|metric| metric.is_count()) {
            Some(metric) => metric.value(text).map(Self::Amount),
            None if text == "0" || text.ends_with(char::is_alphabetic) => {
                memline_input::size(text).map(Self::Amount)
            }
            None => Err(expected()),
        }
    }

    pub(crate) fn limit(self, baseline: u64) -> u64 {
        baseline.saturating_add(match self {
            Self::Millionths(share) => (u128::from(baseline) * u128::from(share) / u128::from(MILLION))
                .try_into()
                .unwrap_or(u64::MAX),
            Self::Amount(amount) => amount,
            Self::Either(share, amount) => (Self::Millionths(share).limit(baseline) - baseline).max(amount),
        })
    }

    /// The tolerance of RSS, where this is that of the other figures.
    fn for_rss(self) -> Self {
        match self {
            Self::Millionths(share) => Self::Either(share.max(RSS_MILLIONTHS), RSS_LEAST_BYTES),
            Self::Amount(amount) => Self::Either(RSS_MILLIONTHS, amount.max(RSS_LEAST_BYTES)),
            either => either,
        }
    }
}

/// The metrics that are held to a baseline.
#[derive(Clone, Debug)]
pub struct Tolerances {
    pub(crate) metrics: BTreeMap<Metric, Tolerance>,
    /// Whether the user named the metrics. A baseline that lacks one of those cannot pass.
    pub(crate) are_named: bool,
}

impl Tolerances {
    /// Each kind's peak and leaks, and the peak of RSS.
    pub(crate) fn usual(tolerance: Tolerance) -> Self {
        let of_kind =
            |kind| [Aspect::Peak, Aspect::Leaked].map(|aspect| (Metric::Memory(kind, aspect), tolerance));
        let metrics = Kind::ALL.into_iter().flat_map(of_kind).chain([(Metric::RssPeak, tolerance.for_rss())]);
        Self { metrics: metrics.collect(), are_named: false }
    }

    /// The metrics.
    pub fn metrics(&self) -> Vec<Metric> {
        self.metrics.keys().copied().collect()
    }
}

impl Default for Tolerances {
    fn default() -> Self {
        Self::usual(Tolerance::DEFAULT)
    }
}

/// All that a budget file says. Its paths are as it has them, and so relative to it.
#[derive(Clone, Default)]
pub struct Budget {
    /// In the order of the file.
    pub limits: Vec<Limit>,
    /// Whether the file and its baseline serve programs that are profiled apart, so that a run may lack some.
    pub has_separate_runs: bool,
    /// The ranks that the baseline is for, in a job whose ranks were given different budgets.
    pub ranks: Option<Ranks>,
    /// What is held to a baseline, if the file has a `[baseline]`.
    pub tolerances: Option<Tolerances>,
    /// The baseline, unless the command names another.
    pub baseline_file: Option<String>,
    /// What is no leak.
    pub suppressions: Suppressions,
    /// Files with more of that, in LeakSanitizer's form.
    pub suppression_files: Vec<String>,
    /// The facts for `stack.frame` and `stack.worst_case` that the code cannot show.
    pub assume_file: Option<String>,
}

impl Budget {
    /// Adds a limit from the command line, in place of any on the same metric with no scope.
    pub fn set(&mut self, limit: Limit) {
        self.limits.retain(|other| other.metric != limit.metric || !other.scope.parts().is_empty());
        self.limits.push(limit);
    }

    /// What must be read of a profile to hold it to this budget, and perhaps to a baseline.
    pub fn query(&self, has_baseline: bool) -> Query {
        let needs_all_sites = |limit: &Limit| {
            let selects_sites = limit.scope.selects_by_stack() || limit.scope.region.is_some();
            matches!(limit.metric, Metric::Memory(_, aspect)
                if matches!(aspect, Aspect::Allocations | Aspect::Allocated) || selects_sites)
        };
        let only_holders = !has_baseline && !self.limits.iter().any(needs_all_sites);
        Query { sites_by_process: true, only_holders, ..Query::default() }
    }
}
