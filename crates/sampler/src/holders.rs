//! Finds what each site holds now.

use memline_layout::{MAX_FILE_BYTES, Row};
use memline_profile::{Column, Head, Holdings, LiveView, Moment, SiteId};

use crate::clock::now_ns;

/// Sums of figures by site.
pub(crate) struct SiteSums {
    sums: Column,
    id_limit: usize,
    site_end: SiteId,
}

impl SiteSums {
    /// No figures yet of the image with `head`.
    pub(crate) fn new(head: &Head) -> Self {
        // A site takes more of the file than a row does, so a higher id has been overwritten.
        let id_limit = head.header.end_offset.min(MAX_FILE_BYTES) as usize / Row::BYTES;
        Self { sums: Column::default(), id_limit, site_end: SiteId(head.header.next_site as u32) }
    }

    /// Adds `bytes`, which may wrap below zero, to the site of `row`.
    #[inline]
    pub(crate) fn add(&mut self, row: &Row, bytes: u64) {
        if bytes != 0 && row.site_id().index() < self.id_limit {
            self.sums.update(row.site_id().index(), |sum| sum.wrapping_add(bytes));
        }
    }

    pub(crate) fn finish(self) -> Holdings {
        // A free can be read without its allocation, which leaves a sum below zero.
        let sites = self.sums.nonzero().filter(|&(_, bytes)| bytes as i64 > 0);
        Holdings::measured(
            sites.map(|(index, bytes)| (SiteId(index as u32), bytes)),
            self.site_end,
            unique_now_ns(),
        )
    }
}

/// A time that no earlier call has given, since holdings are known by theirs.
fn unique_now_ns() -> u64 {
    let earlier_ns = now_ns();
    std::iter::repeat_with(now_ns).find(|&at_ns| at_ns > earlier_ns).unwrap_or(earlier_ns)
}

/// The present moment of the image whose live file is `view`.
pub(crate) fn moment(view: &mut LiveView, head: &Head) -> Moment {
    let mut live = SiteSums::new(head);
    view.rows(head, |_, row| live.add(row, row.allocated_bytes.wrapping_sub(row.freed_bytes)));
    Moment::new(
        head.gauges.iter().map(|gauge| gauge.level_bytes).collect(),
        live.finish(),
        view.main_regions(head),
    )
}
