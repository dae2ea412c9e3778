//! Divides a process's resident memory among its uses.
//!
//! A mapping of a file has one use, and the kernel's count for it. Anonymous mappings merge with their
//! neighbours, so they are divided page by page: by the ranges in the live file, and by the live blocks in
//! the recorder's index. What none of these claims is left for the remainder.

mod areas;
mod blocks;
mod trend;

use std::ops::Range;

use memline_layout::{BlindSpot, THREAD_ENDED, THREAD_UNBORN, index};
use memline_process::pagemap::PagemapEntry;
use memline_profile::{Head, Kind, Ledger, LiveView};

use self::areas::{Area, Use};
use self::trend::LedgerContext;
pub(crate) use self::trend::Trend;
use crate::process::{Process, page_bytes};

/// A mapping larger than this, and this many times its resident part, is too sparse to go through.
const SPARSE_BYTES: u64 = 16 << 30;
const SPARSE_RATIO: u64 = 64;

/// An anonymous mapping, with a use for each resident page that has been claimed.
struct PagedArea {
    range: Range<u64>,
    usual: Use,
    pages: Vec<Option<Use>>,
}

/// The anonymous mappings, in order.
struct Pages {
    areas: Vec<PagedArea>,
    page_bits: u32,
    /// The area that was asked about last.
    latest: usize,
}

impl Pages {
    /// Gives `visit` the use of each resident page in `range`, with how many bytes of the range it has.
    #[inline]
    fn visit(&mut self, range: Range<u64>, mut visit: impl FnMut(&mut Use, u64)) {
        if !self.areas.get(self.latest).is_some_and(|area| area.range.contains(&range.start)) {
            self.latest = self.areas.partition_point(|area| area.range.end <= range.start);
        }
        for area in self.areas[self.latest..].iter_mut().take_while(|area| area.range.start < range.end) {
            let (mut offset, end) = (
                range.start.saturating_sub(area.range.start),
                range.end.min(area.range.end) - area.range.start,
            );
            while offset < end {
                let next = end.min(((offset >> self.page_bits) + 1) << self.page_bits);
                if let Some(Some(page)) = area.pages.get_mut((offset >> self.page_bits) as usize) {
                    visit(page, next - offset);
                }
                offset = next;
            }
        }
    }

    fn claim(&mut self, range: Range<u64>, claimant: Use) {
        self.visit(range, |page, _| {
            if matches!(page, Use::Unknown | Use::Inherited) {
                *page = claimant;
            }
        });
    }
}

/// What one look at a process has found.
pub(crate) struct Finding {
    /// Its ledger, with the time on the monotonic clock, unless it was changing too much.
    pub(crate) ledger: Option<Ledger>,
    /// The least private anonymous memory that it had outside the heap, the stacks and static data.
    pub(crate) outside_heap_bytes: u64,
}

/// Looks at the process of `view` now, if it has been found as `pid`. If it is a forked child, its parent has mapped `parents_spans`.
pub(crate) fn take(
    pid: Option<u32>,
    view: &mut LiveView,
    trend: &mut Trend,
    parents_spans: Vec<Range<u64>>,
) -> Option<Finding> {
    // Without the block index, live blocks would look like slack or like memory outside the heap.
    let has_index = |head: &Head| head.header.blind_spots & BlindSpot::HeapAbandoned.bit() == 0;
    let mut look = || {
        let before = view.head().filter(has_index)?;
        let process = Process::open(pid?)?;
        let (at_ns, areas) = (crate::clock::now_ns(), areas::parse(&process.read("smaps")?, &before));
        let between = view.head()?;
        let hugetlb_bytes: u64 = areas.iter().map(|area| area.anonymous_hugetlb_bytes).sum();
        let ledger = Ledger { at_ns, ..divide(&process, view, &between, areas, parents_spans.clone())? };
        let rss_after_bytes = process.sizes_again()?.rss_bytes;
        let after = view.head().filter(|head| head.header.settled == 0 && has_index(head))?;
        Some((ledger, hugetlb_bytes, LedgerContext { before, between, after, rss_after_bytes }))
    };
    let Some((ledger, hugetlb_bytes, around)) = look() else {
        trend.give_up();
        return None;
    };
    let is_sound = trend.accepts(&ledger, &around);
    // A block that is being made, moved or freed is not in the index, nor are those of a forked child's parent.
    let unfound_bytes =
        around.after.gauges[Kind::Heap as usize].peak_bytes.saturating_sub(ledger.live_heap_bytes);
    let remainder_bytes = (is_sound && around.after.header.forked == 0)
        .then(|| (ledger.remainder_bytes().max(0) as u64).saturating_sub(unfound_bytes));
    let mapped_bytes = around.between.gauges[Kind::Mapped as usize].level_bytes;
    let outside_heap_bytes =
        ledger.anonymous_bytes + hugetlb_bytes.min(mapped_bytes) + remainder_bytes.unwrap_or(0);
    Some(Finding { ledger: is_sound.then_some(ledger), outside_heap_bytes })
}

/// Divides the pages of `areas` among their uses.
fn divide(
    process: &Process,
    view: &mut LiveView,
    head: &Head,
    areas: Vec<Area>,
    parents_spans: Vec<Range<u64>>,
) -> Option<Ledger> {
    let (memory, spans) = (process.memory()?, view.spans(head));
    let mut ledger =
        Ledger { total_bytes: areas.iter().map(|area| area.rss_bytes).sum(), ..Ledger::default() };

    let mut pages = Pages { areas: Vec::new(), page_bits: page_bytes().ilog2(), latest: 0 };
    for Area { range, rss_bytes, is_anonymous, mut shared_bytes, usual, .. } in areas {
        if !is_anonymous {
            add(&mut ledger, usual, rss_bytes);
        } else if range.end - range.start > SPARSE_BYTES.max(rss_bytes * SPARSE_RATIO) {
            let is_programs = spans.iter().any(|span| span.start < range.end && range.start < span.end);
            add(&mut ledger, if is_programs { Use::Anonymous } else { usual }, rss_bytes);
        } else {
            // Pages shared by a fork look like the zero page, which is not resident. So only as many count as
            // the kernel says are shared.
            let shared =
                if head.header.forked != 0 && usual != Use::Code { Use::Inherited } else { Use::Unknown };
            let use_of = |(_, page): (u64, PagemapEntry)| {
                page.is_present().then_some(())?;
                if page.is_exclusive() {
                    return Some(Use::Unknown);
                }
                shared_bytes = shared_bytes.checked_sub(page_bytes())?;
                Some(shared)
            };
            pages.areas.push(PagedArea {
                pages: process.pages(range.clone()).map(use_of).collect(),
                range,
                usual,
            });
        }
    }

    head.own_ranges.iter().for_each(|range| pages.claim(range.clone(), Use::Own));
    for thread in
        view.threads(head).iter().filter(|thread| thread.state != THREAD_UNBORN && thread.size_bytes != 0)
    {
        // glibc keeps the stack of an ended thread, behind its guard page, for the next one.
        // From version 2.42 the guard is part of the mapping.
        let is_kept = || {
            let below = thread.stack_low.saturating_sub(1)..thread.stack_low;
            pages.areas.binary_search_by_key(&thread.stack_low, |area| area.range.start).is_ok()
                || process.pages(below).any(|(_, page)| page.may_be_guard())
        };
        if thread.state != THREAD_ENDED || is_kept() {
            pages.claim(thread.stack_low..thread.stack_high, Use::Stack);
        }
    }
    spans.into_iter().for_each(|span| pages.claim(span, Use::Anonymous));
    blocks::for_each(&memory, head, &mut pages, |pages, block| {
        let weight = index::weight(block.end - block.start, head.header.sample_bytes);
        pages.visit(block, |page, bytes| {
            if matches!(page, Use::Unknown | Use::Inherited | Use::Allocator) {
                *page = Use::Allocator;
                ledger.live_heap_bytes = ledger.live_heap_bytes.saturating_add(bytes.saturating_mul(weight));
            }
        });
    })?;

    for span in parents_spans {
        pages.visit(span, |page, _| *page = if *page == Use::Unknown { Use::Anonymous } else { *page });
    }

    for area in &pages.areas {
        // Samples miss most blocks, and all else that maps memory is known.
        let has_blocks = head.header.sample_bytes != 0 || area.pages.contains(&Some(Use::Allocator));
        let usual = if area.usual == Use::Unknown && has_blocks { Use::Allocator } else { area.usual };
        for &page in area.pages.iter().flatten() {
            add(&mut ledger, if page == Use::Unknown { usual } else { page }, 1 << pages.page_bits);
        }
    }
    // Blocks that come and go while the index is read can be seen in the same place twice.
    ledger.live_heap_bytes = ledger.live_heap_bytes.min(ledger.allocator_slack_bytes);
    ledger.allocator_slack_bytes -= ledger.live_heap_bytes;
    Some(ledger)
}

fn add(ledger: &mut Ledger, to: Use, bytes: u64) {
    *match to {
        Use::Allocator => &mut ledger.allocator_slack_bytes,
        Use::Anonymous => &mut ledger.anonymous_bytes,
        Use::File => &mut ledger.file_bytes,
        Use::Shared => &mut ledger.shared_bytes,
        Use::Stack => &mut ledger.stack_bytes,
        Use::Code => &mut ledger.code_bytes,
        Use::Own => &mut ledger.own_bytes,
        Use::Inherited => &mut ledger.inherited_bytes,
        Use::Hugetlb => &mut ledger.hugetlb_bytes,
        Use::Unknown => return,
    } += bytes;
}
