//! Counts this process's resident pages.

use core::ops::Range;

use memline_process::pagemap::PagemapEntry;
use rustix::fd::OwnedFd;

use crate::os::arch::page_bytes;
use crate::os::pages::Pages;
use crate::os::sys;

/// The entries that are read at once. The buffer is part of the RSS that is being measured.
const BATCH_PAGES: usize = 2048;

/// The resident pages of some addresses.
#[derive(Clone, Copy, Default)]
pub struct PageCounts {
    /// All of them.
    pub present_bytes: u64,
    /// The resident bytes that belong to no file.
    pub anonymous_bytes: u64,
    /// The resident bytes of no file that no other process has.
    pub exclusive_bytes: u64,
}

impl core::iter::Sum for PageCounts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            present_bytes: sum.present_bytes + part.present_bytes,
            anonymous_bytes: sum.anonymous_bytes + part.anonymous_bytes,
            exclusive_bytes: sum.exclusive_bytes + part.exclusive_bytes,
        })
    }
}

/// This process's page map, and a buffer for it. An undumpable process may not open its own.
pub struct PageMap(Option<(OwnedFd, Pages<[u8; 8]>)>);

impl PageMap {
    /// Opens it for as long as the value lasts.
    pub fn open() -> Self {
        let open = || sys::open_to_read(c"/proc/thread-self/pagemap").zip(Pages::new(BATCH_PAGES));
        Self(if super::seccomp::has_filter() { None } else { open() })
    }

    /// The pages that have addresses of `range`.
    pub fn count(&mut self, range: Range<u64>) -> PageCounts {
        let (page, mut counts) = (page_bytes() as u64, PageCounts::default());
        let Some((file, buffer)) = &mut self.0 else {
            // This takes a file's page for resident as long as it is cached, and tells no sorts apart.
            let mut bytes = 0;
            sys::find_resident(range.start, range.end, |_| {
                bytes += page;
                None::<()>
            });
            return PageCounts { present_bytes: bytes, anonymous_bytes: bytes, exclusive_bytes: bytes };
        };
        let end = range.end.div_ceil(page);
        for first in (range.start / page..end).step_by(BATCH_PAGES) {
            let entries = &mut buffer[..BATCH_PAGES.min((end - first) as usize)];
            let length = rustix::io::pread(&*file, entries.as_flattened_mut(), first * 8).unwrap_or(0);
            let pages = entries.iter().take(length / 8).map(|&entry| PagemapEntry(u64::from_ne_bytes(entry)));
            for entry in pages.filter(|entry| entry.is_present()) {
                counts.present_bytes += page;
                counts.anonymous_bytes += page * u64::from(!entry.is_backed());
                counts.exclusive_bytes += page * u64::from(!entry.is_backed() && entry.is_exclusive());
            }
        }
        counts
    }
}
