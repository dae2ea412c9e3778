//! Puts back the frames that tail calls took off the stacks, and names folded functions as they were called.

use memline_profile::{
    CalledAs, Detail, FrameId, IdVec, InlineFrames, Link, ModuleId, ModuleNames, Names, Node, NodeId,
    SourceFrame, Stacks, TailCalls,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{CallTree, FrameInfo, NamedModule};
use crate::text::text;

/// Code that may have been between two frames, and has left no trace on the stack.
pub(super) struct Hidden {
    pub module_path: String,
    pub detail: Detail,
    pub svma: u64,
    pub info: FrameInfo,
}

memline_ids::index_types! {
    /// A place in [`Restoration::hidden`].
    pub(super) HiddenId;
}

/// A frame and the next one inward. `None` stands for the allocator.
pub(super) type Edge = (FrameId, Option<FrameId>);

/// What restoring leaves beside the new stacks.
#[derive(Default)]
pub(super) struct Restoration {
    pub hidden: IdVec<HiddenId, Hidden>,
    /// What may lie between the two frames of an edge.
    pub possible: FxHashMap<Edge, Vec<HiddenId>>,
    /// The edges along which a pointer may have been followed.
    pub through_pointer: FxHashSet<Edge>,
    /// For each module that has frames, its functions that can be both entered and left through pointers.
    pub pointer_jumps: FxHashMap<ModuleId, Vec<HiddenId>>,
}

struct Restorer<'a> {
    tree: &'a mut CallTree,
    /// The names in each module, by its [`Module::key`](memline_profile::Module::key).
    by_key: FxHashMap<u64, &'a ModuleNames>,
    keys: IdVec<ModuleId, u64>,
    restored: FxHashMap<(u64, &'a [u64]), Option<FrameId>>,
    renamed: FxHashMap<(FrameId, &'a CalledAs), FrameId>,
    hidden: FxHashMap<(u64, u64), Option<HiddenId>>,
}

impl CallTree {
    /// Restores every stack, and returns the new node for each old one. That is empty if no frame has a link.
    pub(super) fn restore(&mut self, names: &Names) -> IdVec<NodeId, NodeId> {
        let by_key: FxHashMap<_, _> = names.modules.iter().map(|names| (names.module.key(), names)).collect();
        let keys = self.stacks.map_modules(|module| module.key());
        let linked: FxHashSet<_> = by_key
            .iter()
            .flat_map(|(&key, names)| names.links.values().map(move |link| (key, link.svma)))
            .collect();
        let has_links = self.map_frames(|frame| {
            self.stacks.address(frame).is_some_and(|(module, svma)| linked.contains(&(keys[module], svma)))
        });
        if !has_links.contains(&true) {
            return IdVec::default();
        }
        let (restored, renamed, hidden) = Default::default();
        let mut restorer = Restorer { tree: self, by_key, keys, restored, renamed, hidden };
        let new_nodes = restorer.rebuild(&has_links);
        for module in restorer.tree.modules_with_frames.clone() {
            let key = restorer.keys[module];
            let svmas = restorer.by_key.get(&key).map_or(&[][..], |names| &names.pointer_jumps);
            let jumps = svmas.iter().filter_map(|&svma| restorer.hidden(key, svma)).collect();
            restorer.tree.restoration.pointer_jumps.insert(module, jumps);
        }
        new_nodes
    }
}

impl<'a> Restorer<'a> {
    fn rebuild(&mut self, has_links: &IdVec<FrameId, bool>) -> IdVec<NodeId, NodeId> {
        let recorded = self.tree.stacks.take_nodes();
        // For each recorded node, the new node of the same frame, and that with the tail calls to the allocator.
        let mut new_nodes: IdVec<NodeId, _> = (0..Stacks::FIRST_NODE.0).map(NodeId).collect();
        let mut ends = new_nodes.clone();
        // The new frames that follow a caller's new frame, in place of a recorded one. A link needs both of its frames.
        let mut chains = FxHashMap::<Edge, Vec<FrameId>>::default();
        // Stacks that share a restored frame share its node.
        let mut callees = FxHashMap::default();
        let mut extend = |restorer: &mut Self, mut node: NodeId, (caller, callee): Edge| {
            let Node::Call { frame: shown, .. } = restorer.tree.stacks.node(node) else { return node };
            let chain =
                chains.entry((shown, callee)).or_insert_with(|| restorer.chain(caller, shown, callee));
            for &frame in chain.iter() {
                let stacks = &mut restorer.tree.stacks;
                node = if Some(frame) == callee {
                    stacks.push(frame, node)
                } else {
                    *callees.entry((node, frame)).or_insert_with(|| stacks.push(frame, node))
                };
            }
            node
        };
        for (_, frame, caller) in recorded.calls() {
            let node = match recorded.node(caller) {
                Node::Call { frame: outer, .. } if has_links[outer] => {
                    extend(self, new_nodes[caller], (outer, Some(frame)))
                }
                _ => self.tree.stacks.push(frame, new_nodes[caller]),
            };
            new_nodes.push(node);
            ends.push(if has_links[frame] { extend(self, node, (frame, None)) } else { node });
        }
        ends
    }

    /// The key of the module of `frame` and its address there, if it is in an ELF file.
    fn address(&self, frame: FrameId) -> Option<(u64, u64)> {
        self.tree.stacks.address(frame).map(|(module, svma)| (self.keys[module], svma))
    }

    /// The frames that follow `caller`, which has become `shown`, up to what becomes of `callee`.
    fn chain(&mut self, caller: FrameId, shown: FrameId, callee: Option<FrameId>) -> Vec<FrameId> {
        let link = self.address(caller).and_then(|(module, svma)| {
            let next = match callee {
                Some(frame) => Some(self.address(frame)?),
                None => None,
            };
            self.by_key.get(&module)?.links.get(&Link::key(svma, next))
        });
        let Some(link) = link else { return Vec::from_iter(callee) };

        let (mut chain, mut possible) = (Vec::new(), Vec::from_iter(&link.possible));
        for calls in &link.restored {
            let previous = *chain.last().unwrap_or(&shown);
            chain.extend(self.restored(calls).map(|frame| self.as_called(previous, frame, &calls.called_as)));
            // The frames that were inlined at only some of the jumps.
            possible.extend((calls.svmas.len() > 1).then_some(calls));
        }
        if let Some(frame) = callee {
            chain.push(self.as_called(*chain.last().unwrap_or(&shown), frame, &link.called_as));
        }
        // A jump to a part that the compiler split off, such as `parse.part.0`, is no call.
        let infos = &self.tree.infos;
        let is_split = |pair: &[FrameId]| match &infos[pair[0]].frames[..] {
            [only] => only.function.is_some() && only.function.as_deref() == infos[pair[1]].function(),
            _ => false,
        };
        let kept = chain.windows(2).filter(|pair| !is_split(pair)).map(|pair| pair[0]);
        let chain: Vec<_> = kept.chain(chain.last().copied()).collect();

        let edge = (shown, chain.first().copied());
        let svmas =
            possible.into_iter().flat_map(|calls| calls.svmas.iter().map(|&svma| (calls.module, svma)));
        let hidden: Vec<_> = svmas.filter_map(|(module, svma)| self.hidden(module, svma)).collect();
        let restoration = &mut self.tree.restoration;
        if !hidden.is_empty() {
            restoration.possible.entry(edge).or_default().extend(hidden);
        }
        restoration.through_pointer.extend(link.through_pointer.then_some(edge));
        chain
    }

    fn hidden(&mut self, module: u64, svma: u64) -> Option<HiddenId> {
        *self.hidden.entry((module, svma)).or_insert_with(|| {
            let names = self.by_key.get(&module)?;
            let (module_path, info) =
                (text(&names.module.path), FrameInfo::native(names.addresses.get(&svma)));
            Some(self.tree.restoration.hidden.push(Hidden {
                module_path,
                detail: names.detail(),
                svma,
                info,
            }))
        })
    }

    /// The frame of a function that left by one of `calls`, with the inlined calls that they have in common.
    fn restored(&mut self, calls: &'a TailCalls) -> Option<FrameId> {
        if let Some(&known) = self.restored.get(&(calls.module, &calls.svmas)) {
            return known;
        }
        let (&names, &svma) = self.by_key.get(&calls.module).zip(calls.svmas.first())?;
        let mut info = FrameInfo { is_tail_call: true, ..FrameInfo::native(names.addresses.get(&svma)) };
        for other in calls.svmas[1..].iter().filter_map(|svma| names.addresses.get(svma)) {
            keep_common_frames(&mut info.frames, other);
        }
        let mut modules = self.tree.modules_with_frames.iter().copied().chain(self.keys.ids());
        let module = modules.find(|&module| self.keys[module] == calls.module).unwrap_or_else(|| {
            self.keys.push(calls.module);
            self.tree.modules.push(NamedModule::new(&names.module, Some(names)));
            self.tree.stacks.add_module(names.module.clone())
        });
        let frame = Some(self.tree.add_frame(module, svma, info));
        self.restored.insert((calls.module, &calls.svmas), frame);
        frame
    }

    /// `frame`, as the function that `caller` called.
    fn as_called(&mut self, caller: FrameId, frame: FrameId, called_as: &'a Option<CalledAs>) -> FrameId {
        // The calls in folded code are described as one of its functions makes them, which may not be this one.
        let called_as = called_as.as_ref().filter(|_| self.tree.infos[caller].is_own_source());
        let Some((called_as, (module, svma))) = called_as.zip(self.tree.stacks.address(frame)) else {
            return frame;
        };
        *self.renamed.entry((frame, called_as)).or_insert_with(|| {
            let renamed = self.tree.infos[frame].called_as(called_as);
            self.tree.add_frame(module, svma, renamed)
        })
    }
}

/// Drops the inner `frames` that `other` lacks, and the line where the two part.
fn keep_common_frames(frames: &mut Vec<SourceFrame>, other: &InlineFrames) {
    let pairs = || frames.iter().rev().zip(other.frames.iter().rev());
    let common = pairs().take_while(|(a, b)| a.function == b.function).count().max(1);
    let same_lines = pairs().take_while(|(a, b)| a == b).count();
    frames.drain(..frames.len() - common);
    frames.iter_mut().rev().skip(same_lines).for_each(|frame| frame.line = None);
}
