//! Divides a process's resident memory among its uses.
//!
//! A mapping of a file has one use, and the kernel's count for it. Anonymous mappings merge with their
//! neighbours, so they are divided page by page: by the ranges in the live file, and by the live blocks in
//! the recorder's index. What none of these claims is left for the remainder.

mod areas;
mod blocks;
mod owners;
mod static_data;
mod trend;

use std::ops::Range;

use memline_layout::{BlindSpot, THREAD_ENDED, THREAD_UNBORN, index};
use memline_process::pagemap::PagemapEntry;
use memline_profile::{Head, Kind, Ledger, LiveView, OwnedLedger, StaticData};

use self::areas::{Area, Use};
use self::owners::Owners;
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
    lazily_freed_bytes: u64,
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
    /// Gives `visit` the use of each resident page in `range`, with the part of the range that it has.
    #[inline]
    fn visit(&mut self, range: Range<u64>, mut visit: impl FnMut(&mut Use, Range<u64>)) {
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
                    visit(page, area.range.start + offset..area.range.start + next);
                }
                offset = next;
            }
        }
    }

    /// Gives the pages in `range` that have no use yet to `claimant`, and returns their size.
    fn claim(&mut self, range: Range<u64>, claimant: Use) -> u64 {
        let mut claimed_bytes = 0;
        self.visit(range, |page, part| {
            if matches!(page, Use::Unknown | Use::Inherited) {
                (*page, claimed_bytes) = (claimant, claimed_bytes + part.end - part.start);
            }
        });
        claimed_bytes
    }
}

/// What one look at a process has found.
pub(crate) struct Finding {
    /// Its ledger, with the time on the monotonic clock, unless it was changing too much.
    pub(crate) ledger: Option<OwnedLedger>,
    /// The least private anonymous memory that it had outside the heap, the stacks and static data.
    pub(crate) outside_heap_bytes: u64,
}

/// Looks at the process of `view` now, if it has been found as `pid`. A forked child may still have its `parent`.
pub(crate) fn take(
    pid: Option<u32>,
    view: &mut LiveView,
    trend: &mut Trend,
    parent: Option<u32>,
) -> Option<Finding> {
    // Without the block index, live blocks would look like slack or like memory outside the heap.
    let has_index = |head: &Head| head.header.blind_spots & BlindSpot::HeapAbandoned.bit() == 0;
    let mut look = || {
        let before = view.head().filter(has_index)?;
        let process = Process::open(pid?)?;
        let (at_ns, areas) = (crate::clock::now_ns(), areas::parse(&process.read("smaps")?, &before));
        let between = view.head()?;
        let hugetlb_bytes: u64 = areas.iter().map(|area| area.anonymous_hugetlb_bytes).sum();
        let (ledger, owners, static_data) =
            divide(&process, view, &between, areas, parent.and_then(Process::open))?;
        let rss_after_bytes = process.sizes_again()?.rss_bytes;
        let after = view.head().filter(|head| head.header.settled == 0 && has_index(head))?;
        Some((
            Ledger { at_ns, ..ledger },
            (owners, static_data),
            hugetlb_bytes,
            LedgerContext { before, between, after, rss_after_bytes },
        ))
    };
    let Some((ledger, (owners, static_data), hugetlb_bytes, around)) = look() else {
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
    let owned = is_sound.then(|| {
        let [resident, pinned] = owners.finish(view, &around.after);
        let header = &around.after.header;
        let knows_all_blocks = header.sample_bytes | header.forked == 0 && !is_attached(&around.after);
        OwnedLedger {
            ledger,
            resident: Some(resident),
            pinned: knows_all_blocks.then_some(pinned),
            static_data,
        }
    });
    Some(Finding { ledger: owned, outside_heap_bytes })
}

/// What `smaps` alone says of process `pid`, which `memline attach` could not enter. The time is on the monotonic clock.
pub(crate) fn without_recorder(pid: u32) -> Option<Ledger> {
    let areas = areas::parse(&Process::open(pid)?.read("smaps")?, &Head::default());
    let mut ledger = Ledger { at_ns: crate::clock::now_ns(), ..empty_ledger(&areas) };
    for Area { rss_bytes, lazily_freed_bytes, usual, .. } in areas {
        let usual = if matches!(usual, Use::Allocator | Use::Unknown) { Use::BeforeAttach } else { usual };
        add(&mut ledger, usual, rss_bytes.saturating_sub(lazily_freed_bytes));
        ledger.lazily_freed_bytes += lazily_freed_bytes;
    }
    Some(ledger)
}

fn empty_ledger(areas: &[Area]) -> Ledger {
    let transparent_huge_bytes = Some(areas.iter().map(|area| area.transparent_huge_bytes).sum());
    Ledger {
        total_bytes: areas.iter().map(|area| area.rss_bytes).sum(),
        transparent_huge_bytes,
        ..Ledger::default()
    }
}

fn is_attached(head: &Head) -> bool {
    head.header.blind_spots & BlindSpot::Attached.bit() != 0
}

fn is_sparse(area: &Area) -> bool {
    area.range.end - area.range.start > SPARSE_BYTES.max(area.rss_bytes * SPARSE_RATIO)
}

/// Gives the `spans` that lie in `area`, which is not divided page by page, their shares of its resident bytes.
fn share_among_spans(process: &Process, area: &Area, spans: &[(Range<u64>, u32)], owners: &mut Owners) {
    let first = spans.partition_point(|(span, _)| span.end <= area.range.start);
    for (span, row) in spans[first..].iter().take_while(|(span, _)| span.start < area.range.end) {
        let part = span.start.max(area.range.start)..span.end.min(area.range.end);
        let bytes = if part == area.range || is_sparse(area) {
            (u128::from(area.rss_bytes) * u128::from(part.end - part.start)
                / u128::from(area.range.end - area.range.start)) as u64
        } else {
            process.pages(part).filter(|(_, page)| page.is_present()).count() as u64 * page_bytes()
        };
        owners.add_resident(*row, bytes);
    }
}

/// Divides the pages of `areas` among their uses.
fn divide(
    process: &Process,
    view: &mut LiveView,
    head: &Head,
    areas: Vec<Area>,
    parent: Option<Process>,
) -> Option<(Ledger, Owners, Vec<StaticData>)> {
    let (memory, mut spans) = (process.memory()?, view.spans(head));
    spans.sort_unstable_by_key(|(span, _)| span.start);
    let areas = static_data::split_off_neighbours(process, &memory, areas);
    let (static_data, mut owners) =
        (static_data::find(process, &memory, &areas), Owners::new(head, page_bytes()));
    let mut ledger =
        Ledger { heap_bytes: head.gauges[Kind::Heap as usize].level_bytes, ..empty_ledger(&areas) };

    let mut pages = Pages { areas: Vec::new(), page_bits: page_bytes().ilog2(), latest: 0 };
    for area in areas {
        let Area { ref range, rss_bytes, is_anonymous, mut shared_bytes, lazily_freed_bytes, usual, .. } =
            area;
        let range = range.clone();
        if !is_anonymous || is_sparse(&area) {
            share_among_spans(process, &area, &spans, &mut owners);
            let is_programs =
                || spans.iter().any(|(span, _)| span.start < range.end && range.start < span.end);
            let usual = if is_anonymous && is_programs() { Use::Anonymous } else { usual };
            add(&mut ledger, usual, rss_bytes.saturating_sub(lazily_freed_bytes));
            ledger.lazily_freed_bytes += lazily_freed_bytes;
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
                lazily_freed_bytes,
            });
        }
    }

    head.own_ranges.iter().for_each(|range| _ = pages.claim(range.clone(), Use::Own));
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
    spans.into_iter().for_each(|(span, row)| owners.add_resident(row, pages.claim(span, Use::Anonymous)));
    let page_bits = pages.page_bits;
    blocks::for_each(&memory, head, &mut pages, |pages, block, row| {
        let (weight, mut resident_bytes) =
            (index::weight(block.end - block.start, head.header.sample_bytes), 0);
        pages.visit(block, |page, part| {
            if matches!(page, Use::Unknown | Use::Inherited | Use::Allocator) {
                (*page, resident_bytes) = (Use::Allocator, resident_bytes + part.end - part.start);
                owners.add_to_page(row, part.start >> page_bits, part.end - part.start);
            }
        });
        ledger.live_heap_bytes = ledger.live_heap_bytes.saturating_add(resident_bytes.saturating_mul(weight));
        owners.add_resident(row, resident_bytes.saturating_mul(weight));
    })?;

    for area in &mut pages.areas {
        if let Some(parent) = parent.as_ref().filter(|_| area.usual != Use::Code && area.usual != Use::Stack)
        {
            // A page of its own, that none of its blocks or mappings explains and that its parent has too, is a copy.
            let both = area.pages.iter_mut().zip(parent.pages(area.range.clone()));
            both.filter(|(own, (_, parents))| **own == Some(Use::Unknown) && parents.is_present())
                .for_each(|(own, _)| *own = Some(Use::Copied));
        }
        add_area(&mut ledger, area, head);
    }
    // Blocks that come and go while the index is read can be seen in the same place twice.
    ledger.live_heap_bytes = ledger.live_heap_bytes.min(ledger.allocator_slack_bytes);
    ledger.allocator_slack_bytes -= ledger.live_heap_bytes;
    if is_attached(head) {
        ledger.before_attach_bytes += std::mem::take(&mut ledger.allocator_slack_bytes);
    }
    Some((ledger, owners, static_data))
}

/// Adds the pages of `area` to their rows.
fn add_area(ledger: &mut Ledger, area: &PagedArea, head: &Head) {
    // Samples miss most blocks, and all else that maps memory is known.
    let has_blocks = head.header.sample_bytes != 0 || area.pages.contains(&Some(Use::Allocator));
    let usual = match area.usual {
        Use::Unknown if has_blocks => Use::Allocator,
        Use::Unknown if is_attached(head) => Use::BeforeAttach,
        usual => usual,
    };
    // The kernel does not say which pages are lazily freed. They hold no block, so they are taken from the unclaimed ones first.
    let mut lazy_count = area.lazily_freed_bytes / page_bytes();
    let unclaimed_count = area.pages.iter().filter(|&&page| page == Some(Use::Unknown)).count() as u64;
    let mut lazy_mapped_count = lazy_count.saturating_sub(unclaimed_count);
    for &page in area.pages.iter().flatten() {
        let lazy = match page {
            Use::Unknown => Some(&mut lazy_count),
            Use::Anonymous => Some(&mut lazy_mapped_count),
            _ => None,
        };
        match lazy.filter(|count| **count != 0) {
            Some(count) => {
                (*count, ledger.lazily_freed_bytes) = (*count - 1, ledger.lazily_freed_bytes + page_bytes())
            }
            None => add(ledger, if page == Use::Unknown { usual } else { page }, page_bytes()),
        }
    }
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
        Use::Copied => &mut ledger.copied_bytes,
        Use::BeforeAttach => &mut ledger.before_attach_bytes,
        Use::Hugetlb => &mut ledger.hugetlb_bytes,
        Use::Unknown => return,
    } += bytes;
}
