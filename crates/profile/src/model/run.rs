//! What `memline run` itself knows, and the facts that it shares with the processes that it watches.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use super::{PeakReport, Series, Unrecorded};
use crate::Launcher;

/// One `memline run`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Run {
    /// The name of the machine.
    #[prost(string, tag = "1")]
    pub host: String,
    /// The process of `memline run`.
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    /// The program and its arguments.
    #[prost(bytes = "vec", repeated, tag = "3")]
    pub command: Vec<Vec<u8>>,
    /// The start of the program.
    #[prost(message, optional, tag = "4")]
    pub launch: Option<Launch>,
    /// How the program and its orphaned descendants ended.
    #[prost(message, repeated, tag = "5")]
    pub reaped: Vec<Reaped>,
    /// Processes that began a live file and could not fill it in.
    #[prost(uint32, repeated, tag = "6")]
    pub init_failed_pids: Vec<u32>,
    /// The image files that the profile must have.
    #[prost(string, repeated, tag = "7")]
    pub image_files: Vec<String>,
    /// Whether every live file has been taken into the profile.
    #[prost(bool, tag = "8")]
    pub finished: bool,
    /// Whether names were left to `memline symbolize`.
    #[prost(bool, tag = "9")]
    pub no_symbols: bool,
    /// What was sampled of the run as a whole.
    #[prost(message, required, tag = "10")]
    pub machine: Machine,
    /// The run's place in a job.
    #[prost(message, optional, tag = "11")]
    pub rank: Option<Rank>,
    /// The kernel's id for this boot of the machine. Hosts that share a kernel have the same.
    #[prost(string, tag = "12")]
    pub boot_id: String,
    /// While it is unfinished: the time, in seconds since 1970, by which it will have been stored again.
    #[prost(uint64, tag = "13")]
    pub due_seconds: u64,
    /// Whether it is known to have died unfinished, leaving only its checkpoints. A reader works this out.
    #[prost(bool, tag = "14")]
    pub died: bool,
    /// The run's pid namespace, which its images state too. Ranks in containers may have the same process numbers.
    #[prost(uint64, tag = "15")]
    pub pid_namespace: u64,
    /// How many of its stored images exited normally with no leak scan. Profiles from before there was a scan have none.
    #[prost(uint64, optional, tag = "16")]
    pub skipped_leak_scans: Option<u64>,
    /// How it came to the program, if it is a `memline attach`. Its `launch` is then that moment.
    #[prost(message, optional, tag = "17")]
    pub attachment: Option<Attachment>,
    /// In a snapshot, when that was taken, on the machine's monotonic clock.
    #[prost(uint64, optional, tag = "18")]
    pub snapshot_ns: Option<u64>,
}

/// What `memline attach` found.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Attachment {
    /// The pid namespace in which the number of [`Run::launch`] has its meaning.
    #[prost(uint64, tag = "1")]
    pub pid_namespace: u64,
    /// Why the recorder could not be put into the process, which was then only watched through `/proc`.
    #[prost(string, optional, tag = "2")]
    pub obstacle: Option<String>,
    /// When it began to leave. A program that was being started then has not recorded.
    #[prost(uint64, optional, tag = "3")]
    pub leaving_ns: Option<u64>,
}

/// A process's place in a job.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Rank {
    /// The launcher that gave the rank.
    #[prost(enumeration = "Launcher", tag = "1")]
    pub launcher: i32,
    /// The rank's number, from 0.
    #[prost(uint32, tag = "2")]
    pub number: u32,
    /// How many ranks the job has, if the launcher says.
    #[prost(uint32, optional, tag = "3")]
    pub count: Option<u32>,
}

/// What was sampled of a run as a whole.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Machine {
    /// For each kind, the most that the processes were seen to hold together. In a job they are those of all
    /// the ranks on the machine, for as long as this run was the one to watch them.
    #[prost(uint64, repeated, tag = "1")]
    pub joint_peak_bytes: Vec<u64>,
    /// The memory cgroup of `memline run`.
    #[prost(message, optional, tag = "2")]
    pub cgroup: Option<Cgroup>,
    /// The program's shared pool, where one summary serves the whole run.
    #[prost(message, required, tag = "3")]
    pub pool: Series,
    /// Why a sample of a pool was first dropped.
    #[prost(string, optional, tag = "4")]
    pub pool_problem: Option<String>,
    /// The most that the processes of `joint_peak_bytes` were seen to have resident together, with each page counted once.
    #[prost(uint64, tag = "5")]
    pub joint_rss_bytes: u64,
    /// The file in which the cgroup counts its OOM kills.
    #[prost(bytes = "vec", tag = "6")]
    pub cgroup_events_path: Vec<u8>,
    /// The programs that were sampled with no recorder in them, in the order in which they were found.
    #[prost(btree_map = "uint32, message", tag = "7")]
    pub unrecorded: BTreeMap<u32, Unrecorded>,
    /// The peaks of the program and of its orphaned descendants.
    #[prost(message, repeated, tag = "8")]
    pub peak_reports: Vec<PeakReport>,
    /// The high-water mark of `memline run` as it started the program, whose own mark begins no higher.
    #[prost(uint64, tag = "9")]
    pub launcher_high_water_bytes: u64,
    /// How much of files and shared memory the processes of `joint_peak_bytes` were ever seen to map.
    #[prost(message, optional, tag = "10")]
    pub shareable: Option<Shareable>,
    /// How much of files and shared memory each process was seen to map, by [`Machine::image_key`].
    #[prost(btree_map = "string, message", tag = "11")]
    pub shareable_by_image: BTreeMap<String, Shareable>,
}

impl Machine {
    /// What [`Machine::shareable_by_image`] knows an image by.
    pub fn image_key(started_ns: u64, pid: u32) -> String {
        format!("{started_ns}-{pid}")
    }
}

/// The size of the parts of files and shared memory that were mapped. Each part counts once.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Shareable {
    /// The size of the parts in any mapping that can be accessed.
    #[prost(uint64, tag = "1")]
    pub any_bytes: u64,
    /// The size of the parts in the programs' own mappings that are shared or read-only.
    #[prost(uint64, tag = "2")]
    pub mapped_bytes: u64,
}

/// A memory cgroup during a run.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Cgroup {
    /// The lowest limit on the cgroup or its ancestors.
    #[prost(uint64, optional, tag = "1")]
    pub limit_bytes: Option<u64>,
    /// The most that the cgroup was charged.
    #[prost(uint64, optional, tag = "2")]
    pub peak_bytes: Option<u64>,
    /// How many of its processes the OOM killer ended.
    #[prost(uint64, optional, tag = "3")]
    pub oom_kills: Option<u64>,
    /// How many of its processes the OOM killer had ended before the run.
    #[prost(uint64, tag = "4")]
    pub earlier_oom_kills: u64,
    /// The inode of the cgroup's directory, which tells it from the machine's other cgroups.
    #[prost(uint64, tag = "5")]
    pub id: u64,
    /// If it was near its limit when last seen: what it was charged then, without the page cache.
    #[prost(uint64, optional, tag = "6")]
    pub pressing_bytes: Option<u64>,
    /// If it has been near its limit: how much of its charge was this run's recorders and `memline run`, when that
    /// was last measured before any OOM kill.
    #[prost(uint64, optional, tag = "7")]
    pub memline_bytes: Option<u64>,
    /// The part of that which the recorders could still have given back.
    #[prost(uint64, tag = "8")]
    pub releasable_bytes: u64,
}

impl Cgroup {
    /// The count of OOM kills in the text of `memory.events` or `memory.oom_control`.
    pub fn oom_kills_in(events: &str) -> Option<u64> {
        events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    }
}

impl Run {
    /// The run that this process makes of `command`.
    pub fn here(command: Vec<Vec<u8>>) -> Self {
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Self {
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            pid: std::process::id(),
            command,
            pid_namespace: std::fs::metadata("/proc/self/ns/pid").map_or(0, |status| status.ino()),
            boot_id: boot_id.trim().to_owned(),
            ..Self::default()
        }
    }
}

/// A process was about to start a program.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Launch {
    /// The process that runs the program.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    /// A time before the program began, on the machine's monotonic clock.
    #[prost(uint64, tag = "2")]
    pub at_ns: u64,
    /// The program's file.
    #[prost(bytes = "vec", tag = "3")]
    pub path: Vec<u8>,
    /// The number of a [`PreloadBlocker`](crate::PreloadBlocker), or 0.
    #[prost(uint32, tag = "4")]
    pub blocker: u32,
}

/// A parent learned how a child ended.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Reaped {
    /// The child, or 0 for the shell of `system` or `popen`.
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    /// A time after the child ended.
    #[prost(uint64, tag = "2")]
    pub at_ns: u64,
    /// The status, as `waitpid` gives it.
    #[prost(int32, tag = "3")]
    pub status: i32,
}
