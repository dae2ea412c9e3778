//! What a process measures of its own resident memory, at moments that no sample from outside would catch: as it
//! ends, and before a call that destroys the evidence.

mod masked_peak;
mod outside_heap;

use core::ffi::CStr;
use core::fmt::Write;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use memline_layout::{MemoryKind, PeakSource, Record};
use memline_process::status::Sizes;

pub use self::masked_peak::{before_index_shrinks, before_large_release};
use crate::os::arch::{huge_page_bytes, page_bytes};
use crate::os::page_map::{PageCounts, PageMap};
use crate::os::pages::{Pages, Text};
use crate::os::{seccomp, sys};
use crate::tracker::process::Process;
use crate::tracker::{environment, thread_state};

/// A process looks at itself each time that it is about to have released this much.
const RELEASE_STEP_BYTES: u64 = 4 << 20;
/// Less memory than this is not worth a walk of the page tables.
const SIGNIFICANT_BYTES: u64 = 8 << 20;
/// A child that execs is taken to share what its faults cannot have copied, if they come to less than this part.
const FEW_FAULTS_DIVISOR: u64 = 8;

/// What a process remembers between its looks at itself.
#[derive(Default)]
pub struct ResidentState {
    is_looking: AtomicBool,
    /// Whether the process has used hugetlb pages. A forked child no longer has its parent's header, which says so too.
    has_hugetlb: AtomicBool,
    /// What it has released since the last look.
    released_bytes: AtomicU64,
    survey: outside_heap::Schedule,
    masked_peak: masked_peak::Schedule,
}

/// Reads the file at `path`, which is a `status` or no longer than one.
fn with_text<T>(path: &CStr, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    // The list of groups, which comes first, can be long.
    read(sys::read_file(path, &mut Pages::<u8>::new(64 << 10)?)?)
}

/// As [`with_text`], for the file `name` of process `pid`.
fn with_text_of<T>(pid: u32, name: &str, read: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    let mut path = Text::for_path()?;
    write!(path, "/proc/{pid}/{name}").ok()?;
    with_text(path.as_c_str(), read)
}

fn own_sizes() -> Option<Sizes> {
    with_text(c"/proc/thread-self/status", Sizes::in_status)
}

/// What the kernel has counted of this process, or with `RUSAGE_CHILDREN` of those that it has waited for.
pub fn usage(who: libc::c_int) -> Option<libc::rusage> {
    (!seccomp::has_filter()).then_some(())?;
    // SAFETY: zeros are a valid `rusage`, which has the kernel's layout and which the kernel fills in.
    unsafe {
        let mut usage = core::mem::zeroed();
        let result =
            crate::os::arch::system_call(libc::SYS_getrusage, [who as usize, &raw mut usage as usize, 0, 0]);
        (result == 0).then_some(usage)
    }
}

/// The page faults in `usage`.
pub fn faults(usage: &libc::rusage) -> u64 {
    (usage.ru_minflt + usage.ru_majflt) as u64
}

/// The kernel's figures at one moment, and the recorder's share in them.
struct Reading {
    sizes: Sizes,
    own: PageCounts,
    /// How much of the live file is not resident.
    paged_out_bytes: u64,
}

impl Reading {
    fn take(process: &Process) -> Option<Self> {
        let (sizes, mut map) = (own_sizes()?, PageMap::open());
        let file = process.file.resident(&mut map);
        let paged_out_bytes = process.file.used_bytes().saturating_sub(file.present_bytes);
        Some(Self {
            sizes,
            own: [process.memory.resident(&mut map), file].into_iter().sum(),
            paged_out_bytes,
        })
    }

    /// Keeps what it proves of the peak.
    fn keep(&self, process: &Process) {
        let (header, sizes) = (process.file.header, self.sizes);
        let most_own = self.own.present_bytes + self.paged_out_bytes + header.released_bytes.load(Relaxed);
        let now = sizes.rss_bytes.saturating_sub(self.own.present_bytes);
        header
            .certain_peak_bytes
            .fetch_max(now.max(sizes.high_water_bytes.saturating_sub(most_own)), Relaxed);
        header.hugetlb_peak_bytes.fetch_max(sizes.hugetlb_bytes, Relaxed);
    }
}

/// Notes what a new image starts with.
pub fn begin(process: &Process, forked: bool) {
    let header = process.file.header;
    if let Some(parent) = process.ancestor.filter(|_| forked) {
        if parent.sources.resident.has_hugetlb.load(Relaxed) {
            note_hugetlb(process);
        }
        // The recorder's memory is wiped in a child, but for a few pages.
        header.shared_with_parent_bytes.store(own_sizes().map_or(0, |sizes| sizes.anonymous_bytes), Relaxed);
    }
    if !forked && header.blind_spots.load(Relaxed) & memline_layout::BlindSpot::Attached.bit() != 0 {
        header.before_attach_bytes.store(own_sizes().map_or(0, |sizes| sizes.anonymous_bytes), Relaxed);
    }
    if has_hugetlb_heap() {
        header.evades_high_water.store(1, Relaxed);
    }
}

/// Notes that the process has mapped hugetlb pages, which the kernel's high-water mark leaves out.
pub fn note_hugetlb(process: &Process) {
    process.sources.resident.has_hugetlb.store(true, Relaxed);
    process.file.header.maps_hugetlb.store(1, Relaxed);
}

/// Whether glibc's `malloc` takes hugetlb pages, which it gives back without passing a hook.
fn has_hugetlb_heap() -> bool {
    // SAFETY: the process's own environment.
    let tunables = unsafe { environment::get(environment::current(), "GLIBC_TUNABLES") };
    let mut settings = tunables.unwrap_or_default().split(|&byte| byte == b':');
    settings.any(|setting| {
        setting.strip_prefix(b"glibc.malloc.hugetlb=").is_some_and(|value| !matches!(value, b"0" | b"1"))
    })
}

/// Measures what may be the peak, before the program gives up `bytes` of its mappings. A System V segment has no
/// size here, and may be of hugetlb pages.
pub fn before_release(process: &Process, bytes: Option<u64>) {
    let (header, watch) = (process.file.header, &process.sources.resident);
    let is_hugetlb =
        watch.has_hugetlb.load(Relaxed) && bytes.is_none_or(|bytes| bytes >= huge_page_bytes() as u64);
    let (may_be_hugetlb, bytes) = (is_hugetlb || bytes.is_none(), bytes.unwrap_or(0));
    before_large_release(process, bytes);
    let mapped_bytes = process.file.gauge(MemoryKind::Mapped).level_bytes.load(Relaxed);
    if !may_be_hugetlb && mapped_bytes < SIGNIFICANT_BYTES && process.ancestor.is_none() {
        return;
    }
    let released_bytes = watch.released_bytes.fetch_add(bytes, Relaxed).saturating_add(bytes);
    if (released_bytes < RELEASE_STEP_BYTES && !may_be_hugetlb) || !process.file.is_shared {
        return;
    }
    if seccomp::has_filter() {
        header.evades_high_water.fetch_or(is_hugetlb.into(), Relaxed);
        return;
    }
    sys::without_signals(|| {
        let Some(sizes) = own_sizes() else { return };
        if sizes.hugetlb_bytes != 0 {
            Reading::take(process).inspect(|reading| reading.keep(process));
        }
        if !watch.is_looking.swap(true, Acquire) {
            watch.released_bytes.store(0, Relaxed);
            outside_heap::before_release(process, &sizes, released_bytes);
            watch.is_looking.store(false, Release);
        }
    });
}

/// Takes the image's last measurement, as it exits or else execs.
pub fn measure_at_end(process: &Process, is_exit: bool) {
    let (header, Some(reading)) = (process.file.header, Reading::take(process)) else { return };
    let (sizes, faults) = (reading.sizes, usage(libc::RUSAGE_SELF).as_ref().map_or(u64::MAX, faults));
    header.last_own_bytes.store(reading.own.present_bytes, Relaxed);
    header.last_paged_out_bytes.store(reading.paged_out_bytes, Relaxed);
    header
        .last_anonymous_bytes
        .store(sizes.anonymous_bytes.saturating_sub(reading.own.anonymous_bytes), Relaxed);
    header.last_hugetlb_bytes.store(sizes.hugetlb_bytes, Relaxed);
    header.last_address_peak_bytes.store(sizes.address_peak_bytes, Relaxed);
    header.last_faults.store(faults, Relaxed);
    header.last_high_water_bytes.store(sizes.high_water_bytes, Relaxed);
    header.last_rss_bytes.store(sizes.rss_bytes, Relaxed);

    // A large program may fork and exec all the time, and those children have next to nothing of their own.
    let shared_bytes = header.shared_with_parent_bytes.load(Relaxed);
    let touched_bytes = faults.saturating_mul(page_bytes() as u64);
    if is_exit || touched_bytes >= shared_bytes / FEW_FAULTS_DIVISOR {
        if let Some(bytes) =
            (shared_bytes >= SIGNIFICANT_BYTES).then(|| shared_with_parent(process, &sizes)).flatten()
        {
            header.shared_with_parent_bytes.fetch_min(bytes, Relaxed);
            header.shared_at_faults.store(faults, Relaxed);
        }
        outside_heap::at_end(process, &sizes);
    }
}

/// How much anonymous memory both this process and its parent still share with others, if the parent lives.
fn shared_with_parent(process: &Process, sizes: &Sizes) -> Option<u64> {
    let parent = process.file.header.parent_pid.load(Relaxed) as u32;
    rustix::process::getppid().filter(|pid| pid.as_raw_pid() as u32 == parent)?;
    let its_sizes = with_text_of(parent, "status", Sizes::in_status)?;
    let its = with_text_of(parent, "smaps_rollup", |rollup| its_sizes.shared_anonymous_bytes(rollup))?;
    Some(
        its.min(with_text(c"/proc/thread-self/smaps_rollup", |rollup| sizes.shared_anonymous_bytes(rollup))?),
    )
}

/// Keeps the high-water mark of process `pid`, or of this one, before its `clear_refs` is opened for writing.
pub fn before_clearing(process: &Process, pid: Option<u32>) {
    match pid.filter(|&pid| pid != process.pid) {
        Some(pid) => {
            let bytes =
                with_text_of(pid, "status", Sizes::in_status).map_or(0, |sizes| sizes.high_water_bytes);
            let source = PeakSource::BeforeClearing as u8;
            thread_state::log(&Record::PeakReport { pid, at_ns: sys::now_ns(), bytes, faults: 0, source });
        }
        None => {
            process.file.header.evades_high_water.store(1, Relaxed);
            Reading::take(process).inspect(|reading| reading.keep(process));
        }
    }
}
