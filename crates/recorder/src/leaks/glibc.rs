//! Finds the memory and the state of glibc's `malloc`, which no symbol names.
//!
//! An arena is a `struct malloc_state`. Its fields from `top` on have been the same since glibc 2.17, and its last bin is
//! never used, so that bin's two links point to the bin for good. The main arena is in the C library's data, and its heap is
//! the program break's. Each other arena lies at the start of an aligned heap, behind a `heap_info`.

use core::ops::Range;

use memline_layout::leaks::ScanOutcome;

use super::reader::Reader;
use super::scratch::{List, Scratch};
use crate::elf::{self, Object};
use crate::os::sys;

/// A chunk starts this far before its block, with the previous chunk's size and then its own.
const HEADER_BYTES: u64 = 16;
const MIN_CHUNK_BYTES: u64 = 32;
/// The flags in a chunk's size.
const PREVIOUS_IN_USE: u64 = 1;
const IS_MAPPED: u64 = 2;
const FLAGS: u64 = 7;
/// How far an arena's `top` is before the end of its bins: itself, `last_remainder`, and 254 links.
const TOP_BEFORE_BINS_END: u64 = 256 * 8;
/// How far its `next` and its end are after the end of its bins.
const NEXT_AFTER_BINS_END: u64 = 16;
const END_AFTER_BINS_END: u64 = 56;
/// No arena is larger than this.
const MAX_ARENA_BYTES: u64 = 2304;
/// Up to glibc 2.42 this many fast bins come before `top`.
const FAST_BINS: u64 = 10;
/// A heap's alignment: the usual one, and those under `glibc.malloc.hugetlb=2`.
const HEAP_ALIGNMENTS: [u64; 3] = [64 << 20, 8 << 20, 4 << 30];
/// More arenas or heaps than this can only come of a damaged list.
const MAX_LINKS: usize = 1 << 16;
/// The chunk of a thread's cache has one of these sizes, and ends with that many lists.
const CACHE_SHAPES: [(u64, u64); 3] = [(0x250, 64), (0x290, 64), (0x300, 76)];
/// How many of those lists have one size of chunk each.
const SMALL_CACHE_LISTS: u64 = 64;

/// The addresses that an arena hands out as chunks.
#[derive(Clone, Copy)]
pub struct Heap {
    /// The first address, which may be that of a `heap_info`.
    pub start: u64,
    /// One past the last address.
    pub end: u64,
    first_chunk: u64,
}

// SAFETY: integers.
unsafe impl crate::os::pages::Zeroable for Heap {}

/// What `malloc` has.
pub struct Malloc<'s> {
    /// The main arena, or nothing if `malloc` was never called.
    pub main_arena: Range<u64>,
    /// Every heap.
    pub heaps: &'s [Heap],
    /// The address of each arena.
    arenas: &'s [u64],
    /// How far into an arena its `top` is.
    top_offset: u64,
}

/// The C library's initialised data. This may take the loader's lock.
pub fn library_data() -> Range<u64> {
    let data = || {
        // SAFETY: it returns a constant string of the library's.
        let library = Object::containing(unsafe { libc::gnu_get_libc_version() } as u64)?;
        let is_data = |it: &&libc::Elf64_Phdr| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W != 0;
        let segment = library.segments().iter().rfind(is_data)?;
        Some(library.start_of(segment)..library.start_of(segment) + segment.p_filesz)
    };
    data().unwrap_or(0..0)
}

/// The end of the last empty bin in `range`. A bin's links point to where its chunk would start.
fn bins_end(reader: &mut Reader, range: Range<u64>) -> Option<u64> {
    let (mut previous, mut end) = (0, None);
    reader.read(range, &mut |start, words| {
        for (address, &word) in (start..).step_by(8).zip(words) {
            if word == previous && word == address - 8 - HEADER_BYTES {
                end = Some(address + 8);
            }
            previous = word;
        }
    });
    end
}

/// The size of the chunk at `chunk`, with its flags.
fn size_field(reader: &mut Reader, chunk: u64) -> Option<u64> {
    reader.word(chunk.wrapping_add(8))
}

/// How many bytes the program may use of the block at `address`.
pub fn usable_bytes(reader: &mut Reader, address: u64) -> Option<u64> {
    let size = size_field(reader, address - HEADER_BYTES)?;
    (size & !FLAGS).checked_sub(if size & IS_MAPPED == 0 { 8 } else { HEADER_BYTES })
}

impl<'s> Malloc<'s> {
    /// Finds the arenas, given the [`library_data`].
    pub fn find(scratch: &'s Scratch, reader: &mut Reader, data: Range<u64>) -> Result<Self, ScanOutcome> {
        let (mut heaps, mut arenas) = (List::new(scratch, 64)?, List::new(scratch, 64)?);
        let (start, end) = (elf::runtime().initial_break, sys::program_break() as u64);
        heaps.push(Heap { start, end: end.max(start), first_chunk: start.next_multiple_of(16) })?;
        let mut main = || {
            let end = bins_end(reader, data.clone())?;
            let next = reader.word(end + NEXT_AFTER_BINS_END)?;
            // The arenas form a ring. If there is another, it shows how much of an arena comes before its bins.
            let offset =
                if data.contains(&next) { end } else { bins_end(reader, next..next + MAX_ARENA_BYTES)? };
            let offset =
                offset.checked_sub(next).filter(|it| (TOP_BEFORE_BINS_END..MAX_ARENA_BYTES).contains(it))?;
            Some((end - offset, offset, next))
        };
        let Some((main, bins_offset, mut arena)) = main() else {
            return Ok(Self { main_arena: 0..0, heaps: heaps.finish(), arenas: &[], top_offset: 0 });
        };
        let (top_offset, arena_bytes) = (bins_offset - TOP_BEFORE_BINS_END, bins_offset + END_AFTER_BINS_END);
        arenas.push(main)?;
        while arena != main && arenas.len() < MAX_LINKS {
            arenas.push(arena)?;
            let top = reader.word(arena + top_offset).unwrap_or(0);
            let mut starts = HEAP_ALIGNMENTS.into_iter().map(|alignment| top / alignment * alignment);
            let mut start = starts.find(|&start| reader.word(start) == Some(arena)).unwrap_or(0);
            // A `heap_info` begins with its arena, the previous heap, its size, and how much of it is writable.
            while heaps.len() < MAX_LINKS
                && let [Some(owner), Some(previous), _, Some(bytes)] =
                    [0, 8, 16, 24].map(|offset| reader.word(start.wrapping_add(offset)))
                && owner == arena
            {
                let first = if previous == 0 { arena + arena_bytes } else { start + arena % 4096 };
                heaps.push(Heap {
                    start,
                    end: start.saturating_add(bytes),
                    first_chunk: first.next_multiple_of(16),
                })?;
                start = previous;
            }
            arena = reader
                .word(arena + bins_offset + NEXT_AFTER_BINS_END)
                .filter(|next| next >> 48 == 0)
                .unwrap_or(main);
        }
        Ok(Self {
            main_arena: main..main + arena_bytes,
            heaps: heaps.finish(),
            arenas: arenas.finish(),
            top_offset,
        })
    }

    /// Gives `visit` the contents of each chunk that is in use, and perhaps more. `storage` is the calling thread's
    /// thread-local storage. A forked child has no other way to tell the blocks that it has inherited from free ones.
    pub fn for_each_in_use(
        &self,
        scratch: &Scratch,
        reader: &mut Reader,
        storage: Range<u64>,
        visit: &mut dyn FnMut(&mut Reader, Range<u64>),
    ) -> Result<(), ScanOutcome> {
        let fast = self.fast_chunks(scratch, reader)?;
        let key = storage.step_by(8).find_map(|address| {
            let cache = reader.word(address)?;
            self.heaps
                .iter()
                .any(|heap| (heap.start..heap.end).contains(&cache))
                .then(|| cache_key(reader, cache))?
        });
        for heap in self.heaps {
            let mut chunk = heap.first_chunk;
            while let Some(bytes) = size_field(reader, chunk).map(|size| size & !FLAGS)
                && bytes >= MIN_CHUNK_BYTES
                && bytes.is_multiple_of(16)
                && bytes.saturating_add(HEADER_BYTES) <= heap.end.saturating_sub(chunk)
                && let Some(next) = size_field(reader, chunk + bytes)
            {
                let block = chunk + HEADER_BYTES;
                if next & PREVIOUS_IN_USE != 0
                    && (key.is_none() || reader.word(block + 8) != key)
                    && fast.binary_search(&chunk).is_err()
                {
                    visit(reader, block..chunk + bytes + 8);
                }
                chunk += bytes;
            }
            let is_top = self.arenas.iter().any(|arena| reader.word(arena + self.top_offset) == Some(chunk));
            // A heap that is no longer its arena's last ends in two small chunks. If the walk has ended anywhere else, it
            // was led astray by the program's own `sbrk` or by a thread inside `malloc`.
            if !is_top && heap.end.saturating_sub(chunk) > 4 * MIN_CHUNK_BYTES {
                visit(reader, heap.start..heap.end);
            }
        }
        Ok(())
    }

    /// The free chunks in the fast bins, which look used, in order.
    fn fast_chunks<'t>(&self, scratch: &'t Scratch, reader: &mut Reader) -> Result<&'t [u64], ScanOutcome> {
        let (mut chunks, is_mixed) = (List::new(scratch, 1024)?, elf::is_glibc_at_least([2, 32]));
        let most = self.heaps.iter().map(|heap| (heap.end - heap.start) / MIN_CHUNK_BYTES).sum();
        for arena in self.arenas.iter().filter(|_| self.top_offset > FAST_BINS * 8) {
            for bin in 0..FAST_BINS {
                let mut chunk = reader.word(arena + self.top_offset - (FAST_BINS - bin) * 8).unwrap_or(0);
                while (chunks.len() as u64) < most
                    && size_field(reader, chunk)
                        .is_some_and(|size| size & !FLAGS == MIN_CHUNK_BYTES + bin * 16)
                {
                    chunks.push(chunk)?;
                    // From glibc 2.32 a link is mixed with the number of its own page.
                    let link = reader.word(chunk + HEADER_BYTES).unwrap_or(0);
                    chunk = if is_mixed { link ^ ((chunk + HEADER_BYTES) >> 12) } else { link };
                }
            }
        }
        chunks.sort_unstable();
        Ok(chunks.finish())
    }
}

/// The second word of every chunk in a thread's cache, if the block at `cache` is such a cache and is not empty.
fn cache_key(reader: &mut Reader, cache: u64) -> Option<u64> {
    let bytes = size_field(reader, cache.wrapping_sub(HEADER_BYTES))? & !FLAGS;
    let (_, lists) = CACHE_SHAPES.into_iter().find(|&(size, _)| size == bytes)?;
    // The lists follow a count for each, of one byte up to glibc 2.29 and of two since.
    let first_list = cache + if bytes == CACHE_SHAPES[0].0 { lists } else { 2 * lists };
    let mut key = None;
    for list in 0..SMALL_CACHE_LISTS {
        let block = reader.word(first_list + list * 8)?;
        if block != 0 {
            let (size, own) =
                (size_field(reader, block.wrapping_sub(HEADER_BYTES))?, reader.word(block + 8)?);
            (size & !FLAGS == MIN_CHUNK_BYTES + list * 16 && *key.get_or_insert(own) == own).then_some(())?;
        }
    }
    // Up to glibc 2.28 that word is whatever the program left. Up to 2.33 it is the cache's address, and since then random.
    key.filter(|&key| key == cache || (bytes != CACHE_SHAPES[0].0 && key >> 48 != 0))
}
