//! Reads the program's memory without a fault, without touching a device, and without making a page resident.
//!
//! A page that was never written has no pointer, and `pagemap` tells which those are. An ordinary anonymous page is read
//! in place. Any other is copied through `/proc/PID/mem`, where a page that has gone or is protected gives an error. Only
//! a page in swap has to be brought back.

use core::ops::Range;

use memline_layout::leaks::ScanOutcome;
use memline_process::pagemap::PagemapEntry;
use rustix::fd::OwnedFd;

use super::scratch::{List, Scratch};
use crate::os::arch::page_bytes;
use crate::os::smaps::{self, Area};
use crate::os::sys;

/// The entries of `pagemap` that are read at once. One page table has as many on x86-64.
const WINDOW_PAGES: usize = 512;
/// The words that are copied at once, which are a whole number of pages of any size.
const COPY_WORDS: usize = 8 << 10;

/// How a page is read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    /// It is not: it cannot hold a pointer that the program stored.
    None,
    InPlace,
    Copy,
}

/// The address space of this process, as it was when the reader was made.
pub struct Reader<'s> {
    /// Every mapping, in order.
    pub areas: &'s [Area],
    /// Whether no other thread can change the mappings.
    is_still: bool,
    /// Whether a page that looks swapped out may instead be on a GPU.
    has_gpu: bool,
    pagemap: OwnedFd,
    memory: OwnedFd,
    /// The entries of `pagemap` for the pages in `window`.
    entries: &'s mut [[u8; 8]],
    window: Range<u64>,
    copy: &'s mut [u64],
    /// Addresses that were last found to be readable in place.
    in_place: Range<u64>,
}

impl<'s> Reader<'s> {
    /// A reader for a process that `is_still`, or in which other threads go on.
    pub fn new(scratch: &'s Scratch, is_still: bool) -> Result<Self, ScanOutcome> {
        let (entries, copy) = (scratch.array(WINDOW_PAGES)?, scratch.array(COPY_WORDS)?);
        let (mut areas, mut pushed) = (List::new(scratch, 256)?, Ok(()));
        smaps::for_each_area(scratch.array(smaps::BUFFER_BYTES)?, |area| {
            pushed = pushed.and_then(|()| areas.push(*area))
        })
        .ok_or(ScanOutcome::NoProc)?;
        pushed?;
        let open = |path| sys::open_to_read(path).ok_or(ScanOutcome::NoProc);
        let mut reader = Self {
            has_gpu: areas.iter().any(|area| area.is_gpu_driver),
            areas: areas.finish(),
            is_still,
            pagemap: open(c"/proc/thread-self/pagemap")?,
            memory: open(c"/proc/thread-self/mem")?,
            entries,
            window: 0..0,
            copy,
            in_place: 0..0,
        };
        // A sandbox or an emulator may offer files that say nothing, and then every block would look lost.
        let (known, mut copied) = (crate::os::arch::stack_pointer(), [0; 8]);
        let is_true = reader.word(known).is_some();
        let is_copied = rustix::io::pread(&reader.memory, &mut copied, known) == Ok(8);
        if is_true && is_copied { Ok(reader) } else { Err(ScanOutcome::NoProc) }
    }

    /// The mapping that holds `address`.
    pub fn area_with(&self, address: u64) -> Option<&'s Area> {
        self.areas_from(address).first().filter(|area| area.start <= address)
    }

    /// The mappings that end above `address`.
    fn areas_from(&self, address: u64) -> &'s [Area] {
        &self.areas[self.areas.partition_point(|area| area.end <= address)..]
    }

    /// Whether all of `range` can be read in place, for as long as the process is held still.
    #[inline(always)]
    pub fn is_in_place(&mut self, range: Range<u64>) -> bool {
        (self.in_place.start <= range.start && range.end <= self.in_place.end) || self.extend_in_place(range)
    }

    fn extend_in_place(&mut self, range: Range<u64>) -> bool {
        let mut end = range.start;
        while end < range.end {
            let Some(area) = self.area_with(end) else { return false };
            let (Access::InPlace, run_end) = self.run(area, end, area.end) else { return false };
            end = run_end;
        }
        self.in_place = range.start..end;
        true
    }

    /// The word at `address`, which is aligned, unless its page has nothing to read.
    #[inline(always)]
    pub fn word(&mut self, address: u64) -> Option<u64> {
        let (range, mut found) =
            (address..address.checked_add(8).filter(|_| address.is_multiple_of(8))?, None);
        if self.is_in_place(range.clone()) {
            // SAFETY: the page is present and readable, and nothing can unmap it.
            return Some(unsafe { (address as *const u64).read_volatile() });
        }
        self.read(range, &mut |_, words| found = words.first().copied());
        found
    }

    /// Gives `visit` the aligned words of `range` that may have been written, as runs with the address of each.
    pub fn read(&mut self, range: Range<u64>, visit: &mut dyn FnMut(u64, &[u64])) {
        let range = range.start.next_multiple_of(8)..range.end / 8 * 8;
        let areas = self.areas_from(range.start).iter().take_while(|area| area.start < range.end);
        for area in areas.filter(|area| written_bytes(area) != 0) {
            let (mut start, end) = (range.start.max(area.start), range.end.min(area.end));
            while start < end {
                let (access, run_end) = self.run(area, start, end);
                match access {
                    Access::None => {}
                    // SAFETY: the pages are present and readable, and no other thread runs.
                    Access::InPlace => visit(start, unsafe { words_at(start..run_end) }),
                    Access::Copy => self.copy(start..run_end, visit),
                }
                start = run_end;
            }
        }
    }

    fn copy(&mut self, Range { mut start, end }: Range<u64>, visit: &mut dyn FnMut(u64, &[u64])) {
        while start < end {
            let wanted = (end - start).min(COPY_WORDS as u64 * 8) as usize;
            // SAFETY: the buffer has that many bytes, and any bytes are words.
            let buffer =
                unsafe { core::slice::from_raw_parts_mut(self.copy.as_mut_ptr().cast::<u8>(), wanted) };
            let length = rustix::io::pread(&self.memory, buffer, start).unwrap_or(0);
            visit(start, &self.copy[..length / 8]);
            start = match length {
                0 => (start + 1).next_multiple_of(page_bytes() as u64),
                _ => start + length as u64,
            };
        }
    }

    /// How the page at `start` in `area` is read, and how far towards `end` the following pages are read the same way.
    fn run(&mut self, area: &Area, start: u64, end: u64) -> (Access, u64) {
        let (page_size, is_still, has_gpu) = (page_bytes() as u64, self.is_still, self.has_gpu);
        let first = start / page_size;
        if !self.window.contains(&first) {
            let pages = (area.end / page_size - first).min(WINDOW_PAGES as u64);
            let entries = self.entries[..pages as usize].as_flattened_mut();
            let length = rustix::io::pread(&self.pagemap, &mut *entries, first * 8).unwrap_or(0);
            entries[length..].fill(0);
            self.window = first..first + pages;
        }
        let is_plain =
            is_still && (area.is_anonymous || area.is_main_stack) && area.is_readable && !area.has_key;
        let access = |entry: &[u8; 8]| match PagemapEntry(u64::from_ne_bytes(*entry)) {
            _ if area.is_device => Access::None,
            // A private mapping's page is still the file's until it is written.
            entry if entry.is_backed() && !area.is_shared => Access::None,
            entry if entry.is_present() && is_plain => Access::InPlace,
            entry if entry.is_present() => Access::Copy,
            // A page also looks swapped out while the kernel moves it.
            entry if entry.is_swapped() && (area.swap_bytes != 0 || !has_gpu) => Access::Copy,
            _ => Access::None,
        };
        let last = end.div_ceil(page_size).min(self.window.end);
        let entries =
            &self.entries[(first - self.window.start) as usize..(last - self.window.start) as usize];
        let found = access(&entries[0]);
        let pages = entries.iter().take_while(|entry| access(entry) == found).count() as u64;
        (found, ((first + pages) * page_size).min(end))
    }
}

/// The most bytes of `area` that the program can have written.
pub fn written_bytes(area: &Area) -> u64 {
    let resident_bytes = if area.is_shared { area.resident_bytes } else { area.anonymous_bytes };
    let bytes = resident_bytes + area.hugetlb_bytes + area.shared_hugetlb_bytes + area.swap_bytes;
    if area.is_device { 0 } else { bytes }
}

/// The whole words of `range`, which starts at one.
///
/// # Safety
/// The range must be [readable in place](Reader::is_in_place) for as long as the words are used.
#[inline(always)]
pub unsafe fn words_at<'a>(range: Range<u64>) -> &'a [u64] {
    // SAFETY: passed on to the caller.
    unsafe { core::slice::from_raw_parts(range.start as *const u64, (range.end - range.start) as usize / 8) }
}
