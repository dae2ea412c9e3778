//! The state of this process image, which is made at the first hooked call and again after a fork.

mod command;

use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use memline_layout::{BlindSpot, Record};
use memline_process::status;

use crate::accelerators::{self, Ledger};
use crate::accounts::{BlockIndex, Mappings, draw};
use crate::live::LiveFile;
use crate::memory::Memory;
use crate::pages::{self, Pages};
use crate::sdk::{self, Sdk};
use crate::slot::{self, Seats};
use crate::threads::{self, Threads};
use crate::{arch, environment, loader, stacks, sys, thread};

/// What the threads of a process share.
pub struct Process {
    /// Its number. A `vfork` child shares this structure and has another.
    pub pid: u32,
    /// Its live file.
    pub file: &'static LiveFile,
    /// The recorder's memory in it.
    pub memory: &'static Memory,
    /// The bytes of heap that one sample stands for, or 0 if every block is counted.
    pub sample_bytes: u64,
    /// Its live blocks.
    pub blocks: BlockIndex,
    /// What it has mapped.
    pub mappings: Mappings,
    /// What it holds of accelerators.
    pub accelerators: Ledger,
    /// Its threads.
    pub threads: Threads,
    /// Its thread slots.
    pub seats: Seats,
    /// Whether it has used a trace or a region, which must then hear of every block.
    pub is_watched: AtomicBool,
    /// What it has said through `memline.h`.
    pub sdk: Sdk,
    /// The process that it was forked from, as that was then.
    pub ancestor: Option<&'static Process>,
}

/// What a forked child finds zeroed, however it was forked. `_Fork` and `clone` run no handlers.
struct Root {
    /// An even number that no ancestor has used while recording; otherwise one of the constants.
    state: AtomicU64,
}

const UNATTACHED: u64 = 0;
const ATTACHING: u64 = 3;
const NOT_RECORDING: u64 = 5;

static ROOT: arch::OwnPage<Root> = arch::OwnPage(Root { state: AtomicU64::new(UNATTACHED) });
/// How often this process and its forked ancestors have tried to attach.
static ATTEMPTS: AtomicU64 = AtomicU64::new(0);
/// This process while it is recording; before that, its nearest forked ancestor that was.
static LATEST: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

/// What a thread keeps to recognise this process later. It is never 0.
pub fn ticket() -> u64 {
    ROOT.0.state.load(Relaxed) ^ 1
}

/// Whether `ticket` was issued by this process and not by a parent. False for 0.
#[inline(always)]
pub fn is_current(ticket: u64) -> bool {
    ROOT.0.state.load(Relaxed) == ticket ^ 1
}

/// This process, if it is recording. The first call makes its live file.
pub fn current() -> Option<&'static Process> {
    loop {
        match ROOT.0.state.load(Acquire) {
            UNATTACHED | ATTACHING if thread::current().is_looking_up.get() => return None,
            UNATTACHED => attach(),
            ATTACHING => rustix::thread::sched_yield(),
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
        ROOT.0.state.store(UNATTACHED, Relaxed);
    }
    draw::forget_gap();
    current();
}

fn latest() -> Option<&'static Process> {
    // SAFETY: only complete values are stored there, and they are never unmapped.
    unsafe { LATEST.load(Acquire).as_ref() }
}

#[cold]
fn attach() {
    // A signal handler that allocated now would wait for its own thread.
    sys::without_signals(|| {
        if ROOT.0.state.compare_exchange(UNATTACHED, ATTACHING, Acquire, Relaxed).is_err() {
            return;
        }
        // SAFETY: the root is a whole page of our `.bss`, and zero is what a child must find there.
        unsafe { pages::wipe_on_fork(NonNull::from(&ROOT).cast(), arch::page_bytes()) };
        let attempt = ATTEMPTS.fetch_add(1, Relaxed) + 1;
        if attempt == 1 {
            environment::remember_live_directory();
        }
        let ancestor = latest();
        let Some(process) = Process::create(attempt > 1, ancestor) else {
            if let Some(ancestor) = ancestor {
                let is_hidden = environment::is_live_directory_hidden();
                ancestor.file.mark(if is_hidden { BlindSpot::SandboxedChild } else { BlindSpot::LostChild });
            }
            return ROOT.0.state.store(NOT_RECORDING, Release);
        };
        if let Some(ancestor) = ancestor {
            ancestor.file.disown();
        }
        LATEST.store(ptr::from_ref(process).cast_mut(), Release);
        ROOT.0.state.store(attempt * 2, Release);
        sdk::attach(process);
        if attempt == 1 {
            accelerators::notice_first_libraries();
        }
        if !process.file.is_shared {
            return;
        }
        command::log(process.memory);
        environment::launcher_variables().for_each(|entry| _ = slot::log(&Record::Variable { entry }));
        threads::adopt_first(process, attempt > 1);
        stacks::log_loaded(attempt > 1);
    });
}

impl Process {
    fn create(forked: bool, ancestor: Option<&'static Process>) -> Option<&'static Self> {
        let runtime = Some(loader::runtime()).filter(|runtime| !runtime.is_spare)?;
        let pid = sys::process_id();
        // By now the parent may have exited, as a daemon's does.
        let adoptive = || rustix::process::getppid().map_or(0, |pid| pid.as_raw_pid() as u32);
        let parent_pid = ancestor.map_or_else(adoptive, |ancestor| ancestor.pid);
        let (file, memory) = match environment::live_directory() {
            Some(directory) => LiveFile::create(directory, pid, parent_pid, forked),
            None => LiveFile::private(),
        }?;
        let header = file.header;
        let lacks_settings = file.is_shared && environment::given_settings().is_none();
        let build = || {
            let (file, memory) = (memory.keep(file)?, memory.keep_itself()?);
            memory.list(runtime.recorder);
            environment::control_range().into_iter().for_each(|page| memory.list(page));
            if let Some(ancestor) = ancestor {
                memory.inherit(ancestor.memory);
            }
            let allocator_replaced = !runtime.only_glibc_allocates;
            let blocks = BlockIndex::new(memory, allocator_replaced)?;
            header.allocator_replaced.store(allocator_replaced.into(), Relaxed);
            header.index_address.store(blocks.address(), Release);
            let sample_bytes = environment::settings().sample_bytes.unwrap_or(0);
            header.sample_bytes.store(sample_bytes, Relaxed);
            if sample_bytes != 0 {
                draw::begin();
            }
            let (mappings, threads) = (Mappings::new(file, memory), Threads::new(file));
            let (seats, is_watched, sdk) = (Seats::default(), AtomicBool::new(false), Sdk::new(file, memory));
            memory.keep(Self {
                pid,
                file,
                memory,
                sample_bytes,
                blocks,
                mappings,
                accelerators: Ledger::new(file, memory),
                threads,
                seats,
                is_watched,
                sdk,
                ancestor,
            })
        };
        let process = build();
        let blind_spots = [
            (runtime.executable_has_malloc, BlindSpot::OwnAllocator),
            (lacks_settings, BlindSpot::NoControlBlock),
            (process.is_none(), BlindSpot::OutOfMemory),
        ];
        for (_, blind_spot) in blind_spots.into_iter().filter(|&(applies, _)| applies) {
            header.blind_spots.fetch_or(blind_spot.bit(), Relaxed);
        }
        process
    }

    /// Its RSS, the high-water mark of that, and the recorder's share now.
    pub fn resident_bytes(&self) -> Option<[u64; 3]> {
        // The list of groups, which comes first, can be long.
        let mut buffer = Pages::<u8>::new(64 << 10)?;
        let (rss, high_water) = status::resident(sys::read_file(c"/proc/thread-self/status", &mut buffer)?)?;
        Some([rss, high_water, self.memory.resident_bytes() + self.file.resident_bytes()])
    }
}
