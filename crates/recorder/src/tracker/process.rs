//! The state of this process image, which is made at the first hooked call and again after a fork.

mod command;
pub mod sessions;

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU64};

use memline_layout::index::HeapValue;
use memline_layout::{AllocatorInfo, BlindSpot, MemoryKind, Record};
use memline_process::status;

use super::allocator::Allocator;
use super::gauge::Peers;
use super::index::{BlockIndex, Spacing};
use super::live::LiveFile;
use super::memory::Memory;
use super::registry::Tables;
use super::sites::SiteTable;
use super::stacks::{OwnStacks, SharedStacks};
use super::thread_state::{self, ThreadStates};
use super::threads::{self, Threads};
use super::{Observers, Resources, Sources, environment, sampler, stacks};
use crate::os::lock::Lock;
use crate::os::pages::{self, Pages};
use crate::os::{arch, sys};
use crate::{AllObservers, AllSources, elf};

/// What the threads of a process share. The fields that every allocation reads come first.
#[repr(C)]
pub struct Process {
    /// The live file.
    pub file: &'static LiveFile,
    /// The bytes of heap that one sample stands for, or 0 if every block is counted.
    pub sample_bytes: u64,
    /// The live file's [epoch](memline_layout::Header::epoch).
    pub(super) epoch: &'static AtomicU64,
    /// Whether the program has used a region, a trace or an assertion, which must then hear of every block.
    pub is_observed: AtomicBool,
    /// The number of the [`Detail`](memline_layout::control::Detail) that is kept.
    pub(super) give_way: AtomicU64,
    /// Non-zero while the process has only one thread.
    single_threaded: &'static AtomicU8,
    /// The allocator behind `malloc` and `operator new`.
    pub heap: Allocator,
    /// The heap's live blocks.
    pub blocks: BlockIndex,
    /// The sites.
    pub(super) sites: SiteTable,
    /// The unwind rules and the call tree.
    pub(super) stacks: &'static SharedStacks,
    /// Stacks for work that a small thread could not afford.
    pub own_stacks: &'static OwnStacks,
    /// The process's number. A `vfork` child shares this structure and has another.
    pub pid: u32,
    /// The [`generation`] while this is the process that records.
    pub(super) generation: u64,
    /// The recorder's memory.
    pub memory: &'static Memory,
    /// What further parts of this state are made from.
    pub resources: Resources,
    /// The threads and their stacks.
    pub threads: Threads,
    /// The states that threads record calls with.
    pub(super) thread_states: ThreadStates,
    /// The process that this one was forked from, as that was then.
    pub ancestor: Option<&'static Process>,
    /// The state of the sources of memory.
    pub sources: &'static AllSources,
    /// The state of the observers.
    pub observers: &'static AllObservers,
}

const _: () = {
    const fn is_sync<T: Sync>() {}
    is_sync::<Process>();
};

impl Process {
    /// The bytes that threads have freed and the heap's gauge still counts.
    pub fn credit_bytes(&self) -> u64 {
        self.thread_states.credit_bytes()
    }
}

impl Peers for Process {
    #[inline(always)]
    fn are_running(&self) -> bool {
        self.single_threaded.load(Relaxed) == 0
    }

    fn add_creditor(&self) {
        self.file.header.creditors.fetch_add(1, Relaxed);
    }

    fn collect_abandoned_credit(&self) -> u64 {
        if self.file.header.creditors.load(Relaxed) == 0 {
            0
        } else {
            self.thread_states.collect_abandoned_credit(self)
        }
    }
}

/// What a forked child finds zeroed, however it was forked. `_Fork` and `clone` run no handlers.
struct Root {
    /// An even number that no ancestor has used while recording; otherwise one of the constants.
    state: AtomicU64,
}

const UNSTARTED: u64 = 0;
const STARTING: u64 = 3;
const NOT_RECORDING: u64 = 5;

static ROOT: arch::OwnPage<Root> = arch::OwnPage(Root { state: AtomicU64::new(UNSTARTED) });
/// How often this process and its forked ancestors have tried to start recording.
static ATTEMPTS: AtomicU64 = AtomicU64::new(0);
/// This process while it is recording; before that, its nearest forked ancestor that was.
static LATEST: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

/// What a thread keeps to recognise this process later. It is never 0.
pub fn generation() -> u64 {
    ROOT.0.state.load(Relaxed) ^ 1
}

/// Whether `generation` was issued by this process and not by a parent. False for 0.
#[inline(always)]
pub fn is_current(generation: u64) -> bool {
    ROOT.0.state.load(Relaxed) == generation ^ 1
}

/// This process, if it is recording. The first call makes its live file.
pub fn current() -> Option<&'static Process> {
    loop {
        match ROOT.0.state.load(Acquire) {
            UNSTARTED | STARTING if elf::is_looking_up() => return None,
            UNSTARTED => start(),
            STARTING => rustix::thread::sched_yield(),
            NOT_RECORDING => return None,
            _ => return latest(),
        }
    }
}

/// This process, if `memline run` is profiling it.
pub fn profiled() -> Option<&'static Process> {
    current().filter(|process| process.file.is_shared)
}

/// Notes a blind spot of this process.
pub fn mark(blind_spot: BlindSpot) {
    if let Some(process) = current() {
        process.file.mark(blind_spot);
    }
}

/// Gives a forked child its live file at once, before it can lose the right to make one.
pub extern "C" fn after_fork() {
    // A kernel before 4.14 has not wiped the root.
    if latest().is_some_and(|process| process.pid != sys::process_id()) {
        ROOT.0.state.store(UNSTARTED, Relaxed);
    }
    sampler::forget_gap();
    current();
}

fn latest() -> Option<&'static Process> {
    // SAFETY: only complete values are stored there, and they are never unmapped.
    unsafe { LATEST.load(Acquire).as_ref() }
}

#[cold]
fn start() {
    // A signal handler that allocated now would wait for its own thread.
    sys::without_signals(|| {
        if ROOT.0.state.compare_exchange(UNSTARTED, STARTING, Acquire, Relaxed).is_err() {
            return;
        }
        // SAFETY: the root is a whole page of our `.bss`, and zero is what a child must find there.
        unsafe { pages::wipe_on_fork(NonNull::from(&ROOT).cast(), arch::page_bytes()) };
        let (forked, ancestor) = (ATTEMPTS.fetch_add(1, Relaxed) != 0, latest());
        if !forked && !elf::runtime().is_injected {
            environment::remember_live_directory();
        }
        if sessions::forbids_recording(ancestor) {
            return ROOT.0.state.store(NOT_RECORDING, Release);
        }
        let Some(process) = Process::create(forked, ancestor) else {
            if let Some(ancestor) = ancestor {
                let is_hidden = environment::is_live_directory_hidden();
                ancestor.file.mark(if is_hidden { BlindSpot::SandboxedChild } else { BlindSpot::LostChild });
            }
            return ROOT.0.state.store(NOT_RECORDING, Release);
        };
        if let Some(ancestor) = ancestor {
            ancestor.file.disown();
        }
        publish(process, forked);
    });
}

/// Makes `process` the one that records, and logs what it begins with.
fn publish(process: &'static Process, forked: bool) {
    LATEST.store(ptr::from_ref(process).cast_mut(), Release);
    ROOT.0.state.store(process.generation ^ 1, Release);
    AllObservers::attached(process);
    AllSources::attached(process, forked);
    if !process.file.is_shared {
        return;
    }
    command::log(process.memory);
    environment::launcher_variables().for_each(|entry| _ = thread_state::log(&Record::Variable { entry }));
    if !elf::runtime().is_injected {
        threads::adopt_first(process, forked);
    }
    stacks::log_loaded(process, forked);
    if !forked {
        AllSources::first_logged(process);
    }
}

impl Process {
    fn create(forked: bool, ancestor: Option<&'static Process>) -> Option<&'static Self> {
        let runtime = Some(elf::runtime()).filter(|runtime| !runtime.is_spare)?;
        let pid = sys::process_id();
        // By now the parent may have exited, as a daemon's does.
        let adoptive = || rustix::process::getppid().map_or(0, |pid| pid.as_raw_pid() as u32);
        let parent_pid = ancestor.map_or_else(adoptive, |ancestor| ancestor.pid);
        let file = match environment::live_directory() {
            Some(directory) => LiveFile::create(directory, pid, parent_pid, forked),
            None => LiveFile::private(),
        }?;
        let (header, memory) = (file.header, file.memory());
        let lacks_settings = file.is_shared && environment::given_settings().is_none();
        memory.list(runtime.recorder);
        environment::control_range().into_iter().for_each(|page| memory.list(page));
        if let Some(ancestor) = ancestor {
            memory.inherit(ancestor.memory);
        }
        let sample_bytes = environment::settings().sample_bytes.unwrap_or(0);
        header.sample_bytes.store(sample_bytes, Relaxed);
        header.allocator_replaced.store((!runtime.only_glibc_allocates).into(), Relaxed);
        let process = memory.keep(file).and_then(|file| Self::over(file, runtime.single_threaded, ancestor));
        if process.is_some() && sample_bytes != 0 {
            sampler::begin();
        }
        let blind_spots = [
            (elf::has_unseen_malloc(), BlindSpot::OwnAllocator),
            (runtime.is_injected, BlindSpot::Attached),
            (lacks_settings, BlindSpot::NoControlBlock),
            (process.is_none(), BlindSpot::OutOfMemory),
        ];
        for (_, blind_spot) in blind_spots.into_iter().filter(|&(applies, _)| applies) {
            header.blind_spots.fetch_or(blind_spot.bit(), Relaxed);
        }
        process
    }

    /// The state of a process that counts into `file`.
    pub(super) fn over(
        file: &'static LiveFile,
        single_threaded: &'static AtomicU8,
        ancestor: Option<&'static Process>,
    ) -> Option<&'static Self> {
        let memory = file.memory();
        let resources =
            Resources { file, memory, registry: memory.keep(Lock::new(Tables::new(file, memory)))? };
        let is_replaced = file.header.allocator_replaced.load(Relaxed) != 0;
        let spacing = if is_replaced { Spacing::Any } else { Spacing::Glibc };
        let own_stacks = memory.keep(OwnStacks::new(memory)?)?;
        let process = memory.keep(Self {
            file,
            sample_bytes: file.header.sample_bytes.load(Relaxed),
            epoch: &file.header.epoch,
            is_observed: AtomicBool::new(false),
            give_way: AtomicU64::new(0),
            single_threaded,
            heap: Allocator::new(
                resources,
                AllocatorInfo { heap: elf::malloc_allocator(), ..AllocatorInfo::of_kind(MemoryKind::Heap) },
            ),
            blocks: BlockIndex::new(memory, single_threaded, spacing)?,
            sites: SiteTable::new(memory)?,
            stacks: memory.keep(SharedStacks::new(resources, own_stacks)?)?,
            own_stacks,
            pid: sys::process_id(),
            generation: (ATTEMPTS.load(Relaxed) * 2) ^ 1,
            memory,
            resources,
            threads: Threads::new(file),
            thread_states: ThreadStates::default(),
            ancestor,
            sources: memory.keep(AllSources::new(resources)?)?,
            observers: memory.keep(AllObservers::new(resources))?,
        })?;
        file.header.index_address.store(process.blocks.address(), Release);
        Some(process)
    }

    /// The size of the heap's live block at `address`, if there is one.
    pub fn block_size(&self, address: u64) -> Option<u64> {
        HeapValue(self.blocks.get(address)?)
            .size()
            .or_else(|| self.blocks.get(address + HeapValue::SIZE_SLOT_OFFSET))
    }

    /// The start of the heap's live block that holds `address`, if there is one.
    pub fn block_with(&self, address: u64) -> Option<u64> {
        let holds = |&start: &u64| self.block_size(start).is_some_and(|size| address - start < size);
        // No block is larger than the heap has ever been.
        let lowest = address.saturating_sub(self.heap.gauge.peak_bytes.load(Relaxed));
        let start = Some(address).filter(holds).or_else(|| self.blocks.last_in(lowest..=address))?;
        // That may be the second slot of a huge block.
        let huge = start.wrapping_sub(HeapValue::SIZE_SLOT_OFFSET);
        let is_second = self.blocks.get(huge).is_some_and(|value| HeapValue(value).size().is_none());
        Some(if is_second { huge } else { start }).filter(holds)
    }

    /// The process's RSS, the high-water mark of that, and the recorder's share now.
    pub fn resident_bytes(&self) -> Option<[u64; 3]> {
        // The list of groups, which comes first, can be long.
        let mut buffer = Pages::<u8>::new(64 << 10)?;
        let (rss, high_water) = status::resident(sys::read_file(c"/proc/thread-self/status", &mut buffer)?)?;
        Some([rss, high_water, self.memory.resident_bytes() + self.file.resident_bytes()])
    }
}
