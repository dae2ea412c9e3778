//! Holds a profile to budgets and baselines, and compares profiles. Nothing here does I/O.
//!
//! A [`Subject`] is a profile with its suppressions applied. [`check`] measures each [`Limit`] in it as a range, and gives a
//! verdict only if the whole range lies on one side of the limit. A [`Snapshot`] is what is left of a subject without
//! its addresses, lines and processes: it is what a [`Diff`] compares, and what a saved baseline holds.

#![forbid(unsafe_code)]

mod assume_file;
mod baseline_file;
mod budget;
mod budget_file;
mod check;
mod code;
mod diff;
mod doubt;
mod leaks;
mod location;
mod measure;
mod metric;
mod name;
mod processes;
mod proposal;
mod snapshot;
mod stack_hashes;
mod subject;
mod tolerance;

pub use assume_file::assumptions;
pub use baseline_file::toml_string;
pub use budget::{Budget, Limit, LimitError, Ranks, Scope};
pub use check::{Check, Culprit, IndirectlyLost, Keeper, Outcome, Verdict, check};
pub use code::{CodeError, CodeReader, MachineCode};
pub use diff::{
    Change, Diff, FigureChange, FrameChange, FrameDiff, MatchedStack, OwnerChange, ProgramDiff,
    matched_stacks,
};
pub use doubt::{Doubt, Reason};
pub use leaks::{Suppressed, Suppressions, suppress_lost};
pub use location::Location;
pub use metric::{Aspect, Metric, UnknownMetric};
pub use name::Name;
pub use proposal::{Proposal, ProposedLimit, propose};
pub use snapshot::{Part, Snapshot};
pub use subject::Subject;
pub use tolerance::{Tolerance, Tolerances};
