//! Decides when a ledger is due, and whether one shows a state that the process was really in at its peak.
//!
//! A ledger takes time, and the program is not stopped. Blocks that are freed meanwhile look like slack, and a mapping
//! whose call has not returned looks like remainder.

use memline_profile::{Head, Kind, Ledger};

/// The ledger is taken again when RSS has grown by this part of itself.
const GROWTH_DIVISOR: u64 = 100;
/// It is renewed when RSS or the heap has moved by this part of RSS, or when the image has run and is older by this part.
const CHANGE_DIVISOR: u64 = 10;
const AGE_DIVISOR: u64 = 8;
/// After a change by this part of RSS, it is renewed as promptly as after growth.
const NEW_STATE_DIVISOR: u64 = 4;
/// A change by more than this part of RSS spoils a ledger.
const DISTURBANCE_DIVISOR: u64 = 30;
/// A heap that has shrunk is taken to be still shrinking for this long.
const QUIET_NS: u64 = 100_000_000;

/// How an image's memory has been moving.
#[derive(Default)]
pub(crate) struct Trend {
    rss_bytes: u64,
    highest_rss_bytes: u64,
    /// The program's highest RSS for which a ledger was taken.
    ledger_rss_bytes: u64,
    heap_bytes: u64,
    heap_peak_bytes: u64,
    /// The most that the heap is known to have held as RSS last grew.
    heap_at_growth_bytes: u64,
    /// When the heap was last seen to have shrunk much.
    shrunk_ns: u64,
    /// When the heap or RSS was last seen to have moved much.
    moved_ns: u64,
    /// When the last ledger was tried, with the RSS and the heap then.
    tried: (u64, u64, u64),
    /// Whether the process has run since.
    has_run: bool,
}

/// What a process looked like around a ledger.
pub(super) struct LedgerContext {
    pub(super) before: Head,
    /// Between reading its mappings from the kernel and from the live file.
    pub(super) between: Head,
    pub(super) after: Head,
    pub(super) rss_after_bytes: u64,
}

fn level(head: &Head, kind: Kind) -> u64 {
    head.gauges[kind as usize].level_bytes
}

impl Trend {
    /// Adds a sample of the program's RSS.
    pub(crate) fn add(&mut self, rss_bytes: u64, head: &Head, at_ns: u64) {
        let heap = head.gauges[Kind::Heap as usize];
        let highest = if heap.peak_bytes > self.heap_peak_bytes { heap.peak_bytes } else { self.heap_bytes };
        if rss_bytes > self.highest_rss_bytes + self.highest_rss_bytes / GROWTH_DIVISOR {
            (self.highest_rss_bytes, self.heap_at_growth_bytes) = (rss_bytes, highest.max(heap.level_bytes));
        }
        if highest.saturating_sub(heap.level_bytes) > rss_bytes / GROWTH_DIVISOR {
            self.shrunk_ns = at_ns;
        }
        if rss_bytes.abs_diff(self.rss_bytes).max(heap.level_bytes.abs_diff(self.heap_bytes))
            > rss_bytes / GROWTH_DIVISOR
        {
            self.moved_ns = at_ns;
        }
        (self.rss_bytes, self.heap_bytes, self.heap_peak_bytes) =
            (rss_bytes, heap.level_bytes, heap.peak_bytes);
    }

    /// How much RSS has grown since the ledger, if that calls for another.
    pub(crate) fn need(&self) -> Option<u64> {
        Some(self.rss_bytes.saturating_sub(self.ledger_rss_bytes))
            .filter(|&growth| growth > self.ledger_rss_bytes / GROWTH_DIVISOR)
    }

    /// How far the image is from its last ledger, if that is far and it has come to rest by `now_ns`.
    pub(crate) fn new_state(&self, now_ns: u64) -> Option<u64> {
        let is_at_rest = now_ns.saturating_sub(self.moved_ns.max(self.shrunk_ns)) > QUIET_NS;
        Some(self.moved_bytes()).filter(|&bytes| is_at_rest && bytes > self.tried.1 / NEW_STATE_DIVISOR)
    }

    fn moved_bytes(&self) -> u64 {
        let (_, rss_bytes, heap_bytes) = self.tried;
        rss_bytes.abs_diff(self.rss_bytes).max(heap_bytes.abs_diff(self.heap_bytes))
    }

    /// Notes that the process has run.
    pub(crate) fn note_run(&mut self) {
        self.has_run = true;
    }

    /// For how long the ledger of an image that began at `started_ns` has stood, if it may be out of date at `now_ns`.
    pub(crate) fn staleness_ns(&self, started_ns: u64, now_ns: u64) -> Option<u64> {
        let ((tried_ns, rss_bytes, _), moved_bytes) = (self.tried, self.moved_bytes());
        let stood_ns = now_ns.saturating_sub(tried_ns);
        let is_old = stood_ns > (tried_ns.saturating_sub(started_ns) / AGE_DIVISOR).max(QUIET_NS);
        (self.has_run && (is_old || moved_bytes > rss_bytes / CHANGE_DIVISOR)).then_some(stood_ns)
    }

    fn note_try(&mut self) {
        (self.tried, self.has_run) = ((crate::clock::now_ns(), self.rss_bytes, self.heap_bytes), false);
    }

    /// Notes that no ledger can be taken, so that it is not tried again at every tick.
    pub(super) fn give_up(&mut self) {
        self.ledger_rss_bytes = self.ledger_rss_bytes.max(self.rss_bytes);
        self.note_try();
    }

    /// Whether `ledger` is to be kept. If not, another is still due.
    pub(super) fn accepts(&mut self, ledger: &Ledger, around: &LedgerContext) -> bool {
        let LedgerContext { before, between, after, rss_after_bytes } = around;
        let program_bytes = ledger.total_bytes.saturating_sub(ledger.own_bytes);
        let is_large = |bytes: u64| bytes > program_bytes / DISTURBANCE_DIVISOR;
        let fell = |kind| is_large(level(before, kind).saturating_sub(level(after, kind)));

        let is_mapping = is_large(between.header.mapping_call_bytes) || fell(Kind::Mapped);
        let has_shrunk = is_large(self.heap_at_growth_bytes.saturating_sub(level(after, Kind::Heap)));
        let is_freeing =
            fell(Kind::Heap) || (has_shrunk && ledger.at_ns.saturating_sub(self.shrunk_ns) < QUIET_NS);
        // A large remainder in a process that has changed meanwhile is only that change. A block may have moved, too.
        let remainder_bytes = ledger.remainder_bytes().unsigned_abs();
        let heaps = [before, after].map(|head| level(head, Kind::Heap));
        let has_changed = is_large(rss_after_bytes.abs_diff(ledger.total_bytes))
            || (heaps[0] != heaps[1]
                && heaps[1].saturating_sub(ledger.live_heap_bytes) > remainder_bytes / 2);
        let is_sound = !(is_mapping || is_freeing || (is_large(remainder_bytes) && has_changed));
        if is_sound {
            self.ledger_rss_bytes = self.ledger_rss_bytes.max(self.rss_bytes.min(program_bytes));
            self.note_try();
        }
        is_sound
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head(heap_bytes: u64, mapping_call_bytes: u64) -> Head {
        let mut head = Head::default();
        let heap = &mut head.gauges[Kind::Heap as usize];
        (heap.level_bytes, heap.peak_bytes, head.header.mapping_call_bytes) =
            (heap_bytes, 900, mapping_call_bytes);
        head
    }

    /// Whether a ledger is kept at `at_ns`, if RSS was found at 1000 and the heap at `heaps[0]` at time 0.
    fn accepts(heaps: [u64; 2], mapping_call_bytes: u64, at_ns: u64) -> bool {
        let (mut trend, [before, after]) = (Trend::default(), heaps.map(|heap| head(heap, 0)));
        trend.add(1000, &before, 0);
        let (live_heap_bytes, allocator_slack_bytes) = (heaps[1], 1000 - heaps[1]);
        let ledger =
            Ledger { at_ns, total_bytes: 1000, live_heap_bytes, allocator_slack_bytes, ..Ledger::default() };
        let between = head(heaps[0], mapping_call_bytes);
        let is_kept =
            trend.accepts(&ledger, &LedgerContext { before, between, after, rss_after_bytes: 1000 });
        assert_eq!(trend.need().is_none(), is_kept);
        is_kept
    }

    #[test]
    fn a_ledger_is_not_kept_during_frees_or_a_large_mapping_call() {
        assert!(accepts([900, 900], 0, 1));
        assert!(!accepts([900, 500], 0, 1));
        assert!(!accepts([900, 900], 500, 1));
    }

    #[test]
    fn after_frees_a_ledger_waits_until_the_heap_is_quiet() {
        assert_eq!([1, QUIET_NS].map(|at_ns| accepts([500, 500], 0, at_ns)), [false, true]);
    }
}
