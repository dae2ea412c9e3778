//! Replays a live file's logs into an image. Modules, frames, nodes and sites keep the ids that the recorder gave them.

use memline_layout::{AllocatorId, AllocatorInfo, FrameList, ModuleFile, Record, SiteKey};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Overwritten;
use super::perf_map::PerfMap;
use super::python::PythonNames;
use super::scans::Scans;
use super::sites::SiteKeys;
use crate::{
    Census, Frame, GeneratedFrame, Holders, IdVec, Image, Launch, LeakScan, LostBlocks, Mistake, Module,
    NodeId, PeakReport, Reaped, Signalled, SiteId, Stacks,
};

/// The largest request of a site that a driver refused.
#[derive(Default)]
struct Refusal {
    bytes: u64,
    live_bytes: u64,
    reserved_bytes: u64,
    /// The largest sites with their live bytes. Another thread may be yet to log them.
    owners: Vec<(SiteId, u64)>,
}

/// A record refers to something that has not been read. In a running process, another log may yet bring that.
struct UnknownId;

/// The logs read so far.
#[derive(Default)]
pub(super) struct Replay {
    /// Everything but the header's facts and the sites' figures.
    pub(super) image: Image,
    pub(super) allocators: IdVec<AllocatorId, AllocatorInfo>,
    pub(super) sites: SiteKeys,
    /// Labels and names, by fingerprint.
    pub(super) names: FxHashMap<u64, Vec<u8>>,
    pub(super) scans: Scans,
    pub(super) perf_map: PerfMap,
    python: PythonNames,
    refusals: FxHashMap<SiteId, Refusal>,
    /// Nodes that have not been logged, though later ones have. The stacks have placeholders for them.
    missing_nodes: FxHashSet<NodeId>,
}

impl Replay {
    /// The first node that may yet change. All before it are final.
    pub(super) fn settled_nodes(&self) -> NodeId {
        self.missing_nodes.iter().copied().min().unwrap_or(self.image.stacks.next_node())
    }

    /// Who held memory when the largest request of `site` was refused.
    pub(super) fn holders(&self, site: SiteId) -> Option<Holders> {
        let &Refusal { live_bytes, reserved_bytes, ref owners, .. } = self.refusals.get(&site)?;
        let mut holders = Holders { live_bytes, reserved_bytes, ..Holders::default() };
        for (stacks, bytes) in
            owners.iter().filter_map(|&(site, bytes)| Some((self.sites.stacks(site)?, bytes)))
        {
            holders.nodes.push(stacks.native.0);
            holders.interpreted_nodes.push(stacks.interpreted.map_or(0, |stack| stack.0));
            holders.bytes.push(bytes);
        }
        Some(holders)
    }

    /// Applies the whole records in `bytes` of the log of `writer`, up to the first that refers to something unknown, and returns how many
    /// bytes those are. No node or site of a file of this size can have an id of `id_limit` or more.
    pub(super) fn apply(&mut self, writer: u64, bytes: &[u8], id_limit: u32) -> Result<usize, Overwritten> {
        let mut rest = bytes;
        while !rest.is_empty() {
            let applied_bytes = bytes.len() - rest.len();
            let applied = match Record::decode(&mut rest).map_err(|_| Overwritten)? {
                Record::Branch { first, parent, frames } if first.0 < id_limit => {
                    self.add_branch(first, parent, frames)
                }
                Record::Site { id, key } if id.0 < id_limit => self.add_site(id, key),
                record => self.apply_rare(writer, record),
            };
            if applied.is_err() {
                return Ok(applied_bytes);
            }
        }
        Ok(bytes.len())
    }

    #[inline]
    fn has_node(&self, node: NodeId) -> bool {
        node < self.image.stacks.next_node()
            && (self.missing_nodes.is_empty() || !self.missing_nodes.contains(&node))
    }

    #[inline]
    fn add_branch(&mut self, first: NodeId, parent: NodeId, frames: FrameList) -> Result<(), UnknownId> {
        let (next_frame, next_node) = (self.image.stacks.next_frame(), self.image.stacks.next_node());
        let is_free = |node| NodeId(node) >= next_node || self.missing_nodes.contains(&NodeId(node));
        let is_valid = parent < first
            && self.has_node(parent)
            && { frames }.all(|frame| frame < next_frame)
            && (first >= next_node || (first.0..).take(frames.count()).all(is_free));
        if !is_valid {
            return Err(UnknownId);
        }
        let (stacks, mut caller) = (&mut self.image.stacks, parent);
        for (node, frame) in (first.0..).map(NodeId).zip(frames) {
            while stacks.next_node() < node {
                self.missing_nodes.insert(stacks.push(frame, Stacks::EMPTY));
            }
            if node == stacks.next_node() {
                stacks.push(frame, caller);
            } else {
                self.missing_nodes.remove(&node);
                stacks.replace(node, frame, caller);
            }
            caller = node;
        }
        Ok(())
    }

    #[inline]
    fn add_site(&mut self, id: SiteId, key: SiteKey) -> Result<(), UnknownId> {
        let is_known = self.allocators.get(key.allocator).is_some()
            && self.has_node(key.native_stack)
            && key.interpreted_stack.is_none_or(|stack| self.has_node(stack));
        is_known.then(|| self.sites.insert(id, key)).ok_or(UnknownId)
    }

    #[inline(never)]
    fn apply_rare(&mut self, writer: u64, record: Record) -> Result<(), UnknownId> {
        let image = &mut self.image;
        match record {
            Record::Frame { module, svma, unwinding } if module.index() < image.stacks.modules().len() => {
                image.stacks.add_frame_with(Frame::Native { module, svma }, unwinding);
            }
            Record::GeneratedFrame { address, unwinding } => {
                let frame = GeneratedFrame { address, function: None };
                image.stacks.add_frame_with(Frame::Generated(&frame), unwinding);
            }
            Record::Python { minor_version } => {
                image.has_unknown_python |= minor_version == 0;
                self.python.set_version(minor_version);
            }
            Record::Text { width, characters } => self.python.add_text(width, characters),
            Record::PythonFrame { function, file, line, is_entry } => {
                let frame = self.python.frame(function, file, line, is_entry != 0);
                image.stacks.add_frame(Frame::Interpreted(&frame));
            }
            Record::PerfMap { outer_path } => self.perf_map.set_outer_path(outer_path),
            Record::Frame { .. } | Record::Branch { .. } | Record::Site { .. } => return Err(UnknownId),
            Record::Module { file } => {
                if file.is_executable {
                    image.executable = file.path.to_vec();
                }
                image.stacks.add_module(module_of(file));
            }
            Record::Allocator { info } => _ = self.allocators.push(info),
            Record::Patched { module, .. } if module.index() >= image.stacks.modules().len() => {
                return Err(UnknownId);
            }
            Record::Patched { module, allocators } => {
                *image.patched_allocators.entry(module.0).or_default() |= allocators
            }
            Record::Command { arguments } => {
                let arguments = arguments.strip_suffix(b"\0").unwrap_or(arguments);
                image.command = arguments.split(|&byte| byte == 0).map(<[u8]>::to_vec).collect();
            }
            Record::Launch { pid, at_ns, path, blocker } => {
                let blocker = blocker.map_or(0, |blocker| blocker as u32);
                image.launches.push(Launch { pid, at_ns, path: path.to_vec(), blocker });
            }
            Record::LaunchFailed { pid, at_ns } => {
                if let Some(index) =
                    image.launches.iter().rposition(|launch| (launch.pid, launch.at_ns) == (pid, at_ns))
                {
                    image.launches.remove(index);
                }
            }
            Record::Reaped { pid, at_ns, status } => image.reaped.push(Reaped { pid, at_ns, status }),
            Record::Signalled { pid, at_ns, signal } => {
                image.signalled.push(Signalled { pid, at_ns, signal: signal.into() })
            }
            Record::PeakReport { pid, at_ns, bytes, faults, source } => image
                .observed
                .peak_reports
                .push(PeakReport { pid, at_ns, bytes, faults, source: source.into() }),
            Record::Census { unjoined_threads, environment_strings, standard_buffer_bytes } => {
                image.census = Some(Census { unjoined_threads, environment_strings, standard_buffer_bytes })
            }
            Record::LeakScan { outcome, at_ns, blocks, bytes, unheld_threads, duration_ns } => {
                let outcome = Some(outcome.into());
                let scan =
                    LeakScan { outcome, blocks, bytes, unheld_threads, duration_ns, ..LeakScan::default() };
                self.scans.conclude(writer, at_ns, scan);
            }
            Record::Lost { site, held_by, blocks, bytes } => {
                self.scans.findings(writer).lost.push(LostBlocks { site, held_by, blocks, bytes })
            }
            Record::Chain { site, root, owner, address, length, through } => {
                let head = [site.0.into(), root.into(), owner.into(), address, length.into()];
                self.scans.findings(writer).add_chain(head, through);
            }
            Record::DefaultSuppressions { text } => {
                self.scans.findings(writer).default_suppressions = text.to_vec()
            }
            Record::BorrowerExited { pid } => image.borrower_pids.push(pid),
            Record::Variable { entry } => image.launcher_variables.push(entry.to_vec()),
            Record::Name { fingerprint, text } => _ = self.names.insert(fingerprint, text.to_vec()),
            Record::Refused { site, bytes, live_bytes, reserved_bytes, owners } => {
                let refusal = self.refusals.entry(site).or_default();
                if bytes > refusal.bytes {
                    let pairs =
                        owners.as_chunks().0.as_chunks().0.iter().map(|pair| pair.map(u64::from_ne_bytes));
                    let owners = pairs
                        .filter(|&[_, bytes]| bytes != 0)
                        .map(|[site, bytes]| (SiteId(site as u32), bytes));
                    *refusal = Refusal { bytes, live_bytes, reserved_bytes, owners: owners.collect() };
                }
            }
            Record::Misused { sort, subject } => {
                image.mistakes.push(Mistake { misuse: sort.into(), subject: subject.to_vec() })
            }
        }
        Ok(())
    }
}

pub(super) fn module_of(file: ModuleFile) -> Module {
    Module {
        path: file.path.to_vec(),
        outer_path: file.outer_path.to_vec(),
        build_id: file.build_id.to_vec(),
        size_bytes: file.size_bytes,
        modified_ns: file.modified_ns,
        is_recorder: file.is_recorder,
        is_executable: file.is_executable,
        driver_api: file.driver_api.into(),
    }
}

#[cfg(test)]
mod tests {
    use memline_layout::{FrameId, FrameListBuffer, MemoryKind, ModuleId, Outcome};

    use super::*;

    /// Applies `records`, and says whether all of them could be.
    fn applies(replay: &mut Replay, records: &[Record]) -> bool {
        let mut log = Vec::new();
        records.iter().for_each(|record| record.encode(|piece| log.extend_from_slice(piece)));
        replay.apply(0, &log, 1000).is_ok_and(|applied_bytes| applied_bytes == log.len())
    }

    /// A replay that knows the heap and three frames.
    fn started() -> Replay {
        let mut replay = Replay::default();
        replay.image.stacks.add_module(Module::default());
        let info = AllocatorInfo::of_kind(MemoryKind::Heap);
        assert!(applies(&mut replay, &[Record::Allocator { info }]));
        let frame = |svma| Record::Frame { module: ModuleId(0), svma, unwinding: Default::default() };
        assert!(applies(&mut replay, &[1, 2, 3].map(frame)));
        replay
    }

    fn frames(ids: &[u32]) -> FrameListBuffer {
        let mut buffer = FrameListBuffer::default();
        ids.iter().for_each(|&id| buffer.push(FrameId(id)));
        buffer
    }

    fn branch<'a>(first: u32, parent: u32, frames: &'a FrameListBuffer) -> Record<'a> {
        Record::Branch { first: NodeId(first), parent: NodeId(parent), frames: frames.list() }
    }

    fn site(id: u32, node: u32) -> Record<'static> {
        let (allocator, outcome, native_stack) = (AllocatorId(0), Outcome::Allocated, NodeId(node));
        Record::Site {
            id: SiteId(id),
            key: SiteKey { allocator, outcome, native_stack, interpreted_stack: None, regions: 0, label: 0 },
        }
    }

    fn frames_of(replay: &Replay, site: u32) -> Option<Vec<u32>> {
        let stack = replay.sites.stacks(SiteId(site))?.native;
        Some(replay.image.stacks.frame_ids(stack).map(|frame| frame.0).collect())
    }

    #[test]
    fn threads_whose_ids_interleave_can_be_read_in_any_order() {
        let (mut replay, [a, b, c]) = (started(), [0, 1, 2]);
        assert!(applies(
            &mut replay,
            &[branch(10, 0, &frames(&[c, a])), site(1, 11), branch(13, 10, &frames(&[b])), site(3, 13)]
        ));
        assert_eq!((replay.settled_nodes(), frames_of(&replay, 0)), (NodeId(8), None));
        assert!(!applies(&mut replay, &[site(0, 9)]));

        assert!(applies(
            &mut replay,
            &[branch(8, 0, &frames(&[a, b])), site(0, 9), branch(12, 9, &frames(&[c])), site(2, 12)]
        ));
        assert_eq!(replay.settled_nodes(), NodeId(14));
        let stacks = [0, 1, 2, 3].map(|site| frames_of(&replay, site).unwrap());
        assert_eq!(stacks, [vec![1, 0], vec![0, 2], vec![2, 1, 0], vec![1, 2]]);
    }

    #[test]
    fn a_record_with_an_unknown_or_impossible_id_changes_nothing() {
        let (mut replay, [known, unknown]) = (started(), [0, 3]);
        assert!(applies(&mut replay, &[branch(8, 0, &frames(&[known]))]));
        for record in [
            branch(9, 8, &frames(&[known, unknown])),
            branch(8, 0, &frames(&[known])),
            branch(2, 0, &frames(&[known])),
            branch(9, 9, &frames(&[known])),
            branch(u32::MAX, 8, &frames(&[known])),
            site(0, 9),
            site(u32::MAX, 8),
        ] {
            assert!(!applies(&mut replay, &[record]), "{record:?}");
        }
        assert_eq!((replay.image.stacks.next_node(), replay.sites.iter().count()), (NodeId(9), 0));
    }
}
