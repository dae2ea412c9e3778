//! A program's sampling of its own RSS and shared pool, on the one thread that the library ever starts.

use core::cell::UnsafeCell;
use core::ffi::{CStr, c_int, c_void};
use core::fmt::Write;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};
use core::time::Duration;

use memline_compat::proc_metrics::ProcMetrics;
use memline_compat::xsmem::{self, DRIVER_SUMMARY, MAX_SUMMARY_BYTES, PID, SummaryError};
use rustix::io::Errno;
use rustix::thread::futex;

use super::console;
use crate::elf::{self, Real};
use crate::os::lock::Lock;
use crate::os::pages::{Pages, Text};
use crate::os::sys;
use crate::tracker::process::Process;
use crate::tracker::thread;
use crate::tracker::threads::Routine;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(2);
const MAX_INTERVAL: Duration = Duration::from_secs(u32::MAX as u64);

const IDLE: u32 = 0;
const STARTING: u32 = 1;
const RUNNING: u32 = 2;
const STOPPING: u32 = 3;

#[derive(Clone, Copy, Default)]
struct Series {
    samples: u64,
    sum_bytes: u128,
    peak_bytes: u64,
}

impl Series {
    fn add(&mut self, bytes: u64, high_water_bytes: u64) {
        (self.samples, self.sum_bytes) = (self.samples + 1, self.sum_bytes + u128::from(bytes));
        self.peak_bytes = self.peak_bytes.max(bytes).max(high_water_bytes);
    }

    /// The count, the mean and the peak.
    fn figures(self) -> [u64; 3] {
        [self.samples, self.sum_bytes.checked_div(self.samples.into()).unwrap_or(0) as u64, self.peak_bytes]
    }
}

#[derive(Default)]
struct Settings {
    /// The group, and the path of its summary.
    pool: Option<(Text, Text)>,
    interval: Duration,
}

/// The sampling of a process.
pub(super) struct Sampling {
    state: AtomicU32,
    /// Changed only while it is starting, and read only by the thread.
    settings: UnsafeCell<Settings>,
    /// Used only while it is starting or stopping.
    thread: UnsafeCell<libc::pthread_t>,
    /// RSS, and the pool. They last from one start to the next.
    series: Lock<[Series; 2]>,
    has_complained: AtomicBool,
}

// SAFETY: `state` gives the cells to one thread at a time.
unsafe impl Sync for Sampling {}

impl Sampling {
    pub(super) fn new() -> Self {
        let (state, settings, thread, has_complained) = Default::default();
        Self { state, settings, thread, series: Lock::new(Default::default()), has_complained }
    }

    fn figures(&self) -> [[u64; 3]; 2] {
        self.series.with(|series| series.map(Series::figures))
    }

    fn sample_pool(&self, group: &CStr, path: &CStr) {
        let mut buffer = Pages::<u8>::new(MAX_SUMMARY_BYTES);
        let summary = buffer.as_mut().and_then(|buffer| sys::read_file(path, buffer));
        let problem = match summary.map(|summary| xsmem::sizes(summary, group.to_bytes())) {
            Some(Ok((0, _))) => return,
            Some(Ok((real, peak))) => return self.series.with(|[_, pool]| pool.add(real, peak)),
            Some(Err(SummaryError::NoSuchGroup)) => "has no pool of that group",
            Some(Err(SummaryError::Garbled)) => "has no sizes for that group",
            None => "cannot be read",
        };
        if !self.has_complained.swap(true, Relaxed) {
            console::print(format_args!(
                "memline: a sample of the pool {group:?} was dropped: {path:?} {problem}\n"
            ));
        }
    }
}

unsafe extern "C" fn run(process: *mut c_void) -> *mut c_void {
    // SAFETY: `start` passes the process, and leaves the settings alone until this thread has been joined.
    let (process, settings) = unsafe {
        let process = &*process.cast::<Process>();
        (process, &*process.observers.sampling.settings.get())
    };
    let sampling = &process.observers.sampling;
    let _ = rustix::thread::set_name(c"memline_stat");
    let interval = settings.interval.try_into().ok();
    loop {
        if let Some([rss, high_water, own]) = process.resident_bytes() {
            sampling
                .series
                .with(|[series, _]| series.add(rss.saturating_sub(own), high_water.saturating_sub(own)));
        }
        if let Some((group, path)) = &settings.pool {
            sampling.sample_pool(group.as_c_str(), path.as_c_str());
        }
        loop {
            let state = sampling.state.load(Acquire);
            if state == STOPPING {
                return core::ptr::null_mut();
            }
            if futex::wait(&sampling.state, futex::Flags::PRIVATE, state, interval.as_ref())
                == Err(Errno::TIMEDOUT)
            {
                break;
            }
        }
    }
}

/// Copies the group, and the absolute path of its summary for this process.
fn pool_settings(group: &CStr, summary: &[u8]) -> Option<(Text, Text)> {
    let (mut name, mut path) = (Text::for_path()?, Text::for_path()?);
    name.push(&[group.to_bytes()]).ok()?;
    let mark = summary.windows(PID.len()).position(|part| part == PID.as_bytes());
    path.push_absolute(&summary[..mark.unwrap_or(summary.len())]).ok()?;
    if let Some(mark) = mark {
        write!(path, "{}", sys::process_id()).ok()?;
        path.push(&[&summary[mark + PID.len()..]]).ok()?;
    }
    Some((name, path))
}

/// Starts sampling every `seconds`, or at the default interval for 0. The pool of `group` is read from `summary`, or else
/// from the driver's file.
pub fn start(
    process: &'static Process,
    group: Option<&CStr>,
    summary: Option<&CStr>,
    seconds: f64,
) -> Result<(), Errno> {
    let interval = Duration::try_from_secs_f64(seconds).map_err(|_| Errno::INVAL)?.min(MAX_INTERVAL);
    let summary = summary.map_or(DRIVER_SUMMARY.as_bytes(), CStr::to_bytes);
    let pool = group
        .filter(|group| !group.is_empty())
        .map(|group| pool_settings(group, summary).ok_or(Errno::NAMETOOLONG));
    let interval = if seconds == 0.0 { DEFAULT_INTERVAL } else { interval };
    start_thread(process, Settings { pool: pool.transpose()?, interval })
}

/// The count, the mean and the peak of the samples of RSS, and of the pool.
pub fn figures(process: &Process) -> [[u64; 3]; 2] {
    process.observers.sampling.figures()
}

fn start_thread(process: &'static Process, settings: Settings) -> Result<(), Errno> {
    type Create = unsafe extern "C" fn(*mut libc::pthread_t, *const c_void, Routine, *const Process) -> c_int;
    let sampling = &process.observers.sampling;
    // SAFETY: that is its type.
    let create = unsafe { Real::PthreadCreate.get::<Option<Create>>() }.ok_or(Errno::NOTSUP)?;
    if sampling.state.compare_exchange(IDLE, STARTING, Acquire, Relaxed).is_err() {
        return Ok(());
    }
    // What the loader allocates for the thread is not the program's.
    let inside = &thread::current().inside_allocator;
    // SAFETY: the exchange made the cells this thread's. The new thread inherits the mask, and gets no signals.
    let error = sys::without_signals(|| unsafe {
        *sampling.settings.get() = settings;
        let outer = inside.replace(Some(&elf::runtime().loader));
        let error = sys::keeping_errno(|| create(sampling.thread.get(), core::ptr::null(), run, process));
        inside.set(outer);
        error
    });
    sampling.state.store(if error == 0 { RUNNING } else { IDLE }, Release);
    if error == 0 { Ok(()) } else { Err(Errno::from_raw_os_error(error)) }
}

/// Ends the thread and logs the figures, if it is running.
pub fn stop(process: &Process) {
    type Join = unsafe extern "C" fn(libc::pthread_t, *mut c_void) -> c_int;
    let sampling = &process.observers.sampling;
    if sampling.state.compare_exchange(RUNNING, STOPPING, Acquire, Relaxed).is_err() {
        return;
    }
    let _ = futex::wake(&sampling.state, futex::Flags::PRIVATE, 1);
    // SAFETY: that is its type, and the exchange made the thread this caller's to join.
    unsafe { Real::PthreadJoin.get::<Join>()(*sampling.thread.get(), core::ptr::null_mut()) };
    let [rss_bytes, pool_bytes] = sampling.figures().map(|[_, mean, peak]| [mean, peak]);
    console::print(format_args!("{}", ProcMetrics { pid: process.pid, rss_bytes, pool_bytes }));
    sampling.state.store(IDLE, Release);
}
