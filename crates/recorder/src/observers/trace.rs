//! Traces: figures that count from zero, and ignore the frees of earlier blocks.

use core::ffi::c_int;
use core::fmt::{self, Display};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use memline_compat::heap_trace::{TraceLog, TraceTotals};
use memline_layout::{BlindSpot, GAUGE_COUNT, MemoryKind};
use rustix::fd::OwnedFd;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use super::console;
use super::tags::TagIndex;
use crate::elf;
use crate::os::lock::Lock;
use crate::os::pages::Text;
use crate::tracker::environment;
use crate::tracker::process::Process;

const LOG_VARIABLE: &str = "HEAP_TRACE_LOG";
/// Traces take turns with their counters, so that a call still counting for one does not spoil the next.
const BANKS: usize = 8;

#[derive(Default)]
struct Counters {
    allocations: AtomicU64,
    frees: AtomicU64,
    allocated_bytes: AtomicU64,
    live_bytes: AtomicU64,
    peak_bytes: AtomicU64,
}

/// `memline_trace_figures`.
#[repr(C)]
pub struct Figures {
    allocations: u64,
    frees: u64,
    allocated_bytes: u64,
    freed_bytes: u64,
    live_bytes: u64,
    peak_bytes: u64,
    running: c_int,
    complete: c_int,
}

/// The traces of a process.
pub struct Trace {
    /// The number of the running trace, or 0.
    running: AtomicU32,
    latest: AtomicU32,
    /// The trace in which each heap block was allocated.
    pub(super) tags: TagIndex,
    /// Where the running trace is to be logged. The lock orders starts and stops.
    log: Lock<Option<Text>>,
    /// The counters of each bank, from the first trace on.
    banks: AtomicPtr<[[Counters; GAUGE_COUNT]; BANKS]>,
}

impl Trace {
    pub(super) fn new() -> Self {
        let (running, latest, tags, banks) = Default::default();
        Self { running, latest, tags, log: Lock::new(None), banks }
    }

    fn counters(&self, number: u32, kind: MemoryKind) -> Option<&Counters> {
        // SAFETY: only complete values are stored there, and they are never unmapped.
        Some(&unsafe { self.banks.load(Acquire).as_ref() }?[number as usize % BANKS][kind as usize])
    }

    /// The counters in which a block of `kind` from trace `number` counts, if that is still running.
    fn counting(&self, number: u32, kind: MemoryKind) -> impl Iterator<Item = &Counters> {
        let is_running = number != 0 && number == self.running.load(Acquire);
        kind.with_total().filter(move |_| is_running).filter_map(move |kind| self.counters(number, kind))
    }

    /// Counts a new block, and returns the number of the trace or 0.
    pub(super) fn allocated(&self, kind: MemoryKind, bytes: u64) -> u32 {
        let number = self.running.load(Acquire);
        for counters in self.counting(number, kind) {
            counters.allocations.fetch_add(1, Relaxed);
            counters.allocated_bytes.fetch_add(bytes, Relaxed);
            let live = counters.live_bytes.fetch_add(bytes, Release).wrapping_add(bytes);
            if live as i64 > counters.peak_bytes.load(Relaxed) as i64 {
                counters.peak_bytes.fetch_max(live, Relaxed);
            }
        }
        number
    }

    /// Counts the end of `bytes` of a block from trace `number`, which may be its `last`.
    #[inline(never)]
    pub(super) fn freed(&self, number: u32, kind: MemoryKind, bytes: u64, last: bool) {
        for counters in self.counting(number, kind) {
            counters.frees.fetch_add(last.into(), Relaxed);
            counters.live_bytes.fetch_sub(bytes, Relaxed);
        }
    }

    /// The figures of the trace that is running or ran last.
    fn figures(&self, process: &Process, kind: MemoryKind) -> Figures {
        let none = Counters::default();
        let counters = self.counters(self.latest.load(Acquire), kind).unwrap_or(&none);
        let (live, allocated_bytes) =
            (counters.live_bytes.load(Acquire), counters.allocated_bytes.load(Relaxed));
        let live_bytes = (live as i64).max(0).unsigned_abs().min(allocated_bytes);
        Figures {
            allocations: counters.allocations.load(Relaxed),
            frees: counters.frees.load(Relaxed),
            allocated_bytes,
            freed_bytes: allocated_bytes - live_bytes,
            live_bytes,
            peak_bytes: counters.peak_bytes.load(Relaxed).max(live_bytes),
            running: (self.running.load(Relaxed) != 0).into(),
            complete: (process.file.header.blind_spots.load(Relaxed) == 0).into(),
        }
    }

    fn begin(&self, process: &Process) -> Result<(), BlindSpot> {
        self.tags.prepare(process)?;
        if self.banks.load(Relaxed).is_null() {
            self.banks.store(process.memory.kept().ok_or(BlindSpot::OutOfMemory)?.as_ptr(), Release);
        }
        let number = self.latest.load(Relaxed).wrapping_add(1).max(1);
        for counters in MemoryKind::ALL.into_iter().filter_map(|kind| self.counters(number, kind)) {
            let Counters { allocations, frees, allocated_bytes, live_bytes, peak_bytes } = counters;
            [allocations, frees, allocated_bytes, live_bytes, peak_bytes]
                .iter()
                .for_each(|word| word.store(0, Relaxed));
        }
        self.latest.store(number, Release);
        self.running.store(number, Release);
        Ok(())
    }

    /// Ends the running trace, if there is one, and leaves its figures for `memline report`.
    fn end(&self, process: &Process) -> Option<TraceLog> {
        (self.running.swap(0, Release) != 0).then_some(())?;
        let [heap, gpu] = [MemoryKind::Heap, MemoryKind::Gpu].map(|kind| {
            let Figures { peak_bytes, allocated_bytes, freed_bytes, .. } = self.figures(process, kind);
            TraceTotals { peak_bytes, allocated_bytes, freed_bytes }
        });
        let header = process.file.header;
        header.trace_heap_peak_bytes.store(heap.peak_bytes, Relaxed);
        header.trace_heap_allocated_bytes.store(heap.allocated_bytes, Relaxed);
        header.trace_heap_freed_bytes.store(heap.freed_bytes, Relaxed);
        header.trace_gpu_peak_bytes.store(gpu.peak_bytes, Relaxed);
        header.trace_gpu_allocated_bytes.store(gpu.allocated_bytes, Relaxed);
        header.trace_gpu_freed_bytes.store(gpu.freed_bytes, Relaxed);
        header.traces.fetch_add(1, Release);
        Some(TraceLog { heap, gpu })
    }
}

/// Opens the log, empty. A path such as `/dev/stderr` may lead to the program's own output, so it is added to.
fn open_log(path: &Text) -> Result<OwnedFd, Errno> {
    let bytes = path.as_c_str().to_bytes();
    let is_stream = [&b"/dev/std"[..], b"/dev/fd/", b"/proc/"].iter().any(|start| bytes.starts_with(start));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOCTTY;
    fs::open(
        path.as_c_str(),
        flags | if is_stream { OFlags::APPEND } else { OFlags::TRUNC },
        Mode::from(0o666),
    )
}

/// Starts a trace, which runs even if its log cannot be made.
pub fn start(process: &Process) -> Result<(), Errno> {
    start_with_log(process, environment::path_in(LOG_VARIABLE, false))
}

fn start_with_log(process: &Process, log_path: Option<&[u8]>) -> Result<(), Errno> {
    if elf::has_unseen_malloc() || process.sample_bytes != 0 {
        return Err(Errno::NOTSUP);
    }
    // No descriptor is kept, and the program may change its directory.
    let prepare = |given| {
        let mut path = Text::for_path().ok_or(Errno::NOMEM)?;
        path.push_absolute(given).map_err(|_| Errno::NAMETOOLONG)?;
        // To close a named pipe now would end its reader.
        let is_pipe = fs::stat(path.as_c_str())
            .is_ok_and(|status| fs::FileType::from_raw_mode(status.st_mode).is_fifo());
        if !is_pipe {
            open_log(&path)?;
        }
        Ok(path)
    };
    let (log, outcome) = match log_path.map(prepare).transpose() {
        Ok(log) => (log, Ok(())),
        Err(error) => (None, Err(error)),
    };
    let trace = &process.observers.trace;
    trace.log.with(|place| {
        *place = log;
        trace.begin(process).map_err(|_| Errno::NOMEM)
    })?;
    outcome
}

/// Ends the running trace, if there is one, and logs it.
pub fn stop(process: &Process) -> Result<(), Errno> {
    let trace = &process.observers.trace;
    match trace.log.with(|log| trace.end(process).zip(log.take())) {
        Some((figures, path)) => console::write(open_log(&path)?, format_args!("{figures}")),
        None => Ok(()),
    }
}

/// With `HEAP_TRACE_LOG` set, a program is traced from its first call.
pub(super) fn start_if_logged(process: &Process) {
    if let Some(path) = environment::path_in(LOG_VARIABLE, true) {
        start_with_log(process, Some(path)).unwrap_or_else(complain);
    }
}

pub(super) fn stop_at_exit(process: &Process) {
    stop(process).unwrap_or_else(complain);
}

/// Tells of an error that no caller can be told of.
fn complain(error: Errno) {
    let cause = fmt::from_fn(|out| match error {
        Errno::NOTSUP if environment::settings().sample_bytes.is_some() => {
            out.write_str("a trace needs every block, so run without --sample-bytes")
        }
        Errno::NOTSUP => out.write_str("another allocator comes before memline's library"),
        Errno::NOENT | Errno::NOTDIR => out.write_str("its directory does not exist"),
        Errno::ISDIR => out.write_str("it is a directory"),
        Errno::ACCESS | Errno::ROFS => out.write_str("permission is denied"),
        Errno::NOSPC | Errno::DQUOT => out.write_str("the disk is full"),
        _ => error.fmt(out),
    });
    console::print(format_args!("memline: cannot write {LOG_VARIABLE}: {cause}\n"));
}

/// The figures of `kind` in the trace that is running or ran last.
pub fn figures(process: &Process, kind: MemoryKind) -> Figures {
    process.observers.trace.figures(process, kind)
}
