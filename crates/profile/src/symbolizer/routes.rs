//! Finds the chains of tail calls that lead from the target of a call to the next frame of a stack.
//!
//! Functions are the nodes of a graph, and tail calls its edges. A function on every route to the goal certainly ran,
//! and one on some route may have. A pointer can lead to any function whose address is taken.

use std::rc::Rc;
use std::sync::Arc;

use memline_frames::{Callee, Jump};
use rustc_hash::{FxHashMap, FxHashSet};

use super::module::{KnownModuleId, ModuleFiles};

/// The hooked functions that give out memory.
#[rustfmt::skip]
const ALLOCATORS: [&str; 19] = [
    "malloc", "calloc", "realloc", "reallocarray", "posix_memalign", "aligned_alloc", "memalign", "valloc", "pvalloc",
    "mmap", "mmap64", "mremap", "shmat", "brk", "sbrk", "syscall", "memline_arena_alloc", "memline_arena_reserve",
    "memline_arena_create",
];
/// How the names of accelerators' calls start. A capital follows.
const ACCELERATOR_PREFIXES: [&str; 4] = ["cu", "hip", "ze", "cl"];

/// Where a route ends.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Goal {
    /// In the function, or cold part of one, that starts at this address of this module.
    Part(KnownModuleId, u64),
    /// In a hook, so that the stack has no further frame.
    Allocator,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Node {
    /// A module, and an entry in it.
    Function(KnownModuleId, u64),
    Pointer,
    Allocator,
}

/// A function, with those of its tail calls that can lead to the goal.
#[derive(Clone)]
pub(super) struct Hop {
    pub module: KnownModuleId,
    pub entry: u64,
    pub jumps: Vec<Jump>,
}

/// All ways from one target to one goal.
#[derive(Default)]
pub(super) struct Route {
    /// The functions that are on every way, outermost first.
    pub certain: Vec<Hop>,
    pub possible: Vec<Hop>,
    pub through_pointer: bool,
}

/// The functions that can be reached from some start, each with its tail calls and the nodes that they lead to.
type Graph = FxHashMap<Node, Vec<(Jump, Node)>>;

/// The possible targets of a call, and the goal that it came to.
type RouteKey = (Rc<[Node]>, Goal);

/// Finds routes among the modules of one process image.
pub(super) struct Router<'n> {
    pub files: ModuleFiles<'n>,
    /// The modules that can supply a dynamic symbol.
    loaded: Vec<KnownModuleId>,
    /// The modules whose functions are searched for those that a pointer may have led to.
    searched: Vec<KnownModuleId>,
    exporters: FxHashMap<Arc<str>, Rc<[Node]>>,
    routes: FxHashMap<RouteKey, Option<Rc<Route>>>,
}

pub(super) fn is_allocator(symbol: &str) -> bool {
    let is_accelerators = |prefix: &&str| {
        symbol
            .strip_prefix(prefix)
            .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_uppercase()))
    };
    ALLOCATORS.contains(&symbol)
        || symbol.starts_with("_Znw")
        || symbol.starts_with("_Zna")
        || ACCELERATOR_PREFIXES.iter().any(is_accelerators)
}

impl<'n> Router<'n> {
    pub fn new(files: ModuleFiles<'n>, loaded: Vec<KnownModuleId>, searched: Vec<KnownModuleId>) -> Self {
        Self { files, loaded, searched, exporters: FxHashMap::default(), routes: FxHashMap::default() }
    }

    /// How a call of `callee` in `module` can have come to `goal`, if it can.
    pub fn route(&mut self, module: KnownModuleId, callee: &Callee, goal: Goal) -> Option<Rc<Route>> {
        let starts = self.resolve(module, callee, goal);
        self.route_from(starts, goal)
    }

    fn route_from(&mut self, starts: Rc<[Node]>, goal: Goal) -> Option<Rc<Route>> {
        let key = (starts, goal);
        if let Some(known) = self.routes.get(&key) {
            return known.clone();
        }
        let route = if *key.0 == [Node::Pointer] {
            let roots = self.pointer_targets(goal);
            self.search(&roots, goal, false).map(|route| Route { through_pointer: true, ..route })
        } else {
            self.search(&key.0, goal, true)
        };
        self.routes.entry(key).or_insert(route.map(Rc::new)).clone()
    }

    fn resolve(&mut self, module: KnownModuleId, callee: &Callee, goal: Goal) -> Rc<[Node]> {
        let name = match callee {
            Callee::Local(entry) => return [Node::Function(module, *entry)].into(),
            Callee::Pointer => return [Node::Pointer].into(),
            Callee::Import(name) if goal == Goal::Allocator && is_allocator(name) => {
                return [Node::Allocator].into();
            }
            Callee::Import(name) => name,
        };
        if let Some(known) = self.exporters.get(name) {
            return known.clone();
        }
        // Which definition the loader chose is not recorded, so each is a candidate.
        let mut nodes = Vec::new();
        for &module in &self.loaded {
            if self.files.dynamic_symbols(module).is_some_and(|symbols| symbols.may_export(name))
                && let Some(calls) = self.files.calls(module)
            {
                nodes.extend(calls.export(name).map(|entry| Node::Function(module, entry)));
            }
        }
        self.exporters.entry(name.clone()).or_insert(nodes.into()).clone()
    }

    fn is_goal(&mut self, node: Node, goal: Goal) -> bool {
        match (node, goal) {
            (Node::Function(module, entry), Goal::Part(wanted, part)) if module == wanted => {
                self.files.calls(module).is_some_and(|calls| calls.exits(entry).parts.contains(&part))
            }
            _ => (node, goal) == (Node::Allocator, Goal::Allocator),
        }
    }

    fn edges(&mut self, node: Node, goal: Goal, follows_pointers: bool) -> Vec<(Jump, Node)> {
        let Node::Function(module, entry) = node else { return Vec::new() };
        let Some(exits) = self.files.calls(module).map(|calls| calls.exits(entry)) else { return Vec::new() };
        // A runtime's jumps through pointers go to its own string functions and streams.
        let follows_pointers =
            follows_pointers && !(goal == Goal::Allocator && self.files.modules[module].is_runtime);
        let mut edges = Vec::new();
        for jump in exits.jumps.iter().filter(|jump| follows_pointers || jump.to != Callee::Pointer) {
            edges.extend(self.resolve(module, &jump.to, goal).iter().map(|&next| (jump.clone(), next)));
        }
        edges
    }

    /// The graph from `starts` on, and its nodes that are the goal.
    fn explore(&mut self, starts: &[Node], goal: Goal, follows_pointers: bool) -> (Graph, Vec<Node>) {
        let (mut graph, mut ends, mut pending) = (Graph::default(), Vec::new(), starts.to_vec());
        // What lies beyond the goal matters only where direct jumps lead back to it, as in mutual recursion.
        for is_beyond in [false, true] {
            while let Some(node) = pending.pop() {
                if graph.contains_key(&node) || (!is_beyond && ends.contains(&node)) {
                    continue;
                }
                if !ends.contains(&node) && self.is_goal(node, goal) {
                    ends.push(node);
                    if !is_beyond {
                        continue;
                    }
                }
                let edges = self.edges(node, goal, follows_pointers && !is_beyond);
                pending.extend(edges.iter().map(|&(_, next)| next));
                graph.insert(node, edges);
            }
            pending.clone_from(&ends);
        }
        (graph, ends)
    }

    fn search(&mut self, starts: &[Node], goal: Goal, follows_pointers: bool) -> Option<Route> {
        let (mut graph, mut ends) = self.explore(starts, goal, follows_pointers);
        let is_direct = !ends.is_empty();
        let onward = graph
            .contains_key(&Node::Pointer)
            .then(|| self.route_from([Node::Pointer].into(), goal))
            .flatten();
        ends.extend(onward.as_ref().map(|_| Node::Pointer));
        keep_leading_to(&mut graph, &ends);

        let hop = |node: &Node| {
            let &Node::Function(module, entry) = node else { return None };
            let mut jumps: Vec<_> = graph.get(node)?.iter().map(|(jump, _)| jump.clone()).collect();
            jumps.dedup();
            (!jumps.is_empty()).then_some(Hop { module, entry, jumps })
        };
        let mut certain = path(&graph, starts, &ends, None)?;
        certain.retain(|&node| path(&graph, starts, &ends, Some(node)).is_none());
        let mut others: Vec<_> = graph.keys().filter(|node| !certain.contains(node)).collect();
        others.sort_unstable();
        let mut route = Route {
            certain: certain.iter().filter_map(hop).collect(),
            possible: others.into_iter().filter_map(hop).collect(),
            through_pointer: onward.is_some(),
        };
        if let Some(onward) = onward {
            if is_direct { &mut route.possible } else { &mut route.certain }
                .extend_from_slice(&onward.certain);
            route.possible.extend_from_slice(&onward.possible);
        }
        Some(route)
    }

    /// Whether some file can get a pointer to a dynamic symbol. `is_among` looks for it among those that one takes.
    fn is_symbol_taken(&mut self, is_among: impl Fn(&FxHashSet<Box<str>>) -> bool) -> bool {
        self.loaded.iter().any(|&module| {
            // The runtimes take the addresses of `malloc` and the like only to call them.
            !self.files.modules[module].is_runtime
                && self
                    .files
                    .dynamic_symbols(module)
                    .is_some_and(|symbols| symbols.taken().is_none_or(&is_among))
        })
    }

    fn exported_names(&mut self, module: KnownModuleId, entry: u64) -> Vec<Arc<str>> {
        let calls = self.files.calls(module);
        calls.map(|calls| calls.exported_names(entry).map(Arc::from).collect()).unwrap_or_default()
    }

    /// Whether a pointer can lead to the function at `entry`.
    pub fn is_address_taken(&mut self, module: KnownModuleId, entry: u64) -> bool {
        let names = self.exported_names(module, entry);
        self.files.calls(module).is_some_and(|calls| calls.is_address_taken(entry))
            || names.iter().any(|name| self.is_symbol_taken(|taken| taken.contains(&**name)))
    }

    /// The functions whose address is taken, and from which direct jumps lead to `goal`.
    fn pointer_targets(&mut self, goal: Goal) -> Vec<Node> {
        let (mut roots, mut pending) = (Vec::new(), Vec::new());
        match goal {
            Goal::Part(module, part) if self.searched.contains(&module) => pending.push((module, part)),
            // This goal cannot be searched from, so the ways into it are followed forward.
            _ => {
                let mut is_taken = goal == Goal::Allocator
                    && self.is_symbol_taken(|taken| taken.iter().any(|name| is_allocator(name)));
                for module in self.searched.clone() {
                    let imports = self.files.calls(module).map(|calls| calls.tail_called_imports());
                    for import in imports.unwrap_or_default() {
                        let starts = self.resolve(module, &import, goal);
                        if let Callee::Import(name) = &import
                            && !self.explore(&starts, goal, false).1.is_empty()
                        {
                            pending.extend(self.jumping_to(module, &import));
                            is_taken = is_taken || self.is_symbol_taken(|taken| taken.contains(&**name));
                        }
                    }
                }
                roots.extend((is_taken || pending.is_empty()).then_some(match goal {
                    Goal::Part(module, part) => Node::Function(module, part),
                    Goal::Allocator => Node::Allocator,
                }));
            }
        }
        let mut seen = FxHashSet::default();
        while let Some((module, part)) = pending.pop() {
            if !seen.insert((module, part)) {
                continue;
            }
            if self.is_address_taken(module, part) {
                roots.push(Node::Function(module, part));
            }
            pending.extend(self.jumping_to(module, &Callee::Local(part)));
            for name in self.exported_names(module, part).into_iter().map(Callee::Import) {
                for importer in self.searched.clone() {
                    pending.extend(self.jumping_to(importer, &name));
                }
            }
        }
        roots
    }

    fn jumping_to(&mut self, module: KnownModuleId, target: &Callee) -> Vec<(KnownModuleId, u64)> {
        let parts = self.files.calls(module).map(|calls| calls.jumping_to(target));
        parts.unwrap_or_default().iter().map(|&part| (module, part)).collect()
    }
}

/// Removes the edges of `graph` from which none of `ends` can be reached.
fn keep_leading_to(graph: &mut Graph, ends: &[Node]) {
    let mut sources = FxHashMap::<_, Vec<_>>::default();
    for (&node, edges) in graph.iter() {
        edges.iter().for_each(|&(_, next)| sources.entry(next).or_default().push(node));
    }
    let (mut leading, mut pending) = (FxHashSet::default(), ends.to_vec());
    while let Some(node) = pending.pop() {
        if leading.insert(node) {
            pending.extend(sources.remove(&node).unwrap_or_default());
        }
    }
    graph.values_mut().for_each(|edges| edges.retain(|(_, next)| leading.contains(next)));
}

/// Some path from one of `starts` to one of `ends` that does not pass `avoided`, without its end.
fn path(graph: &Graph, starts: &[Node], ends: &[Node], avoided: Option<Node>) -> Option<Vec<Node>> {
    let mut previous = FxHashMap::default();
    let mut pending: Vec<_> = starts.iter().map(|&start| (start, None)).collect();
    while let Some((node, from)) = pending.pop() {
        if ends.contains(&node) {
            let mut path: Vec<_> = std::iter::successors(from, |node| previous[node]).collect();
            path.reverse();
            return Some(path);
        }
        if Some(node) != avoided && !previous.contains_key(&node) {
            previous.insert(node, from);
            pending.extend(graph.get(&node).into_iter().flatten().map(|&(_, next)| (next, Some(node))));
        }
    }
    None
}
