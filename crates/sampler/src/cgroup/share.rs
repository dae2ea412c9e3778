//! Measures what memline itself adds to a cgroup's charge.

use std::collections::BTreeMap;

use memline_process::status::Sizes;
use memline_profile::{LiveDirectory, LiveName, LiveView};

use crate::process::{Process, read_short};

/// The memory of one run's recorders, and of its `memline run`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Share {
    /// The recorders' anonymous pages. Most of a large share is in the block indexes.
    pub(super) recorder_bytes: u64,
    /// The part of that which is beyond what any recorder needs, and so may be given back.
    pub(super) releasable_bytes: u64,
    /// The parts of the live files that are in use.
    pub(super) file_bytes: u64,
    /// The anonymous pages of `memline run`.
    pub(super) launcher_bytes: u64,
}

/// A recorder keeps about this much whatever it is asked.
const FIXED_RECORDER_BYTES: u64 = 1 << 20;

/// The live files of a run, between measurements.
#[derive(Default)]
pub(super) struct ShareMeter(BTreeMap<LiveName, LiveView>);

impl ShareMeter {
    /// The share of the run that has its files in `live`.
    pub(super) fn measure(&mut self, live: &LiveDirectory) -> Share {
        let own = read_short("/proc/self/status").and_then(|status| Sizes::in_status(&status));
        let mut share =
            Share { launcher_bytes: own.map_or(0, |sizes| sizes.anonymous_bytes), ..Share::default() };
        let mut earlier = std::mem::take(&mut self.0);
        for name in live.names().unwrap_or_default() {
            let mut view = earlier.remove(&name).unwrap_or_else(|| LiveView::new(live.file(name)));
            if let Some(head) = view.head() {
                share.file_bytes = share.file_bytes.saturating_add(head.header.end_offset);
                let process =
                    view.is_running(&head).then(|| view.local_pid(&head)).flatten().and_then(Process::open);
                let bytes = process.map_or(0, |process| {
                    // The pages of an undumpable process cannot be seen, but the recorder has no more than it has mapped.
                    let mapped = head.own_ranges.iter().map(|range| range.end - range.start);
                    let most_bytes = mapped.fold(0, u64::saturating_add).min(process.sizes.anonymous_bytes);
                    process.own(&mut view, &head).map_or(most_bytes, |own| own.anonymous_bytes)
                });
                share.recorder_bytes += bytes;
                share.releasable_bytes += bytes.saturating_sub(FIXED_RECORDER_BYTES);
            }
            self.0.insert(name, view);
        }
        share
    }
}
