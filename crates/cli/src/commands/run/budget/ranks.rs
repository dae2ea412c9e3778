//! Holds each rank of a job to the budget that it was given.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use memline_gate::{Limit, Outcome, Ranks};
use memline_input::Document;
use memline_job::{BudgetFile, RankBudget};
use memline_profile::Store;

use crate::commands::gate::{Gate, Source};
use crate::values;

/// Reads a budget as [`Gate::read`] does, and keeps what another rank needs to do the same.
pub(super) fn read(
    file: Option<&Path>,
    limits: &[Limit],
    has_separate_runs: bool,
) -> anyhow::Result<(Gate, RankBudget)> {
    let bytes = |path: PathBuf| path.into_os_string().into_vec();
    let mut files = Vec::new();
    let mut gate = Gate::read_from(file, limits, &mut |path| {
        let document = values::document(path)?;
        files.push(BudgetFile { path: bytes(path.to_owned()), text: document.text().to_owned() });
        Ok(document)
    })?;
    gate.budget.has_separate_runs |= has_separate_runs;
    let terms = RankBudget {
        directory: bytes(std::env::current_dir().unwrap_or_default()),
        files,
        baseline: gate.baseline_path().map(|path| bytes(path.canonicalize().unwrap_or(path))),
        limits: limits.iter().map(|limit| format!("{}={}", limit.metric, limit.most)).collect(),
        has_separate_runs,
    };
    Ok((gate, terms))
}

/// Whether two budgets differ at most in `--max`, and in where their files lie.
fn have_same_files(one: &RankBudget, other: &RankBudget) -> bool {
    one.files.iter().map(|file| &file.text).eq(other.files.iter().map(|file| &file.text))
        && (&one.baseline, one.has_separate_runs) == (&other.baseline, other.has_separate_runs)
}

/// Each rank of a job that is in its profile, with its budget if it has one.
pub(super) struct JobBudgets(BTreeMap<u32, Option<RankBudget>>);

impl JobBudgets {
    /// Reads them for rank `number`, which knows its `own`.
    pub(super) fn read(store: &Store, number: u32, own: Option<&RankBudget>) -> anyhow::Result<Self> {
        let mut ranks = RankBudget::read_all(store)?;
        ranks.insert(number, own.cloned());
        Ok(Self(ranks))
    }

    /// Whether every rank has the same as `budget`.
    pub(super) fn are_all(&self, budget: &RankBudget) -> bool {
        let is_same = |other: &RankBudget| have_same_files(budget, other) && budget.limits == other.limits;
        self.0.values().all(|other| other.as_ref().is_some_and(is_same))
    }

    /// The verdict on all ranks. The profile is read once for each distinct budget file, since suppressions differ.
    pub(super) fn judge(&self, store: &Store) -> anyhow::Result<Outcome> {
        let mut groups: Vec<Vec<(u32, &RankBudget)>> = Vec::new();
        for (number, budget) in self.0.iter().filter_map(|(number, budget)| Some((*number, budget.as_ref()?)))
        {
            match groups.iter_mut().find(|group| have_same_files(group[0].1, budget)) {
                Some(group) => group.push((number, budget)),
                None => groups.push(vec![(number, budget)]),
            }
        }
        let mut outcomes = groups.iter().map(|group| {
            let judge = || {
                let gate = self.gate_for(group)?;
                gate.judge(store, gate.baseline_path().as_deref().map(Source::open).transpose()?.as_ref())
            };
            judge().with_context(|| format!("in the budget of rank {}", group[0].0))
        });
        let mut whole = outcomes.next().context("the ranks' budgets are gone from the profile")??;
        for outcome in outcomes {
            whole.absorb(outcome?);
        }
        Ok(whole)
    }

    /// The gate for ranks with the same files, in which each limit is for those of them that have it.
    fn gate_for(&self, group: &[(u32, &RankBudget)]) -> anyhow::Result<Gate> {
        let mut gate = replay(group[0].1)?;
        let mut limits: Vec<(Limit, Vec<u32>)> = Vec::new();
        for &(number, terms) in group {
            let mut budget = gate.budget.clone();
            for text in &terms.limits {
                budget.set(text.parse()?);
            }
            for limit in budget.limits {
                match limits.iter_mut().find(|(other, _)| is_same_limit(&limit, other)) {
                    Some((_, numbers)) => numbers.push(number),
                    None => limits.push((limit, vec![number])),
                }
            }
        }
        let some = |mut numbers: Vec<u32>| {
            numbers.dedup();
            (numbers.len() < self.0.len()).then(|| Ranks::new(numbers))
        };
        gate.budget.ranks = some(group.iter().map(|&(number, _)| number).collect());
        let scoped = |(mut limit, numbers): (Limit, _)| {
            limit.scope.ranks = some(numbers);
            limit
        };
        gate.budget.limits = limits.into_iter().map(scoped).collect();
        Ok(gate)
    }
}

fn is_same_limit(one: &Limit, other: &Limit) -> bool {
    (one.metric, one.most, &one.origin) == (other.metric, other.most, &other.origin)
        && one.scope.parts() == other.scope.parts()
}

/// The gate of a rank's files, without its `--max`.
fn replay(terms: &RankBudget) -> anyhow::Result<Gate> {
    let directory = Path::new(OsStr::from_bytes(&terms.directory));
    let is_here = std::env::current_dir().is_ok_and(|here| here == directory);
    let start = if is_here { Path::new("") } else { directory };
    let path_of = |file: &BudgetFile| start.join(OsStr::from_bytes(&file.path));
    let mut gate = Gate::read_from(terms.files.first().map(path_of).as_deref(), &[], &mut |path| {
        let file = terms.files.iter().find(|file| path_of(file) == path);
        let file = file.with_context(|| format!("the profile has no copy of {}", path.display()))?;
        Ok(Document::new(path.display().to_string(), file.text.as_bytes()))
    })?;
    gate.budget.has_separate_runs |= terms.has_separate_runs;
    Ok(gate)
}
