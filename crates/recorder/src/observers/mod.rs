//! What listens to the tracker: regions, traces and assertions. Beside them are the other things that a program asks
//! for through `memline.h`: events, tables and samples.

pub mod annotations;
pub mod assertions;
pub mod census;
mod console;
pub mod events;
pub mod ignored;
pub mod labels;
pub mod regions;
pub mod sampling;
pub mod table;
pub mod tags;
pub mod trace;

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::{MemoryKind, Misuse, Record};

use crate::os::sys;
use crate::tracker::process::{self, Process};
use crate::tracker::record::Amount;
use crate::tracker::thread_state::{self, ThreadState};
use crate::tracker::{self, AllocationEvent, ObserverTags, Resources, thread};

/// What a process has said through `memline.h`. A forked child starts afresh.
pub struct Observers {
    trace: trace::Trace,
    assertions: assertions::Assertions,
    /// The heap blocks that the program has excused from the leak scan.
    ignored: tags::TagIndex,
    /// What its threads' regions share.
    pub regions: regions::Regions,
    sampling: sampling::Sampling,
    /// The lock on the subscribers to events.
    events_lock: AtomicU32,
    /// A bit for each [`Misuse`] that has been told.
    misuses: AtomicU32,
}

impl tracker::Observers for Observers {
    type PerThread = regions::Tree;

    fn new(resources: Resources) -> Self {
        let (regions, events_lock, misuses) = Default::default();
        let (trace, sampling) = (trace::Trace::new(), sampling::Sampling::new());
        Self {
            trace,
            assertions: assertions::Assertions::new(resources.memory),
            ignored: tags::TagIndex::default(),
            regions,
            sampling,
            events_lock,
            misuses,
        }
    }

    fn new_thread(resources: Resources) -> regions::Tree {
        regions::Tree::new(resources.file)
    }

    fn attached(process: &'static Process) {
        ignored::attached(process);
        match process.ancestor {
            Some(parent) => regions::reopen_after_fork(parent),
            None => trace::start_if_logged(process),
        }
    }

    fn will_use(&self, kind: MemoryKind) {
        self.regions.note_use(kind);
    }

    #[inline(always)]
    fn locate(state: &mut ThreadState) -> u64 {
        regions::locate(state)
    }

    #[inline(never)]
    fn allocated(
        state: &mut ThreadState,
        &AllocationEvent { kind, amount, levels, caller }: &AllocationEvent,
    ) -> ObserverTags {
        for (kind, level) in kind.with_total().zip(levels) {
            regions::allocated(state, kind, amount.blocks, amount.bytes, level);
        }
        // What a driver takes to keep track of accelerator memory is no part of a trace or an assertion.
        if kind == MemoryKind::Heap && thread::current().is_in_driver.get() {
            return ObserverTags::NONE;
        }
        let trace = state.process.observers.trace.allocated(kind, amount.bytes);
        ObserverTags::new([
            trace,
            assertions::allocated(state, kind, amount.bytes, caller),
            ignored::allocated(kind),
        ])
    }

    #[inline(never)]
    fn freed(process: &Process, tags: ObserverTags, kind: MemoryKind, amount: Amount) {
        let [trace, serial, _] = tags.numbers();
        if trace != 0 {
            process.observers.trace.freed(trace, kind, amount.bytes, amount.blocks != 0);
        }
        if serial != 0 {
            assertions::freed(process, serial, amount.bytes, amount.blocks != 0);
        }
    }

    fn thread_ending() {
        regions::end_thread();
    }
}

/// Ends what the program has left running, as it exits normally.
pub fn at_exit() {
    if let Some(process) = process::current().filter(|process| process.pid == sys::process_id()) {
        sampling::stop(process);
        trace::stop_at_exit(process);
        regions::warn_of_open(process);
    }
}

/// Gives `visit` the pointers that the recorder keeps for the program: the arguments of threads that have yet to begin,
/// and of subscribers. No other thread may be running.
pub fn for_each_kept_pointer(process: &Process, mut visit: impl FnMut(u64)) {
    process.observers.regions.starters.for_each_argument(&mut visit);
    events::for_each_argument(visit);
}

/// Tells of the first mistake of each kind: in the profile if there is one, and otherwise on standard error.
#[cold]
pub fn warn(process: &Process, misuse: Misuse, subject: &[u8]) {
    if process.observers.misuses.fetch_or(1 << misuse as u32, Relaxed) & 1 << misuse as u32 != 0 {
        return;
    }
    let subject = labels::cut(subject, Misuse::SUBJECT_BYTES);
    if process.file.is_shared {
        thread_state::log(&Record::Misused { sort: misuse as u8, subject });
    } else {
        console::print(format_args!("memline: {}\n", misuse.message(subject)));
    }
}
