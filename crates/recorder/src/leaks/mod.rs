//! The leak scan: tells the blocks that no pointer leads to from those that are still reachable.
//!
//! The scan [holds](hold) the other threads, copies the index into a table of [`blocks`], finds the [`roots`], and follows
//! pointers through the [`graph`]. It runs on the recorder's own stack with signals blocked, takes no lock of the program's,
//! and changes none of the program's memory.

mod blocks;
mod chains;
mod default_suppressions;
mod delivery;
mod glibc;
mod graph;
mod hold;
mod log;
mod reader;
mod release;
mod restart;
mod roots;
mod scratch;
mod tasks;
mod thread;
mod turn;
mod unmarked;
mod workers;

use core::sync::atomic::Ordering::Relaxed;

use memline_layout::index::HeapValue;
use memline_layout::leaks::{AUTO_MAX_BLOCKS, AUTO_MAX_BYTES, ScanMode, ScanOutcome};
use memline_layout::{BlindSpot, MemoryKind, Record, SiteId};
use memline_process::status;
use memline_unwind::{RegisterSet, Registers, UnwindRegs};

use self::blocks::{BYTES_PER_BLOCK, Block, Blocks, MAX_BLOCKS};
use self::graph::Graph;
use self::hold::Others;
use self::reader::Reader;
use self::roots::{Libraries, Roots};
use self::scratch::{List, Scratch};
use self::thread::ThreadRoots;
use self::turn::Turn;
pub use self::workers::wait_for_drivers;
use crate::elf;
use crate::observers::census;
use crate::os::{arch, seccomp, sys};
use crate::sources::{allocators, heap};
use crate::tracker::live::RowId;
use crate::tracker::process::Process;
use crate::tracker::threads::excursion;
use crate::tracker::{self, environment, thread_state};

/// After any of these, some blocks are unknown, and so are the pointers in them.
const BLIND_SPOTS: [BlindSpot; 12] = [
    BlindSpot::Attached,
    BlindSpot::DiskFull,
    BlindSpot::FileLimit,
    BlindSpot::OutOfMemory,
    BlindSpot::OwnAllocator,
    BlindSpot::DeepBinding,
    BlindSpot::OtherNamespace,
    BlindSpot::MissedFree,
    BlindSpot::OddAddress,
    BlindSpot::HeapAbandoned,
    BlindSpot::EarlyAllocation,
    BlindSpot::UnfollowedAllocatorCall,
];
/// A scan that needs less memory than this does not ask whether the cgroup has room.
const NEGLIGIBLE_BYTES: u64 = 256 << 10;

/// What a scan has counted so far.
#[derive(Clone, Copy, Default)]
struct Extent {
    blocks: u64,
    bytes: u64,
    unheld_threads: u32,
}

/// What a scan has found.
struct Findings<'s> {
    graph: Graph<'s>,
    /// The row of each block.
    rows: &'s [u32],
    /// Whether the blocks in the graph take in their slack.
    has_slack: bool,
    threads: &'s [ThreadRoots],
}

impl Findings<'_> {
    fn site_of(&self, process: &Process, number: usize) -> SiteId {
        site_of_row(process, self.rows[number])
    }

    /// The size that the program asked for.
    fn requested_bytes(&self, process: &Process, number: usize) -> u64 {
        let block = self.graph.blocks.all[number];
        self.has_slack.then(|| process.block_size(block.start())).flatten().unwrap_or(block.size())
    }
}

fn site_of_row(process: &Process, row: u32) -> SiteId {
    RowId::new(row).and_then(|row| process.file.row(row)).map_or(SiteId(u32::MAX), tracker::site_of)
}

/// Scans `process`, which is exiting normally, as `--leak-scan` says, and logs the outcome.
#[inline(never)]
pub fn at_exit(process: &'static Process) {
    let (registers, mode) = (arch::current_registers(), environment::settings().leak_scan);
    if let Some(_turn) = Turn::take_for_exit() {
        scan_and_log(process, (mode, true), registers);
    }
}

/// Scans `process` for a snapshot, and logs the outcome. The calling thread's registers have been saved at `stack_pointer`.
pub fn on_request(process: &'static Process, stack_pointer: u64) -> Result<(), ScanOutcome> {
    let mut registers = arch::current_registers();
    registers = registers.only(0, UnwindRegs { sp: stack_pointer, fp: 0 });
    let _turn = Turn::take().ok_or(ScanOutcome::InsideAllocator)?;
    let _paused = excursion::pause();
    scan_and_log(process, (ScanMode::Always, false), registers);
    Ok(())
}

fn scan_and_log(process: &'static Process, (mode, is_exiting): (ScanMode, bool), registers: Registers) {
    let (began_ns, mut extent) = (sys::now_ns(), Extent::default());
    let log = |outcome: ScanOutcome, Extent { blocks, bytes, unheld_threads }| {
        let (outcome, at_ns) = (outcome as u8, sys::now_ns());
        let duration_ns = at_ns - began_ns;
        thread_state::log(&Record::LeakScan { outcome, at_ns, blocks, bytes, unheld_threads, duration_ns });
    };
    let work = || {
        if needs_scan(process, mode, &mut extent)? {
            log(ScanOutcome::Unfinished, extent);
            let scratch = Scratch::new(process);
            let findings = scan(&scratch, process, (mode, is_exiting), registers, &mut extent)?;
            log::chains(&scratch, process, &findings);
            return Ok(log::lost(process, &findings));
        }
        Ok(false)
    };
    let has_lost = process.own_stacks.run(work).unwrap_or(Err(ScanOutcome::NoMemory));
    if has_lost == Ok(true) {
        default_suppressions::log(process);
    }
    log(has_lost.err().unwrap_or(ScanOutcome::Done), extent);
}

/// Scans `process` now, and gives `visit` the address and size of each lost block. Returns how many threads were not held.
#[inline(never)]
pub fn for_each_lost(process: &'static Process, visit: &mut dyn FnMut(u64, u64)) -> Result<u32, ScanOutcome> {
    let (registers, mut extent) = (arch::current_registers(), Extent::default());
    let _turn = Turn::take().ok_or(ScanOutcome::InsideAllocator)?;
    let _paused = excursion::pause();
    let work = || {
        if needs_scan(process, ScanMode::Always, &mut extent)? {
            let scratch = Scratch::new(process);
            let findings = scan(&scratch, process, (ScanMode::Always, false), registers, &mut extent)?;
            for (number, _) in findings.graph.lost() {
                visit(findings.graph.blocks.all[number].start(), findings.requested_bytes(process, number));
            }
        }
        Ok(extent.unheld_threads)
    };
    process.own_stacks.run(work).unwrap_or(Err(ScanOutcome::NoMemory))
}

/// Whether there is any block to scan for, or why there can be no scan. This makes no system call.
fn needs_scan(process: &Process, mode: ScanMode, extent: &mut Extent) -> Result<bool, ScanOutcome> {
    let refuse_if = |applies: bool, outcome| if applies { Err(outcome) } else { Ok(()) };
    let blind_spots = process.file.header.blind_spots.load(Relaxed);
    refuse_if(mode == ScanMode::Never, ScanOutcome::TurnedOff)?;
    refuse_if(process.sample_bytes != 0, ScanOutcome::Sampled)?;
    refuse_if(BLIND_SPOTS.iter().any(|spot| blind_spots & spot.bit() != 0), ScanOutcome::IncompleteHeap)?;
    refuse_if(tracker::thread::current().resizing_bytes.get() != 0, ScanOutcome::InsideAllocator)?;
    extent.blocks = process.blocks.count();
    if extent.blocks == 0 {
        return Ok(false);
    }
    refuse_if(mode == ScanMode::Auto && seccomp::has_filter(), ScanOutcome::Seccomp)?;
    extent.bytes = process.file.gauge(MemoryKind::Heap).level_bytes.load(Relaxed);
    refuse_if(is_too_large(mode, *extent), ScanOutcome::TooLarge)?;
    let room_bytes = environment::control().map_or(0, |control| control.room_bytes.load(Relaxed));
    let needed_bytes = extent.blocks * BYTES_PER_BLOCK;
    // The room may have shrunk since `memline run` read it.
    let is_cramped = room_bytes != 0 && needed_bytes > NEGLIGIBLE_BYTES.max(room_bytes / 2);
    refuse_if(is_cramped || extent.blocks > MAX_BLOCKS as u64, ScanOutcome::NoMemory).map(|()| true)
}

fn is_too_large(mode: ScanMode, extent: Extent) -> bool {
    mode == ScanMode::Auto && (extent.blocks > AUTO_MAX_BLOCKS || extent.bytes > AUTO_MAX_BYTES)
}

/// How many threads the process has, unless `mode` forbids a scan under its seccomp filters.
fn count_threads(scratch: &Scratch, mode: ScanMode) -> Result<usize, ScanOutcome> {
    let status = sys::read_file(c"/proc/thread-self/status", scratch.array(tasks::BUFFER_BYTES)?);
    let status = status.ok_or(ScanOutcome::NoProc)?;
    // A filter from before an exec counts too, since the scan makes calls that the loader has not made.
    if mode == ScanMode::Auto && status::seccomp_filters(status) > environment::settings().seccomp_filters {
        return Err(ScanOutcome::Seccomp);
    }
    status::field(status, "Threads:")
        .and_then(|mut words| words.next()?.parse().ok())
        .ok_or(ScanOutcome::NoProc)
}

/// Scans `process`. A frame of the calling thread's that is still live has `registers`.
fn scan<'s>(
    scratch: &'s Scratch,
    process: &'static Process,
    (mode, is_exiting): (ScanMode, bool),
    registers: Registers,
    extent: &mut Extent,
) -> Result<Findings<'s>, ScanOutcome> {
    let (libraries, mut threads) = (Libraries::find(), List::new(scratch, 16)?);
    let count = count_threads(scratch, mode)?;
    threads.push(ThreadRoots::calling(registers))?;
    let others = if count > 1 { Others::hold(scratch, process, count, is_exiting)? } else { Others::none() };
    others.held().try_for_each(|thread| threads.push(thread))?;
    let threads = &*threads.finish();
    extent.unheld_threads = others.unheld_count();

    let mut reader = Reader::new(scratch, extent.unheld_threads == 0)?;
    let has_slack = heap::is_slack_used();
    let (blocks, rows) = list_blocks(scratch, process, &mut reader, has_slack, extent)?;
    let roots =
        Roots::find(scratch, (process, &libraries), (threads, others.is_main_gone()), &mut reader, &blocks)?;
    extent.bytes += roots.bytes(&reader, &blocks);
    if is_too_large(mode, *extent) {
        return Err(ScanOutcome::TooLarge);
    }

    let mut graph = Graph::new(scratch, blocks)?;
    roots.add_to(scratch, &mut graph, &mut reader)?;
    graph.reach(&mut reader);
    graph.sort_lost(scratch, &mut reader)?;
    Ok(Findings { graph, rows, has_slack, threads })
}

/// The live blocks, with their slack if the program `has_slack` in use, and the row of each.
fn list_blocks<'s>(
    scratch: &'s Scratch,
    process: &Process,
    reader: &mut Reader,
    has_slack: bool,
    extent: &mut Extent,
) -> Result<(Blocks<'s>, &'s [u32]), ScanOutcome> {
    let capacity = process.blocks.count() as usize;
    let (mut all, mut rows) = (List::<Block>::new(scratch, capacity)?, List::new(scratch, capacity)?);
    let (mut end, mut bytes) = (0, 0);
    process.blocks.try_for_each(|address, value| {
        // A huge block's second slot lies inside that block.
        let size = HeapValue(value).size().or_else(|| process.block_size(address)).filter(|_| address >= end);
        let Some(size) = size else { return Ok(()) };
        (end, bytes) = (address + size, bytes + size);
        // The last block's slack was only a guess.
        if let Some(last) = all.last_mut().filter(|last| last.range().end > address) {
            *last = Block::new(last.start()..address, last.is_in_place());
        }
        let range = address..if has_slack { address + usable_bytes(reader, address, size) } else { end };
        all.push(Block::new(range.clone(), reader.is_in_place(range)))?;
        rows.push(HeapValue(value).row())
    })?;
    // A stream's buffer is often made late, from recycled memory, and is mostly unwritten. Its stale pointers would hide leaks.
    for buffer in census::standard_buffers() {
        if let Ok(number) = all.binary_search_by_key(&buffer.start, |block| block.start())
            && process.block_size(buffer.start) == buffer.end.checked_sub(buffer.start)
        {
            all[number].make_opaque();
        }
    }
    (extent.blocks, extent.bytes) = (all.len() as u64, bytes);
    Ok((Blocks::new(scratch, all.finish())?, rows.finish()))
}

/// The most that `malloc_usable_size` can say of the block of `size` bytes at `address`.
fn usable_bytes(reader: &mut Reader, address: u64, size: u64) -> u64 {
    // The size classes of jemalloc, tcmalloc and mimalloc are at most a quarter apart.
    let most = (size + size / 4)
        .next_multiple_of(16)
        .max(size + arch::page_bytes() as u64 * u64::from(size > 8 << 10));
    match elf::runtime().only_glibc_allocates && !allocators::is_any_hooked() {
        true => {
            glibc::usable_bytes(reader, address).map_or(size, |usable| usable.clamp(size, size + (2 << 20)))
        }
        // The block may be glibc's, whose chunks are 16 bytes apart and may be left unsplit.
        false if elf::runtime().only_glibc_allocates => most.max(size + 32),
        false => most,
    }
}
