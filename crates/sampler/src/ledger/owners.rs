//! Gives the resident pages of blocks and mappings to their sites, with the slack that the blocks pin.

use memline_layout::{MAX_FILE_BYTES, Row};
use memline_profile::{Column, Head, Holdings, LiveView};

use crate::holders::SiteSums;

/// The figures so far, by the number of the row that counts a block.
pub(super) struct Owners {
    resident: Column,
    pinned: Column,
    row_limit: usize,
    page_bytes: u64,
    /// The page that blocks are being added to, how much of it they take, and their rows.
    page: (u64, u64, Vec<u32>),
}

impl Owners {
    pub(super) fn new(head: &Head, page_bytes: u64) -> Self {
        let row_limit = head.header.end_offset.min(MAX_FILE_BYTES) as usize / Row::BYTES;
        Self {
            resident: Column::default(),
            pinned: Column::default(),
            row_limit,
            page_bytes,
            page: Default::default(),
        }
    }

    /// Notes that `row` has these resident `bytes`.
    #[inline]
    pub(super) fn add_resident(&mut self, row: u32, bytes: u64) {
        if bytes != 0 && (row as usize) < self.row_limit {
            self.resident.update(row as usize, |sum| sum.saturating_add(bytes));
        }
    }

    /// Notes that a block of `row` takes `bytes` of the resident page with `number`. Blocks must come in order.
    #[inline]
    pub(super) fn add_to_page(&mut self, row: u32, number: u64, bytes: u64) {
        if self.page.0 != number {
            self.share_slack();
            self.page.0 = number;
        }
        self.page.1 += bytes;
        self.page.2.push(row);
    }

    fn share_slack(&mut self) {
        let (_, live_bytes, rows) = &mut self.page;
        let (slack_bytes, count) =
            (self.page_bytes.saturating_sub(std::mem::take(live_bytes)), rows.len() as u64);
        for (place, row) in
            (0..).zip(rows.drain(..)).filter(|&(_, row)| slack_bytes != 0 && (row as usize) < self.row_limit)
        {
            self.pinned.update(row as usize, |sum| sum + (slack_bytes + place) / count);
        }
    }

    /// The resident and the pinned bytes of each site.
    pub(super) fn finish(mut self, view: &mut LiveView, head: &Head) -> [Holdings; 2] {
        self.share_slack();
        let [mut resident, mut pinned] = [(); 2].map(|()| SiteSums::new(head));
        view.rows(head, |number, row| {
            resident.add(row, self.resident.get(number));
            pinned.add(row, self.pinned.get(number));
        });
        [resident.finish(), pinned.finish()]
    }
}
