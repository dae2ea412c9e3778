//! The budgets of a job's ranks, kept in its profile so that any rank can hold each to its own.

use std::collections::BTreeMap;

use memline_profile::store::{JOB, MARK, RUN};
use memline_profile::{Error, Store};

const STEM: &str = "budget-";
/// Says that some rank has a budget, to a rank that must not list the profile to find out.
const ANY_BUDGET: &str = "budgeted-0";

/// What one rank's `memline run` was asked to hold its processes to.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RankBudget {
    /// The rank's working directory, from which the paths start.
    #[prost(bytes = "vec", tag = "1")]
    pub directory: Vec<u8>,
    /// The budget file, if there is one, and then the files that were read with it.
    #[prost(message, repeated, tag = "2")]
    pub files: Vec<BudgetFile>,
    /// The baseline that the budget file names, as an absolute path.
    #[prost(bytes = "vec", optional, tag = "3")]
    pub baseline: Option<Vec<u8>>,
    /// The limits of `--max`, as `METRIC=VALUE`.
    #[prost(string, repeated, tag = "4")]
    pub limits: Vec<String>,
    /// Whether the file also serves programs that are profiled apart, whatever it says itself.
    #[prost(bool, tag = "5")]
    pub has_separate_runs: bool,
}

/// A file of a budget, as it was when the rank started. Another host may have another file at that path, or none.
#[derive(Clone, PartialEq, prost::Message)]
pub struct BudgetFile {
    /// The file's path, from the rank's working directory.
    #[prost(bytes = "vec", tag = "1")]
    pub path: Vec<u8>,
    /// The file's whole text.
    #[prost(string, tag = "2")]
    pub text: String,
}

impl RankBudget {
    /// Stores it as the budget of rank `number`.
    pub fn store(&self, store: &Store, number: u32) -> Result<(), Error> {
        store.write(&format!("{STEM}{number}"), JOB, self)?;
        let mark = store.file(ANY_BUDGET, MARK);
        std::fs::File::create(&mark).map(drop).map_err(Error::io("write", &mark))
    }

    /// Whether any rank has stored one.
    pub fn is_any_in(store: &Store) -> bool {
        store.file(ANY_BUDGET, MARK).exists()
    }

    /// Each rank that has joined the profile, with its budget if it has one.
    pub fn read_all(store: &Store) -> Result<BTreeMap<u32, Option<Self>>, Error> {
        let mut budgets = BTreeMap::new();
        for stem in store.stems(RUN)? {
            budgets.extend(stem.strip_prefix("rank-").and_then(|number| Some((number.parse().ok()?, None))));
        }
        for stem in store.stems(JOB)? {
            if let Some(number) = stem.strip_prefix(STEM).and_then(|number| number.parse().ok()) {
                budgets.insert(number, Some(store.read(&stem, JOB)?));
            }
        }
        Ok(budgets)
    }
}
