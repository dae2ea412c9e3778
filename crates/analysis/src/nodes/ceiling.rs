//! Bounds from above what a machine's processes held together.
//!
//! Each process is taken to hold its peak so far for as long as it lives, and the sum is taken at its highest. Pages that
//! several have count once: a forked child's that its parent has too, and those of files and of shared memory.

use memline_profile::{Machine, Run, Shareable};

use crate::{Backing, Figure, Kind, Process};

/// A time by which `process` had ended.
pub(super) fn end_of(process: &Process) -> u64 {
    process.peak_evidence.ended_ns.unwrap_or(u64::MAX).max(process.started_ns.saturating_add(1))
}

/// The most that one process can have held.
struct PeakBound<'a> {
    process: &'a Process,
    /// The most that it can have held at any time.
    most_bytes: u64,
    /// How much more than a point of its timeline shows it can have held then.
    margin_bytes: u64,
    /// How much of its memory its parent had too, and until when.
    inherited: (u64, u64),
    /// The most that it can have held without the parts of files and of shared memory that it was seen to map.
    private_bytes: u64,
}

/// The bound for `processes`, each with the end of its parent, unless one of them has none of its own.
pub(super) fn of(figure: Figure, processes: &[(&Process, Option<u64>)], runs: &[&Run]) -> Option<u64> {
    let mut holdings = Vec::new();
    for &(process, parent_end_ns) in processes {
        let key = Machine::image_key(process.started_ns, process.pid);
        let seen = runs.iter().filter_map(|run| run.machine.shareable_by_image.get(&key));
        let seen_bytes = seen.map(|seen| shareable_bytes(figure, seen)).max();
        match figure {
            Figure::Kind(kind) => holdings.extend(of_kind(process, kind, seen_bytes)),
            Figure::Rss => holdings.push(of_rss(process, parent_end_ns, seen_bytes)?),
        }
    }
    let shared = runs.iter().filter_map(|run| run.machine.shareable.as_ref());
    let shared_bytes = shared.map(|all| shareable_bytes(figure, all)).fold(0, u64::saturating_add);
    let whole = highest_sum(figure, &holdings, |holding| holding.most_bytes);
    let private = || highest_sum(figure, &holdings, |holding| holding.private_bytes.min(holding.most_bytes));
    Some(if shared_bytes == 0 { whole } else { whole.min(private().saturating_add(shared_bytes)) })
}

fn shareable_bytes(figure: Figure, shareable: &Shareable) -> u64 {
    match figure {
        Figure::Rss => shareable.any_bytes,
        Figure::Kind(Kind::Mapped) => shareable.mapped_bytes,
        Figure::Kind(_) => 0,
    }
}

fn of_kind(process: &Process, kind: Kind, seen_bytes: Option<u64>) -> Option<PeakBound<'_>> {
    let memory = process.memory.get(&kind)?;
    let most_bytes = memory.totals.at_peak_bytes.saturating_add(memory.peak_error_bytes);
    let shareable =
        [Backing::File, Backing::Shared].into_iter().filter_map(|backing| memory.by_backing.get(&backing));
    let shareable_bytes = shareable.map(|totals| totals.allocated_bytes).fold(0, u64::saturating_add);
    let private_bytes =
        memory.totals.allocated_bytes.saturating_sub(seen_bytes.unwrap_or(0).min(shareable_bytes));
    let private_bytes = if kind == Kind::Mapped { private_bytes } else { most_bytes };
    Some(PeakBound {
        process,
        most_bytes,
        margin_bytes: memory.peak_error_bytes,
        inherited: (0, 0),
        private_bytes,
    })
}

fn of_rss(process: &Process, parent_end_ns: Option<u64>, seen_bytes: Option<u64>) -> Option<PeakBound<'_>> {
    let (rss, evidence) = (process.rss?, &process.peak_evidence);
    let (most_bytes, stored) = (rss.most_bytes().filter(|_| !evidence.may_hide_children)?, evidence.rss);
    let is_plain = process.seen && !stored.evades_high_water && stored.hugetlb_peak_bytes.is_none();
    let inherited = (stored.inheritance.zip(evidence.faults).zip(parent_end_ns))
        .map(|((found, faults), end_ns)| (found.bytes_after(faults), end_ns));
    let private = stored.split.zip(seen_bytes).filter(|_| is_plain).map(|(split, seen_bytes)| {
        let at_end = if stored.is_final { 0 } else { most_bytes.saturating_sub(split.backed_bytes) };
        split
            .anonymous_limit_bytes
            .max(at_end)
            .saturating_add(split.backed_peak_bytes.saturating_sub(seen_bytes))
    });
    // A sample's lower bound is off by no more than the recorder's pages.
    let own_bytes = stored.own_peak_bytes.unwrap_or_else(|| {
        stored.own_bytes.saturating_add(stored.released_bytes).saturating_add(stored.paged_out_bytes)
    });
    Some(PeakBound {
        process,
        most_bytes,
        margin_bytes: if is_plain { own_bytes } else { u64::MAX },
        inherited: inherited.unwrap_or_default(),
        private_bytes: private.unwrap_or(most_bytes),
    })
}

/// The highest sum of the `holdings`, none of which counts for more than its `cap`.
fn highest_sum(figure: Figure, holdings: &[PeakBound], cap: impl Fn(&PeakBound) -> u64) -> u64 {
    let mut changes = Vec::new();
    for holding in holdings {
        let (process, (inherited_bytes, parent_end_ns)) = (holding.process, holding.inherited);
        let (end_ns, mut from_ns, mut peak_bytes) = (end_of(process), process.started_ns, 0);
        let mut hold = |until_ns: u64, bytes: u64| {
            let (until_ns, bytes) = (until_ns.clamp(from_ns, end_ns), bytes.min(cap(holding)));
            let orphaned_ns = parent_end_ns.clamp(from_ns, until_ns);
            let parts = [
                (from_ns..orphaned_ns, bytes.saturating_sub(inherited_bytes)),
                (orphaned_ns..until_ns, bytes),
            ];
            for (times, bytes) in parts.into_iter().filter(|(times, _)| !times.is_empty()) {
                changes.extend([(times.start, i128::from(bytes)), (times.end, -i128::from(bytes))]);
            }
            from_ns = until_ns;
        };
        // The last point of a process that was killed has figures from after its time.
        for point in process.timeline.iter().take(process.timeline.len().saturating_sub(1)) {
            let bytes = match figure {
                Figure::Kind(kind) => Some(point.bytes[kind as usize]),
                Figure::Rss => point.rss_bytes,
            };
            peak_bytes = peak_bytes.max(bytes.unwrap_or(u64::MAX));
            hold(
                process.peak_evidence.origin_ns.saturating_add(point.at_ns),
                peak_bytes.saturating_add(holding.margin_bytes),
            );
        }
        hold(u64::MAX, u64::MAX);
    }
    // At one time, what ends comes before what begins.
    changes.sort_unstable();
    let sums = changes.into_iter().scan(0, |sum, (_, change)| {
        *sum += change;
        Some(*sum)
    });
    u64::try_from(sums.max().unwrap_or(0)).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Memory, Point, Totals};

    /// A process that lives from `start` to `end`, and whose heap had reached each of `peaks` by its time.
    fn process(start: u64, end: Option<u64>, peaks: &[(u64, u64)]) -> Process {
        let point = |&(at_ns, bytes): &(u64, u64)| Point { at_ns, bytes: [bytes; _], rss_bytes: None };
        let totals = Totals { at_peak_bytes: peaks[peaks.len() - 1].1, ..Totals::default() };
        let mut process =
            Process { started_ns: start, timeline: peaks.iter().map(point).collect(), ..Process::default() };
        process.memory.insert(Kind::Heap, Memory { totals, ..Memory::default() });
        process.peak_evidence.ended_ns = end;
        process
    }

    fn heap_ceiling(processes: &[Process]) -> Option<u64> {
        of(
            Figure::Kind(Kind::Heap),
            &processes.iter().map(|process| (process, None)).collect::<Vec<_>>(),
            &[],
        )
    }

    #[test]
    fn only_processes_that_overlap_add_up_and_one_whose_end_is_unknown_overlaps_all_later_ones() {
        let later = || [process(10, Some(20), &[(20, 30)]), process(15, Some(25), &[(25, 4)])];
        let with_first = |end| heap_ceiling(&[&[process(0, end, &[(5, 100)])][..], &later()].concat());
        assert_eq!([Some(10), Some(11), Some(16), None].map(with_first), [100, 130, 134, 134].map(Some));
    }

    #[test]
    fn a_peak_counts_from_the_last_sample_that_had_not_seen_it_to_the_end() {
        let with_worker = |start| {
            heap_ceiling(&[
                process(0, Some(99), &[(30, 1), (40, 100), (99, 100)]),
                process(start, Some(start + 10), &[(0, 50)]),
            ])
        };
        assert_eq!([20, 21, 80].map(with_worker), [100, 150, 150].map(Some));
    }
}
