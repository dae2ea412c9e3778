//! The list of a process's threads in its live file.

use core::ffi::c_void;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use memline_layout::{THREAD_ENDED, THREAD_UNBORN, THREADS};

use super::ended::EndedThreads;
use super::{Routine, SharedEntry, StackBounds};
use crate::os::lock::Lock;
use crate::tracker::live::{EntrySupply, LiveFile};

/// With this many entries, a new thread takes that of an ended one which used little stack.
const MAX_ENTRIES: u32 = 16_384;
const REUSE_CANDIDATES: usize = 16;
/// As a thread ends, glibc discards its stack but for the top, which has its thread-local storage.
const KEPT_STACK_BYTES: u64 = 256 << 10;

struct Entries {
    supply: EntrySupply<SharedEntry>,
    count: u32,
    /// An entry whose thread could not be started.
    spare: Option<&'static SharedEntry>,
    /// Where the search for an entry to reuse goes on.
    resume: u64,
}

/// The threads of a process.
pub struct Threads {
    entries: Lock<Entries>,
    newest: AtomicU64,
    file: &'static LiveFile,
    /// The threads that have ended, with or without an entry.
    pub ended: EndedThreads,
}

/// The entries from the one at `address` back to the first.
///
/// # Safety
/// `address` must be 0, or that of an entry of some [`Threads`].
pub(super) unsafe fn entries_from(address: u64) -> impl Iterator<Item = &'static SharedEntry> {
    // SAFETY: only the addresses of entries are linked, and entries stay mapped.
    let follow = |address: u64| unsafe { (address as *const SharedEntry).as_ref() };
    core::iter::successors(follow(address), move |entry| follow(entry.previous.load(Acquire)))
}

impl Threads {
    /// An empty list.
    pub fn new(file: &'static LiveFile) -> Self {
        // SAFETY: an entry is atomic words, aligned as a chunk's header is.
        let supply = unsafe { EntrySupply::new(file, THREADS) };
        Self {
            entries: Lock::new(Entries { supply, count: 0, spare: None, resume: 0 }),
            newest: AtomicU64::new(0),
            file,
            ended: EndedThreads::new(file.memory()),
        }
    }

    /// An entry for a thread that is to [`run`](super::run) `routine`, on a stack that is `supplied` or on glibc's.
    pub fn expect(
        &self,
        routine: Routine,
        argument: *mut c_void,
        supplied: Option<StackBounds>,
    ) -> Option<&'static SharedEntry> {
        let entry = self.new_entry()?;
        entry.supplied.store(supplied.is_some().into(), Relaxed);
        entry.stack_low.store(supplied.map_or(0, |stack| stack.low), Relaxed);
        entry.stack_high.store(supplied.map_or(0, |stack| stack.high), Relaxed);
        entry.routine.store(routine as usize as u64, Relaxed);
        entry.argument.store(argument as u64, Relaxed);
        Some(entry)
    }

    /// Takes back an entry whose thread could not be started.
    pub fn cancel(&self, entry: &'static SharedEntry) {
        self.entries.with(|entries| entries.spare = Some(entry));
    }

    /// The parts of threads' stacks that may be resident, but for the stack that the kernel grows.
    pub fn stacks(&self) -> impl Iterator<Item = Range<u64>> {
        self.all().filter_map(|entry| {
            let state = Some(entry.state.load(Acquire)).filter(|&state| state != THREAD_UNBORN)?;
            let (low, high) = (entry.stack_low.load(Relaxed), entry.stack_high.load(Relaxed));
            let is_discarded = state == THREAD_ENDED && entry.supplied.load(Relaxed) == 0;
            let low = if is_discarded { low.max(high.saturating_sub(KEPT_STACK_BYTES)) } else { low };
            (entry.grows.load(Relaxed) == 0 && low < high).then_some(low..high)
        })
    }

    /// The stacks of the threads that are running.
    pub fn running_stacks(&self) -> impl Iterator<Item = Range<u64>> {
        let running =
            self.all().filter(|entry| ![THREAD_UNBORN, THREAD_ENDED].contains(&entry.state.load(Acquire)));
        running.map(|entry| entry.stack_low.load(Relaxed)..entry.stack_high.load(Relaxed))
    }

    /// Every entry, the newest first.
    pub(super) fn all(&self) -> impl Iterator<Item = &'static SharedEntry> {
        // SAFETY: only `new_entry` stores there.
        unsafe { entries_from(self.newest.load(Acquire)) }
    }

    pub(super) fn new_entry(&self) -> Option<&'static SharedEntry> {
        self.entries.with(|entries| {
            if let Some(entry) = entries.spare.take().or_else(|| self.reuse(entries)) {
                return Some(entry);
            }
            let entry = entries.supply.take()?;
            entries.count += 1;
            entry.previous.store(self.newest.load(Relaxed), Relaxed);
            self.newest.store(ptr::from_ref(entry) as u64, Release);
            Some(entry)
        })
    }

    fn reuse(&self, entries: &mut Entries) -> Option<&'static SharedEntry> {
        if entries.count < MAX_ENTRIES {
            return None;
        }
        // SAFETY: only the link of one of these entries is stored there.
        let candidates = unsafe { entries_from(entries.resume) }.chain(self.all()).take(REUSE_CANDIDATES);
        let ended = candidates
            .inspect(|entry| entries.resume = entry.previous.load(Relaxed))
            .filter(|entry| entry.state.load(Acquire) == THREAD_ENDED);
        let entry = ended.min_by_key(|entry| entry.peak_bytes.load(Relaxed))?;
        for word in [
            &entry.state,
            &entry.peak_bytes,
            &entry.deepest_site,
            &entry.deepest_bytes,
            &entry.blank_word,
            &entry.surveyed_high,
            &entry.overflowed,
        ] {
            word.store(THREAD_UNBORN, Relaxed);
        }
        self.file.header.dropped_threads.fetch_add(1, Relaxed);
        Some(entry)
    }
}
