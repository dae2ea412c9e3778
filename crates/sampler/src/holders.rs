//! Finds the sites that hold the most memory now.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use memline_layout::{MAX_FILE_BYTES, Row};
use memline_profile::{Column, Head, LiveView, Moment, SiteId};

/// How many sites a moment keeps, of all kinds together.
const MAX_SITES: usize = 24;

/// The largest sites of the image whose live file is `view`.
pub(crate) fn largest(view: &mut LiveView, head: &Head) -> Moment {
    // A site takes more of the file than a row does, so a higher id has been overwritten.
    let id_limit = head.header.end_offset.min(MAX_FILE_BYTES) as usize / Row::BYTES;
    let mut live = Column::default();
    view.rows(head, |row| {
        let (index, bytes) = (row.site_id().index(), row.allocated_bytes.wrapping_sub(row.freed_bytes));
        if bytes != 0 && index < id_limit {
            live.update(index, |sum| sum.wrapping_add(bytes));
        }
    });
    // The lowest in rank is on top. A free can be read without its allocation, which leaves a sum below zero.
    let mut largest = BinaryHeap::new();
    for (index, bytes) in live.nonzero().filter(|&(_, bytes)| bytes as i64 > 0) {
        let rank = (Reverse(bytes), SiteId(index as u32));
        if largest.len() < MAX_SITES {
            largest.push(rank);
        } else if let Some(mut lowest) = largest.peek_mut().filter(|lowest| rank < **lowest) {
            *lowest = rank;
        }
    }
    let sites = largest.into_sorted_vec().into_iter().map(|(Reverse(bytes), id)| (id, bytes));
    Moment::new(head.gauges.iter().map(|gauge| gauge.level_bytes).collect(), sites, view.main_regions(head))
}
