//! Puts back the frames that tail calls took off the stacks, and names folded functions as they were called.

use memline_profile::{
    CalledAs, Detail, Link, ModuleNames, Names, Node, Place, SourceFrame, Stacks, TailCalls,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{CallTree, Code, NamedModule};

/// Code that may have been between two frames, and has left no trace on the stack.
pub(super) struct Hidden {
    pub module_path: String,
    pub detail: Detail,
    pub svma: u64,
    pub code: Code,
}

/// Stands for the allocator, where the code address after a call is wanted.
pub(super) const ALLOCATOR: u32 = u32::MAX;

/// What restoring leaves beside the new stacks.
#[derive(Default)]
pub(super) struct Restoration {
    /// For each recorded node, the node of the stack that ends there. Empty if the numbers are the same.
    pub renumbered: Vec<u32>,
    pub hidden: Vec<Hidden>,
    /// For a code address and the next one inward, what may lie between, as places in `hidden`.
    pub possible: FxHashMap<(u32, u32), Vec<u32>>,
    /// For a code address and the next one inward, that a pointer may have led from one to the other.
    pub through_pointer: FxHashSet<(u32, u32)>,
    /// For each module, the places in `hidden` of its functions that can be both entered and left through pointers.
    pub pointer_jumps: Vec<Vec<u32>>,
}

struct Restorer<'a> {
    tree: &'a mut CallTree,
    by_key: FxHashMap<u64, &'a ModuleNames>,
    /// For each module of the tree, its key.
    keys: Vec<u64>,
    restored: FxHashMap<(u64, &'a [u64]), Option<u32>>,
    renamed: FxHashMap<(u32, &'a CalledAs), u32>,
    hidden: FxHashMap<(u64, u64), Option<u32>>,
}

impl CallTree {
    pub(super) fn restore(&mut self, names: &Names) {
        let by_key: FxHashMap<_, _> = names.modules.iter().map(|names| (names.module.key(), names)).collect();
        let keys: Vec<_> = self.stacks.modules.iter().map(|module| module.key()).collect();
        let linked: FxHashSet<_> = by_key
            .iter()
            .flat_map(|(&key, names)| names.links.values().map(move |link| (key, link.svma)))
            .collect();
        let codes = self.stacks.code_modules.iter().zip(&self.stacks.code_svmas);
        let has_links: Vec<_> =
            codes.map(|(&module, &svma)| linked.contains(&(keys[module as usize], svma))).collect();
        if !has_links.contains(&true) {
            return;
        }
        let (restored, renamed, hidden) = Default::default();
        let mut restorer = Restorer { tree: self, by_key, keys, restored, renamed, hidden };
        restorer.rebuild(&has_links);
        for module in 0..restorer.keys.len() {
            let key = restorer.keys[module];
            let svmas = restorer.by_key.get(&key).map_or(&[][..], |names| &names.pointer_jumps);
            let jumps = svmas.iter().filter_map(|&svma| restorer.hidden(key, svma)).collect();
            restorer.tree.restoration.pointer_jumps.push(jumps);
        }
    }
}

impl<'a> Restorer<'a> {
    fn rebuild(&mut self, has_links: &[bool]) {
        let recorded = Stacks {
            node_codes: std::mem::take(&mut self.tree.stacks.node_codes),
            node_distances: std::mem::take(&mut self.tree.stacks.node_distances),
            ..Stacks::default()
        };
        // For each recorded node, the new node of the same frame, and that with the tail calls to the allocator.
        let mut frames: Vec<_> = (0..Stacks::FIRST_NODE).collect();
        let mut ends = frames.clone();
        // The new codes that follow a caller's new code, in place of a recorded one. A link needs both of its codes.
        let mut chains = FxHashMap::<(u32, u32), Vec<u32>>::default();
        // Stacks that share a restored frame share its node.
        let mut children = FxHashMap::default();
        let mut extend = |restorer: &mut Self, mut node: u32, caller: u32, callee: u32| {
            let Node::Frame { code: shown, .. } = restorer.tree.stacks.node(node) else { return node };
            let chain =
                chains.entry((shown, callee)).or_insert_with(|| restorer.chain(caller, shown, callee));
            for &code in chain.iter() {
                let stacks = &mut restorer.tree.stacks;
                node = if code == callee {
                    stacks.push(code, node)
                } else {
                    *children.entry((node, code)).or_insert_with(|| stacks.push(code, node))
                };
            }
            node
        };
        for node in Stacks::FIRST_NODE..recorded.next_node() {
            let Node::Frame { code, caller } = recorded.node(node) else { continue };
            let frame = match recorded.node(caller) {
                Node::Frame { code: outer, .. } if has_links[outer as usize] => {
                    extend(self, frames[caller as usize], outer, code)
                }
                _ => self.tree.stacks.push(code, frames[caller as usize]),
            };
            frames.push(frame);
            ends.push(if has_links[code as usize] { extend(self, frame, code, ALLOCATOR) } else { frame });
        }
        self.tree.restoration.renumbered = ends;
    }

    fn address(&self, code: u32) -> (u64, u64) {
        let stacks = &self.tree.stacks;
        (self.keys[stacks.code_modules[code as usize] as usize], stacks.code_svmas[code as usize])
    }

    /// The codes that follow `caller`, which has become `shown`, up to what becomes of `callee`.
    fn chain(&mut self, caller: u32, shown: u32, callee: u32) -> Vec<u32> {
        let ((module, svma), next) = (self.address(caller), (callee != ALLOCATOR).then_some(callee));
        let key = Link::key(svma, next.map(|code| self.address(code)));
        let Some(link) = self.by_key.get(&module).and_then(|names| names.links.get(&key)) else {
            return Vec::from_iter(next);
        };

        let (mut chain, mut possible) = (Vec::new(), Vec::from_iter(&link.possible));
        for calls in &link.restored {
            let previous = *chain.last().unwrap_or(&shown);
            chain.extend(self.restored(calls).map(|code| self.as_called(previous, code, &calls.called_as)));
            // The frames that were inlined at only some of the jumps.
            possible.extend((calls.svmas.len() > 1).then_some(calls));
        }
        if let Some(code) = next {
            chain.push(self.as_called(*chain.last().unwrap_or(&shown), code, &link.called_as));
        }
        // A jump to a part that the compiler split off, such as `parse.part.0`, is no call.
        let codes = &self.tree.codes;
        let is_split =
            |pair: &[u32]| match (&codes[pair[0] as usize].frames[..], codes[pair[1] as usize].frames.last())
            {
                ([only], Some(next)) => only.function.is_some() && only.function == next.function,
                _ => false,
            };
        let kept = chain.windows(2).filter(|pair| !is_split(pair)).map(|pair| pair[0]);
        let chain: Vec<_> = kept.chain(chain.last().copied()).collect();

        let edge = (shown, chain.first().copied().unwrap_or(ALLOCATOR));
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

    fn hidden(&mut self, module: u64, svma: u64) -> Option<u32> {
        *self.hidden.entry((module, svma)).or_insert_with(|| {
            let (names, all) = (self.by_key.get(&module)?, &mut self.tree.restoration.hidden);
            let (module_path, code) =
                (NamedModule::new(&names.module, None).path, Code::new(names.places.get(&svma)));
            all.push(Hidden { module_path, detail: names.detail(), svma, code });
            Some(all.len() as u32 - 1)
        })
    }

    /// The code of a function that left by one of `calls`: the frames that they have in common.
    fn restored(&mut self, calls: &'a TailCalls) -> Option<u32> {
        if let Some(&known) = self.restored.get(&(calls.module, &calls.svmas)) {
            return known;
        }
        let (&names, &svma) = self.by_key.get(&calls.module).zip(calls.svmas.first())?;
        let mut code = Code { is_tail_call: true, ..Code::new(names.places.get(&svma)) };
        for other in calls.svmas[1..].iter().filter_map(|svma| names.places.get(svma)) {
            keep_common_frames(&mut code.frames, other);
        }
        let module = self.keys.iter().position(|&key| key == calls.module).unwrap_or_else(|| {
            self.keys.push(calls.module);
            self.tree.stacks.modules.push(names.module.clone());
            self.tree.modules.push(NamedModule::new(&names.module, Some(names)));
            self.keys.len() - 1
        });
        let number = Some(self.tree.add_code(module as u32, svma, code));
        self.restored.insert((calls.module, &calls.svmas), number);
        number
    }

    /// `code`, as the function that `caller` called.
    fn as_called(&mut self, caller: u32, code: u32, called_as: &'a Option<CalledAs>) -> u32 {
        // The calls in folded code are described as one of its functions makes them, which may not be this one.
        let Some(called_as) = called_as.as_ref().filter(|_| self.tree.codes[caller as usize].is_own_source())
        else {
            return code;
        };
        *self.renamed.entry((code, called_as)).or_insert_with(|| {
            let (stacks, index) = (&self.tree.stacks, code as usize);
            let (module, svma) = (stacks.code_modules[index], stacks.code_svmas[index]);
            let renamed = self.tree.codes[index].called_as(called_as);
            self.tree.add_code(module, svma, renamed)
        })
    }
}

/// Drops the inner `frames` that `other` lacks, and the line where the two part.
fn keep_common_frames(frames: &mut Vec<SourceFrame>, other: &Place) {
    let pairs = || frames.iter().rev().zip(other.frames.iter().rev());
    let common = pairs().take_while(|(a, b)| a.function == b.function).count().max(1);
    let same_lines = pairs().take_while(|(a, b)| a == b).count();
    frames.drain(..frames.len() - common);
    frames.iter_mut().rev().skip(same_lines).for_each(|frame| frame.line = None);
}
