//! Says what a profile could not see, why, and what to do about it.

mod allocators;
mod causes;
mod interference;
mod jobs;
mod mistakes;
mod names;
mod processes;

use std::collections::BTreeSet;

use memline_profile::{Contents, Gap, Image, MAX_STACK_DEPTH, Snapshot};

use self::mistakes::Mistakes;
use self::processes::RecordedImages;
use crate::process_tree::Member;
use crate::{CallTree, Ending, Failure, Notice, Process, Roll, Sites, StackEnd, Warning};

/// How many processes or modules a message names before it counts the rest.
const MAX_NAMED: usize = 3;

/// What the images showed, kept until the names are known.
#[derive(Default)]
pub(crate) struct Evidence {
    images: RecordedImages,
    /// For each [`StackEnd`], the allocations whose stacks end so.
    endings: [u64; StackEnd::ALL.len()],
    mistakes: Mistakes,
    /// The programs that ran a Python whose frames cannot be read.
    unknown_pythons: BTreeSet<String>,
}

impl Evidence {
    pub(crate) fn add(&mut self, image: &Image, process: &Process) {
        self.images.add(image, process);
        self.mistakes.add(&image.mistakes);
        self.unknown_pythons.extend(image.has_unknown_python.then(|| process.program().to_owned()));
        for (count, more) in self.endings.iter_mut().zip(image.cut_allocations()) {
            *count = count.saturating_add(more);
        }
    }

    /// The warnings. Members whose own figures lack something get caveats.
    pub(crate) fn warnings(
        self,
        members: &mut [Member],
        (stacks, sites): (&CallTree, &Sites),
        failures: &[Failure],
        roll: Option<&Roll>,
        contents: &Contents,
    ) -> Vec<Notice> {
        let cut_stacks = self.about_cut_stacks();
        let mut warnings = self.images.notices(members, stacks, contents);
        warnings.extend(jobs::about_ranks(roll, members, contents).filter(|_| !contents.is_excerpt));
        warnings.extend(about_gaps(&contents.gaps, members));
        warnings.extend(about_memory_outside_heaps(members));
        warnings.extend(about_pools(members, contents));
        warnings.extend(names::about_names(stacks, sites));
        warnings.extend(about_failures(failures, stacks));
        warnings.extend(self.mistakes.warnings());
        warnings.extend(about_unknown_pythons(self.unknown_pythons));
        warnings.extend(cut_stacks);
        warnings
            .sort_by_key(|notice| (notice.warning != Warning::MemlineShare, !notice.warning.is_incomplete()));
        warnings
    }

    fn about_cut_stacks(&self) -> Option<Notice> {
        let reason = |end| match end {
            StackEnd::Complete => None,
            StackEnd::NoUnwindInfo => Some(
                "at code with no unwind tables or frame pointer (build it with -fasynchronous-unwind-tables)"
                    .into(),
            ),
            StackEnd::GeneratedCode => Some("at generated code".into()),
            StackEnd::TooDeep => Some(format!("at the limit of {MAX_STACK_DEPTH} frames")),
            StackEnd::BadFrame => Some("at a frame whose unwind tables are wrong".into()),
            // That has a warning of its own.
            StackEnd::NotTaken => None,
        };
        let counts = StackEnd::ALL.into_iter().zip(self.endings).filter(|&(_, count)| count != 0);
        let parts: Vec<String> =
            counts.filter_map(|(end, count)| Some(format!("{count} {}", reason(end)?))).collect();
        let message =
            format!("some allocations are counted with their outer frames missing: {}", parts.join(", "));
        (!parts.is_empty()).then(|| Warning::CutStacks.notice(message))
    }
}

fn about_gaps(gaps: &[Gap], members: &[Member]) -> Vec<Notice> {
    let file = |gap: &Gap| if let Gap::MissingFile(name) = gap { Some(name.clone()) } else { None };
    let files: Vec<_> = gaps.iter().filter_map(file).collect();
    let missing = format!("{}: missing from the profile; copy the whole directory", list(&files));
    let mut warnings = Vec::from_iter((!files.is_empty()).then(|| Warning::MissingFile.notice(missing)));
    warnings.extend(gaps.iter().filter_map(|gap| match gap {
        Gap::MissingFile(_) | Gap::LiveFilesGone(_) | Gap::Survivors => None,
        Gap::NoRun => Some(Warning::MissingFile.notice("the profile has no record of `memline run` itself, which could not write it or was killed at once; run the program again",
        )),
        Gap::Unreadable(reason) => Some(Warning::UnfinishedRun.notice(format!("{reason}; run `memline report` as the user who ran the program"))),
    }));
    warnings.extend(jobs::about_lost_live_files(gaps));
    // A process that is known to be running has a warning of its own.
    if gaps.contains(&Gap::Survivors) && members.iter().all(|member| !member.process.approximate) {
        warnings.push(Warning::StillRunning.notice(
            "a descendant of the program was still running when last seen; `memline report` takes in the rest after the end",
        ));
    }
    if warnings.is_empty() && members.iter().all(|member| member.process.ending == Ending::Exec) {
        warnings.push(
            Warning::LostProcess.notice("the profile has no process that ended; run the program again"),
        );
    }
    warnings
}

/// Says which of the profile's runs the snapshot of `--since` did not freeze.
pub(crate) fn about_since(snapshot: &Snapshot, contents: &Contents) -> Option<Notice> {
    let hosts: BTreeSet<_> =
        contents.runs.iter().filter(|run| !snapshot.is_of(run)).map(|run| run.host.clone()).collect();
    let message = format!(
        "the snapshot did not freeze the processes on {}, so their sites are left out",
        list(&Vec::from_iter(hosts.clone()))
    );
    (!hosts.is_empty()).then(|| Warning::NotInSnapshot.notice(message))
}

fn about_unknown_pythons(programs: BTreeSet<String>) -> Option<Notice> {
    let programs = Vec::from_iter(programs);
    let message = format!(
        "{}: stacks are native only, because memline cannot read the frames of this Python; it reads those of CPython 3.9 to 3.14",
        list(&programs)
    );
    (!programs.is_empty()).then(|| Warning::UnknownPython.notice(message))
}

fn about_pools(members: &[Member], contents: &Contents) -> Option<Notice> {
    let problem = contents.runs.iter().find_map(|run| run.machine.pool_problem.as_ref())?;
    Some(match members.iter().any(|member| member.process.pool.is_some()) {
        true => Warning::PoolSampleDropped
            .notice(format!("some samples of the shared pool were dropped: {problem}")),
        false => Warning::PoolNeverSampled.notice(format!(
            "the shared pool was never sampled: {problem}; check --pool-group and --pool-summary"
        )),
    })
}

fn about_failures(failures: &[Failure], stacks: &CallTree) -> Option<Notice> {
    let largest = failures.first()?;
    let count = failures.iter().fold(0u64, |count, failure| count.saturating_add(failure.count));
    let caller =
        stacks.frames(largest.stack).find_map(|frame| frame.function).map(|name| format!(" in {name}"));
    let message = format!(
        "failed allocations: {count}, the largest of {} bytes{}",
        largest.largest_bytes,
        caller.unwrap_or_default()
    );
    Some(Warning::FailedAllocation.notice(message))
}

fn about_memory_outside_heaps(members: &[Member]) -> Option<Notice> {
    let knows_heap = |member: &&Member| {
        member
            .process
            .caveats
            .iter()
            .all(|it| !matches!(it.warning, Warning::HeapAbandoned | Warning::Attached))
    };
    let holders = || {
        members
            .iter()
            .filter(knows_heap)
            .filter_map(|member| Some((&member.process, member.process.outside_heap_bytes()?)))
    };
    let most_bytes = holders().map(|(_, bytes)| bytes).max()?;
    Some(Warning::OutsideHeap.notice(format!(
        "{}: {} MiB were resident outside the heap, in anonymous mappings, which a limit on heap.peak does not cover; limit rss.peak too",
        processes::subjects(holders().map(|(process, _)| process)),
        most_bytes >> 20
    )))
}

fn list(names: &[String]) -> String {
    match names.len().checked_sub(MAX_NAMED) {
        Some(more @ 1..) => format!("{} and {more} more", names[..MAX_NAMED].join(", ")),
        _ => names.join(", "),
    }
}
