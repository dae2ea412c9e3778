//! Follows a cgroup's usage, and how fast it nears a limit.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use memline_profile::Cgroup;

use super::MIN_GROWING_PAUSE;
use super::checkpoint_trigger::CheckpointTrigger;
use super::files::{self, Hierarchy, Limit};
use super::give_way::Pressure;
use crate::pace::Pace;

/// A speed of growth that is not kept up counts for half after this long.
const GROWTH_HALF_LIFE: Duration = Duration::from_millis(150);

/// The kernel's figures for a cgroup.
pub(super) struct Usage {
    pub(super) hierarchy: Hierarchy,
    limits: Vec<Limit>,
    /// The cgroup that had the lowest limit at the start, which may be an ancestor. The peak is that of its usage.
    limiter: PathBuf,
    first_peak_bytes: Option<u64>,
    /// How much could be swapped out when the limits were last read.
    swap_room_bytes: u64,
    pub(super) figures: Cgroup,
    checkpoint_trigger: CheckpointTrigger,
    /// For the figures that seldom change.
    pace: Pace,
    /// The last pressure, when it was read, and whether it was without the caches.
    last: Option<(Pressure, Instant, bool)>,
}

impl Usage {
    pub(super) fn new(hierarchy: Hierarchy) -> Option<Self> {
        let limits = hierarchy.limits();
        let limiter = limits.first().map_or(&hierarchy.folder, |limit| &limit.folder).clone();
        let id = std::fs::metadata(&hierarchy.folder).ok()?.ino();
        Some(Self {
            figures: Cgroup {
                id,
                earlier_oom_kills: hierarchy.oom_kills().unwrap_or(0),
                ..Cgroup::default()
            },
            first_peak_bytes: hierarchy.peak_bytes(&limiter),
            hierarchy,
            limits,
            limiter,
            swap_room_bytes: 0,
            checkpoint_trigger: CheckpointTrigger::default(),
            pace: Pace::new(Duration::from_secs(1), 100),
            last: None,
        })
    }

    /// The OOM kills since the start of the run.
    pub(super) fn kills(&self) -> Option<u64> {
        self.hierarchy.oom_kills().map(|kills| kills.saturating_sub(self.figures.earlier_oom_kills))
    }

    /// Updates the figures, all of them if this is the `last` time. Returns the pressure on the limit that has the least
    /// room, and whether a checkpoint is due.
    pub(super) fn read(&mut self, last: bool) -> (Option<Pressure>, bool) {
        let (is_routine_due, kills_before) =
            (self.pace.when_due(|| ()).is_some() || last, self.figures.oom_kills);
        if is_routine_due {
            self.limits = self.hierarchy.limits();
            self.figures.limit_bytes = self.limits.first().map(|limit| limit.bytes);
            if !self.limits.is_empty() {
                self.swap_room_bytes = self.hierarchy.swap_room_bytes(files::free_swap_bytes());
            }
        }
        let usage_bytes = self.hierarchy.usage_bytes(&self.limiter);
        self.figures.peak_bytes = self.figures.peak_bytes.max(usage_bytes);
        let rooms = self.limits.iter().filter_map(|limit| {
            let usage = if limit.folder == self.limiter {
                usage_bytes
            } else {
                self.hierarchy.usage_bytes(&limit.folder)
            };
            Some(self.room_under(limit, usage?))
        });
        let tightest = rooms.min_by_key(|(pressure, _)| pressure.room_bytes);
        let near = tightest
            .map(|(pressure, _)| pressure)
            .filter(|it| CheckpointTrigger::is_near(it.room_bytes, it.limit_bytes));
        let was_near = self.figures.pressing_bytes.is_some();
        self.figures.pressing_bytes = near.map(|near| near.limit_bytes - near.room_bytes);
        if is_routine_due || was_near || near.is_some() {
            // The kernel's peak is exact, but it belongs to this run only if it has risen.
            let risen_peak =
                self.hierarchy.peak_bytes(&self.limiter).filter(|&peak| Some(peak) > self.first_peak_bytes);
            self.figures.peak_bytes = self.figures.peak_bytes.max(risen_peak);
            self.figures.oom_kills = self.kills().or(kills_before);
        }
        let was_killed = self.figures.oom_kills > kills_before.max(Some(0));
        let wants_checkpoint =
            self.checkpoint_trigger.fires(near.map(|near| near.room_bytes), Instant::now()) || was_killed;
        let pressure = tightest.map(|(pressure, is_net)| self.with_growth(pressure, is_net));
        (
            pressure
                .map(|it| Pressure { room_bytes: it.room_bytes.saturating_add(self.swap_room_bytes), ..it }),
            wants_checkpoint,
        )
    }

    /// The room under `limit` at this usage, and whether the caches have been counted as room. To read them takes longer,
    /// and is needless while there is much room anyway.
    fn room_under(&self, limit: &Limit, usage_bytes: u64) -> (Pressure, bool) {
        let is_net = usage_bytes > limit.bytes / 8;
        let cache_bytes = if is_net { self.hierarchy.cache_bytes(&limit.folder) } else { 0 };
        let room_bytes = limit.bytes.saturating_sub(usage_bytes.saturating_sub(cache_bytes));
        (Pressure { limit_bytes: limit.bytes, room_bytes, bytes_per_second: 0 }, is_net)
    }

    /// `pressure` with the speed at which its room has been shrinking.
    fn with_growth(&mut self, mut pressure: Pressure, is_net: bool) -> Pressure {
        let now = Instant::now();
        if let Some((earlier, then, was_net)) = self.last {
            let elapsed = (now - then).max(MIN_GROWING_PAUSE);
            let is_comparable = (earlier.limit_bytes, was_net) == (pressure.limit_bytes, is_net);
            let grown_bytes =
                if is_comparable { earlier.room_bytes.saturating_sub(pressure.room_bytes) } else { 0 };
            let remembered =
                earlier.bytes_per_second as f64 / elapsed.div_duration_f64(GROWTH_HALF_LIFE).exp2();
            pressure.bytes_per_second = remembered.max(grown_bytes as f64 / elapsed.as_secs_f64()) as u64;
        }
        self.last = Some((pressure, now, is_net));
        pressure
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    fn locate(memberships: &str, mounts: &str) -> Option<Usage> {
        Usage::new(Hierarchy::locate(memberships, mounts)?)
    }

    fn write(root: &Path, files: &[(&str, &str)]) {
        for (name, text) in files {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), format!("{text}\n")).unwrap();
        }
    }

    fn last_figures(watch: &mut Usage) -> [Option<u64>; 3] {
        watch.read(true);
        let cgroup = watch.figures;
        [cgroup.limit_bytes, cgroup.peak_bytes, cgroup.oom_kills]
    }

    #[test]
    fn a_full_page_cache_is_no_alarm_and_a_full_heap_or_a_kill_is() {
        let root = tempfile::tempdir().unwrap();
        let stat = |cache| format!("anon 5\ninactive_file {cache}\nactive_file 100");
        write(
            root.path(),
            &[("memory.max", "1000"), ("memory.current", "990"), ("memory.events", "oom_kill 4")],
        );
        let mounts = format!("30 25 0:26 / {} rw - cgroup2 cgroup2 rw", root.path().display());
        let mut watch = locate("0::/\n", &mounts).unwrap();
        let mut after = |name, text: &str| {
            write(root.path(), &[(name, text)]);
            let (_, is_urgent) = watch.read(false);
            (watch.figures.pressing_bytes, is_urgent)
        };
        assert_eq!(after("memory.stat", &stat(400)), (None, false));
        assert_eq!(after("memory.stat", &stat(40)), (Some(850), true));
        assert_eq!(after("memory.stat", &stat(30)), (Some(860), false));
        assert_eq!(after("memory.events", "oom_kill 5"), (Some(860), true));
    }

    #[test]
    fn version_2_has_the_lowest_limit_of_its_ancestors_and_only_this_runs_kills() {
        let root = tempfile::tempdir().unwrap();
        let events = |kills| format!("low 0\nhigh 0\nmax 40\noom 9\noom_kill {kills}\noom_group_kill 0");
        write(
            root.path(),
            &[
                ("job/memory.max", "5000"),
                ("job/memory.peak", "300"),
                ("job/step/memory.max", "max"),
                ("job/step/task/cgroup.procs", "1"),
            ],
        );
        write(
            &root.path().join("job/step"),
            &[("memory.current", "100"), ("memory.peak", "200"), ("memory.events", &events(2))],
        );
        let mounts = format!(
            "25 1 0:22 / /sys rw - sysfs sysfs rw\n30 25 0:26 / {} rw shared:4 - cgroup2 cgroup2 rw",
            root.path().display()
        );
        let mut watch = locate("0::/job/step/task\n", &mounts).unwrap();
        write(root.path(), &[("job/memory.peak", "5000"), ("job/step/memory.events", &events(3))]);
        assert_eq!(last_figures(&mut watch), [Some(5000), Some(5000), Some(1)]);
    }

    #[test]
    fn the_room_is_that_of_the_fullest_ancestor_and_tmpfs_is_no_cache() {
        let root = tempfile::tempdir().unwrap();
        let stat = "file 900\nshmem 600\ninactive_file 200\nactive_file 100\nslab_reclaimable 50";
        write(root.path(), &[("memory.max", "5000"), ("memory.current", "4990"), ("memory.stat", stat)]);
        write(root.path(), &[("job/memory.max", "1000"), ("job/memory.current", "100")]);
        let mounts = format!("30 25 0:26 / {} rw - cgroup2 cgroup2 rw", root.path().display());
        write(root.path(), &[("memory.swap.max", "0"), ("memory.swap.current", "0")]);
        let mut usage = locate("0::/job\n", &mounts).unwrap();
        let pressure = usage.read(false).0.unwrap();
        assert_eq!((pressure.limit_bytes, pressure.room_bytes), (5000, 10 + 350));
        write(root.path(), &[("memory.swap.max", "700"), ("memory.swap.current", "300")]);
        assert_eq!([0, 100, 9000].map(|free| usage.hierarchy.swap_room_bytes(free)), [0, 100, 400]);
    }

    #[test]
    fn version_1_in_a_container_does_not_claim_an_earlier_peak() {
        let root = tempfile::tempdir().unwrap();
        let control = "oom_kill_disable 0\nunder_oom 0\noom_kill 0";
        write(
            root.path(),
            &[("memory.limit_in_bytes", "9223372036854771712"), ("memory.oom_control", control)],
        );
        write(root.path(), &[("memory.usage_in_bytes", "300"), ("memory.max_usage_in_bytes", "9000")]);
        let mounts = format!(
            "29 25 0:25 / /none rw - cgroup2 cgroup2 rw\n30 25 0:26 /docker/a {} ro - cgroup cgroup rw,memory",
            root.path().display()
        );
        let mut watch = locate("5:cpu,cpuacct:/\n4:memory:/docker/a\n0::/\n", &mounts).unwrap();
        watch.read(false);
        write(root.path(), &[("memory.usage_in_bytes", "100")]);
        assert_eq!(last_figures(&mut watch), [None, Some(300), Some(0)]);
    }
}
