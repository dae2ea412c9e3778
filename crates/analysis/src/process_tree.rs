//! Pieces the process tree together: how each image ended, and which programs ran unseen.
//!
//! No one process knows this. Each image says what it launched and whom it reaped, and process numbers
//! are reused, so everything is matched by number and by time.

mod dismissal;

use std::collections::{BTreeMap, BTreeSet};

use memline_profile::{Launch, PreloadBlocker, Rank, Reaped, Run, Signalled};

use crate::findings::Findings;
use crate::text::text;
use crate::{Ending, Process};

/// A program may take this long from its launch until its recorder starts.
const LOADING_NS: u64 = 200_000_000;

/// A process image, with what it knows of itself and its children.
#[derive(Default)]
pub(crate) struct Member {
    pub(crate) process: Process,
    /// Its pid namespace.
    pub(crate) namespace: u64,
    /// The rank that its environment gives it.
    pub(crate) claim: Option<Rank>,
    pub(crate) findings: Findings,
    pub(crate) exit_code: Option<u32>,
    pub(crate) launches: Vec<Launch>,
    pub(crate) reaped: Vec<Reaped>,
    pub(crate) signalled: Vec<Signalled>,
    pub(crate) borrower_pids: Vec<u32>,
    /// Why a process that should be in the profile is not, or may not be.
    pub(crate) loss: Option<Loss>,
}

/// A way of losing sight of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Loss {
    /// The recorder could not be loaded into it.
    Blocked(PreloadBlocker),
    /// It could not fill in its live file.
    InitFailed,
    /// `memline attach` could not put the recorder into it.
    NotAttached,
    /// It was started, and never made a live file.
    Silent,
    /// It exited without passing a hook, so it may have become another program in the same way.
    RawExit,
}

/// A process number, with the machine and the pid namespace in which it has its meaning.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ProcessKey {
    host: String,
    namespace: u64,
    pid: u32,
}

impl ProcessKey {
    fn of_run(run: &Run) -> Self {
        Self { host: run.host.clone(), namespace: run.pid_namespace, pid: run.pid }
    }

    /// The process that `run` started or attached to, whose number is `pid`.
    fn of_program(run: &Run, pid: u32) -> Self {
        let namespace =
            run.attachment.as_ref().map_or(run.pid_namespace, |attachment| attachment.pid_namespace);
        Self { host: run.host.clone(), namespace, pid }
    }

    /// Another process in the same pid namespace.
    fn with(&self, pid: u32) -> Self {
        Self { pid, ..self.clone() }
    }
}

impl Member {
    fn process_key(&self) -> ProcessKey {
        ProcessKey { host: self.process.host.clone(), namespace: self.namespace, pid: self.process.pid }
    }

    fn unseen(
        number: ProcessKey,
        parent_pid: u32,
        started_ns: u64,
        command: Vec<String>,
        loss: Loss,
    ) -> Self {
        let ProcessKey { host, namespace, pid } = number;
        let process =
            Process { host, pid, parent_pid, started_ns, command, partial: true, ..Process::default() };
        Self { process, namespace, loss: Some(loss), ..Self::default() }
    }
}

/// How a process ended, as its parent saw it.
#[derive(Clone, Copy)]
struct WaitStatus {
    ending: Ending,
    /// A time after that.
    at_ns: u64,
}

impl WaitStatus {
    fn of(reaped: &Reaped) -> Self {
        Self { ending: Ending::from_status(reaped.status), at_ns: reaped.at_ns }
    }
}

/// The indices of the members with each process number, oldest first.
type ImagesByProcess = BTreeMap<ProcessKey, Vec<usize>>;

/// Fills in every ending, and adds a member for each process that was not seen. Returns them in order.
pub(crate) fn assemble(mut members: Vec<Member>, runs: &[Run]) -> Vec<Member> {
    add_unseen_programs(&mut members, runs);
    // The children of an attached process may be from before the attach, or from its very end.
    if runs.iter().all(|run| run.attachment.is_none()) {
        add_unseen_children(&mut members, runs);
    }
    members.sort_by_key(|member| (member.process.started_ns, member.process.pid));
    let by_process = images_by_process(&members);
    let statuses = statuses(&members, &by_process, runs);
    for images in by_process.values() {
        for (place, &index) in images.iter().enumerate() {
            let successor = images.get(place + 1).filter(|&&next| !members[next].process.forked).copied();
            let member = &mut members[index];
            let overflowed = member.process.threads.iter().any(|thread| thread.overflowed);
            member.process.ending = match (statuses[index].map(|status| status.ending), member.exit_code) {
                _ if matches!(member.process.ending, Ending::Snapshot | Ending::Detached) => {
                    member.process.ending
                }
                (Some(Ending::Signal(signal)), _) if overflowed => Ending::StackOverflow(signal),
                (Some(ending), _) => ending,
                _ if member.process.approximate && successor.is_none() => Ending::Running,
                (None, Some(code)) => Ending::Exit(code),
                (None, None) if successor.is_some() => Ending::Exec,
                (None, None) => Ending::Unknown,
            };
            if member.process.seen
                && member.exit_code.is_none()
                && matches!(member.process.ending, Ending::Exit(_))
            {
                member.loss = Some(Loss::RawExit);
            }
            // The first parent is the true one: an orphan's later images only know who adopted it.
            if let (Ending::Exec, Some(next)) = (member.process.ending, successor) {
                members[next].process.parent_pid = members[index].process.parent_pid;
            }
        }
    }
    dismissal::apply(&mut members, &by_process, &statuses);
    let mut counts = BTreeMap::<_, u32>::new();
    for Member { process, .. } in &mut members {
        let count = counts.entry((process.host.clone(), process.pid)).or_default();
        process.ordinal = std::mem::replace(count, *count + 1);
    }
    members
}

fn images_by_process(members: &[Member]) -> ImagesByProcess {
    let mut by_process = ImagesByProcess::new();
    for (index, member) in members.iter().enumerate() {
        by_process.entry(member.process_key()).or_default().push(index);
    }
    by_process.values_mut().for_each(|images| images.sort_by_key(|&index| members[index].process.started_ns));
    by_process
}

/// Adds the programs that were launched and have no image.
fn add_unseen_programs(members: &mut Vec<Member>, runs: &[Run]) {
    let by_runs = runs.iter().filter_map(|run| {
        run.launch.as_ref().map(|launch| {
            (
                ProcessKey::of_program(run, launch.pid),
                launch,
                if run.attachment.is_some() { 0 } else { run.pid },
                &run.command[..],
            )
        })
    });
    let by_members = members.iter().flat_map(|member @ Member { process, launches, .. }| {
        let parent =
            |launch: &Launch| if launch.pid == process.pid { process.parent_pid } else { process.pid };
        launches
            .iter()
            .map(move |launch| (member.process_key().with(launch.pid), launch, parent(launch), &[][..]))
    });
    let mut launches: Vec<_> = by_runs.chain(by_members).collect();
    let leaving_ns = runs.iter().find_map(|run| run.attachment.as_ref()?.leaving_ns).unwrap_or(u64::MAX);
    launches.retain(|(_, launch, _, command)| {
        !command.is_empty() || launch.at_ns.saturating_add(LOADING_NS) < leaving_ns
    });
    launches.sort_by(|a, b| (&a.0, a.1.at_ns).cmp(&(&b.0, b.1.at_ns)));

    let by_process = images_by_process(members);
    let init_failed: BTreeSet<_> = runs
        .iter()
        .flat_map(|run| run.init_failed_pids.iter().map(|&pid| (run.host.as_str(), pid)))
        .collect();
    let mut missing = Vec::new();
    for (index, (number, launch, parent_pid, command)) in launches.iter().enumerate() {
        let again = launches.get(index + 1).filter(|next| next.0 == *number);
        let window = launch.at_ns..again.map_or(u64::MAX, |next| next.1.at_ns);
        let mut images = by_process.get(number).into_iter().flatten().map(|&index| &members[index].process);
        // The dynamic loader, run by name, looks static. A static program may go on to exec one that is seen.
        let is_loader = launch
            .path
            .rsplit(|&byte| byte == b'/')
            .next()
            .is_some_and(|name| name.starts_with(b"ld-") || name == b"ld.so");
        let blocker = PreloadBlocker::from_number(launch.blocker)
            .filter(|&blocker| blocker != PreloadBlocker::Static || !is_loader);
        if blocker == Some(PreloadBlocker::Static)
            || !images.any(|image| !image.forked && window.contains(&image.started_ns))
        {
            let init_failed = init_failed.contains(&(number.host.as_str(), launch.pid));
            let is_attach = |run: &Run| run.attachment.is_some() && run.launch.as_ref() == Some(launch);
            let loss = match blocker {
                _ if runs.iter().any(is_attach) => Loss::NotAttached,
                _ if init_failed => Loss::InitFailed,
                _ => blocker.map_or(Loss::Silent, Loss::Blocked),
            };
            let command = if command.is_empty() { std::slice::from_ref(&launch.path) } else { command };
            let command = command.iter().map(|word| text(word)).collect();
            missing.push(Member::unseen(number.clone(), *parent_pid, launch.at_ns, command, loss));
        }
    }
    members.append(&mut missing);
}

/// Adds the children that are only known from their ending, or from an empty live file.
fn add_unseen_children(members: &mut Vec<Member>, runs: &[Run]) {
    let by_process = images_by_process(members);
    let mut missing = BTreeMap::new();
    // A process in a new namespace has another number there than its parent knows.
    let firsts = members.iter().filter(|member| member.process.pid == 1 && member.process.forked);
    let namespace_parents: BTreeSet<_> =
        firsts.map(|first| (&first.process.host, first.process.parent_pid)).collect();
    for member in members
        .iter()
        .filter(|member| !namespace_parents.contains(&(&member.process.host, member.process.pid)))
    {
        // A child that is killed straight after its fork has had no time to make a live file, or to allocate.
        let exited =
            member.reaped.iter().filter(|child| matches!(Ending::from_status(child.status), Ending::Exit(_)));
        for child in exited.filter(|child| child.pid != 0 && !member.borrower_pids.contains(&child.pid)) {
            let number = member.process_key().with(child.pid);
            if !by_process.contains_key(&number) {
                let unseen =
                    Member::unseen(number.clone(), member.process.pid, child.at_ns, Vec::new(), Loss::Silent);
                missing.entry(number).or_insert(unseen);
            }
        }
    }
    for run in runs {
        let begun_ns = run.launch.as_ref().map_or(0, |launch| launch.at_ns.saturating_add(1));
        let init_failed = run.init_failed_pids.iter().map(|&pid| ProcessKey::of_run(run).with(pid));
        for number in init_failed.filter(|number| !by_process.contains_key(number)) {
            let unseen = Member::unseen(number.clone(), 0, begun_ns, Vec::new(), Loss::InitFailed);
            missing.entry(number).or_insert(unseen).loss = Some(Loss::InitFailed);
        }
    }
    members.extend(missing.into_values());
}

/// For each member, the ending that its parent saw. The members are in order.
fn statuses(members: &[Member], by_process: &ImagesByProcess, runs: &[Run]) -> Vec<Option<WaitStatus>> {
    let by_runs =
        runs.iter().flat_map(|run| run.reaped.iter().map(move |reaped| (ProcessKey::of_run(run), reaped)));
    let by_members = members
        .iter()
        .flat_map(|member| member.reaped.iter().map(move |reaped| (member.process_key(), reaped)));
    let (shells, children): (Vec<_>, Vec<_>) =
        by_runs.chain(by_members).partition(|(_, reaped)| reaped.pid == 0);

    let mut statuses = vec![None; members.len()];
    let last_before = |number: &ProcessKey, at_ns: u64| {
        by_process.get(number)?.iter().copied().rfind(|&index| members[index].process.started_ns <= at_ns)
    };
    for (parent, reaped) in children {
        if let Some(index) = last_before(&parent.with(reaped.pid), reaped.at_ns) {
            statuses[index].get_or_insert(WaitStatus::of(reaped));
        }
    }
    // A shell's number is not known: it is the parent's latest child whose ending is still open.
    let mut by_parent = ImagesByProcess::new();
    for (index, member) in members.iter().enumerate().filter(|_| !shells.is_empty()) {
        by_parent.entry(member.process_key().with(member.process.parent_pid)).or_default().push(index);
    }
    for (parent, reaped) in shells {
        let children = by_parent.get(&parent).map_or(&[][..], Vec::as_slice);
        let started =
            &children[..children.partition_point(|&index| members[index].process.started_ns <= reaped.at_ns)];
        let is_open = |&index: &usize| {
            let member = &members[index];
            statuses[index].is_none()
                && member
                    .exit_code
                    .is_none_or(|code| Ending::Exit(code) == Ending::from_status(reaped.status))
                && !member.process.approximate
                && last_before(&parent.with(member.process.pid), u64::MAX) == Some(index)
        };
        if let Some(index) = started.iter().copied().rfind(is_open) {
            statuses[index] = Some(WaitStatus::of(reaped));
        }
    }
    statuses
}
