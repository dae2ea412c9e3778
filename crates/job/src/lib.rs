//! Jobs: how the `memline run` of each rank finds the one profile that they share.
//!
//! Ranks never wait for each other, and have only the file system in common. It may be NFS or Lustre, where
//! locks are often absent and listing a directory is slow. So every decision is the exclusive creation of a
//! file, and a rank uses a few files by name however many ranks there are.

#![forbid(unsafe_code)]

mod admission;
mod budgets;
mod launchers;
mod tournament;

pub use admission::Job;
pub use budgets::{BudgetFile, RankBudget};
pub use launchers::{BadRank, find_rank, job_id, rank_among};
pub use tournament::Tournament;
