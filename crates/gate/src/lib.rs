//! Holds a profile to budgets and baselines, and compares profiles. Nothing here does I/O.
//!
//! A [`Subject`] is a profile with its leaks settled. [`check`] measures each [`Limit`] in it as a range, and gives a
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
mod leaks;
mod measure;
mod metric;
mod name;
mod proposal;
mod snapshot;
mod subject;

pub use assume_file::assumptions;
pub use baseline_file::toml_string;
pub use budget::{Budget, Limit, Ranks, Scope, Tolerance, Tolerances};
pub use check::{Check, Culprit, Outcome, Verdict, check};
pub use code::{Code, CodeReader, Modules};
pub use diff::{
    Change, Diff, FigureChange, FrameChange, FrameDiff, MatchedStack, OwnerChange, Part, ProgramDiff,
    matched_stacks,
};
pub use leaks::{Suppressed, Suppressions};
pub use measure::Doubt;
pub use metric::{Aspect, Metric};
pub use name::Name;
pub use proposal::{Proposal, ProposedLimit, propose};
pub use snapshot::Snapshot;
pub use subject::{Place, Subject};
