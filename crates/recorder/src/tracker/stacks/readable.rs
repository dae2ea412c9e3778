//! Reads the stack without trusting call-frame information, which hand-written code often gets wrong.
//!
//! The kernel is asked whether a page is readable, and its answer is kept for as long as it must hold. The thread's own
//! stack stays mapped. A page of another stack, such as a coroutine's, is forgotten by all threads when the program
//! unmaps or protects it. A page that is far from any stack in use is asked about every time.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use memline_unwind::{Memory, UnwindRegs};

use crate::os::arch::{self, MIN_PAGE_BYTES};
use crate::os::sys;
use crate::tracker::threads;

const ENTRIES: usize = 128;
/// A stack other than the thread's own is taken to reach at most this far above the stack pointer.
const NEAR_BYTES: u64 = 8 << 20;
/// A frame on such a stack is taken to be at most this large, if only its frame pointer tells.
const MAX_FRAME_BYTES: u64 = 1 << 20;
/// The filter of other stacks has a bit for each stretch of addresses of this many bits.
const STRETCH_BITS: u32 = 16;
const FILTER_WORDS: usize = 512;

/// A bit for each stretch that may have a confirmed page outside a thread's own stack. Distant stretches share bits.
static OTHER_STACKS: [AtomicU64; FILTER_WORDS] = [const { AtomicU64::new(0) }; _];
static HAS_OTHER_STACKS: AtomicBool = AtomicBool::new(false);
static REVOCATIONS: AtomicU64 = AtomicU64::new(0);

fn filter_bit(stretch: u64) -> (&'static AtomicU64, u64) {
    (&OTHER_STACKS[(stretch / 64) as usize % FILTER_WORDS], 1 << (stretch % 64))
}

/// A number that changes whenever a confirmed page may have stopped being readable.
#[inline(always)]
pub(super) fn revocation_count() -> u64 {
    REVOCATIONS.load(Acquire)
}

/// Has every thread forget that any page of `range` was readable.
pub fn forget_pages(range: Range<u64>) {
    let own = threads::own_stack_range();
    let mut is_known = range.start < own.end && own.start < range.end;
    if HAS_OTHER_STACKS.load(SeqCst) {
        let stretches = range.start >> STRETCH_BITS..range.end.div_ceil(1 << STRETCH_BITS);
        for (word, bit) in stretches.take(FILTER_WORDS * 64).map(filter_bit) {
            is_known |= word.load(SeqCst) & bit != 0 && word.fetch_and(!bit, SeqCst) & bit != 0;
        }
    }
    if is_known {
        REVOCATIONS.fetch_add(1, SeqCst);
    }
}

/// The pages that the kernel has confirmed to be readable.
pub struct ReadablePages {
    /// The stack pointer that the capture in progress began with.
    start: u64,
    /// Whether that capture has read a word whose page was not kept.
    has_strayed: bool,
    /// Each page as the address of its last word.
    pages: [u64; ENTRIES],
}

impl ReadablePages {
    /// No pages.
    pub fn new() -> Self {
        Self { start: 0, has_strayed: false, pages: [0; _] }
    }

    /// Forgets every page.
    pub fn forget(&mut self) {
        self.pages.fill(0);
    }

    /// Begins the capture of a stack at `sp`.
    #[inline(always)]
    pub fn begin(&mut self, sp: u64) {
        (self.start, self.has_strayed) = (sp, false);
    }

    /// Whether a word that this capture has read may become unreadable without a change in [`revocation_count`].
    #[inline(always)]
    pub fn has_strayed(&self) -> bool {
        self.has_strayed
    }

    #[inline(always)]
    fn entry(&mut self, address: u64) -> (&mut u64, u64) {
        (&mut self.pages[address as usize / MIN_PAGE_BYTES % ENTRIES], address | (MIN_PAGE_BYTES as u64 - 8))
    }

    #[cold]
    #[inline(never)]
    fn confirm(&mut self, address: u64) -> bool {
        let is_own = threads::own_stack_range().contains(&address);
        // An unaligned word may reach into the next page.
        let is_kept = address.is_multiple_of(8) && (is_own || address.wrapping_sub(self.start) < NEAR_BYTES);
        if is_kept && !is_own {
            HAS_OTHER_STACKS.store(true, SeqCst);
            let (word, bit) = filter_bit(address >> STRETCH_BITS);
            if word.load(Relaxed) & bit == 0 {
                word.fetch_or(bit, SeqCst);
            }
        }
        let is_readable = sys::is_readable(address as usize);
        if is_readable && is_kept {
            let (entry, last_word) = self.entry(address);
            *entry = last_word;
        }
        self.has_strayed |= !is_kept;
        is_readable
    }
}

impl Memory for ReadablePages {
    #[inline(always)]
    fn read(&mut self, address: u64) -> Option<u64> {
        let (&mut entry, last_word) = self.entry(address);
        // SAFETY: the kernel has confirmed the page, and nothing has revoked that.
        (entry == last_word || self.confirm(address)).then(|| unsafe { self.reread(address) })
    }

    #[inline(always)]
    unsafe fn reread(&self, address: u64) -> u64 {
        // SAFETY: passed on to the caller.
        unsafe { (address as *const u64).read_unaligned() }
    }

    fn read_frame_record(&mut self, UnwindRegs { sp, fp }: UnwindRegs) -> Option<[u64; 2]> {
        let (own, last) = (threads::own_stack_range(), fp + 8);
        let is_on_stack = match own.contains(&sp) {
            true => own.contains(&last).then_some(true)?,
            false => last / MIN_PAGE_BYTES as u64 == sp / MIN_PAGE_BYTES as u64,
        };
        if is_on_stack {
            return Some([self.read(fp)?, self.read(last)?]);
        }
        // The end of another stack is not known. A stray pointer may lead to the heap, which shrinks without notice.
        (fp - sp < MAX_FRAME_BYTES).then_some(())?;
        self.has_strayed = true;
        Some([Unconfirmed.read(fp)?, Unconfirmed.read(last)?])
    }

    #[inline(always)]
    fn without_signature(&self, link: u64) -> u64 {
        arch::without_signature(link)
    }
}

/// Asks the kernel before every read, as for code, which may be unmapped at any time.
pub struct Unconfirmed;

impl Memory for Unconfirmed {
    fn read(&mut self, address: u64) -> Option<u64> {
        // SAFETY: the kernel has just read the word.
        sys::is_readable(address as usize).then(|| unsafe { self.reread(address) })
    }

    unsafe fn reread(&self, address: u64) -> u64 {
        // SAFETY: passed on to the caller.
        unsafe { (address as *const u64).read_unaligned() }
    }
}
