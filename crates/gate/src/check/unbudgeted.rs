//! Keeps a limit on the heap from passing a process whose memory lies elsewhere.

use std::collections::BTreeMap;

use memline_analysis::{Kind, Process};

use super::{Check, Verdict};
use crate::measure::select;
use crate::processes::title;
use crate::{Aspect, Doubt, Limit, Metric, Reason, Subject};

/// Whether `limit` is on the peak of `kind` in whole processes.
fn is_on_whole_peak(limit: &Limit, kind: Kind) -> bool {
    matches!(limit.metric, Metric::Memory(limited, Aspect::Peak | Aspect::AtPeak) if limited == kind)
        && limit.scope.region.is_none()
        && !limit.scope.selects_by_stack()
}

/// Withholds the pass of each limit on a whole heap's peak that memory under no limit would have crossed.
pub(super) fn apply(subject: &Subject, checks: &mut [Check]) {
    let processes = |limit: &Limit| select(subject, &limit.scope).unwrap_or_default();
    let mut covered: Vec<*const Process> = (checks.iter().map(|check| &check.limit))
        .filter(|limit| limit.metric == Metric::RssPeak || is_on_whole_peak(limit, Kind::Mapped))
        .flat_map(processes)
        .map(std::ptr::from_ref)
        .collect();
    covered.sort();
    let is_open =
        |check: &&mut Check| check.verdict != Verdict::Over && is_on_whole_peak(&check.limit, Kind::Heap);
    for check in checks.iter_mut().filter(is_open) {
        let holders: Vec<_> = (processes(&check.limit).into_iter())
            .filter(|&process| covered.binary_search(&std::ptr::from_ref(process)).is_err())
            .filter_map(|process| Some((process.outside_heap_bytes()?, process)))
            .collect();
        let held = |&(outside, process): &(u64, &Process)| {
            outside.saturating_add(process.totals(Kind::Heap).at_peak_bytes)
        };
        // A node's processes cross its limit together.
        let mut by_node = BTreeMap::<&str, u64>::new();
        for holder in &holders {
            let sum = by_node.entry(&holder.1.host).or_default();
            *sum = sum.saturating_add(held(holder));
        }
        let found = holders.iter().copied().filter(|holder| {
            let bytes =
                if check.limit.scope.per_node { by_node[holder.1.host.as_str()] } else { held(holder) };
            bytes > check.limit.most
        });
        if let Some((bytes, process)) = found.max_by_key(|&(bytes, _)| bytes) {
            let message = format!(
                "{} had {} MiB resident outside its heap, which is under no limit; add a limit on rss.peak, or on mapped.peak",
                title(process),
                bytes >> 20
            );
            (check.verdict, check.doubt) =
                (Verdict::Unknown, Some(Doubt::new(Reason::UnbudgetedMemory, message)));
        }
    }
}
