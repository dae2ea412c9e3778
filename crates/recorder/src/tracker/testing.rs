//! A process for unit tests: the tracker over private memory, with no layer above it.

use core::sync::atomic::AtomicU8;

use memline_layout::{Api, MemoryKind};

use super::live::LiveFile;
use super::process::Process;
use super::record::Amount;
use super::thread_state::ThreadState;
use super::{AllocationEvent, ObserverTags, Observers, Resources, Sources};
use crate::elf::Object;

/// The value of glibc's flag once a second thread has been started.
pub static MANY_THREADS: AtomicU8 = AtomicU8::new(0);
/// The value of glibc's flag before that.
pub static ONE_THREAD: AtomicU8 = AtomicU8::new(1);

/// A new process, which any thread may use.
pub fn process() -> &'static Process {
    let file = Box::leak(Box::new(LiveFile::private().unwrap()));
    Process::over(file, &MANY_THREADS, None).unwrap()
}

/// Stands for the sources, and does nothing.
pub struct NoSources;

impl Sources for NoSources {
    fn new(_: Resources) -> Option<Self> {
        Some(Self)
    }

    fn attached(_: &'static Process, _: bool) {}

    fn first_logged(_: &'static Process) {}

    fn will_shrink() {}

    fn driver_in(_: &Object) -> Option<Api> {
        None
    }
}

/// Stands for the observers, and does nothing.
pub struct NoObservers;

impl Observers for NoObservers {
    type PerThread = ();

    fn new(_: Resources) -> Self {
        Self
    }

    fn new_thread(_: Resources) {}

    fn attached(_: &'static Process) {}

    fn will_use(&self, _: MemoryKind) {}

    fn locate(_: &mut ThreadState) -> u64 {
        0
    }

    fn allocated(_: &mut ThreadState, _: &AllocationEvent) -> ObserverTags {
        ObserverTags::NONE
    }

    fn freed(_: &Process, _: ObserverTags, _: MemoryKind, _: Amount) {}

    fn thread_ending() {}
}
