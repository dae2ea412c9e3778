//! Narrows each process's peak of RSS, by what its relatives and the sampler saw.

mod reports;
mod unrecorded;

use memline_profile::Run;
use rustc_hash::FxHashMap;

use crate::process_tree::Member;

/// Gives each process that did not measure itself at its end what was found out from outside. Programs that only
/// the sampler knows of join the `members`, which stay in order.
pub(crate) fn assemble(members: &mut Vec<Member>, runs: &[Run]) {
    unrecorded::attach(members, runs);
    reports::apply(members, runs);
}

/// A process's host, pid namespace and number.
type PidKey<'a> = (&'a str, u64, u32);

/// The members that have had each process number, oldest first.
pub(crate) struct PidHistory<'a>(FxHashMap<PidKey<'a>, Vec<(u64, usize)>>);

impl<'a> PidHistory<'a> {
    pub(crate) fn new(members: &'a [Member]) -> Self {
        let mut history = FxHashMap::<_, Vec<_>>::default();
        for (index, Member { process, namespace, .. }) in members.iter().enumerate() {
            history
                .entry((&*process.host, *namespace, process.pid))
                .or_default()
                .push((process.started_ns, index));
        }
        Self(history)
    }

    /// The places of the members that had the number `pid`, with when each began.
    fn of(&self, host: &'a str, namespace: u64, pid: u32) -> &[(u64, usize)] {
        self.0.get(&(host, namespace, pid)).map_or(&[], Vec::as_slice)
    }

    /// The place of the last member with the number `pid` to begin by `at_ns`.
    fn at(&self, host: &'a str, namespace: u64, pid: u32, at_ns: u64) -> Option<usize> {
        let line = self.of(host, namespace, pid);
        Some(line[..line.partition_point(|&(started_ns, _)| started_ns <= at_ns)].last()?.1)
    }

    /// The place of the image that the parent of `member` had when `member` began.
    pub(crate) fn parent_of(&self, Member { process, namespace, .. }: &'a Member) -> Option<usize> {
        self.at(&process.host, *namespace, process.parent_pid, process.started_ns)
    }
}
