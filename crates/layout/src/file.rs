//! The fixed-size parts of a live file.
//!
//! Each is a run of 64-bit words. The recorder lays it over the mapped file with `AtomicU64` for `W`,
//! and a reader decodes a copy with `u64`.

use crate::SiteId;

/// The first word of a finished header. The last byte is the layout's version.
pub const MAGIC: u64 = u64::from_le_bytes(*b"memlive\x02");

/// The header and every chunk start at a multiple of this, whatever the size of a page.
pub const CHUNK_UNIT_BYTES: u64 = 4096;

/// The recorder maps the file in pieces of this size. No chunk crosses from one to the next.
pub const SEGMENT_BYTES: u64 = 1 << 20;

/// The greatest size of a live file, which is sparse.
pub const MAX_FILE_BYTES: u64 = 16 << 30;

/// The most freed bytes that a thread keeps out of the [`Gauge`] while threads contend for it.
pub const MAX_CREDIT_BYTES: u64 = 64 << 10;

/// The most frames kept of one stack, the innermost.
pub const MAX_STACK_DEPTH: usize = 4096;

words! {
    /// The start of the file.
    Header {
        /// [`MAGIC`], stored once the rest is filled in.
        magic,
        /// A number that `memline snapshot` changes. It is part of every site's fingerprint, so later blocks get new sites.
        epoch,
        /// The process.
        pid,
        /// Its parent.
        parent_pid,
        /// 1 if the image is a fork's copy of its parent, 0 if it began with an exec.
        forked,
        /// When the image began, on the monotonic clock.
        started_ns,
        /// Where the last chunk ends.
        end_offset,
        /// [`EXITED`] plus the exit code, once the process has asked to exit.
        exit,
        /// The [`BlindSpot`](crate::BlindSpot)s met so far, one bit each.
        blind_spots,
        /// How many thread states have held credit.
        creditors,
        /// 1 if a library has replaced the C or C++ runtime's allocator.
        allocator_replaced,
        /// The [bit](crate::HeapAllocator::bit) of each allocator that has given a block by another way than the exported hooks.
        hooked_allocators,
        /// The bytes of heap that one sample stands for, or 0 if every block is counted.
        sample_bytes,
        /// The inode of the process's pid namespace, or 0. In another one, its number means another process.
        pid_namespace,
        /// 1 if the file's `flock` was seen to last with nothing but the mapping to hold it.
        keeps_lock,
        /// Where the root of the heap's [block index](crate::index) is in the process.
        index_address,
        /// How many [own ranges](OWN_RANGES_OFFSET) have been claimed.
        own_range_count,
        /// Bytes of its own that the recorder has given back to the kernel.
        released_bytes,
        /// The part of those bytes that the recorder has not taken again. With its share now, this bounds its greatest share.
        released_unused_bytes,
        /// The recorder's address space when the program was refused memory that `RLIMIT_AS` or `RLIMIT_DATA` would
        /// have allowed without it, or 0.
        refused_own_bytes,
        /// Ended threads whose entries went to later ones.
        dropped_threads,
        /// 1 from the image's last measurement of itself, as it exits or execs.
        settled,
        /// When that was, or 0.
        last_ns,
        /// Its resident bytes then, or 0.
        last_rss_bytes,
        /// Its `VmHWM` then.
        last_high_water_bytes,
        /// Its `RssAnon` then, without the recorder's.
        last_anonymous_bytes,
        /// Its `HugetlbPages` then.
        last_hugetlb_bytes,
        /// Its `VmPeak` then.
        last_address_peak_bytes,
        /// How much of that RSS was the recorder's.
        last_own_bytes,
        /// How much of this file was not resident then.
        last_paged_out_bytes,
        /// Its page faults until then, or the highest number if they are not known.
        last_faults,
        /// The most that the program was found to have had resident, before calls that hide it from `VmHWM`.
        certain_peak_bytes,
        /// The most hugetlb pages that it was found to have then.
        hugetlb_peak_bytes,
        /// 1 if it has mapped hugetlb pages.
        maps_hugetlb,
        /// 1 if it may have had pages that neither `VmHWM` nor those findings show.
        evades_high_water,
        /// The most private anonymous memory found resident outside the heap, the stacks and static data.
        outside_heap_bytes,
        /// In a forked child, the anonymous memory that it was last known to share with its parent.
        shared_with_parent_bytes,
        /// Its page faults until then.
        shared_at_faults,
        /// The lengths of the mapping calls that are under way, whose [`Span`]s are out of date.
        mapping_call_bytes,
        /// Where the first segment of this file is in the process.
        file_address,
        /// The id that the next site will get.
        next_site,
        /// The anonymous memory that was resident when `memline attach` came.
        before_attach_bytes,
        /// 1 once the recorder has left a process that goes on. The file then has all that it will get.
        detached,
        /// How often the program has reset its regions.
        region_generation,
        /// How many traces have ended. The next six words are the last one's `TraceLog`.
        traces,
        /// The heap's peak in it.
        trace_heap_peak_bytes,
        /// What it allocated there.
        trace_heap_allocated_bytes,
        /// What it freed of that.
        trace_heap_freed_bytes,
        /// The peak of accelerator memory.
        trace_gpu_peak_bytes,
        /// What it allocated there.
        trace_gpu_allocated_bytes,
        /// What it freed of that.
        trace_gpu_freed_bytes,
    }
}

/// Tells an exit code of 0 from no exit in [`Header::exit`].
pub const EXITED: u64 = 1 << 8;

words! {
    /// The live bytes of one kind of memory and their peak. The first two words change together.
    Gauge {
        /// Live bytes, plus the credit that threads hold.
        level_bytes,
        /// The highest level so far. It only rises, so it also serves as the name of that peak.
        peak_bytes,
        /// Non-zero while threads should work from credit.
        contended,
    }
}

/// Where the [`Gauge`]s lie in the file, one for each [`MemoryKind`](crate::MemoryKind).
pub const GAUGES_OFFSET: usize = 512;
/// How many there are.
pub const GAUGE_COUNT: usize = crate::MemoryKind::ALL.len();

/// Where the recorder lists its own memory in the process, apart from this file: pairs of an address and
/// a length, of which the length is stored last.
pub const OWN_RANGES_OFFSET: usize = GAUGES_OFFSET + GAUGE_COUNT * Gauge::BYTES;
/// How many pairs there is room for.
pub const MAX_OWN_RANGES: usize = (CHUNK_UNIT_BYTES as usize - OWN_RANGES_OFFSET) / 16;

words! {
    /// The start of a chunk. A chunk that was reserved and never begun is all zero.
    ChunkHeader {
        /// The chunk's size with this header. It is stored last.
        length_bytes,
        /// One of the constants below.
        content,
        /// The number of the thread state that writes the chunk, or [`PROCESS_LOG`].
        writer,
        /// How much of the chunk after this header is published.
        used_bytes,
        /// Where the chunk is in the process.
        address,
    }
}

/// The [writer](ChunkHeader::writer) of the log that has modules, frames and allocators.
pub const PROCESS_LOG: u64 = u32::MAX as u64;

/// A chunk of [`Row`]s.
pub const ROWS: u64 = 1;
/// A chunk of [`Record`](crate::Record)s.
pub const LOG: u64 = 2;
/// A chunk of [`Span`]s.
pub const SPANS: u64 = 3;
/// A chunk of [`ThreadEntry`]s.
pub const THREADS: u64 = 4;
/// A chunk of [`RegionEntry`](crate::RegionEntry)s.
pub const REGIONS: u64 = 5;
/// A chunk of [`ArenaEntry`](crate::ArenaEntry)s.
pub const ARENAS: u64 = 6;
/// A chunk of [`DeviceEntry`](crate::DeviceEntry)s.
pub const DEVICES: u64 = 7;

words! {
    /// Addresses that the program has mapped and not unmapped. An unused span is empty.
    Span {
        /// The first.
        start,
        /// One past the last.
        end,
        /// The number of the [`Row`] that counts them.
        row,
    }
}

words! {
    /// A thread and its stack.
    ThreadEntry {
        /// One of the `THREAD_` constants.
        state,
        /// The thread.
        tid,
        /// The first half of its name.
        name_start,
        /// The second half.
        name_end,
        /// The lowest address that its stack may reach.
        stack_low,
        /// The top of its stack.
        stack_high,
        /// The stack's size, or 0 if it has no limit.
        size_bytes,
        /// 1 for the stack that the kernel grows on demand, up to a limit that may change.
        grows,
        /// 1 if the program supplied the stack.
        supplied,
        /// If that held no one value: how far up it was hashed. Its peak is then a lower bound.
        surveyed_high,
        /// What each word of the stack holds until it is written: 0, unless the program painted it.
        blank_word,
        /// From the top to the deepest word written, when that was last measured.
        peak_bytes,
        /// The [`SiteId`] of the deepest call seen, plus 1, or 0 if none was seen.
        deepest_site,
        /// How deep that call was.
        deepest_bytes,
        /// 1 if the stack overflowed.
        overflowed,
        /// The recorder's own: the entry made before this one.
        previous,
        /// The recorder's own: the function that the thread is to run.
        routine,
        /// The recorder's own: its argument.
        argument,
        /// The recorder's own: the stack for the overflow handler.
        signal_stack,
        /// The recorder's own: the hashes of a supplied stack's blocks.
        block_hashes,
        /// The recorder's own: a hash of what the thread left on a supplied stack.
        remains_hash,
    }
}

/// The entry is for no thread, or for one that has not begun.
pub const THREAD_UNBORN: u64 = 0;
/// The thread is running.
pub const THREAD_RUNNING: u64 = 1;
/// One thread is measuring its stack, and no other may, nor may it end.
pub const THREAD_HELD: u64 = 2;
/// It has ended, and its peak is final.
pub const THREAD_ENDED: u64 = 3;

/// The bottom of a stack that is never looked at. An allocator may have left pointers there.
pub const STACK_FLOOR_BYTES: u64 = 64;

words! {
    /// One thread state's share of one site's totals. A site's figures are the sum of its rows.
    Row {
        /// The [`SiteId`] in the low half. The recorder keeps a part of the site's hash in the high half.
        site,
        /// Blocks allocated, or calls that failed.
        allocations,
        /// The bytes of the allocated blocks, or the largest request that failed.
        allocated_bytes,
        /// Blocks freed, whichever thread allocated them.
        frees,
        /// The bytes of the freed blocks.
        freed_bytes,
        /// Blocks freed before the thread's next allocation.
        temporaries,
        /// The gauge's peak when this row last changed.
        seen_peak_bytes,
        /// The row's live bytes at that peak. It wraps below zero if the thread freed others' blocks.
        at_seen_peak_bytes,
    }
}

impl Header {
    /// Where [`Header::epoch`] lies in the file.
    pub const EPOCH_OFFSET: u64 = core::mem::offset_of!(Self, epoch) as u64;
}

impl Row {
    /// The site that the row counts for.
    pub fn site_id(&self) -> SiteId {
        SiteId(self.site as u32)
    }

    /// The row's share of the peak, wrapping as [`Row::at_seen_peak_bytes`] does.
    ///
    /// A row that has not changed since the peak still holds what it held then.
    pub fn at_peak_bytes(&self, peak_bytes: u64) -> u64 {
        if self.seen_peak_bytes == peak_bytes {
            self.at_seen_peak_bytes
        } else {
            self.allocated_bytes.wrapping_sub(self.freed_bytes)
        }
    }
}

/// Nodes of the call tree are numbered from here. A lower parent says how the stack ends.
pub const FIRST_NODE: u32 = 8;

const _: () = assert!(Row::BYTES == 64 && ChunkHeader::BYTES == 64 && Header::BYTES <= GAUGES_OFFSET);
