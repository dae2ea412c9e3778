//! Finds how much private anonymous memory is resident outside the heap, the stacks and static data.
//!
//! The sampler's ledger tells the same, but only of memory that lasts until one is taken. This survey goes through
//! `smaps`, and errs on the low side. Mappings that passed a hook are known by their addresses. Others cannot be told from
//! the large blocks that `malloc` maps, so the live heap is taken off their sum.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::MemoryKind;
use memline_process::status::Sizes;

use super::SIGNIFICANT_BYTES;
use crate::elf;
use crate::os::page_map::PageMap;
use crate::os::pages::Pages;
use crate::os::smaps::{self, Area};
use crate::os::sys;
use crate::sources::allocators;
use crate::tracker::process::Process;

/// glibc aligns the heaps of its further arenas to this, and none is larger.
const ARENA_BYTES: u64 = 64 << 20;
/// A piece larger than this is not gone through page by page.
const MAX_PIECE_BYTES: u64 = 64 << 30;
/// Listing a mapping costs about as much as going through this many resident bytes.
const BYTES_PER_AREA: u64 = 256 << 10;
/// The next survey is due when anonymous memory has grown by this part.
const GROWTH_DIVISOR: u64 = 16;
/// Headers and rounding add at most this part to blocks that have a mapping each.
const OVERHEAD_DIVISOR: u64 = 16;

/// When the next survey is due. Surveys cost a small part of what making their pages resident did.
#[derive(Default)]
pub(super) struct Schedule {
    /// The most anonymous memory at any survey.
    surveyed_bytes: AtomicU64,
    /// What has been released since the last one.
    released_bytes: AtomicU64,
    /// How many mappings that one found.
    areas: AtomicU64,
}

/// Surveys the process if that is due, now that it is releasing another `released_bytes`.
pub(super) fn before_release(process: &Process, sizes: &Sizes, released_bytes: u64) {
    if !knows_heap(process) {
        return;
    }
    let (schedule, bytes) = (&process.sources.resident.survey, sizes.anonymous_bytes + sizes.hugetlb_bytes);
    let released_bytes =
        schedule.released_bytes.fetch_add(released_bytes, Relaxed).saturating_add(released_bytes);
    let (surveyed_bytes, areas) = (schedule.surveyed_bytes.load(Relaxed), schedule.areas.load(Relaxed));
    let is_due = bytes > surveyed_bytes + surveyed_bytes / GROWTH_DIVISOR
        || released_bytes >= bytes / 2 + areas * BYTES_PER_AREA;
    if is_due && let Some(areas) = survey(process, sizes) {
        schedule.surveyed_bytes.fetch_max(bytes, Relaxed);
        schedule.released_bytes.store(0, Relaxed);
        schedule.areas.store(areas, Relaxed);
    }
}

/// Surveys the process as its image ends.
pub(super) fn at_end(process: &Process, sizes: &Sizes) {
    knows_heap(process).then(|| survey(process, sizes));
}

/// Blocks from before an attach would look like memory outside the heap.
fn knows_heap(process: &Process) -> bool {
    process.file.header.blind_spots.load(Relaxed) & memline_layout::BlindSpot::Attached.bit() == 0
}

/// The most that `malloc` can have resident in mappings of its own, if only it maps memory for the heap.
fn mapped_blocks_bytes(process: &Process) -> Option<u64> {
    let (runtime, heap) = (elf::runtime(), process.file.gauge(MemoryKind::Heap));
    // A forked child has its parent's blocks too.
    (runtime.only_glibc_allocates
        && !allocators::is_any_hooked()
        && process.sample_bytes == 0
        && process.ancestor.is_none())
    .then_some(())?;
    // Another thread may be in the middle of freeing a block.
    let bytes = if runtime.is_single_threaded() { &heap.level_bytes } else { &heap.peak_bytes }.load(Relaxed);
    Some(bytes.saturating_add(bytes / OVERHEAD_DIVISOR))
}

/// Keeps what is outside the heap now, unless that cannot be much more than before. Returns how many mappings there are.
fn survey(process: &Process, sizes: &Sizes) -> Option<u64> {
    let highest = &process.file.header.outside_heap_bytes;
    let anonymous_bytes = sizes.anonymous_bytes + sizes.hugetlb_bytes;
    let mapped_bytes = process.file.gauge(MemoryKind::Mapped).level_bytes.load(Relaxed);
    let unexplained = mapped_blocks_bytes(process).map_or(0, |heap| anonymous_bytes.saturating_sub(heap));
    let inherits = ancestors(process).any(|ancestor| ancestor.sources.mappings.has_any());
    let most = if inherits { anonymous_bytes } else { anonymous_bytes.min(mapped_bytes).max(unexplained) };
    (most >= highest.load(Relaxed) + SIGNIFICANT_BYTES / 2 && most >= SIGNIFICANT_BYTES).then_some(())?;

    let mut sums = Sums { process, map: PageMap::open(), own_bytes: 0, inherited_bytes: 0, unknown_bytes: 0 };
    let areas = smaps::for_each_area(&mut Pages::new(smaps::BUFFER_BYTES)?, |area| sums.add(area))?;
    highest.fetch_max(sums.finish(), Relaxed);
    Some(areas)
}

/// Whether the kernel marks a mapping that was made with `MAP_NORESERVE`, as arenas are. With strict overcommit it does not.
fn marks_unreserved() -> bool {
    sys::read_file(c"/proc/sys/vm/overcommit_memory", &mut [0; 1]).is_some_and(|mode| mode != b"2")
}

fn ancestors(process: &Process) -> impl Iterator<Item = &'static Process> {
    core::iter::successors(process.ancestor, |ancestor| ancestor.ancestor)
}

struct Sums<'a> {
    process: &'a Process,
    map: PageMap,
    /// In the mappings that this image made.
    own_bytes: u64,
    /// In those that its forked ancestors made, and no longer shared with them.
    inherited_bytes: u64,
    /// In mappings that passed no hook, and that are nothing else by their looks.
    unknown_bytes: u64,
}

impl Sums<'_> {
    fn add(&mut self, area: &Area) {
        let process = self.process;
        let is_forked = process.ancestor.is_some();
        let bytes = area.hugetlb_bytes + if is_forked { area.private_bytes } else { area.anonymous_bytes };
        if !area.is_anonymous || bytes == 0 {
            return;
        }
        let (mut exclusive_bytes, mut other_bytes, mut is_known) = (0, 0, false);
        let mut count = |piece: Range<u64>| {
            is_known = true;
            if piece == area.range() {
                exclusive_bytes += bytes;
            } else if piece.end - piece.start <= MAX_PIECE_BYTES {
                let census = self.map.count(piece);
                exclusive_bytes += census.exclusive_bytes;
                other_bytes += census.present_bytes - census.exclusive_bytes;
            }
            exclusive_bytes
        };
        let mut own_bytes = 0;
        process.sources.mappings.for_each_anonymous(area.range(), |piece| own_bytes = count(piece));
        // SAFETY: they are this process's ancestors.
        ancestors(process).for_each(|ancestor| unsafe {
            ancestor.sources.mappings.for_each_inherited(area.range(), |piece| _ = count(piece));
        });
        // Pages that a child shares look like the zero page, so only as many count as the kernel says are shared.
        let shared_bytes =
            if is_forked { 0 } else { area.anonymous_bytes.saturating_sub(area.private_bytes) };
        let own_bytes = (own_bytes + other_bytes.min(shared_bytes)).min(bytes);
        self.own_bytes += own_bytes;
        self.inherited_bytes += exclusive_bytes.min(bytes).saturating_sub(own_bytes);

        let is_arena = area.start.is_multiple_of(ARENA_BYTES)
            && (area.is_unreserved || (area.end - area.start <= ARENA_BYTES && !marks_unreserved()));
        if !(is_known
            || is_arena
            || area.is_heap
            || area.follows_data
            || process.memory.overlaps(&area.range()))
        {
            self.unknown_bytes += bytes;
        }
    }

    fn finish(mut self) -> u64 {
        let process = self.process;
        for stack in process.threads.stacks() {
            let is_programs = process.sources.mappings.kind_at(stack.end - 1).is_some();
            let sum = if is_programs { &mut self.own_bytes } else { &mut self.unknown_bytes };
            if *sum != 0 {
                *sum = sum.saturating_sub(self.map.count(stack).present_bytes);
            }
        }
        let unknown_bytes =
            mapped_blocks_bytes(process).map_or(0, |heap| self.unknown_bytes.saturating_sub(heap));
        // The heap may have taken the addresses of what it has unmapped.
        let inherited_bytes =
            self.inherited_bytes.saturating_sub(process.sources.mappings.unmapped_inherited_bytes());
        self.own_bytes + inherited_bytes + unknown_bytes
    }
}
