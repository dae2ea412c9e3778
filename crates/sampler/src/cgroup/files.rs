//! Finds this process's memory cgroup, and reads its files in either version.

use std::fs;
use std::path::{Path, PathBuf};

use memline_process::status;
use memline_profile::Cgroup;

use crate::process::read_short;

/// Version 1 shows no limit as a number near the largest.
const NO_LIMIT_BYTES: u64 = 1 << 62;

/// The names of one version's files.
struct Names {
    limit: &'static str,
    usage: &'static str,
    peak: &'static str,
    events: &'static str,
    /// The lines of `memory.stat` that count caches, which the kernel gives up before it kills. Pages of tmpfs are not
    /// among them.
    caches: &'static [&'static str],
    /// The file that counts the kernel's own memory, where `memory.stat` does not. Only its caches grow large.
    kernel_usage: Option<&'static str>,
    /// The limit and the usage of swap.
    swap: [&'static str; 2],
    /// Whether those two count memory as well as swap.
    swap_includes_memory: bool,
}

const VERSION_1: Names = Names {
    limit: "memory.limit_in_bytes",
    usage: "memory.usage_in_bytes",
    peak: "memory.max_usage_in_bytes",
    events: "memory.oom_control",
    caches: &["total_active_file ", "total_inactive_file "],
    kernel_usage: Some("memory.kmem.usage_in_bytes"),
    swap: ["memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes"],
    swap_includes_memory: true,
};
const VERSION_2: Names = Names {
    limit: "memory.max",
    usage: "memory.current",
    peak: "memory.peak",
    events: "memory.events",
    caches: &["active_file ", "inactive_file ", "slab_reclaimable "],
    kernel_usage: None,
    swap: ["memory.swap.max", "memory.swap.current"],
    swap_includes_memory: false,
};

/// A cgroup that has a limit. Limits are ordered from the lowest, and then from the outermost.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Limit {
    pub(super) bytes: u64,
    pub(super) folder: PathBuf,
}

/// A memory cgroup and its ancestors.
pub(super) struct Hierarchy {
    /// The cgroup that this process's memory is charged to.
    pub(super) folder: PathBuf,
    mount: PathBuf,
    names: &'static Names,
}

impl Hierarchy {
    /// The memory cgroup of process `pid`, or else of this one, if it is one that is mounted here.
    pub(super) fn find(pid: Option<u32>) -> Option<Self> {
        let process = pid.map_or("self".into(), |pid| pid.to_string());
        let text = |path: &str| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).ok();
        Self::locate(&text(&format!("/proc/{process}/cgroup"))?, &text("/proc/self/mountinfo")?)
    }

    /// The memory cgroup of a process, given the texts of its `cgroup` and its `mountinfo`.
    pub(super) fn locate(memberships: &str, mounts: &str) -> Option<Self> {
        let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
        let memberships = || memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        // A controller that version 1 has is not in version 2.
        let old = memberships().find(|&(controllers, _)| has_memory(controllers));
        let (_, path) = old.or_else(|| memberships().find(|(controllers, _)| controllers.is_empty()))?;
        let (mount, mut folder) = mounts.lines().find_map(|line| {
            let (mount, file_system) = line.split_once(" - ")?;
            let is_wanted = match file_system.split(' ').collect::<Vec<_>>()[..] {
                ["cgroup", _, options] => old.is_some() && has_memory(options),
                ["cgroup2", ..] => old.is_none(),
                _ => false,
            };
            // In a container only a part of the tree is mounted.
            let [root, point] = [3, 4].map(|field| {
                mount.split(' ').nth(field).map(|path| PathBuf::from(path.replace("\\040", " ")))
            });
            let below = Path::new(path).strip_prefix(root?).ok().filter(|_| is_wanted)?;
            point.map(|point| (point.clone(), point.join(below)))
        })?;
        let names = if old.is_some() { &VERSION_1 } else { &VERSION_2 };
        // Where the controller is not enabled, memory is charged to the nearest ancestor that has it.
        while !folder.join(names.usage).exists() {
            if folder == mount || !folder.pop() {
                return None;
            }
        }
        Some(Self { folder, mount, names })
    }

    fn ancestors(&self) -> impl Iterator<Item = &Path> {
        self.folder.ancestors().take_while(|folder| folder.starts_with(&self.mount))
    }

    /// The limits on the cgroup and its ancestors, in order.
    pub(super) fn limits(&self) -> Vec<Limit> {
        let limit = |folder: &Path| {
            let bytes = number(folder, self.names.limit).filter(|&bytes| bytes < NO_LIMIT_BYTES)?;
            Some(Limit { bytes, folder: folder.to_owned() })
        };
        let mut limits: Vec<_> = self.ancestors().filter_map(limit).collect();
        limits.sort();
        limits
    }

    /// The file that counts OOM kills.
    pub(super) fn events_path(&self) -> PathBuf {
        self.folder.join(self.names.events)
    }

    /// How many of the cgroup's processes the OOM killer has ever ended.
    pub(super) fn oom_kills(&self) -> Option<u64> {
        Cgroup::oom_kills_in(&text(&self.events_path())?)
    }

    /// What the cgroup at `folder` is charged now.
    pub(super) fn usage_bytes(&self, folder: &Path) -> Option<u64> {
        number(folder, self.names.usage)
    }

    /// The most that the cgroup at `folder` was ever charged.
    pub(super) fn peak_bytes(&self, folder: &Path) -> Option<u64> {
        number(folder, self.names.peak)
    }

    /// How much of the charge of the cgroup at `folder` the kernel can reclaim without swap.
    pub(super) fn cache_bytes(&self, folder: &Path) -> u64 {
        let stat = text(&folder.join("memory.stat")).unwrap_or_default();
        let figure = |label| stat.lines().find_map(|line| line.strip_prefix(label)?.parse::<u64>().ok());
        let kernel_bytes = self.names.kernel_usage.and_then(|name| number(folder, name));
        self.names.caches.iter().copied().filter_map(figure).chain(kernel_bytes).sum()
    }

    /// How much more the cgroup may swap out, if the machine has `free_bytes` of swap.
    pub(super) fn swap_room_bytes(&self, free_bytes: u64) -> u64 {
        let room = |folder: &Path, [limit, usage]: [&str; 2]| {
            Some(number(folder, limit)?.saturating_sub(number(folder, usage)?))
        };
        let swap_room = |folder: &Path| {
            let in_memory = self.names.swap_includes_memory.then_some([self.names.limit, self.names.usage]);
            let in_memory = in_memory.and_then(|names| room(folder, names)).unwrap_or(0);
            let is_limited = number(folder, self.names.swap[0]).is_some_and(|bytes| bytes < NO_LIMIT_BYTES);
            room(folder, self.names.swap).filter(|_| is_limited).map(|bytes| bytes.saturating_sub(in_memory))
        };
        if free_bytes == 0 || number(&self.folder, "memory.swappiness") == Some(0) {
            return 0;
        }
        self.ancestors().filter_map(swap_room).fold(free_bytes, u64::min)
    }
}

/// The machine's free swap.
pub(super) fn free_swap_bytes() -> u64 {
    read_short("/proc/meminfo").and_then(|text| status::bytes(&text, "SwapFree:")).unwrap_or(0)
}

fn text(path: &Path) -> Option<String> {
    String::from_utf8(read_short(path)?).ok()
}

fn number(folder: &Path, name: &str) -> Option<u64> {
    text(&folder.join(name))?.trim().parse().ok()
}
