//! Gathers the records of an image's leak scans, and keeps the scan that counts.

use rustc_hash::FxHashMap;

use crate::{Chain, LeakScan, LostBlocks, MAX_CHAIN_BLOCKS, ScanOutcome, SiteId, Totals};

/// What a scan has logged before its outcome.
#[derive(Default)]
pub(super) struct Findings {
    pub(super) lost: Vec<LostBlocks>,
    chains: Vec<u8>,
    pub(super) default_suppressions: Vec<u8>,
}

impl Findings {
    /// Adds a chain. `head` is as [`Chain::push`] takes it, and `through` as the record has it.
    pub(super) fn add_chain(&mut self, head: [u64; 5], through: &[u8]) {
        let sites = through.as_chunks().0.iter().take(MAX_CHAIN_BLOCKS);
        Chain::push(&mut self.chains, head, sites.map(|&id| SiteId(u32::from_ne_bytes(id))));
    }
}

/// The scans that have been read so far. Two threads may exit at once, so each log has its own findings.
#[derive(Default)]
pub(super) struct Scans {
    unfinished: FxHashMap<u64, Findings>,
    /// The scan with the latest outcome, and the time of that.
    latest: (LeakScan, u64),
}

impl Scans {
    /// What the log of `writer` has had since its last outcome.
    pub(super) fn findings(&mut self, writer: u64) -> &mut Findings {
        self.unfinished.entry(writer).or_default()
    }

    /// Notes that `writer` logged the outcome and the figures in `scan` at `at_ns`.
    pub(super) fn conclude(&mut self, writer: u64, at_ns: u64, mut scan: LeakScan) {
        let mut findings = self.unfinished.remove(&writer).unwrap_or_default();
        if at_ns < self.latest.1 {
            return;
        }
        if scan.outcome == Some(ScanOutcome::Done as u32) {
            findings.lost.sort_unstable();
            findings.lost.dedup_by(|next, kept| {
                let is_same = (next.site, next.held_by) == (kept.site, kept.held_by);
                if is_same {
                    kept.blocks = kept.blocks.saturating_add(next.blocks);
                    kept.bytes = kept.bytes.saturating_add(next.bytes);
                }
                is_same
            });
            scan.set_lost(findings.lost);
            findings.chains.shrink_to_fit();
            (scan.chains, scan.default_suppressions) =
                (findings.chains.into(), findings.default_suppressions);
        }
        self.latest = (scan, at_ns);
    }

    /// The latest scan, if it ended at `since_ns` or later. Blocks can be freed after it, so no site is left more lost blocks than
    /// its `live` ones.
    pub(super) fn latest(&self, since_ns: u64, live: impl Fn(SiteId) -> Totals) -> LeakScan {
        if self.latest.1 < since_ns {
            return LeakScan::default();
        }
        let (mut scan, mut room) = (self.latest.0.clone(), (None, 0, 0));
        scan.set_lost(self.latest.0.lost().filter_map(|lost| {
            if room.0 != Some(lost.site) {
                let totals = live(lost.site);
                room = (Some(lost.site), totals.live_blocks, totals.live_bytes);
            }
            let (blocks, bytes) = (lost.blocks.min(room.1), lost.bytes.min(room.2));
            (room.1, room.2) = (room.1 - blocks, room.2 - bytes);
            (blocks != 0).then_some(LostBlocks { blocks, bytes, ..lost })
        }));
        scan
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RootKind;

    fn lost(site: u32, held_by: Option<u32>, blocks: u64, bytes: u64) -> LostBlocks {
        LostBlocks { site: SiteId(site), held_by: held_by.map(SiteId), blocks, bytes }
    }

    fn ended(outcome: ScanOutcome) -> LeakScan {
        LeakScan { outcome: Some(outcome as u32), ..LeakScan::default() }
    }

    fn latest(scans: &Scans, live_blocks: u64, live_bytes: u64) -> LeakScan {
        scans.latest(0, |_| Totals { live_blocks, live_bytes, ..Totals::default() })
    }

    #[test]
    fn equal_parts_are_summed_and_held_to_what_is_still_live() {
        let mut scans = Scans::default();
        scans.findings(1).lost = vec![lost(7, Some(0), 2, 20), lost(7, None, 1, 10), lost(7, Some(0), 1, 10)];
        scans.conclude(1, 5, ended(ScanOutcome::Done));
        let parts = |blocks, bytes| Vec::from_iter(latest(&scans, blocks, bytes).lost());
        assert_eq!(parts(9, 90), [lost(7, None, 1, 10), lost(7, Some(0), 3, 30)]);
        assert_eq!(parts(2, 20), [lost(7, None, 1, 10), lost(7, Some(0), 1, 10)]);
        assert_eq!(parts(0, 0), []);
    }

    #[test]
    fn the_latest_scan_counts_with_the_findings_of_its_own_log() {
        let mut scans = Scans::default();
        scans.findings(1).lost.push(lost(1, None, 1, 10));
        scans.findings(2).lost.push(lost(2, None, 1, 20));
        let through = [4u32, 300].map(u32::to_ne_bytes);
        scans.findings(2).add_chain([3, RootKind::Stack as u64, 99, 0, 2], through.as_flattened());
        scans.conclude(2, 9, ended(ScanOutcome::Done));
        scans.conclude(1, 8, ended(ScanOutcome::Done));
        let scan = latest(&scans, 9, 90);
        assert_eq!(Vec::from_iter(scan.lost()), [lost(2, None, 1, 20)]);
        let [(position, chain)] = Vec::from_iter(scan.chains())[..] else { panic!("expected one chain") };
        assert_eq!((chain.site, chain.root, chain.owner), (SiteId(3), Some(RootKind::Stack), 99));
        assert_eq!(Vec::from_iter(scan.chain_at(position).through()), [SiteId(4), SiteId(300)]);

        scans.findings(1).lost.push(lost(1, None, 1, 10));
        scans.conclude(1, 10, ended(ScanOutcome::NoMemory));
        assert_eq!(latest(&scans, 9, 90), ended(ScanOutcome::NoMemory));
    }
}
