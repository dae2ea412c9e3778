//! Jobs: how the `memline run` of each rank finds the one profile that they share.
//!
//! Ranks never wait for each other, and have only the file system in common. It may be NFS or Lustre, where
//! locks are often absent and listing a directory is slow. So every decision is the exclusive creation of a
//! file, and a rank uses a few files by name however many ranks there are.

mod budgets;
mod entry;
mod launchers;
mod tournament;

pub use budgets::{BudgetFile, RankBudget};
pub use entry::Job;
pub use launchers::{BadRank, Launcher};
pub use tournament::Tournament;
