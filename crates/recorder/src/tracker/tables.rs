//! Arrays for hash tables, which grow by being replaced.

use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use memline_layout::BlindSpot;
use rustix::mm::{self, Advice};

use super::memory::Memory;
use crate::os::arch::{huge_page_bytes, page_bytes};
use crate::os::pages::Zeroable;

/// An array in wiped memory, for a table in which zero marks an empty place. Its size is a power of two.
pub struct Table<T: 'static> {
    entries: &'static mut [T],
    memory: &'static Memory,
}

impl<T: Zeroable> Table<T> {
    /// `length` zeroed entries.
    pub fn new(memory: &'static Memory, length: usize) -> Option<Self> {
        let bytes = length * size_of::<T>();
        let is_huge = bytes >= huge_page_bytes();
        let alignment = if is_huge { huge_page_bytes() } else { bytes.min(page_bytes()) };
        let start = memory.wiped_bytes(bytes, alignment)?;
        // SAFETY: the memory is new and zeroed, and neither the advice nor a zero changes what it holds.
        let entries = unsafe {
            if is_huge {
                // A hash table is used all over.
                let _ = mm::madvise(start.as_ptr().cast(), bytes, Advice::LinuxHugepage);
                // A first read would map the huge zero page, which looks resident and is not.
                (0..bytes).step_by(huge_page_bytes()).for_each(|offset| start.add(offset).write_volatile(0));
            }
            core::slice::from_raw_parts_mut(start.as_ptr().cast(), length)
        };
        Some(Self { entries, memory })
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        self.entries
    }
}

impl<T> DerefMut for Table<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        self.entries
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        // SAFETY: the entries are never used again.
        unsafe { discard(self.memory, self.entries) };
    }
}

/// Gives the pages of a table's `entries` back.
///
/// # Safety
/// Whatever reads the entries later must cope with zeros.
unsafe fn discard<T>(memory: &Memory, entries: &[T]) {
    // The kernel would zero the rest of a page that the table shares.
    if size_of_val(entries) >= page_bytes() {
        // SAFETY: these whole pages are the table's alone, and the caller vouches for its readers.
        unsafe { memory.discard(NonNull::from(entries).cast(), size_of_val(entries), size_of_val(entries)) };
    }
}

/// A [`Table`] of atomics that threads read without a lock. Once it has been replaced, a reader may find it zeroed.
pub struct SharedTable<T: 'static> {
    /// The address of the entries, with the logarithm of their number in the low 6 bits.
    current: AtomicUsize,
    memory: &'static Memory,
    entries: PhantomData<&'static [T]>,
}

impl<T: Zeroable + Sync> SharedTable<T> {
    /// `length` zeroed entries, which have at least 64 bytes together.
    pub fn new(memory: &'static Memory, length: usize) -> Option<Self> {
        let current = Self::leak(Table::new(memory, length)?).into();
        Some(Self { current, memory, entries: PhantomData })
    }

    fn leak(table: Table<T>) -> usize {
        let table = core::mem::ManuallyDrop::new(table);
        assert!(table.len().is_power_of_two() && (table.as_ptr() as usize).is_multiple_of(64));
        table.as_ptr() as usize | table.len().ilog2() as usize
    }

    /// The entries now.
    #[inline(always)]
    pub fn get(&self) -> &'static [T] {
        let current = self.current.load(Acquire);
        // SAFETY: the word describes a table in memory that is never unmapped.
        unsafe { core::slice::from_raw_parts((current & !63) as *const T, 1 << (current & 63)) }
    }

    /// Replaces the entries by twice as many, which `copy` fills from the old ones. One thread at a time should do this.
    pub fn grow(&self, copy: impl FnOnce(&[T], &[T])) -> Result<(), BlindSpot> {
        let old = self.get();
        let new = Table::new(self.memory, old.len() * 2).ok_or(BlindSpot::OutOfMemory)?;
        copy(old, &new);
        self.current.store(Self::leak(new), Release);
        // SAFETY: zeros are valid entries, and the type's contract tells its readers of them.
        unsafe { discard(self.memory, old) };
        Ok(())
    }
}
