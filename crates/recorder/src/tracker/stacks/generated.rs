//! Code that the program generates: where it may be, and the map file in which a runtime names it for perf.

use core::fmt::Write;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use memline_layout::Record;
use memline_unwind::extend_fingerprint;

use super::outer::Mounts;
use crate::os::pages::Text;
use crate::os::{seccomp, sys};
use crate::tracker::process::Process;
use crate::tracker::thread_state;

const MAX_RANGES: usize = 256;

/// All that the program has ever made executable. A forked child inherits it, with the code.
static EXECUTABLE: Ranges = Ranges::new();
static HAS_FRAMES: AtomicBool = AtomicBool::new(false);

/// A set of addresses that only grows, without a lock. When it is full, it takes in the gaps between its ranges.
struct Ranges {
    /// Each range's start, complemented, and its end. So both only rise, and zeros are an empty range.
    bounds: [[AtomicU64; 2]; MAX_RANGES],
    count: AtomicUsize,
}

impl Ranges {
    const fn new() -> Self {
        Self { bounds: [const { [const { AtomicU64::new(0) }; 2] }; _], count: AtomicUsize::new(0) }
    }

    fn iter(&self) -> impl Iterator<Item = (&[AtomicU64; 2], Range<u64>)> {
        let used = self.bounds.iter().take(self.count.load(Relaxed));
        used.map(|bounds| (bounds, !bounds[0].load(Relaxed)..bounds[1].load(Relaxed)))
    }

    fn overlaps(&self, range: Range<u64>) -> bool {
        self.iter().any(|(_, own)| own.start < range.end && range.start < own.end)
    }

    fn add(&self, range: Range<u64>) {
        let gap =
            |own: Range<u64>| own.start.saturating_sub(range.end).max(range.start.saturating_sub(own.end));
        let nearest = self.iter().map(|(bounds, own)| (bounds, gap(own))).min_by_key(|&(_, gap)| gap);
        let bounds = match nearest {
            Some((bounds, 0)) => Some(bounds),
            _ => self.bounds.get(self.count.fetch_add(1, Relaxed)).or(nearest.map(|(bounds, _)| bounds)),
        };
        if let Some([start, end]) = bounds {
            start.fetch_max(!range.start, Relaxed);
            end.fetch_max(range.end, Relaxed);
        }
    }
}

/// Notes that the program has given `range` this `protection`, or is about to.
pub fn note_protection(range: Range<u64>, protection: libc::c_int) {
    if protection & libc::PROT_EXEC != 0 && !range.is_empty() {
        EXECUTABLE.add(range);
    }
}

/// Whether generated code may be in `range`, or may have been.
pub(super) fn may_be_in(range: Range<u64>) -> bool {
    EXECUTABLE.overlaps(range)
}

/// Notes that generated code is on a stack.
pub(super) fn note_frame() {
    HAS_FRAMES.store(true, Relaxed);
}

/// Whether generated code has been on a stack.
pub(super) fn has_frames() -> bool {
    HAS_FRAMES.load(Relaxed)
}

/// Lets `memline run` reach the map file of an image that is ending, if it has other mounts.
pub fn hand_over_perf_map(process: &Process) {
    let find = || {
        let (mounts, mut path) = (Mounts::if_different()?, Text::for_path()?);
        write!(path, "/tmp/perf-{}.map", sys::process_id()).ok()?;
        let identity = extend_fingerprint(sys::now_ns(), sys::process_id().into());
        mounts.outer_path(path.as_c_str(), identity, process.memory)
    };
    if has_frames()
        && !seccomp::has_filter()
        && let Ok(Some(outer_path)) = process.own_stacks.run(find)
    {
        thread_state::log(&Record::PerfMap { outer_path });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_exact_while_they_fit_and_never_lose_an_address() {
        let (ranges, has) = (Ranges::new(), |ranges: &Ranges, address| ranges.overlaps(address..address + 1));
        // Neighbours share an entry.
        (0..1000).for_each(|index| ranges.add(index * 10..index * 10 + 10));
        let apart = |index| 20_000 + index * 100;
        (0..MAX_RANGES as u64 - 1).for_each(|index| ranges.add(apart(index)..apart(index) + 10));
        assert_eq!(
            [0, 9999, 10_000, 20_009, 20_010].map(|at| has(&ranges, at)),
            [true, true, false, true, false]
        );
        (0..1000).for_each(|index| ranges.add(apart(index)..apart(index) + 10));
        assert!((0..1000).all(|index| has(&ranges, apart(index))) && !has(&ranges, 10_000));
    }
}
