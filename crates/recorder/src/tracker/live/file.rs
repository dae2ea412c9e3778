//! Creates the live file and maps it piece by piece.
//!
//! The file gets its full, sparse size at once and its descriptor is closed: after `setuid` or `chroot`
//! it could not be opened again. Each further segment is mapped by having `mremap` duplicate and extend
//! the end of the one before, which needs no descriptor and no large reservation of addresses.

use core::ffi::CStr;
use core::fmt::Write;
use core::num::NonZeroU32;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use memline_layout::{
    BlindSpot, CHUNK_UNIT_BYTES, ChunkHeader, GAUGE_COUNT, GAUGES_OFFSET, Gauge, Header, MAGIC,
    MAX_FILE_BYTES, MemoryKind, OWN_RANGES_OFFSET, PROCESS_LOG, ROWS, Row, SEGMENT_BYTES,
};
use rustix::fs::{self, FlockOperation, Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::os::arch::{MIN_PAGE_BYTES, page_bytes};
use crate::os::once::OnceRef;
use crate::os::page_map::{PageCounts, PageMap};
use crate::os::pages::{self, Text, Zeroable};
use crate::os::sys;
use crate::tracker::memory::Memory;

const SEGMENT: usize = SEGMENT_BYTES as usize;
const MAX_SEGMENTS: usize = (MAX_FILE_BYTES / SEGMENT_BYTES) as usize;
const NO_MORE_ROOM: [BlindSpot; 2] = [BlindSpot::DiskFull, BlindSpot::FileLimit];

/// A row as it lies in the mapped file.
pub type SharedRow = Row<AtomicU64>;

/// A row's place in the file, in rows. The header is at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct RowId(NonZeroU32);

// SAFETY: zero is `None`.
unsafe impl Zeroable for Option<RowId> {}

impl RowId {
    /// The id with this `number`, which need not be that of a row.
    #[inline(always)]
    pub fn new(number: u32) -> Option<Self> {
        NonZeroU32::new(number).map(Self)
    }

    /// The id's number.
    #[inline(always)]
    pub fn get(self) -> u32 {
        self.0.get()
    }
}

/// The one writer of some chunks: a thread state's number, from 1, or the process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Writer(pub NonZeroU32);

impl Writer {
    /// The writer of what threads share under a lock.
    pub const PROCESS: Self = Self(NonZeroU32::new(PROCESS_LOG as u32).unwrap());
}

/// A mapped piece of the file.
struct Segment {
    start: NonNull<u8>,
    /// For each unit that has rows, their writer. Every other unit has 0.
    row_writers: [AtomicU32; SEGMENT / CHUNK_UNIT_BYTES as usize],
}

// SAFETY: the address never changes, and what lies there is atomics or has one writer.
unsafe impl Sync for Segment {}

/// This process's live file.
pub struct LiveFile {
    /// The start of the file.
    pub header: &'static Header<AtomicU64>,
    gauges: &'static [Gauge<AtomicU64>; GAUGE_COUNT],
    /// The segments, which are mapped in order.
    segments: &'static [OnceRef<Segment>; MAX_SEGMENTS],
    memory: &'static Memory,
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

// SAFETY: a chunk has one writer at a time, and the rest is atomics.
unsafe impl Send for Chunk {}

/// Finds a file's rows by their ids.
#[derive(Clone, Copy)]
pub struct RowFinder(&'static [OnceRef<Segment>; MAX_SEGMENTS]);

impl RowFinder {
    /// Row `id`, if it is one that `writer` writes.
    #[inline(always)]
    pub fn row_of(self, writer: Writer, id: RowId) -> Option<&'static SharedRow> {
        self.row_if(id, |found| found == writer.0.get())
    }

    /// The number of the writer of row `id`, if there is such a row.
    pub fn writer_of(self, id: RowId) -> Option<u32> {
        let mut writer = 0;
        self.row_if(id, |found| {
            writer = found;
            found != 0
        });
        (writer != 0).then_some(writer)
    }

    /// Row `id`, if its writer `is_wanted`. That must be false for 0.
    #[inline(always)]
    fn row_if(self, id: RowId, is_wanted: impl FnOnce(u32) -> bool) -> Option<&'static SharedRow> {
        let offset = id.get() as usize * Row::BYTES;
        let segment = self.0[offset / SEGMENT % MAX_SEGMENTS].get()?;
        is_wanted(segment.row_writers[offset % SEGMENT / CHUNK_UNIT_BYTES as usize].load(Relaxed))
            // SAFETY: a unit with a writer is committed, stays mapped, and is only used as atomic words.
            .then(|| unsafe { segment.start.add(offset % SEGMENT).cast().as_ref() })
    }
}

impl LiveFile {
    /// Makes the file, and the memory whose extent it lists. If it cannot be filled in it is left without a
    /// header, which tells of the loss.
    pub fn create(directory: &CStr, pid: u32, parent_pid: u32, forked: bool) -> Option<Self> {
        let started_ns = sys::now_ns();
        let mut path = Text::for_path()?;
        path.push(&[directory.to_bytes()]).ok()?;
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
        let this = Self::over(NonNull::new(first.cast())?, size_bytes, true)?;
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
        Some(this)
    }

    /// A live file in memory that only this process sees.
    pub fn private() -> Option<Self> {
        Self::over(pages::map(SEGMENT)?, MAX_FILE_BYTES, false)
    }

    /// Lays the first page out in the new segment at `first`.
    fn over(first: NonNull<u8>, size_bytes: u64, is_shared: bool) -> Option<Self> {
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
        let memory = Memory::new(header, ranges).keep_itself()?;
        // SAFETY: null pointers, in memory that is kept for good.
        let segments = unsafe { memory.kept()?.as_ref() };
        let this = Self { header, gauges, segments, memory, size_bytes, is_shared };
        this.segments[0].get_or_make(|| this.describe(first))?;
        header.file_address.store(first.as_ptr() as u64, Relaxed);
        header.end_offset.store(CHUNK_UNIT_BYTES, Relaxed);
        Some(this)
    }

    fn describe(&self, start: NonNull<u8>) -> Option<&'static Segment> {
        let segment = self.memory.kept::<Segment>()?;
        // SAFETY: the place is new and lasts, and the writers may be zero. They are left out of the thread's stack.
        unsafe {
            (&raw mut (*segment.as_ptr()).start).write(start);
            Some(segment.as_ref())
        }
    }

    fn mapped_segments(&self) -> impl Iterator<Item = NonNull<u8>> {
        self.segments.iter().map_while(|segment| Some(segment.get()?.start))
    }

    /// The addresses that the file is mapped at.
    pub fn ranges(&self) -> impl Iterator<Item = core::ops::Range<u64>> {
        self.mapped_segments().map(|start| start.as_ptr() as u64..start.as_ptr() as u64 + SEGMENT_BYTES)
    }

    /// The recorder's memory, whose extent the file lists.
    pub fn memory(&self) -> &'static Memory {
        self.memory
    }

    /// The address space that the file takes.
    pub fn mapped_bytes(&self) -> u64 {
        self.mapped_segments().count() as u64 * SEGMENT_BYTES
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
    pub fn resident(&self, map: &mut PageMap) -> PageCounts {
        let used_bytes = self.used_bytes();
        let segment = |(offset, start): (u64, NonNull<u8>)| {
            let start = start.as_ptr() as u64;
            map.count(start..start + SEGMENT_BYTES.min(used_bytes - offset))
        };
        (0..used_bytes).step_by(SEGMENT).zip(self.mapped_segments()).map(segment).sum()
    }

    /// Notes something that the figures will miss.
    #[cold]
    pub fn mark(&self, blind_spot: BlindSpot) {
        if self.header.blind_spots.load(Relaxed) & blind_spot.bit() == 0 {
            self.header.blind_spots.fetch_or(blind_spot.bit(), Relaxed);
        }
    }

    /// Row `id`, if the file has such a row.
    pub fn row(&self, id: RowId) -> Option<&'static SharedRow> {
        self.rows().row_if(id, |writer| writer != 0)
    }

    /// What finds the file's rows.
    pub fn rows(&self) -> RowFinder {
        RowFinder(self.segments)
    }

    /// Sets `wanted_bytes` of the file aside for `writer`, or the rest of the segment if that is less. An error has been marked.
    pub fn reserve(&self, wanted_bytes: u64, content: u64, writer: Writer) -> Result<Chunk, BlindSpot> {
        let blind_spots = self.header.blind_spots.load(Relaxed);
        NO_MORE_ROOM.into_iter().find(|cause| blind_spots & cause.bit() != 0).map_or(Ok(()), Err)?;
        let (offset, chunk) = self.extend(wanted_bytes).inspect_err(|&cause| self.mark(cause))?;
        if let Some(segment) = self.segments[offset as usize / SEGMENT].get().filter(|_| content == ROWS) {
            let [first, count] =
                [offset as usize % SEGMENT, chunk.len()].map(|bytes| bytes / CHUNK_UNIT_BYTES as usize);
            segment.row_writers[first..][..count].iter().for_each(|unit| unit.store(writer.0.get(), Relaxed));
        }
        // SAFETY: the chunk is committed, aligned, zeroed, and longer than its header.
        let (header, body): (&ChunkHeader<AtomicU64>, _) =
            unsafe { (chunk.cast().as_ref(), chunk.cast::<u8>().add(ChunkHeader::BYTES)) };
        header.content.store(content, Relaxed);
        header.writer.store(writer.0.get().into(), Relaxed);
        header.address.store(ptr::from_ref(header) as u64, Relaxed);
        header.length_bytes.store(chunk.len() as u64, Release);
        let body = NonNull::slice_from_raw_parts(body, chunk.len() - ChunkHeader::BYTES);
        Ok(Chunk { header, body, body_offset: offset + ChunkHeader::BYTES as u64 })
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
        if let Some(mapped) = self.segments[index].get() {
            return Some(mapped.start);
        }
        let previous = self.segments[index - 1].get()?.start;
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
            let installed = self.segments[index].get_or_make(|| self.describe(NonNull::new(new)?));
            if installed.is_none_or(|installed| installed.start.as_ptr() != new) {
                let _ = mm::munmap(new.cast(), SEGMENT);
            }
            Some(installed?.start)
        }
    }

    /// Keeps the addresses of a file that has been [disowned](LiveFile::disown) out of forked children.
    pub fn withhold_from_children(&self) {
        for segment in self.mapped_segments() {
            // SAFETY: no child records into this file.
            let _ = unsafe { mm::madvise(segment.as_ptr().cast(), SEGMENT, Advice::LinuxDontFork) };
        }
    }

    /// In a forked child or at the end of a session, lets go of the file.
    ///
    /// Private zeros take its place, because a signal handler may have forked in the middle of a call
    /// that the child will go on to record.
    pub fn disown(&self) {
        // SAFETY: the range is ours, and all that refers to it is atomics and bytes.
        self.mapped_segments().for_each(|segment| unsafe { pages::renew(segment.as_ptr(), SEGMENT) });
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
