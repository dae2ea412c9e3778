//! A running process, as `/proc` shows it.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use memline_process::pagemap::PagemapEntry;
use memline_process::status::{self, Sizes};
use memline_profile::{Head, LiveView, Resident, pid_namespace};

/// The most entries of the page map that are read at once.
const BATCH_PAGES: u64 = 1 << 14;
/// A range that the program's live file claims to be larger than this is not believed.
const MAX_OWN_RANGE_BYTES: u64 = 1 << 40;

/// The size of a page.
pub(crate) fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

/// The contents of a file that the kernel makes up whole at the first read, such as `status`. It takes a third of the
/// system calls of [`fs::read`].
pub(crate) fn read_short(path: impl AsRef<Path>) -> Option<Vec<u8>> {
    let (mut file, mut buffer) = (File::open(path).ok()?, [0; 4096]);
    let length = file.read(&mut buffer).ok()?;
    let mut bytes = buffer[..length].to_vec();
    if length == buffer.len() {
        file.read_to_end(&mut bytes).ok()?;
    }
    Some(bytes)
}

/// The start of a process's `stat`.
#[derive(Clone, Copy)]
pub(crate) struct Stat {
    pub(crate) parent_pid: u32,
    /// Whether it is running, waiting for a disk or just ending, and so not asleep or stopped.
    pub(crate) is_busy: bool,
    /// Whether it has run a program since it was forked.
    pub(crate) has_execed: bool,
    pub(crate) faults: u64,
    /// Whether it has waited for any child.
    pub(crate) has_reaped: bool,
    /// When it was forked, which tells it from other processes with its number.
    pub(crate) start_ticks: u64,
    /// Where its code and its stack are, which changes with an exec.
    pub(crate) layout: [u64; 3],
}

impl Stat {
    /// The `stat` of the process that `/proc` lists as `pid`.
    pub(crate) fn of(pid: u32) -> Option<Self> {
        /// `PF_FORKNOEXEC`.
        const FORKED_ONLY: u64 = 0x40;
        let text = read_short(format!("/proc/{pid}/stat"))?;
        // The name, which is the second field, may hold anything.
        let rest = std::str::from_utf8(text.rsplit(|&byte| byte == b')').next()?).ok()?;
        let fields: Vec<_> = rest.split_ascii_whitespace().collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            parent_pid: field(4)? as u32,
            is_busy: matches!(*fields.first()?, "R" | "D" | "Z"),
            has_execed: field(9)? & FORKED_ONLY == 0,
            faults: field(10)? + field(12)?,
            has_reaped: field(11)? + field(13)? != 0,
            start_ticks: field(22)?,
            layout: [field(26)?, field(27)?, field(28)?],
        })
    }
}

/// This process's number in `/proc`, which may belong to an outer pid namespace.
pub(crate) fn own_number() -> Option<u32> {
    fs::read_link("/proc/self").ok()?.to_str()?.parse().ok()
}

/// Whether the process `pid`, which has ended and not been waited for, is known to have waited for no child itself.
pub fn has_reaped_none(pid: u32) -> bool {
    pid_namespace::is_proc_ours() && Stat::of(pid).is_some_and(|stat| !stat.has_reaped)
}

/// The parent of the process that `/proc` lists as `pid`.
pub fn parent_of(pid: u32) -> Option<u32> {
    Stat::of(pid).map(|stat| stat.parent_pid)
}

/// Whether process `pid` is running, waiting for a disk or just ending, and so not asleep or stopped.
pub fn is_busy(pid: u32) -> bool {
    Stat::of(pid).is_some_and(|stat| stat.is_busy)
}

/// The numbers of all processes in `/proc`.
pub fn listed_pids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The high-water mark of this process's RSS.
pub(crate) fn own_high_water_bytes() -> Option<u64> {
    Some(Sizes::in_status(&fs::read("/proc/self/status").ok()?)?.high_water_bytes)
}

/// The sizes of the process that `/proc` lists as `pid`, with the folder that has them, if it is running.
pub(crate) fn sizes_of(pid: u32) -> Option<(Sizes, PathBuf)> {
    let through = |folder: PathBuf| Some((Sizes::in_status(&read_short(folder.join("status"))?)?, folder));
    // A main thread that has exited before the others shows no memory.
    let other_threads =
        || fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten().find_map(|entry| through(entry.path()));
    through(format!("/proc/{pid}").into()).or_else(other_threads)
}

/// The kernel's figures in `sizes`, for a process with no recorder in it.
pub(crate) fn resident(sizes: &Sizes) -> Resident {
    let &Sizes { rss_bytes, high_water_bytes, anonymous_bytes, hugetlb_bytes, address_peak_bytes, .. } =
        sizes;
    Resident {
        rss_bytes,
        high_water_bytes,
        anonymous_bytes,
        hugetlb_bytes,
        address_peak_bytes,
        page_bytes: page_bytes(),
        ..Resident::default()
    }
}

/// Whether a high-water mark that was `before` and is `now` has been reset. It wavers by what the kernel's three
/// counters hold back for each core.
pub(crate) fn was_cleared(before: u64, now: u64) -> bool {
    static WAVER_BYTES: LazyLock<u64> = LazyLock::new(|| {
        let cores = fs::read_dir("/sys/devices/system/cpu").map_or(1024, Iterator::count) as u64;
        3 * cores * (2 * cores).max(64) * page_bytes()
    });
    now < before && before - now > *WAVER_BYTES
}

/// The recorder's pages in a process.
#[derive(Clone, Copy, Default)]
pub(crate) struct RecorderPages {
    pub(crate) bytes: u64,
    pub(crate) anonymous_bytes: u64,
    /// How much of the live file is not resident.
    pub(crate) paged_out_bytes: u64,
}

/// A process at the moment when it was opened.
pub(crate) struct Process {
    /// Its number in `/proc`.
    pub(crate) pid: u32,
    folder: PathBuf,
    pub(crate) sizes: Sizes,
    page_map: OnceCell<Option<File>>,
}

impl Process {
    /// Opens the process that `/proc` lists as `pid`, if it is running.
    pub(crate) fn open(pid: u32) -> Option<Self> {
        let (sizes, folder) = sizes_of(pid)?;
        Some(Self { pid, page_map: OnceCell::new(), folder, sizes })
    }

    /// Its page map, unless we may not look at its pages.
    fn page_map(&self) -> Option<&File> {
        self.page_map.get_or_init(|| File::open(self.folder.join("pagemap")).ok()).as_ref()
    }

    /// Its sizes now.
    pub(crate) fn sizes_again(&self) -> Option<Sizes> {
        Sizes::in_status(&read_short(self.folder.join("status"))?)
    }

    /// One of its files in `/proc`.
    pub(crate) fn read(&self, name: &str) -> Option<Vec<u8>> {
        fs::read(self.folder.join(name)).ok()
    }

    /// Its memory, if we may read it.
    pub(crate) fn memory(&self) -> Option<File> {
        File::open(self.folder.join("mem")).ok()
    }

    pub(crate) fn thread_name(&self, tid: u32) -> Option<Vec<u8>> {
        let mut name = fs::read(format!("/proc/{}/task/{tid}/comm", self.pid)).ok()?;
        name.pop();
        Some(name)
    }

    pub(crate) fn pss_bytes(&self) -> Option<u64> {
        status::bytes(&self.read("smaps_rollup")?, "Pss:")
    }

    /// The least anonymous memory that it shares with other processes.
    pub(crate) fn shared_anonymous_bytes(&self) -> Option<u64> {
        self.sizes.shared_anonymous_bytes(&self.read("smaps_rollup")?)
    }

    /// The start and entry of each page that has addresses of `range`. It ends early if they cannot be read.
    pub(crate) fn pages(&self, range: Range<u64>) -> impl Iterator<Item = (u64, PagemapEntry)> {
        let page = page_bytes();
        let end = range.end.div_ceil(page);
        let batch = move |first: u64| {
            let bytes = read_at(self.page_map()?, first * 8, BATCH_PAGES.min(end - first) * 8)?;
            let entries: Vec<_> =
                bytes.as_chunks().0.iter().map(|&entry| PagemapEntry(u64::from_ne_bytes(entry))).collect();
            Some((first..).map(move |number| number * page).zip(entries))
        };
        (range.start / page..end).step_by(BATCH_PAGES as usize).map_while(batch).flatten()
    }

    /// The pages of the recorder whose live file has `head`, unless we may not look at the process's pages.
    pub(crate) fn own(&self, view: &mut LiveView, head: &Head) -> Option<RecorderPages> {
        self.page_map()?;
        let believable =
            head.own_ranges.iter().filter(|range| range.end - range.start <= MAX_OWN_RANGE_BYTES);
        let mut own = RecorderPages::default();
        for (_, page) in believable.flat_map(|range| self.pages(range.clone())) {
            own.bytes += page_bytes() * u64::from(page.is_present());
            own.anonymous_bytes += page_bytes() * u64::from(page.is_present() && !page.is_backed());
        }
        for (_, page) in view.file_ranges(head).into_iter().flat_map(|range| self.pages(range)) {
            *if page.is_present() { &mut own.bytes } else { &mut own.paged_out_bytes } += page_bytes();
        }
        Some(own)
    }
}

/// The `length` bytes at `offset` in a process's `mem` or `pagemap`.
pub(crate) fn read_at(file: &File, offset: u64, length: u64) -> Option<Vec<u8>> {
    // The kernel keeps the process's memory alive during the read. If a page of the buffer were first touched then, in a full
    // cgroup, the OOM killer would find its victim's memory still in use and kill memline too. Zeros would touch no page.
    let mut bytes = vec![u8::MAX; length as usize];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}
