//! Logs a new site's stack as a branch of the call tree.
//!
//! The tree is never searched: sites are found by fingerprint. A small cache of the thread's recent nodes finds where a
//! new branch can be attached. When the cache has forgotten a node, that part of the path is logged again.

use memline_layout::{BlindSpot, FrameId, FrameListBuffer, MAX_BRANCH_FRAMES, NodeId, Record};
use memline_unwind::{StackEnd, Walker};

use super::SharedStacks;
use crate::os::arch;
use crate::os::pages::Zeroable;
use crate::tracker::live::Log;
use crate::tracker::tables::Table;

const FIRST_CAPACITY: usize = 64;
/// The cache has an entry for each node that has been logged, up to this many.
const DENSE_CAPACITY: usize = 8192;
/// Beyond that it has one for so many nodes. An entry then spares more of the log than it costs.
const NODES_PER_ENTRY: usize = 32;
/// A new site seldom has more new nodes than this.
const PREFETCHED_NODES: usize = 6;

#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Recent {
    /// The fingerprint of the stack as far as the node.
    fingerprint: u64,
    /// The node, or 0.
    node: NodeId,
}

// SAFETY: integers.
unsafe impl Zeroable for Recent {}

/// The nodes that one thread state has logged lately.
#[derive(Default)]
pub struct Branches {
    /// A direct-mapped cache, which grows with the number of nodes.
    recent: Option<Table<Recent>>,
    node_count: usize,
}

fn index_of(recent: &[Recent], fingerprint: u64) -> usize {
    (fingerprint >> 40) as usize & (recent.len() - 1)
}

impl Branches {
    /// Starts bringing into the cache what [`Branches::log`] would read first, while the stack's site is looked up.
    #[inline(always)]
    pub(super) fn prefetch(&self, walker: &Walker) {
        if let Some(recent) = self.recent.as_ref().filter(|recent| recent.len() > DENSE_CAPACITY) {
            for (_, prefix) in walker.frames().rev().take(PREFETCHED_NODES) {
                arch::prefetch((&raw const recent[index_of(recent, prefix)]).cast());
            }
        }
    }

    /// Logs what is new of a stack, and returns its innermost node. `frames` has it outermost first: what `id_of` takes for
    /// each frame, and the fingerprint up to it. `is_shared` says whether other threads may be numbering nodes.
    pub(super) fn log<T>(
        &mut self,
        frames: impl DoubleEndedIterator<Item = (T, u64)> + ExactSizeIterator + Clone,
        end: StackEnd,
        mut id_of: impl FnMut(T) -> Option<FrameId>,
        shared: &SharedStacks,
        log: &mut Log,
        is_shared: bool,
    ) -> Result<NodeId, BlindSpot> {
        let recent = match &mut self.recent {
            Some(recent)
                if recent.len()
                    >= self.node_count.min(DENSE_CAPACITY).max(self.node_count / NODES_PER_ENTRY) =>
            {
                recent
            }
            old => {
                let capacity = old.as_ref().map_or(FIRST_CAPACITY, |old| old.len() * 2);
                let mut larger =
                    Table::new(shared.resources.memory, capacity).ok_or(BlindSpot::OutOfMemory)?;
                for &known in old.iter().flat_map(|old| old.iter()) {
                    let index = index_of(&larger, known.fingerprint);
                    larger[index] = known;
                }
                old.insert(larger)
            }
        };
        let attachment = frames.clone().enumerate().rev().find_map(|(depth, (_, prefix))| {
            let Recent { fingerprint, node } = recent[index_of(recent, prefix)];
            (fingerprint == prefix && node.0 != 0).then_some((depth + 1, node))
        });
        // An address in no code can only be the outermost frame. The stack's ending speaks for it.
        let mut unnamed =
            || frames.clone().take(1).map(|(frame, _)| id_of(frame)).filter(Option::is_none).count();
        let (known, mut parent) = attachment.unwrap_or_else(|| (unnamed(), NodeId(end as u32)));

        let mut new_frames = frames.skip(known);
        while new_frames.len() != 0 {
            let (mut frames, count) = (FrameListBuffer::default(), new_frames.len().min(MAX_BRANCH_FRAMES));
            for (frame, _) in new_frames.clone().take(count) {
                frames.push(id_of(frame).ok_or(BlindSpot::OutOfMemory)?);
            }
            let first = NodeId(arch::add_to_word(&shared.next_node, count as u64, is_shared) as u32);
            log.append(&Record::Branch { first, parent, frames: frames.list() })?;
            for ((_, fingerprint), node) in new_frames.by_ref().take(count).zip(first.0..) {
                let index = index_of(recent, fingerprint);
                (recent[index], parent) = (Recent { fingerprint, node: NodeId(node) }, NodeId(node));
            }
            self.node_count += count;
        }
        Ok(parent)
    }
}
