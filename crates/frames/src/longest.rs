//! Finds the deepest path from every node of a call graph that may have cycles.

use memline_ids::{Id, IdVec};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashSet;

use crate::FunctionId;
use crate::graph::{Edge, EdgeKind};

memline_ids::index_types! {
    /// A link of any path.
    pub(crate) LinkId;
}

/// The calls that each node makes.
type Edges<'e> = IdVec<FunctionId, &'e [Edge]>;

/// In a cycle up to this size each member gets a search of its own. In a larger one they share a search,
/// which keeps the time linear and makes some of the lower bounds weaker.
const MAX_SEPARATE_SEARCHES: usize = 64;

/// Nodes that can all reach each other.
pub(crate) struct Group {
    pub members: Vec<FunctionId>,
    /// Going round uses stack. A cycle of tail calls does not.
    pub is_recursive: bool,
}

/// Callees come before their callers.
pub(crate) fn groups(edges: &Edges) -> Vec<Group> {
    let mut graph = DiGraph::<(), (), usize>::with_capacity(edges.len(), 0);
    for _ in edges.ids() {
        graph.add_node(());
    }
    for (from, edges) in edges.iter().enumerate() {
        graph.extend_with_edges(edges.iter().map(|edge| (from, edge.to.index())));
    }
    let group = |members: Vec<NodeIndex<usize>>| {
        let mut members: Vec<_> =
            members.into_iter().map(|node| FunctionId::from_index(node.index())).collect();
        members.sort_unstable();
        let mut calls = members.iter().flat_map(|&member| edges[member]);
        let is_recursive = calls.any(|edge| edge.held_bytes > 0 && members.binary_search(&edge.to).is_ok());
        Group { members, is_recursive }
    };
    // Unlike petgraph's Tarjan, this does not recurse, so a long chain of calls cannot overflow our stack.
    kosaraju_scc(&graph).into_iter().map(group).collect()
}

/// One node on a path. Paths share their tails.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub node: FunctionId,
    /// The stack used from here to the end of the path.
    pub bytes: u64,
    /// How the path goes on, and its next link.
    pub next: Option<(EdgeKind, LinkId)>,
}

pub(crate) struct LongestPaths {
    pub groups: Vec<Group>,
    links: IdVec<LinkId, Link>,
    /// The first link of each node's path.
    paths: IdVec<FunctionId, Option<LinkId>>,
}

impl LongestPaths {
    /// `own_bytes` is what each node uses when the path ends in it. No path visits a node twice.
    pub fn find(edges: &Edges, own_bytes: &IdVec<FunctionId, u64>) -> Self {
        let mut longest = Self { groups: Vec::new(), links: IdVec::default(), paths: edges.map(|_| None) };
        let groups = groups(edges);
        for Group { members, is_recursive } in &groups {
            if members.len() <= MAX_SEPARATE_SEARCHES {
                let search = |&root: &FunctionId| {
                    members.iter().for_each(|&member| longest.paths[member] = None);
                    longest.search(root, edges, own_bytes)
                };
                let paths: Vec<_> = members.iter().map(search).collect();
                members.iter().zip(paths).for_each(|(&member, path)| longest.paths[member] = Some(path));
                continue;
            }
            let shared = longest.search(members[0], edges, own_bytes);
            // Tail calls lead from each member to the root for nothing, and this figure must be exact.
            for &node in members[1..].iter().filter(|_| !is_recursive) {
                let link =
                    Link { node, bytes: longest.links[shared].bytes, next: Some((EdgeKind::Call, shared)) };
                longest.add(link);
            }
        }
        Self { groups, ..longest }
    }

    /// Gives a path to `root` and to all that it reaches, leaving out the calls that close a cycle.
    fn search(&mut self, root: FunctionId, edges: &Edges, own_bytes: &IdVec<FunctionId, u64>) -> LinkId {
        let mut entered = FxHashSet::from_iter([root]);
        let mut stack = vec![(root, edges[root].iter())];
        while let Some((node, rest)) = stack.last_mut() {
            let node = *node;
            if let Some(edge) = rest.find(|edge| self.paths[edge.to].is_none() && entered.insert(edge.to)) {
                stack.push((edge.to, edges[edge.to].iter()));
                continue;
            }
            stack.pop();
            let mut best = Link { node, bytes: own_bytes[node], next: None };
            for edge in edges[node] {
                let Some(path) = self.paths[edge.to] else { continue };
                let bytes = edge.held_bytes.saturating_add(self.links[path].bytes);
                if bytes > best.bytes {
                    best = Link { node, bytes, next: Some((edge.kind, path)) };
                }
            }
            self.add(best);
        }
        self.paths[root].expect("the root is the last to be given its path")
    }

    fn add(&mut self, link: Link) {
        self.paths[link.node] = Some(self.links.push(link));
    }

    pub fn bytes(&self, node: FunctionId) -> u64 {
        self.path(node).next().map_or(0, |link| link.bytes)
    }

    pub fn path(&self, node: FunctionId) -> impl Iterator<Item = Link> {
        let first = self.paths[node].map(|index| self.links[index]);
        std::iter::successors(first, |link| link.next.map(|(_, index)| self.links[index]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring(size: usize, held_bytes: u64, own_bytes: &[u64]) -> LongestPaths {
        let edges: Vec<_> = (0..size)
            .map(|node| {
                [Edge { to: FunctionId::from_index((node + 1) % size), held_bytes, kind: EdgeKind::Call }]
            })
            .collect();
        LongestPaths::find(&edges.iter().map(|edges| edges.as_slice()).collect(), &own_bytes.to_vec().into())
    }

    #[test]
    fn each_member_of_a_cycle_goes_round_once() {
        let longest = ring(3, 100, &[100; 3]);
        assert!(longest.groups[0].is_recursive);
        assert_eq!([0, 1, 2].map(|node| longest.bytes(FunctionId(node))), [300; 3]);
    }

    #[test]
    fn a_long_cycle_of_tail_calls_costs_its_largest_frame_from_anywhere() {
        let mut own_bytes = vec![8; 100_000];
        own_bytes[17] = 500;
        let longest = ring(own_bytes.len(), 0, &own_bytes);
        assert!(!longest.groups[0].is_recursive);
        assert!((0..own_bytes.len()).all(|node| longest.bytes(FunctionId::from_index(node)) == 500));
    }
}
