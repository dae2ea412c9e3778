//! Decides which memory holds roots.
//!
//! All that the program can have written does, whoever mapped it, so that no pointer is missed. The exceptions are the
//! blocks themselves, and the *holes*: the allocator's memory and state, the dead parts of stacks, and memline's own.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::HeapAllocator;
use memline_layout::leaks::{RootKind, ScanOutcome};

use super::blocks::{Block, Blocks};
use super::glibc::Malloc;
use super::graph::Graph;
use super::reader::{Reader, written_bytes};
use super::scratch::{List, Scratch};
use super::thread::{self, ThreadRoots};
use crate::elf::{self, AddressRange, Real};
use crate::observers;
use crate::os::arch;
use crate::sources::allocators::{self, python};
use crate::tracker::process::Process;

/// glibc, which a replacement may only wrap, can give a block of this size a mapping of its own.
const MAPPED_FROM_BYTES: u64 = 128 << 10;
/// Reading a word of `pagemap` costs about as much as scanning this many bytes.
const BYTES_PER_PAGE_ENTRY: u64 = 32;

/// What a root is known by until its chain is logged: its address, or with a kind in the top byte its thread.
#[derive(Clone, Copy)]
pub struct RootName(pub u64);

impl RootName {
    fn of_kind(kind: RootKind, tid: u32) -> u64 {
        (kind as u64) << 56 | u64::from(tid)
    }

    /// The kind and the thread of a root that has no address to tell them by.
    pub fn kind(self) -> Option<(RootKind, u32)> {
        RootKind::from_number(self.0 >> 56).filter(|_| self.0 >> 56 != 0).map(|kind| (kind, self.0 as u32))
    }
}

/// What is looked up before the threads are held, since that may take the loader's lock.
pub struct Libraries {
    c_data: Range<u64>,
    /// The replacement allocator, if it is a known one, whose static data and mappings are all its state.
    allocator: Option<AddressRange>,
}

impl Libraries {
    /// The libraries of this process.
    pub fn find() -> Self {
        // oneTBB's `malloc` is in a proxy, and its state in another library.
        let is_whole = || elf::malloc_allocator().is_some_and(|allocator| allocator != HeapAllocator::Tbb);
        let allocator = elf::runtime().replacement(Real::Malloc).filter(|_| is_whole()).copied();
        Self { c_data: super::glibc::library_data(), allocator }
    }
}

/// The memory that has roots, apart from the blocks in it.
pub struct Roots<'s> {
    process: &'static Process,
    threads: &'s [ThreadRoots],
    /// In the order in which they are read.
    ranges: List<'s, AddressRange>,
    /// glibc's heaps, if this is a forked child, so that they hold the blocks that it has inherited.
    inherited: Option<Malloc<'s>>,
}

impl<'s> Roots<'s> {
    /// The roots of `process`, whose living `threads` begin with the calling one.
    pub fn find(
        scratch: &'s Scratch,
        (process, libraries): (&'static Process, &Libraries),
        (threads, is_main_gone): (&'s [ThreadRoots], bool),
        reader: &mut Reader,
        blocks: &Blocks,
    ) -> Result<Self, ScanOutcome> {
        let (mut holes, mut late) = (Ranges::new(scratch)?, Ranges::new(scratch)?);
        let malloc = Malloc::find(scratch, reader, libraries.c_data.clone())?;
        if elf::runtime().replacement(Real::Malloc).is_some() || allocators::is_any_hooked() {
            check_allocator(scratch, process, &malloc, blocks)?;
        }
        let is_glibcs = !malloc.main_arena.is_empty() && libraries.allocator.is_none();
        holes.add(malloc.main_arena.clone());
        libraries.allocator.inspect(|library| holes.add(library.start..library.end));
        // A forked child cannot tell the blocks that it has inherited from another allocator's free memory.
        if process.ancestor.is_none() || is_glibcs {
            for heap in malloc.heaps {
                holes.add(heap.start..heap.end);
                // The program may have moved the break too.
                process.sources.mappings.for_each_anonymous(heap.start..heap.end, |own| late.add(own));
            }
        }
        process.sources.allocator_ranges.for_each(|range| {
            // An unknown library may have mappings for other purposes.
            if libraries.allocator.is_some() || allocators::is_any_hooked() || blocks.has_any_in(&range) {
                holes.add(range);
            }
        });
        for_each_early_mapping(process, blocks, |range| holes.add(range));
        python::uncounted_range().into_iter().for_each(|range| late.add(range));
        add_stacks(process, (threads, is_main_gone), reader, &mut holes, &mut late);
        process.memory.listed().for_each(|range| holes.add(range.start..range.end));
        process.file.ranges().chain(scratch.ranges()).for_each(|range| holes.add(range));

        let (mut ranges, holes) = (Ranges::new(scratch)?, holes.finish()?.finish());
        holes.sort_unstable_by_key(|hole| hole.start);
        let (mut holes, mut covered) = (holes.iter().peekable(), 0);
        // A read-only mapping has pointers if it is the program's own and was written before it was protected.
        for area in reader.areas.iter().filter(|it| it.is_readable && (it.is_writable || !it.is_shared)) {
            while let Some(hole) = holes.next_if(|hole| hole.start < area.end) {
                if written_bytes(area) != 0 {
                    ranges.add(covered.max(area.start)..hole.start);
                }
                covered = covered.max(hole.end);
            }
            if written_bytes(area) != 0 {
                ranges.add(covered.max(area.start)..area.end);
            }
        }
        late.finish()?.iter().for_each(|range| ranges.add(range.start..range.end));
        let inherited = (process.ancestor.is_some() && is_glibcs).then_some(malloc);
        Ok(Self { process, threads, ranges: ranges.finish()?, inherited })
    }

    /// About how many bytes there are to read.
    pub fn bytes(&self, reader: &Reader, blocks: &Blocks) -> u64 {
        let heaps = self.inherited.iter().flat_map(|malloc| malloc.heaps).map(|heap| heap.start..heap.end);
        let mut bytes = 0;
        for range in self.ranges.iter().map(|range| range.start..range.end).chain(heaps) {
            let most_bytes = reader.area_with(range.start).map_or(0, written_bytes);
            let mut length = 0;
            for_each_gap(blocks, range, |gap| length += gap.end - gap.start);
            bytes += length.min(most_bytes).max(length / arch::page_bytes() as u64 * BYTES_PER_PAGE_ENTRY);
        }
        bytes
    }

    /// Gives `graph` every root. Of several that point to one block it keeps the first, so the most lasting come first.
    pub fn add_to(
        &self,
        scratch: &Scratch,
        graph: &mut Graph,
        reader: &mut Reader,
    ) -> Result<(), ScanOutcome> {
        self.ranges.iter().for_each(|range| add_range(graph, reader, range.start..range.end));
        if let Some(malloc) = &self.inherited {
            let storage = thread::storage_of(self.threads[0].descriptor);
            malloc.for_each_in_use(scratch, reader, storage, &mut |reader, range| {
                // The chunk of one of the child's own blocks has nothing else but slack.
                let next = graph.blocks.all.get(graph.blocks.first_above(range.start));
                if next.is_none_or(|block| block.start() != range.start) {
                    add_range(graph, reader, range);
                }
            })?;
        }
        for thread in self.threads {
            let name = |_| RootName::of_kind(RootKind::Registers, thread.tid);
            graph.add_roots(&thread.registers, name);
            reader
                .read(thread.vectors.start..thread.vectors.end, &mut |_, words| graph.add_roots(words, name));
        }
        for number in (0..graph.blocks.all.len()).filter(|_| python::has_immortal_strings()) {
            let block = graph.blocks.all[number];
            let head = || Some([reader.word(block.start())?, reader.word(block.start() + 8)?]);
            if block.mark == 0 && block.size() > 16 && { head }().is_some_and(python::is_immortal_string) {
                graph.add_roots(&[block.start()], |_| RootName::of_kind(RootKind::Runtime, 0));
            }
        }
        observers::for_each_kept_pointer(self.process, |pointer| {
            graph.add_roots(&[pointer], |_| RootName::of_kind(RootKind::Runtime, 0))
        });
        observers::ignored::for_each(self.process, |address| {
            graph.add_roots(&[address], |_| RootName::of_kind(RootKind::Ignored, 0))
        });
        Ok(())
    }
}

/// Gives `visit` each mapping that counts as the program's and has blocks. An allocator has made it outside any call that was
/// seen, as in its constructor. An allocator of Rust's that is not known may share its mapping with anything.
fn for_each_early_mapping(process: &Process, blocks: &Blocks, mut visit: impl FnMut(Range<u64>)) {
    let hooked = process.file.header.hooked_allocators.load(Relaxed);
    if hooked != 0 && hooked & HeapAllocator::Rust.bit() == 0 {
        process.sources.mappings.for_each_anonymous(0..u64::MAX, |range| {
            if blocks.has_any_in(&range) {
                visit(range);
            }
        });
    }
}

/// Fails if a small block lies in memory that is not known to be the allocator's.
fn check_allocator(
    scratch: &Scratch,
    process: &Process,
    malloc: &Malloc,
    blocks: &Blocks,
) -> Result<(), ScanOutcome> {
    let mut known = Ranges::new(scratch)?;
    malloc.heaps.iter().for_each(|heap| known.add(heap.start..heap.end));
    process.sources.allocator_ranges.for_each(|range| known.add(range));
    for_each_early_mapping(process, blocks, |range| known.add(range));
    for ancestor in core::iter::successors(process.ancestor, |ancestor| ancestor.ancestor) {
        // SAFETY: it is an ancestor.
        unsafe { ancestor.sources.allocator_ranges.for_each_inherited(|range| known.add(range)) };
    }
    let known = known.finish()?.finish();
    known.sort_unstable_by_key(|range| range.start);
    let (mut known, mut covered) = (known.iter().peekable(), 0);
    let is_known = |block: &Block| {
        while let Some(range) = known.next_if(|range| range.start <= block.start()) {
            covered = covered.max(range.end);
        }
        block.start() < covered || block.size() >= MAPPED_FROM_BYTES
    };
    blocks.all.iter().all(is_known).then_some(()).ok_or(ScanOutcome::UnknownAllocator)
}

/// Adds each thread's whole stack to the `holes`, and what is still in use of it to the `roots`.
fn add_stacks(
    process: &Process,
    (threads, is_main_gone): (&[ThreadRoots], bool),
    reader: &mut Reader,
    holes: &mut Ranges,
    roots: &mut Ranges,
) {
    let is_programs = |address| process.sources.mappings.kind_at(address).is_some();
    process.threads.ended.for_each(|ended| {
        let is_running = threads.iter().any(|thread| thread.descriptor == ended.descriptor);
        // glibc keeps a few stacks for reuse. The others' addresses may be anything by now.
        if !is_running
            && !is_programs(ended.descriptor)
            && reader.word(ended.marker) == Some(ended.descriptor)
        {
            holes.add(ended.stack.start..ended.stack.end);
            roots.add(ended.table_slot..ended.table_slot + 8);
            // Its result can still be had.
            if ended.is_joinable {
                roots.add(ended.descriptor..ended.descriptor + thread::descriptor_bytes());
            }
        }
    });
    if let Some(stack) = reader.areas.iter().find(|area| area.is_main_stack).filter(|_| is_main_gone) {
        // The arguments and the environment are above the main thread's frames.
        holes.add(stack.start..elf::initial_stack_pointer().clamp(stack.start, stack.end));
    }
    for thread in threads {
        let area = reader.area_with(thread.live_from + arch::RED_ZONE_BYTES);
        let is_guarded = |start: u64| reader.area_with(start - 1).is_some_and(|guard| !guard.is_readable);
        let stack = match area {
            _ if thread.may_be_nested => 0..0,
            Some(area) if area.is_main_stack => area.range(),
            _ if thread.stack.contains(thread.live_from) => thread.stack.start..thread.stack.end,
            // glibc puts the descriptor at the top of a stack that it maps, and a guard below.
            Some(area)
                if area.is_anonymous
                    && (thread.live_from..area.end).contains(&thread.descriptor)
                    && is_guarded(area.start)
                    && !is_programs(thread.live_from) =>
            {
                area.start..thread.descriptor
            }
            // The thread is on a coroutine's stack or its signal stack, and nothing shows how much of its own is in use.
            _ => 0..0,
        };
        holes.add(stack.clone());
        roots.add(thread.live_from.max(stack.start)..stack.end);
        if !thread.signal_stack.contains(thread.live_from) && is_programs(thread.signal_stack.start) {
            holes.add(thread.signal_stack.start..thread.signal_stack.end);
        }
    }
}

/// Gives `visit` each part of `range` that is in no block.
#[inline(always)]
fn for_each_gap(blocks: &Blocks, range: Range<u64>, mut visit: impl FnMut(Range<u64>)) {
    let (mut number, mut start) = (blocks.first_above(range.start), range.start);
    while let Some(gap) = next_gap(blocks, &mut number, &mut start, range.end) {
        visit(gap);
    }
}

/// The next addresses from `start` up to `end` that are in no block, and moves on. Block `number` is the next in the way.
#[inline(always)]
fn next_gap(blocks: &Blocks, number: &mut usize, start: &mut u64, end: u64) -> Option<Range<u64>> {
    while *start < end {
        let block = blocks.all.get(*number).map_or(end..end, |block| block.range());
        let gap = *start..block.start.min(end);
        (*number, *start) = (*number + 1, block.end.max(*start));
        if !gap.is_empty() {
            return Some(gap);
        }
    }
    None
}

/// Takes the words of `range` for roots, but for those in blocks.
fn add_range(graph: &mut Graph, reader: &mut Reader, range: Range<u64>) {
    let (mut number, mut start) = (graph.blocks.first_above(range.start), range.start);
    while let Some(gap) = next_gap(&graph.blocks, &mut number, &mut start, range.end) {
        reader.read(gap, &mut |first, words| graph.add_roots(words, |index| first + index as u64 * 8));
    }
}

/// A list of ranges that remembers its first failure.
struct Ranges<'s>(Result<List<'s, AddressRange>, ScanOutcome>);

impl<'s> Ranges<'s> {
    fn new(scratch: &'s Scratch) -> Result<Self, ScanOutcome> {
        List::new(scratch, 256).map(|list| Self(Ok(list)))
    }

    fn add(&mut self, range: Range<u64>) {
        if let Ok(list) = &mut self.0
            && !range.is_empty()
            && let Err(cause) = list.push(range.into())
        {
            self.0 = Err(cause);
        }
    }

    fn finish(self) -> Result<List<'s, AddressRange>, ScanOutcome> {
        self.0
    }
}
