//! Finds and samples the processes of a run that have no recorder in them, such as static programs.
//!
//! A process is part of the run if its parent is. `memline run` adopts orphans, so that chain never breaks. Numbers
//! here are those of `/proc`, which may belong to an outer pid namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use memline_layout::Header;
use memline_profile::{Observations, Resident, Sample, Unrecorded};
use rustc_hash::FxHashSet;

use crate::now_ns;
use crate::pace::Pace;
use crate::process::{self, Stat, sizes_of};

/// A process's pid namespace, and its number there.
pub(crate) type Identity = (u64, u32);

/// A process of the run.
struct Descendant {
    identity: Identity,
    parent: Option<Identity>,
    start_ticks: u64,
    /// The key of its program in `Machine::unrecorded`, and where that has its code and stack.
    program: Option<(u32, [u64; 3])>,
}

/// The processes of a run, as `/proc` lists them.
pub(crate) struct Descendants {
    /// The number of `memline run`, if `/proc` lists it.
    root: Option<u32>,
    root_identity: Option<Identity>,
    /// The program, by its number in our namespace.
    program_pid: u32,
    members: BTreeMap<u32, Descendant>,
    strangers: FxHashSet<u32>,
    /// The end of `/proc/loadavg`, which has the newest process's number, at the last search.
    newest: Option<String>,
    pace: Pace,
    next_key: u32,
}

fn listed() -> FxHashSet<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The identity of process `pid`. One that we may not examine is taken to be in its `parent`'s namespace.
fn identify(pid: u32, parent: Option<Identity>) -> Option<Identity> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let numbers = status.lines().find_map(|line| line.strip_prefix("NSpid:")).unwrap_or_default();
    let namespace = fs::metadata(format!("/proc/{pid}/ns/pid")).map(|status| status.ino()).ok();
    let own_number = numbers.split_whitespace().last().map_or(Some(pid), |number| number.parse().ok())?;
    Some((namespace.or(parent.map(|(namespace, _)| namespace))?, own_number))
}

/// Whether process `pid` runs memline itself.
fn is_memline(pid: u32) -> bool {
    let file = |path: &str| fs::metadata(path).map(|status| (status.dev(), status.ino())).ok();
    file(&format!("/proc/{pid}/exe")).is_some_and(|its| Some(its) == file("/proc/self/exe"))
}

fn executable(pid: u32) -> Vec<u8> {
    let name = || fs::read(format!("/proc/{pid}/comm")).unwrap_or_default().trim_ascii_end().to_vec();
    fs::read_link(format!("/proc/{pid}/exe")).map_or_else(|_| name(), |path| path.into_os_string().into_vec())
}

impl Descendants {
    /// None yet. Whatever is running now is not part of the run.
    pub(crate) fn new() -> Self {
        let root = process::own_number();
        Self {
            root,
            root_identity: root.and_then(|root| identify(root, None)),
            program_pid: 0,
            members: BTreeMap::new(),
            strangers: listed(),
            newest: None,
            pace: Pace::new(Duration::ZERO, 50),
            next_key: 0,
        }
    }

    /// Notes the number of the program that has been started.
    pub(crate) fn begin(&mut self, program_pid: u32) {
        self.program_pid = program_pid;
    }

    /// The number in `/proc` of the process whose live file has `header`, if it is among these.
    pub(crate) fn find(&self, header: &Header) -> Option<u32> {
        let maps_the_file = |pid: u32| {
            let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
            String::from_utf8_lossy(&maps).contains(&format!("/{}-{}", header.pid, header.started_ns))
        };
        let namesakes = self.members.iter().filter(|(_, member)| u64::from(member.identity.1) == header.pid);
        namesakes.map(|(&pid, _)| pid).find(|&pid| maps_the_file(pid))
    }

    /// Samples each process that is not among the `recorded`. One that has no `/proc` gives its namespace as 0.
    pub(crate) fn sample(&mut self, recorded: &BTreeSet<Identity>, observations: &Observations) {
        let newest = fs::read_to_string("/proc/loadavg").ok();
        let newest = newest.and_then(|text| Some(text.rsplit_once(' ')?.1.to_owned()));
        if (newest.is_none() || newest != self.newest)
            && let Some(listed) = self.pace.when_due(listed)
        {
            self.newest = newest;
            self.admit(listed, observations);
        }
        self.members.retain(|&pid, member| {
            let is_recorded = |(namespace, pid): Identity| {
                recorded.contains(&(namespace, pid)) || recorded.contains(&(0, pid))
            };
            if is_recorded(member.identity) {
                member.hand_over(pid, observations);
                return true;
            }
            let is_parent_recorded = member.parent.is_some_and(is_recorded);
            let is_running =
                member.sample(pid, is_parent_recorded, &mut self.next_key, observations).is_some();
            if !is_running {
                member.close(observations);
            }
            is_running
        });
    }

    /// Sorts the new ones among the `listed` into members and strangers.
    fn admit(&mut self, listed: FxHashSet<u32>, observations: &Observations) {
        self.strangers.retain(|pid| listed.contains(pid));
        let is_new = |pid: &u32| !self.strangers.contains(pid) && !self.members.contains_key(pid);
        let mut waiting: Vec<_> =
            listed.into_iter().filter(is_new).filter_map(|pid| Some((pid, Stat::of(pid)?))).collect();
        waiting.sort_unstable_by_key(|&(pid, stat)| (stat.start_ticks, pid));
        for (pid, stat) in waiting {
            let is_child = Some(stat.parent_pid) == self.root;
            let parent = self.members.get(&stat.parent_pid);
            if let Some((key, _)) = parent.and_then(|parent| parent.program) {
                change(observations, key, |program| program.has_children = true);
            }
            let parent = if is_child { self.root_identity } else { parent.map(|parent| parent.identity) };
            match parent.and_then(|_| identify(pid, parent)) {
                Some(identity) if !(is_child && identity.1 != self.program_pid && is_memline(pid)) => {
                    let start_ticks = stat.start_ticks;
                    self.members.insert(pid, Descendant { identity, parent, start_ticks, program: None });
                }
                // If its parent has ended meanwhile, it will have another by the next search.
                None if Stat::of(pid).is_some_and(|now| now.parent_pid != stat.parent_pid) => {
                    self.newest = None
                }
                _ => _ = self.strangers.insert(pid),
            }
        }
    }
}

fn change(observations: &Observations, key: u32, work: impl FnOnce(&mut Unrecorded)) {
    observations.of_machine(|machine| machine.unrecorded.get_mut(&key).map(work));
}

impl Descendant {
    /// Stops sampling a process that now has a live file, and drops the samples if they were of the same program.
    fn hand_over(&mut self, pid: u32, observations: &Observations) {
        let Some((key, layout)) = self.program else { return };
        self.close(observations);
        if Stat::of(pid).is_some_and(|stat| stat.layout == layout) {
            observations.of_machine(|machine| machine.unrecorded.remove(&key));
        }
    }

    fn close(&mut self, observations: &Observations) {
        if let Some((key, _)) = self.program.take() {
            change(observations, key, |program| program.gone_ns = Some(now_ns()));
        }
    }

    /// Samples it, unless it is gone.
    fn sample(
        &mut self,
        pid: u32,
        is_parent_recorded: bool,
        next_key: &mut u32,
        observations: &Observations,
    ) -> Option<()> {
        let stat = || Stat::of(pid).filter(|stat| stat.start_ticks == self.start_ticks);
        let (before, at_ns, sizes, after) = (stat()?, now_ns(), sizes_of(pid), stat()?);
        let Some((sizes, _)) = sizes else {
            self.close(observations);
            return Some(());
        };
        // A child that has only been forked shows its parent's memory, and the recorder in it.
        if (is_parent_recorded && !before.has_execed) || before.layout != after.layout {
            return Some(());
        }
        let key = match self.program {
            Some((key, layout)) if layout == after.layout => key,
            _ => {
                self.close(observations);
                let (key, (pid_namespace, own_pid)) =
                    (std::mem::replace(next_key, *next_key + 1), self.identity);
                let parent = self.parent.filter(|&(namespace, _)| namespace == pid_namespace);
                let program = Unrecorded {
                    pid: own_pid,
                    pid_namespace,
                    parent_pid: parent.map_or(0, |(_, pid)| pid),
                    executable: executable(pid),
                    first_ns: at_ns,
                    observed: observations.blank(at_ns),
                    ..Unrecorded::default()
                };
                observations.of_machine(|machine| machine.unrecorded.insert(key, program));
                self.program = Some((key, after.layout));
                key
            }
        };
        let resident = Resident { faults: Some(after.faults), ..process::resident(&sizes) };
        change(observations, key, |Unrecorded { last_ns, has_children, observed, .. }| {
            (*last_ns, *has_children) = (at_ns, *has_children || after.has_reaped);
            observed.rss.evades_high_water |=
                process::was_cleared(observed.rss.high_water_bytes, sizes.high_water_bytes);
            observed.add(&Sample { at_ns, gauges: Default::default(), resident: Some(resident) });
        });
        Some(())
    }
}
