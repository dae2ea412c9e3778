//! What is worth knowing about a verdict, and does not change it.

use std::collections::BTreeSet;

use memline_analysis::Ending;

use super::baseline::Names;
use super::{Check, Verdict};
use crate::measure::select;
use crate::processes::{never_exits, title};
use crate::{Limit, Metric, Subject};

/// The `limits` that were left out, because their programs are profiled apart.
pub(super) fn on_absent(limits: &[&Limit]) -> Option<String> {
    let commands =
        BTreeSet::from_iter(limits.iter().filter_map(|limit| Some(limit.scope.command.as_ref()?.text())));
    let commands = Vec::from_iter(commands).join(", ");
    (!limits.is_empty()).then(|| format!("budgets for programs that did not run are left out: {commands}"))
}

/// The note that a failure may be a shell's or a tool's, which the budget was not meant for.
pub(super) fn on_scope(subject: &Subject, checks: &[Check]) -> Option<String> {
    let is_unscoped = |check: &&Check| check.verdict == Verdict::Over && check.limit.scope.parts().is_empty();
    let program = checks.iter().filter(is_unscoped).find_map(|check| check.program.as_deref())?;
    let count = subject.programs().values().filter(|processes| !never_exits(processes)).count();
    (count > 1).then(|| {
        format!("`{program}` is one of {count} programs that ran; a [[budget]] holds them all unless it has a `command`")
    })
}

pub(super) fn on_renaming(&(old, new): &Names) -> Option<String> {
    let (old, new) = old.zip(new).filter(|(old, new)| old != new)?;
    Some(format!("`{new}` is taken for the baseline's `{old}`, renamed"))
}

pub(super) fn on_unused(origins: &[String]) -> Option<String> {
    let (first, others) = origins.split_first()?;
    let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
    Some(format!("nothing was suppressed by {first}{more}"))
}

/// The note that some figures of the workers which their program ended were not to be had.
pub(super) fn on_dismissed(subject: &Subject, checks: &[Check]) -> Option<String> {
    let limits = |wanted: fn(Metric) -> bool| {
        let mut limits = checks.iter().map(|check| &check.limit).filter(|limit| wanted(limit.metric));
        limits.any(|limit| {
            select(subject, &limit.scope).is_ok_and(|all| all.iter().any(|one| one.is_dismissed))
        })
    };
    let parts = [
        (limits(Metric::is_leak), "its leaks are left out"),
        (limits(|metric| metric == Metric::StackPeak), "its stacks are as last sampled"),
    ];
    let parts: Vec<_> = parts.into_iter().filter_map(|(applies, words)| applies.then_some(words)).collect();
    let mut dismissed = subject.analysis.processes.iter().filter(|process| process.is_dismissed);
    let first = title(dismissed.next().filter(|_| !parts.is_empty())?);
    let others = match dismissed.count() {
        0 => String::new(),
        count => format!(", and the same goes for {count} more"),
    };
    Some(format!("{first} was ended by its own program, so {}{others}", parts.join(" and ")))
}

pub(super) fn on_exit(subject: &Subject) -> Option<String> {
    let program = subject.analysis.processes.iter().find(|process| process.ending != Ending::Exec)?;
    let Ending::Exit(code @ 1..) = program.ending else { return None };
    Some(format!("{} exited with {code}", title(program)))
}
