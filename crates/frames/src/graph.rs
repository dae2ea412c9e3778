//! Joins the functions of all files into one call graph, as the dynamic loader would join them.

use std::collections::BTreeMap;

use memline_ids::IdVec;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::body::Call;
use crate::image::Slot;
use crate::module::Module;
use crate::names::Names;
use crate::{FileId, FunctionId};

/// The functions of the files come first, in the order of `Module::functions`, then all other nodes.
pub(crate) struct Graph {
    pub nodes: IdVec<FunctionId, Node>,
    pub function_count: usize,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub names: Names,
    pub frame_bytes: u64,
    pub reach_bytes: u64,
    pub edges: Vec<Edge>,
    /// What the function holds at its deepest indirect call, until their targets are assumed.
    pub indirect_held_bytes: Option<u64>,
    pub is_dynamic: bool,
    pub is_undecodable: bool,
    pub is_external: bool,
    /// The node stands for the same function as this other one.
    pub copy_of: Option<FunctionId>,
}

#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub to: FunctionId,
    /// What stays on the stack while `to` runs.
    pub held_bytes: u64,
    pub kind: EdgeKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EdgeKind {
    Call,
    /// A call through a PLT slot that the loader fills when it is first used.
    LazyCall,
    /// All the rounds but the last of a recursion whose depth is assumed.
    Rounds,
}

impl Node {
    pub fn new(names: Names) -> Self {
        Self {
            names,
            frame_bytes: 0,
            reach_bytes: 0,
            edges: Vec::new(),
            indirect_held_bytes: None,
            is_dynamic: false,
            is_undecodable: false,
            is_external: false,
            copy_of: None,
        }
    }

    pub fn external(symbol: &str) -> Self {
        Self { is_external: true, ..Self::new(Names::new([symbol])) }
    }
}

impl Graph {
    /// `names` has an entry for each function of each module, in order.
    pub fn link(modules: &IdVec<FileId, Module>, names: Vec<Names>) -> Self {
        let mut nodes: IdVec<FunctionId, _> = names.into_iter().map(Node::new).collect();
        let function_count = nodes.len();
        let mut linker = Linker::new(modules);
        for name in modules.iter().flat_map(|module| &module.image.imports) {
            linker.external(name, &mut nodes);
        }
        let functions = modules.enumerated().flat_map(|(file, module)| {
            module.functions.iter().map(move |(&address, found)| (file, address, &found.body))
        });
        for (id, (file, address, body)) in nodes.ids().zip(functions) {
            let (mut edges, mut indirect_held_bytes) = (Vec::new(), None);
            // An IFUNC's name sits on its resolver, but whoever asks about it means the function chosen.
            let chosen = (modules[file].choices.contains_key(&address))
                .then_some(Call { target: Some(Slot::Resolved(address)), held_bytes: 0 });
            for call in body.calls.iter().chain(&chosen) {
                let is_lazy = matches!(call.target, Some(Slot::Import { is_lazy: true, .. }));
                let kind = if is_lazy { EdgeKind::LazyCall } else { EdgeKind::Call };
                for callee in linker.callees(file, call.target, &mut nodes) {
                    match callee {
                        Some(to) => edges.push(Edge { to, held_bytes: call.held_bytes, kind }),
                        None => indirect_held_bytes = indirect_held_bytes.max(Some(call.held_bytes)),
                    }
                }
            }
            let node = &mut nodes[id];
            (node.frame_bytes, node.reach_bytes) = (body.frame_bytes, body.reach_bytes);
            (node.is_dynamic, node.is_undecodable) = (body.is_dynamic, body.is_undecodable);
            (node.edges, node.indirect_held_bytes) = (edges, indirect_held_bytes);
        }
        Self { nodes, function_count }
    }

    pub fn names(&self) -> impl Iterator<Item = (FunctionId, &Names)> + Clone {
        self.nodes.enumerated().map(|(id, node)| (id, &node.names))
    }

    /// The calls that each node makes.
    pub fn edges(&self) -> IdVec<FunctionId, &[Edge]> {
        self.nodes.map(|node| node.edges.as_slice())
    }

    /// The node that a copy stands for, or the node itself.
    pub fn original(&self, node: FunctionId) -> FunctionId {
        self.nodes[node].copy_of.unwrap_or(node)
    }
}

struct Linker<'m, 'a> {
    modules: &'m IdVec<FileId, Module<'a>>,
    by_address: FxHashMap<(FileId, u64), FunctionId>,
    /// Which definition wins depends on the order of loading and on versions, so a call may reach any.
    exports: FxHashMap<&'a str, Vec<(FileId, Slot<'a>)>>,
    externals: BTreeMap<&'a str, FunctionId>,
}

impl<'m, 'a> Linker<'m, 'a> {
    fn new(modules: &'m IdVec<FileId, Module<'a>>) -> Self {
        let (mut by_address, mut exports) = (FxHashMap::default(), FxHashMap::<_, Vec<_>>::default());
        for (file, module) in modules.enumerated() {
            for &address in module.functions.keys() {
                by_address.insert((file, address), FunctionId(by_address.len() as u32));
            }
            for symbol in module.image.symbols.iter().filter(|symbol| symbol.is_exported) {
                let slot = if symbol.is_resolver { Slot::Resolved } else { Slot::Address };
                exports.entry(symbol.name).or_default().push((file, slot(symbol.address)));
            }
        }
        Self { modules, by_address, exports, externals: BTreeMap::new() }
    }

    /// The node for `name`, unless one of the files defines it.
    fn external(&mut self, name: &'a str, nodes: &mut IdVec<FunctionId, Node>) -> Option<FunctionId> {
        (!self.exports.contains_key(name))
            .then(|| *self.externals.entry(name).or_insert_with(|| nodes.push(Node::external(name))))
    }

    /// The nodes that a call may reach, with `None` for a target that is not known.
    fn callees(
        &mut self,
        file: FileId,
        target: Option<Slot<'a>>,
        nodes: &mut IdVec<FunctionId, Node>,
    ) -> Vec<Option<FunctionId>> {
        let Some(target) = target else { return vec![None] };
        let (mut callees, mut pending, mut seen) = (Vec::new(), vec![(file, target)], FxHashSet::default());
        while let Some((file, target)) = pending.pop() {
            match target {
                Slot::Address(address) => callees.push(self.by_address.get(&(file, address)).copied()),
                _ if !seen.insert((file, target)) => {}
                Slot::Resolved(resolver) => match self.modules[file].choices.get(&resolver) {
                    Some(choices) if !choices.is_empty() => {
                        pending.extend(choices.iter().map(|&choice| (file, choice)))
                    }
                    _ => callees.push(None),
                },
                Slot::Import { name, .. } => match self.external(name, nodes) {
                    Some(node) => callees.push(Some(node)),
                    None => pending.extend(&self.exports[name]),
                },
            }
        }
        callees.sort_unstable();
        callees.dedup();
        callees
    }
}
