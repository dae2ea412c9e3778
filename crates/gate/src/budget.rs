//! What a profile is held to: limits, with their scopes.

use std::str::FromStr;

use memline_analysis::{Kind, Process, Query, rank_list};
use memline_input::NumberError;

use crate::processes::{command_of, program_name};
use crate::{Aspect, Metric, Name, Suppressions, Tolerances, UnknownMetric};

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

/// Why a metric has no meaning in a scope. A key is one of a budget file's, such as `thread`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ScopeError {
    #[error("a function or module has no peak of its own; `{}.at_peak` is what it held when its process peaked", .0.name())]
    NoOwnPeak(Kind),
    #[error("`{0}` is what one pass of a region leaves behind, so it needs a [[budget]] with a `region`")]
    NoRegion(Metric),
    #[error("a node's `{metric}` cannot be divided by `{key}`")]
    DividedNode { metric: Metric, key: &'static str },
    #[error("`{metric}` is not measured by `{key}`; give it a [[budget]] of its own")]
    NotMeasuredBy { metric: Metric, key: &'static str },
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
    pub(crate) fn admit(&self, metric: Metric) -> Result<(), ScopeError> {
        let allowed: &[&str] = match metric {
            Metric::Memory(kind, Aspect::Peak) if self.selects_by_stack() => {
                return Err(ScopeError::NoOwnPeak(kind));
            }
            Metric::Memory(_, Aspect::Growth) if self.region.is_none() => {
                return Err(ScopeError::NoRegion(metric));
            }
            Metric::Memory(_, Aspect::Peak) | Metric::RssPeak if self.per_node => &["per"],
            Metric::Memory(_, Aspect::Peak | Aspect::Growth) => &["command", "region"],
            Metric::Memory(_, Aspect::AtPeak) => &["command", "module", "function", "region"],
            Metric::Memory(..) => &["command", "module", "function", "region", "per"],
            Metric::RssPeak => &["command"],
            Metric::StackPeak => &["command", "thread"],
            Metric::StackFrame | Metric::StackWorstCase => &["command", "module", "function"],
        };
        match self.parts().into_iter().find(|(key, _)| !allowed.contains(key)) {
            Some((key, _)) if allowed == ["per"] => Err(ScopeError::DividedNode { metric, key }),
            Some((key, _)) => Err(ScopeError::NotMeasuredBy { metric, key }),
            None => Ok(()),
        }
    }
}

/// The most that a figure may be.
#[derive(Clone, Debug)]
pub struct Limit {
    /// What is limited.
    pub metric: Metric,
    /// The processes, threads or sites whose figure is limited.
    pub scope: Scope,
    /// A figure equal to this passes.
    pub most: u64,
    /// Where it was set: `FILE:LINE`, `--max` or `baseline`.
    pub origin: String,
}

/// Why some text is not a limit.
#[derive(Debug, thiserror::Error)]
pub enum LimitError {
    /// It has no `=`.
    #[error("expected METRIC=VALUE, such as heap.peak=200MiB")]
    NoValue,
    /// The name before the `=` is wrong.
    #[error(transparent)]
    Metric(#[from] UnknownMetric),
    /// The value after the `=` is wrong.
    #[error(transparent)]
    Value(#[from] NumberError),
    /// The metric needs a scope.
    #[error("{0}")]
    Scope(String),
}

/// Reads the `METRIC=VALUE` of `--max`.
impl FromStr for Limit {
    type Err = LimitError;

    fn from_str(text: &str) -> Result<Self, LimitError> {
        let (name, value) = text.split_once('=').ok_or(LimitError::NoValue)?;
        let metric: Metric = name.trim().parse()?;
        Scope::default().admit(metric).map_err(|error| LimitError::Scope(error.to_string()))?;
        Ok(Self { metric, scope: Scope::default(), most: metric.value(value)?, origin: "--max".into() })
    }
}

/// All that a budget file says. Its paths are as it has them, and so relative to it.
#[derive(Clone, Default)]
pub struct Budget {
    /// The limits, in the order of the file.
    pub limits: Vec<Limit>,
    /// Whether the file and its baseline serve programs that are profiled apart, so that a run may lack some.
    pub has_separate_runs: bool,
    /// The ranks that the baseline is for, in a job whose ranks were given different budgets.
    pub ranks: Option<Ranks>,
    /// What is held to a baseline, if the file has a `[baseline]`.
    pub tolerances: Option<Tolerances>,
    /// The baseline, unless the command names another.
    pub baseline_file: Option<String>,
    /// The blocks that are left at exit and do not count as leaked.
    pub suppressions: Suppressions,
    /// Files of further suppressions, in LeakSanitizer's form.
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

    /// Whether it judges `heap.lost`. A baseline does if its metrics name that, or by default if it `is_in_baseline`.
    pub fn judges_lost(&self, has_baseline: bool, is_in_baseline: impl FnOnce() -> bool) -> bool {
        let is_held = || match self.tolerances.as_ref().filter(|tolerances| tolerances.are_named) {
            Some(named) => named.metrics.contains_key(&Metric::LOST),
            None => is_in_baseline(),
        };
        self.limits.iter().any(|limit| limit.metric == Metric::LOST) || (has_baseline && is_held())
    }

    /// What must be read of a profile to hold it to this budget, and perhaps to a baseline.
    pub fn query(&self, has_baseline: bool) -> Query {
        let needs_all_sites = |limit: &Limit| {
            let selects_sites = limit.scope.selects_by_stack() || limit.scope.region.is_some();
            matches!(limit.metric, Metric::Memory(_, aspect)
                if matches!(aspect, Aspect::Allocations | Aspect::Allocated) || selects_sites)
        };
        let only_holders = !has_baseline && !self.limits.iter().any(needs_all_sites);
        let chains = has_baseline
            || self.limits.iter().any(|limit| limit.metric == Metric::Memory(Kind::Heap, Aspect::Leaked));
        Query { sites_by_process: true, only_holders, chains, ..Query::default() }
    }
}
