//! Finds a live block's size and site from its address.
//!
//! The index is laid out by address, so it has the heap's own locality, and the program's blocks are
//! left exactly as they are. It is a radix tree that is mapped as it is needed: nothing large is
//! reserved for `ulimit -v` to refuse or `mlockall` to fill.
//! [`memline_layout::index`] describes its shape.

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU64};

use memline_layout::BlindSpot;
use memline_layout::index::{
    DIRECTORY_BITS, DIRECTORY_ENTRIES, LARGE_BITS, LARGE_ENTRIES, LEAF_BITS, PLANE_WORDS, SMALL_BITS,
    TOP_ENTRIES, planes,
};

use crate::arch;
use crate::live::RowId;
use crate::memory::Memory;

type Top = [AtomicPtr<Directory>; TOP_ENTRIES];
type Directory = [Leaves; DIRECTORY_ENTRIES];
type LargeLeaf = [LargeEntry; LARGE_ENTRIES];

#[repr(C)]
struct Leaves {
    small: AtomicPtr<AtomicU64>,
    large: AtomicPtr<LargeLeaf>,
}

#[repr(C)]
struct LargeEntry {
    /// As for a small block, with the low bits of the address in place of the size.
    word: AtomicU64,
    size: AtomicU64,
}

/// What is kept about a live block.
#[derive(Clone, Copy)]
pub struct Block {
    /// The row that counted it.
    pub row: RowId,
    /// The size that was asked for.
    pub size: u64,
    /// Names the slot that owns that row.
    pub slot_mark: u16,
}

impl Block {
    #[inline(always)]
    fn pack(self, low: u16) -> u64 {
        u64::from(self.row.0) << 32 | u64::from(self.slot_mark) << 16 | u64::from(low)
    }

    #[inline(always)]
    fn unpack(word: u64, size: u64) -> Self {
        Self { row: RowId((word >> 32) as u32), size, slot_mark: (word >> 16) as u16 }
    }
}

/// The live blocks of a process. Only the thread that holds a block touches its entry.
pub struct BlockIndex {
    top: &'static Top,
    /// 0 for one plane, 3 for four.
    plane_mask: usize,
    memory: &'static Memory,
}

/// Where a block's entry goes.
pub struct Place {
    word: &'static AtomicU64,
    /// For a large block: its size's word, and the low bits of its address.
    large: Option<(&'static AtomicU64, u16)>,
}

impl Place {
    /// Starts bringing the entry into the cache.
    #[inline(always)]
    pub fn prefetch(&self) {
        arch::prefetch(self.word);
    }

    /// Whether a block is there already.
    #[inline(always)]
    pub fn is_taken(&self) -> bool {
        arch::is_set_before_write(self.word)
    }

    /// Stores `block` there.
    #[inline(always)]
    pub fn put(self, block: Block) {
        let low = self.large.map_or(block.size as u16, |(size, low)| {
            size.store(block.size, Relaxed);
            low
        });
        self.word.store(block.pack(low), Relaxed);
    }
}

impl BlockIndex {
    /// An empty index.
    pub fn new(memory: &'static Memory, allocator_replaced: bool) -> Option<Self> {
        // SAFETY: the memory is zeroed, aligned and kept for good.
        let top = unsafe { memory.wiped(size_of::<Top>())?.cast().as_ref() };
        Some(Self { top, plane_mask: planes(allocator_replaced) - 1, memory })
    }

    /// Where its top is.
    pub fn address(&self) -> u64 {
        self.top.as_ptr() as u64
    }

    /// The place for a block of `size` bytes at `address`.
    #[inline(always)]
    pub fn place(&self, address: u64, size: u64) -> Result<Place, BlindSpot> {
        let link = self.directory_link(address).ok_or(BlindSpot::OddAddress)?;
        let leaves = Self::leaves(self.follow(link, size_of::<Directory>())?, address);
        if size >> LARGE_BITS == 0 {
            let leaf = self.follow(&leaves.small, (self.plane_mask + 1) * PLANE_WORDS * 8)?;
            return Ok(Place { word: self.small_entry(leaf, address), large: None });
        }
        let entry = Self::large_entry(self.follow(&leaves.large, size_of::<LargeLeaf>())?, address);
        Ok(Place { word: &entry.word, large: Some((&entry.size, address as u16)) })
    }

    /// Removes the block at `address`, if there is one.
    #[inline(always)]
    pub fn take(&self, address: u64) -> Option<Block> {
        let leaves = Self::leaves(NonNull::new(self.directory_link(address)?.load(Acquire))?, address);
        // Large blocks come first. Their words in the small leaf lie on untouched pages, and reading one would map it.
        if let Some(leaf) = NonNull::new(leaves.large.load(Acquire)) {
            let entry = Self::large_entry(leaf, address);
            let word = entry.word.load(Relaxed);
            if word != 0 && word as u16 == address as u16 {
                entry.word.store(0, Relaxed);
                return Some(Block::unpack(word, entry.size.load(Relaxed)));
            }
        }
        let entry = self.small_entry(NonNull::new(leaves.small.load(Acquire))?, address);
        let word = entry.load(Relaxed);
        (word != 0).then(|| {
            entry.store(0, Relaxed);
            Block::unpack(word, u64::from(word as u16))
        })
    }

    /// The size of the block at `address`, if there is one.
    pub fn size_of(&self, address: u64) -> Option<u64> {
        let leaves = Self::leaves(NonNull::new(self.directory_link(address)?.load(Acquire))?, address);
        if let Some(leaf) = NonNull::new(leaves.large.load(Acquire)) {
            let entry = Self::large_entry(leaf, address);
            let word = entry.word.load(Relaxed);
            if word != 0 && word as u16 == address as u16 {
                return Some(entry.size.load(Relaxed));
            }
        }
        let word = self.small_entry(NonNull::new(leaves.small.load(Acquire))?, address).load(Relaxed);
        (word != 0).then_some(u64::from(word as u16))
    }

    #[inline(always)]
    fn directory_link(&self, address: u64) -> Option<&'static AtomicPtr<Directory>> {
        self.top
            .get((arch::untagged(address) >> DIRECTORY_BITS) as usize)
            .filter(|_| address.is_multiple_of(8))
    }

    #[inline(always)]
    fn follow<T>(&self, link: &AtomicPtr<T>, bytes: usize) -> Result<NonNull<T>, BlindSpot> {
        NonNull::new(link.load(Acquire)).or_else(|| self.fill(link, bytes)).ok_or(BlindSpot::OutOfMemory)
    }

    /// Makes `link` point to a zeroed `T` of `bytes`, unless another thread gets there first.
    #[cold]
    #[inline(never)]
    fn fill<T>(&self, link: &AtomicPtr<T>, bytes: usize) -> Option<NonNull<T>> {
        let new = self.memory.wiped(bytes)?.cast();
        let installed = link.compare_exchange(ptr::null_mut(), new.as_ptr(), AcqRel, Acquire);
        installed.map_or_else(NonNull::new, |_| Some(new))
    }

    #[inline(always)]
    fn leaves(directory: NonNull<Directory>, address: u64) -> &'static Leaves {
        // SAFETY: it came from our memory, which keeps it for good.
        let directory = unsafe { directory.as_ref() };
        &directory[(address >> LEAF_BITS) as usize % directory.len()]
    }

    #[inline(always)]
    fn small_entry(&self, leaf: NonNull<AtomicU64>, address: u64) -> &'static AtomicU64 {
        let plane = (address >> 3) as usize & self.plane_mask;
        // SAFETY: the leaf was made with that many planes.
        unsafe { leaf.add(plane * PLANE_WORDS + (address >> SMALL_BITS) as usize % PLANE_WORDS).as_ref() }
    }

    #[inline(always)]
    fn large_entry(leaf: NonNull<LargeLeaf>, address: u64) -> &'static LargeEntry {
        // SAFETY: it came from our memory, which keeps it for good.
        let leaf = unsafe { leaf.as_ref() };
        &leaf[(address >> LARGE_BITS) as usize % leaf.len()]
    }
}
