//! Creates the live file and maps it piece by piece.
//!
//! The file gets its full, sparse size at once and its descriptor is closed: after `setuid` or `chroot`
//! it could not be opened again. Each further segment is mapped by having `mremap` duplicate and extend
//! the end of the one before, which needs no descriptor and no large reservation of addresses.

use core::ffi::CStr;
use core::fmt::Write;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use memline_layout::{
    BlindSpot, CHUNK_UNIT_BYTES, ChunkHeader, GAUGE_COUNT, GAUGES_OFFSET, Gauge, Header, MAGIC,
    MAX_FILE_BYTES, MemoryKind, OWN_RANGES_OFFSET, Row, SEGMENT_BYTES,
};
use rustix::fs::{self, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::arch::{MIN_PAGE_BYTES, page_bytes};
use crate::memory::Memory;
use crate::pages::{self, Text};
use crate::resident::{Census, PageMap};
use crate::sys;

const SEGMENT: usize = SEGMENT_BYTES as usize;
const MAX_SEGMENTS: usize = (MAX_FILE_BYTES / SEGMENT_BYTES) as usize;
const NO_MORE_ROOM: u64 = BlindSpot::DiskFull.bit() | BlindSpot::FileLimit.bit();

/// A row as it lies in the mapped file.
pub type SharedRow = Row<AtomicU64>;

/// A row's place in the file, in rows. It is never 0, where the header is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RowId(pub u32);

/// This process's live file.
pub struct LiveFile {
    /// The start of the file.
    pub header: &'static Header<AtomicU64>,
    gauges: &'static [Gauge<AtomicU64>; GAUGE_COUNT],
    /// Where each segment is mapped. They are mapped in order.
    segments: &'static [AtomicPtr<u8>; MAX_SEGMENTS],
    size_bytes: u64,
    /// Whether it is a file that `memline` reads, and not private memory.
    pub is_shared: bool,
}

/// A piece of the file that belongs to one writer.
pub struct Chunk {
    /// Its header, with nothing yet published as used.
    pub header: &'static ChunkHeader<AtomicU64>,
    /// What follows the header.
    pub body: NonNull<[u8]>,
    /// Where the body lies in the file.
    pub body_offset: u64,
}

impl LiveFile {
    /// Makes the file, and the memory whose extent it lists. If it cannot be filled in it is left without a
    /// header, which tells of the loss.
    pub fn create(directory: &CStr, pid: u32, parent_pid: u32, forked: bool) -> Option<(Self, Memory)> {
        let started_ns = sys::now_ns();
        let mut path = Text::for_path()?;
        path.push(&[directory.to_bytes()])?;
        write!(path, "/{pid}-{started_ns}").ok()?;
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = fs::open(path.as_c_str(), flags, Mode::RUSR | Mode::WUSR).ok()?;
        // The program's umask may have taken those bits away.
        let _ = fs::fchmod(&file, Mode::RUSR | Mode::WUSR);
        let _ = fs::flock(&file, FlockOperation::LockShared);
        // To ask for more than the limit would raise SIGXFSZ.
        let limit = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
        let size_bytes = limit.min(MAX_FILE_BYTES) / CHUNK_UNIT_BYTES * CHUNK_UNIT_BYTES;
        if size_bytes == 0 {
            return None;
        }
        fs::ftruncate(&file, size_bytes).ok()?;
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice affects nothing else.
        let first = unsafe { mm::mmap(ptr::null_mut(), SEGMENT, access, MapFlags::SHARED, &file, 0) }.ok()?;
        // SAFETY: these hints change no contents. Without them a fault reads ahead through the holes.
        unsafe {
            let _ = mm::madvise(first, SEGMENT, Advice::Random);
            let _ = mm::madvise(first, SEGMENT, Advice::LinuxDontDump);
        }
        let (this, memory) = Self::over(NonNull::new(first.cast())?, size_bytes, true)?;
        let header = this.header;
        // If the mapping alone keeps the lock, the lock's end tells a reader of the image's. No reader tries it yet.
        drop(file);
        let keeps_lock = fs::open(path.as_c_str(), OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())
            .is_ok_and(|file| fs::flock(file, FlockOperation::NonBlockingLockExclusive) == Err(Errno::AGAIN));
        header.keeps_lock.store(keeps_lock.into(), Relaxed);
        header.pid.store(pid.into(), Relaxed);
        header.parent_pid.store(parent_pid.into(), Relaxed);
        header.forked.store(forked.into(), Relaxed);
        header.started_ns.store(started_ns, Relaxed);
        header.pid_namespace.store(fs::stat(c"/proc/self/ns/pid").map_or(0, |status| status.st_ino), Relaxed);
        header.magic.store(MAGIC, Release);
        Some((this, memory))
    }

    /// As [`LiveFile::create`], in memory that only this process sees.
    pub fn private() -> Option<(Self, Memory)> {
        Self::over(pages::map(SEGMENT)?, MAX_FILE_BYTES, false)
    }

    /// Lays the first page out in the new segment at `first`.
    fn over(first: NonNull<u8>, size_bytes: u64, is_shared: bool) -> Option<(Self, Memory)> {
        // SAFETY: the start of the mapping is ours alone.
        unsafe { commit(first, CHUNK_UNIT_BYTES as usize) }.ok()?;
        // SAFETY: these are aligned, zeroed atomics in memory that is never unmapped.
        let (header, gauges, ranges): (&Header<_>, _, _) = unsafe {
            (
                first.cast().as_ref(),
                first.add(GAUGES_OFFSET).cast().as_ref(),
                first.add(OWN_RANGES_OFFSET).cast().as_ref(),
            )
        };
        let memory = Memory::new(header, ranges);
        // SAFETY: null pointers, in memory that is kept for good.
        let segments = unsafe { memory.kept()?.as_ref() };
        let this = Self { header, gauges, segments, size_bytes, is_shared };
        this.segments[0].store(first.as_ptr(), Relaxed);
        header.file_address.store(first.as_ptr() as u64, Relaxed);
        header.end_offset.store(CHUNK_UNIT_BYTES, Relaxed);
        Some((this, memory))
    }

    /// The live bytes and peak of `kind`.
    #[inline(always)]
    pub fn gauge(&self, kind: MemoryKind) -> &'static Gauge<AtomicU64> {
        &self.gauges[kind as usize]
    }

    /// How much of the file is in use, in whole pages.
    pub fn used_bytes(&self) -> u64 {
        self.header.end_offset.load(Acquire).next_multiple_of(page_bytes() as u64)
    }

    /// How much of the file is resident.
    pub fn resident_bytes(&self) -> u64 {
        self.resident(&mut PageMap::open()).present_bytes
    }

    /// The file's pages in `map`. The kernel may have paged some out.
    pub fn resident(&self, map: &mut PageMap) -> Census {
        let used_bytes = self.used_bytes();
        let segment = |(offset, start): (u64, &AtomicPtr<u8>)| {
            let start = start.load(Acquire) as u64;
            map.census(start..start + SEGMENT_BYTES.min(used_bytes - offset))
        };
        (0..used_bytes).step_by(SEGMENT).zip(self.segments).map(segment).sum()
    }

    /// Notes something that the figures will miss.
    #[cold]
    pub fn mark(&self, blind_spot: BlindSpot) {
        self.header.blind_spots.fetch_or(blind_spot.bit(), Relaxed);
    }

    /// The row that a [`RowSupply`](super::RowSupply) of this file gave that number.
    #[inline(always)]
    pub fn row(&self, id: RowId) -> &'static SharedRow {
        let offset = id.0 as usize * Row::BYTES;
        let segment = self.segments[offset / SEGMENT % MAX_SEGMENTS].load(Relaxed);
        // SAFETY: numbers are only made for rows in committed chunks, which stay mapped.
        unsafe { &*segment.add(offset % SEGMENT).cast() }
    }

    /// Sets `wanted_bytes` of the file aside for `slot`, or the rest of the segment if that is less.
    pub fn reserve(&self, wanted_bytes: u64, content: u64, slot: u32) -> Option<Chunk> {
        if self.header.blind_spots.load(Relaxed) & NO_MORE_ROOM != 0 {
            return None;
        }
        let (offset, chunk) =
            self.extend(wanted_bytes).inspect_err(|&blind_spot| self.mark(blind_spot)).ok()?;
        // SAFETY: the chunk is committed, aligned, zeroed, and longer than its header.
        let (header, body): (&ChunkHeader<AtomicU64>, _) =
            unsafe { (chunk.cast().as_ref(), chunk.cast::<u8>().add(ChunkHeader::BYTES)) };
        header.content.store(content, Relaxed);
        header.slot.store(slot.into(), Relaxed);
        header.address.store(ptr::from_ref(header) as u64, Relaxed);
        header.length_bytes.store(chunk.len() as u64, Release);
        let body = NonNull::slice_from_raw_parts(body, chunk.len() - ChunkHeader::BYTES);
        Some(Chunk { header, body, body_offset: offset + ChunkHeader::BYTES as u64 })
    }

    fn extend(&self, wanted_bytes: u64) -> Result<(u64, NonNull<[u8]>), BlindSpot> {
        loop {
            // Whoever moved the end had mapped the segments up to it.
            let offset = self.header.end_offset.load(Acquire);
            let end = (offset + wanted_bytes)
                .min((offset + 1).next_multiple_of(SEGMENT_BYTES))
                .min(self.size_bytes);
            if end <= offset {
                return Err(BlindSpot::FileLimit);
            }
            let segment = self.segment(offset as usize / SEGMENT).ok_or(BlindSpot::OutOfMemory)?;
            if self.header.end_offset.compare_exchange(offset, end, Release, Relaxed).is_ok() {
                let bytes = (end - offset) as usize;
                // SAFETY: the exchange made this part of the segment ours alone.
                return unsafe {
                    let start = segment.add(offset as usize % SEGMENT);
                    commit(start, bytes).map(|()| (offset, NonNull::slice_from_raw_parts(start, bytes)))
                };
            }
        }
    }

    /// Where segment `index` is, mapping it if need be. The one before it is already mapped.
    fn segment(&self, index: usize) -> Option<NonNull<u8>> {
        if let Some(mapped) = NonNull::new(self.segments[index].load(Acquire)) {
            return Some(mapped);
        }
        let previous = NonNull::new(self.segments[index - 1].load(Acquire))?;
        // SAFETY: an old size of 0 leaves the old mapping alone, and only the new one is unmapped.
        unsafe {
            let new = if self.is_shared {
                let last_page = previous.add(SEGMENT - page_bytes()).as_ptr().cast();
                let copy = mm::mremap(last_page, 0, page_bytes() + SEGMENT, MremapFlags::MAYMOVE).ok()?;
                let _ = mm::munmap(copy, page_bytes());
                copy.cast::<u8>().add(page_bytes())
            } else {
                pages::map(SEGMENT)?.as_ptr()
            };
            let installed = self.segments[index].compare_exchange(ptr::null_mut(), new, AcqRel, Acquire);
            if installed.is_err() {
                let _ = mm::munmap(new.cast(), SEGMENT);
            }
            NonNull::new(installed.map_or_else(|theirs| theirs, |_| new))
        }
    }

    /// In a forked child, lets go of the parent's file.
    ///
    /// Private zeros take its place, because a signal handler may have forked in the middle of a call
    /// that the child will go on to record.
    pub fn disown(&self) {
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        for segment in
            self.segments.iter().map(|segment| segment.load(Relaxed)).take_while(|start| !start.is_null())
        {
            // SAFETY: the range is ours, and all that refers to it is atomics and bytes.
            let _ = unsafe {
                mm::mmap_anonymous(segment.cast(), SEGMENT, ProtFlags::READ | ProtFlags::WRITE, flags)
            };
        }
    }
}

/// Has the file system back a range now, so that a full disk is an error here and no SIGBUS later.
///
/// # Safety
/// The range must be unused chunks of the mapped file.
unsafe fn commit(start: NonNull<u8>, bytes: usize) -> Result<(), BlindSpot> {
    // A large page holds several chunks.
    let before = start.as_ptr() as usize % page_bytes();
    // SAFETY: populating changes no contents, and the caller vouches for the words that are touched.
    let committed = unsafe {
        match mm::madvise(start.as_ptr().sub(before).cast(), before + bytes, Advice::LinuxPopulateWrite) {
            Ok(()) => true,
            Err(Errno::FAULT) => false,
            // Kernels before 5.14 do not know that advice.
            Err(_) => {
                (0..bytes).step_by(MIN_PAGE_BYTES).all(|page| sys::try_touch(start.add(page).as_ptr().cast()))
            }
        }
    };
    committed.then_some(()).ok_or(BlindSpot::DiskFull)
}
