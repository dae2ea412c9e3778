//! Tells what could not be seen of each process.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use memline_profile::{BlindSpot, Contents, Image, ModuleId};
use rustc_hash::FxHashMap;

use super::allocators::{self, Mapped};
use super::causes::{self, Cause};
use super::{Notice, Warning, interference, jobs, list};
use crate::process::NOTABLE_OUTSIDE_HEAP_BYTES;
use crate::process_tree::{Loss, Member};
use crate::{CallTree, Caveat, Ending, Figures, ImageKey, Process, Reach};

const SIGSYS: u32 = 31;

/// What one image showed.
struct RecordedImage {
    blind_spots: u64,
    overwritten: bool,
    allocator_replaced: bool,
    counts_libc_names: bool,
    /// See [`Image::refused_own_bytes`].
    refused_own_bytes: u64,
    /// Each file that the image had loaded, and what that file's code mapped.
    modules: BTreeMap<ModuleId, Mapped>,
}

impl RecordedImage {
    /// Whether `process` had much more anonymous memory resident than it was seen to map or to inherit.
    fn lacks_mappings(&self, process: &Process) -> bool {
        let mapped = self.modules.values().map(|mapped| mapped.most_bytes);
        let explained_bytes = mapped.fold(NOTABLE_OUTSIDE_HEAP_BYTES, u64::saturating_add);
        // A heap that was no longer counted would look like memory outside it.
        self.blind_spots & (BlindSpot::HeapAbandoned.bit() | BlindSpot::Attached.bit()) == 0
            && process.rss.is_some_and(|rss| rss.outside_heap_bytes() > explained_bytes)
    }
}

/// What the images showed of themselves, kept until the names are known.
#[derive(Default)]
pub(super) struct RecordedImages {
    images: BTreeMap<ImageKey, RecordedImage>,
}

impl RecordedImages {
    pub(super) fn add(&mut self, image: &Image, process: &Process) {
        let recorded = RecordedImage {
            blind_spots: image.blind_spots,
            overwritten: image.overwritten,
            allocator_replaced: image.allocator_replaced,
            counts_libc_names: image.counts_libc_names,
            refused_own_bytes: image.refused_own_bytes,
            modules: process.modules.iter().copied().zip(Mapped::by_module(image)).collect(),
        };
        self.images.insert(process.key(), recorded);
    }

    /// A forked child's allocators go on with the mappings that they had in its parent.
    fn pass_on_mappings(&mut self, members: &[Member]) {
        for child in members.iter().map(|member| &member.process).filter(|process| process.forked) {
            let parent = |started_ns| ImageKey { pid: child.parent_pid, started_ns, ..child.key() };
            let inherited = self.images.range(parent(0)..parent(child.started_ns)).next_back();
            let inherited = inherited.map(|(_, parent)| parent.modules.clone()).unwrap_or_default();
            let Some(recorded) = self.images.get_mut(&child.key()) else { continue };
            inherited
                .into_iter()
                .for_each(|(module, mapped)| recorded.modules.entry(module).or_default().inherit(mapped));
        }
    }

    /// Gives the `members`, which are in order, their caveats, and returns a notice for each cause.
    pub(super) fn notices(
        mut self,
        members: &mut [Member],
        stacks: &CallTree,
        contents: &Contents,
    ) -> Vec<Notice> {
        self.pass_on_mappings(members);
        let names: FxHashMap<_, _> =
            contents.names.modules.iter().map(|names| (&names.module, names)).collect();
        let lost_hosts = jobs::hosts_without_live_files(&contents.gaps);
        let started: BTreeSet<_> = contents
            .runs
            .iter()
            .filter_map(|run| Some((run.host.as_str(), run.launch.as_ref()?.pid)))
            .collect();
        let obstacle = contents.runs.iter().find_map(|run| run.attachment.as_ref()?.obstacle.as_deref());
        let mut groups = BTreeMap::<_, Vec<(usize, Cause)>>::new();
        for (index, Member { process, loss, .. }) in members.iter_mut().enumerate() {
            let mut found = Vec::new();
            if let Some(recorded) = self.images.get(&process.key()) {
                let (of_children, own): (Vec<_>, Vec<_>) = (BlindSpot::ALL.into_iter())
                    .filter(|spot| recorded.blind_spots & spot.bit() != 0)
                    .partition(|spot| matches!(spot, BlindSpot::LostChild | BlindSpot::SandboxedChild));
                found.extend(own.into_iter().map(causes::of_blind_spot));
                found.extend(recorded.overwritten.then_some(causes::OVERWRITTEN));
                let files: Vec<_> = (recorded.modules.iter())
                    .filter_map(|(&module, &mapped)| Some((*names.get(stacks.module(module))?, mapped)))
                    .collect();
                found.extend(allocators::causes(
                    &files,
                    recorded.allocator_replaced,
                    recorded.counts_libc_names,
                ));
                if found.iter().any(|cause| cause.warning == Warning::OwnMalloc) {
                    found.retain(|cause| {
                        !matches!(cause.warning, Warning::AllocatorApi | Warning::AllocatorInExecutable)
                    });
                }
                let is_explained =
                    found.iter().any(|cause| cause.warning.touches(Figures::MAPPED, Reach::Process));
                found.extend(
                    (!is_explained && recorded.lacks_mappings(process)).then_some(causes::UNSEEN_MAPPINGS),
                );
                // These leave the totals whole.
                let is_detail =
                    |cause: &Cause| matches!(cause.warning, Warning::FewerStacks | Warning::NoControlBlock);
                process.partial = !found.iter().all(is_detail);
                let refused_own_bytes = Some(recorded.refused_own_bytes).filter(|&bytes| bytes != 0);
                found.extend(refused_own_bytes.map(interference::of_refusal));
                found.extend(of_children.into_iter().map(causes::of_blind_spot));
            }
            found.extend(interference::of_kill(process, &contents.runs));
            // There, the warning about the live files explains what is absent or approximate.
            let is_on_lost_host = lost_hosts.contains(process.host.as_str());
            found.extend(
                loss.filter(|&loss| loss != Loss::Silent || !is_on_lost_host)
                    .map(|loss| causes::of_loss(loss, obstacle)),
            );
            found.extend((process.ending == Ending::Signal(SIGSYS)).then_some(causes::SECCOMP));
            if process.approximate
                && process.ending != Ending::Snapshot
                && (process.ending == Ending::Running || !is_on_lost_host)
            {
                found.push(causes::still_running(started.contains(&(process.host.as_str(), process.pid))));
            }
            for cause in found {
                groups.entry((cause.warning.code(), cause.text.clone())).or_default().push((index, cause));
            }
        }
        let mut notices = Vec::new();
        for ((_, text), group) in groups {
            let processes: BTreeSet<_> = group.iter().map(|&(index, _)| index).collect();
            let subjects = subjects(processes.into_iter().map(|index| &members[index].process));
            let message: Arc<str> = text.replacen("{}", &subjects, 1).into();
            // Of warnings that share their words, the first reaches furthest.
            notices.extend(
                group.iter().map(|(_, cause)| cause.warning).min().map(|warning| warning.notice(&*message)),
            );
            for (index, Cause { warning, file, hidden_bytes, .. }) in group {
                members[index].process.caveats.push(Caveat {
                    warning,
                    message: message.clone(),
                    file,
                    hidden_bytes,
                });
            }
        }
        notices
    }
}

/// Names `processes`, by their programs.
pub(super) fn subjects<'a>(processes: impl Iterator<Item = &'a Process>) -> String {
    let mut programs = BTreeMap::<_, Vec<u32>>::new();
    processes.for_each(|process| programs.entry(process.program()).or_default().push(process.pid));
    let subject = |(program, pids): (&str, Vec<u32>)| match pids[..] {
        // glibc does not tell the number of the shell that `system` starts.
        [0] => program.to_owned(),
        [pid] => format!("{program} (pid {pid})"),
        _ => format!("{program} ({} processes)", pids.len()),
    };
    list(&Vec::from_iter(programs.into_iter().map(subject)))
}
