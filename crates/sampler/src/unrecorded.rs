//! Finds and samples the processes of a run that have no recorder in them, such as static programs.
//!
//! A process is part of the run if its parent is. `memline run` adopts orphans, so that chain never breaks. Numbers
//! here are those of `/proc`, which may belong to an outer pid namespace.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use memline_layout::Header;
use memline_process::status::Sizes;
use memline_profile::{Observations, OwnedLedger, Resident, Sample, Unrecorded, pid_namespace};
use rustc_hash::FxHashSet;

use crate::activity::{Activity, CpuClock, REFRESH_NS};
use crate::cadence::differs;
use crate::clock::now_ns;
use crate::pace::Pace;
use crate::process::{self, Stat, listed_pids, read_short, sizes_of};
use crate::tick::{Changes, Tick};

/// If no more numbers than this have been handed out since the last search, each is tried and `/proc` is not listed.
const MAX_TRIED_PIDS: u32 = 64;

/// A process's pid namespace, and its number there.
pub(crate) type Identity = (u64, u32);

/// A process of the run.
struct Descendant {
    identity: Identity,
    parent: Option<Identity>,
    start_ticks: u64,
    /// The key of its program in `Machine::unrecorded`, and where that has its code and stack.
    program: Option<(u32, [u64; 3])>,
    activity: Activity,
    /// When its program was last read, and its sizes then.
    reading: Option<(u64, Sizes)>,
}

/// The processes of a run, as `/proc` lists them.
pub(crate) struct Descendants {
    /// The number of `memline run`, if `/proc` lists it.
    root: Option<u32>,
    root_identity: Option<Identity>,
    /// The program, by its number in our namespace.
    program_pid: u32,
    members: BTreeMap<u32, Descendant>,
    /// The processes that have a live file. One that has no `/proc` gives its namespace as 0.
    recorded: FxHashSet<Identity>,
    strangers: FxHashSet<u32>,
    /// The newest process's number at the last search. Without it, the next search lists `/proc`.
    newest: Option<u32>,
    pace: Pace,
    next_key: u32,
    /// The process that was running before the run, and the pace of its ledgers for as long as it has no recorder.
    adopted: Option<(u32, Pace)>,
}

/// The number that was last given to a process or a thread, in this process's pid namespace.
fn newest_pid() -> Option<u32> {
    str::from_utf8(&read_short("/proc/loadavg")?).ok()?.split_ascii_whitespace().last()?.parse().ok()
}

/// The identity of process `pid`. One that we may not examine is taken to be in its `parent`'s namespace.
fn identify(pid: u32, parent: Option<Identity>) -> Option<Identity> {
    let own_number = pid_namespace::numbers_of(pid).ok()?.last().copied().unwrap_or(pid);
    Some((pid_namespace::of(pid).ok().or(parent.map(|(namespace, _)| namespace))?, own_number))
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
            recorded: FxHashSet::default(),
            strangers: listed_pids().collect(),
            newest: None,
            pace: Pace::new(Duration::ZERO, 50),
            next_key: 0,
            adopted: None,
        }
    }

    /// Notes the number of the program that has been started.
    pub(crate) fn begin(&mut self, program_pid: u32) {
        self.program_pid = program_pid;
    }

    /// Takes in process `pid`, which is running already and is no child of ours.
    pub(crate) fn adopt(&mut self, pid: u32) {
        self.adopted = Some((pid, Pace::new(Duration::from_secs(1), 200)));
        let Some((identity, stat)) = identify(pid, self.root_identity).zip(Stat::of(pid)) else { return };
        let (start_ticks, (parent, program, activity, reading)) = (stat.start_ticks, Default::default());
        self.members.insert(pid, Descendant { identity, parent, start_ticks, program, activity, reading });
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

    /// Notes which processes have a live file, and so are sampled through that.
    pub(crate) fn leave_out(&mut self, recorded: impl Iterator<Item = Identity>) {
        self.recorded = recorded.collect();
    }

    /// Samples each process that has no live file, and adds what is new to `changes`.
    pub(crate) fn sample(&mut self, tick: Tick, observations: &Observations, changes: &mut Changes) {
        let known = (self.members.len(), self.next_key);
        self.search(observations);
        let found_count = self.members.len();
        self.members.retain(|&pid, member| {
            let is_recorded = |(namespace, pid): Identity| {
                self.recorded.contains(&(namespace, pid)) || self.recorded.contains(&(0, pid))
            };
            if is_recorded(member.identity) {
                member.hand_over(pid, observations);
                return true;
            }
            if member.repeat_if_asleep(pid, tick, observations) {
                return true;
            }
            let earlier = member.reading.take().map(|(_, sizes)| sizes);
            let is_parent_recorded = member.parent.is_some_and(is_recorded);
            let is_running = member.read(pid, is_parent_recorded, &mut self.next_key, observations);
            if !is_running {
                member.close(observations);
            }
            let [before, now] =
                [earlier, member.reading.map(|(_, sizes)| sizes)].map(Option::unwrap_or_default);
            changes.of_memory |= differs(before.rss_bytes, now.rss_bytes, now.rss_bytes)
                || differs(before.high_water_bytes, now.high_water_bytes, now.rss_bytes);
            if let Some(((key, _), earlier)) = member.program.zip(earlier) {
                change(observations, key, |it| {
                    it.observed.rss.series.repeat(earlier.rss_bytes, tick.intervals - 1)
                });
            }
            is_running
        });
        changes.of_processes |= (found_count, self.next_key) != known;
        if let Some((pid, pace)) = &mut self.adopted
            && let Some((key, _)) = self.members.get(pid).and_then(|member| member.program)
            && let Some(mut ledger) = pace.when_due(|| crate::ledger::without_recorder(*pid)).flatten()
        {
            change(observations, key, |Unrecorded { observed, .. }| {
                ledger.at_ns = ledger.at_ns.saturating_sub(observed.timeline.origin_ns);
                observed.add_ledger(OwnedLedger { ledger, ..OwnedLedger::default() });
            });
        }
    }

    /// Looks for new members, if any process has been made since the last search.
    fn search(&mut self, observations: &Observations) {
        let newest = newest_pid();
        if newest.is_some() && newest == self.newest {
            return;
        }
        let is_few =
            |&(last, newest): &(u32, u32)| newest.checked_sub(last).is_some_and(|new| new <= MAX_TRIED_PIDS);
        let few = self.newest.zip(newest).filter(is_few).filter(|_| pid_namespace::is_proc_ours());
        let new = self.pace.when_due(|| {
            let pids: Vec<_> = match few {
                // The last may not have been visible yet. `/proc` also answers for a thread's number, which has no clock.
                Some((last, newest)) => {
                    (last + 1..=newest).for_each(|pid| _ = self.strangers.remove(&pid));
                    (last..=newest).filter(|&pid| CpuClock::of(pid).is_some()).collect()
                }
                None => {
                    let listed: FxHashSet<_> = listed_pids().collect();
                    self.strangers.retain(|pid| listed.contains(pid));
                    listed.into_iter().collect()
                }
            };
            let is_new = |pid: &u32| !self.strangers.contains(pid) && !self.members.contains_key(pid);
            pids.into_iter().filter(is_new).filter_map(|pid| Some((pid, Stat::of(pid)?))).collect()
        });
        if let Some(new) = new {
            self.newest = newest;
            self.admit(new, observations);
        }
    }

    /// Sorts the `waiting` processes into members and strangers.
    fn admit(&mut self, mut waiting: Vec<(u32, Stat)>, observations: &Observations) {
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
                    let (start_ticks, (program, activity, reading)) = (stat.start_ticks, Default::default());
                    self.members.insert(
                        pid,
                        Descendant { identity, parent, start_ticks, program, activity, reading },
                    );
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
        self.reading = None;
        if let Some((key, _)) = self.program.take() {
            change(observations, key, |program| program.gone_ns = Some(now_ns()));
        }
    }

    /// Repeats its last sample if it has not run since, and says whether that was so.
    fn repeat_if_asleep(&mut self, pid: u32, tick: Tick, observations: &Observations) -> bool {
        let asleep_until = self.activity.asleep_until(Some(pid), tick.now_ns);
        let reading = self.reading.filter(|&(read_ns, _)| tick.now_ns < read_ns + REFRESH_NS);
        let (Some(until_ns), Some((_, sizes)), Some((key, _))) = (asleep_until, reading, self.program) else {
            return false;
        };
        change(observations, key, |Unrecorded { last_ns, observed, .. }| {
            *last_ns = until_ns.max(*last_ns);
            observed.repeat(until_ns, &Default::default(), Some(sizes.rss_bytes), tick.intervals);
        });
        true
    }

    /// Samples it, and says whether it still exists.
    fn read(
        &mut self,
        pid: u32,
        is_parent_recorded: bool,
        next_key: &mut u32,
        observations: &Observations,
    ) -> bool {
        let stat = || Stat::of(pid).filter(|stat| stat.start_ticks == self.start_ticks);
        let (Some(before), at_ns, sizes, Some(after)) = (stat(), now_ns(), sizes_of(pid), stat()) else {
            return false;
        };
        let Some((sizes, _)) = sizes else {
            self.close(observations);
            return true;
        };
        // A child that has only been forked shows its parent's memory, and the recorder in it.
        if (is_parent_recorded && !before.has_execed) || before.layout != after.layout {
            return true;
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
        self.reading = Some((at_ns, sizes));
        true
    }
}
