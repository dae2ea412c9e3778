//! Rewrites a cycle of calls whose depth is assumed into a graph without that cycle.
//!
//! Call the functions with an assumed depth *heads*. A chain of calls through the cycle is a series of
//! rounds, each from a head to the next call of a head, and then a last stretch that calls no head. So a
//! head gets one edge that holds all rounds at their dearest, into a copy of the cycle that calls no head.
//! With one head that is exact, and with several it is an upper bound. A cycle that avoids every head
//! survives in the copy, and is still reported.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use memline_ids::{Id, IdVec};

use crate::FunctionId;
use crate::graph::{Edge, EdgeKind, Graph, Node};
use crate::longest::{self, LongestPaths};

/// The groups of functions that call each other and use more stack with each round.
pub(crate) fn cycles(graph: &Graph) -> Vec<Vec<FunctionId>> {
    let groups = longest::groups(&graph.edges()).into_iter();
    groups.filter(|group| group.is_recursive).map(|group| group.members).collect()
}

/// Rewrites `cycle`, if `depths` has any of its functions.
pub(crate) fn bound(graph: &mut Graph, cycle: &[FunctionId], depths: &BTreeMap<FunctionId, NonZeroU64>) {
    // The cycle is a graph of its own, whose nodes are called members here.
    let cycle: IdVec<FunctionId, FunctionId> = cycle.to_vec().into();
    let heads: Vec<_> = cycle.ids().filter(|&member| depths.contains_key(&cycle[member])).collect();
    if heads.is_empty() {
        return;
    }
    let members: BTreeMap<_, _> = cycle.enumerated().map(|(member, &node)| (node, member)).collect();
    let calls_head = |edge: &Edge| members.contains_key(&edge.to) && depths.contains_key(&edge.to);

    let to_head = cycle.map(|&node| {
        let calls = graph.nodes[node].edges.iter().filter(|edge| calls_head(edge));
        calls.map(|edge| edge.held_bytes).max().unwrap_or(0)
    });
    let inner = cycle.map(|&node| -> Vec<_> {
        let others = graph.nodes[node].edges.iter().filter(|edge| !calls_head(edge));
        others.filter_map(|edge| Some(Edge { to: *members.get(&edge.to)?, ..*edge })).collect()
    });
    let rounds = LongestPaths::find(&inner.map(Vec::as_slice), &to_head);
    let all_rounds = (heads.iter())
        .map(|&head| rounds.bytes(head).saturating_mul(depths[&cycle[head]].get()))
        .fold(0, u64::saturating_add);

    let first_copy = graph.nodes.len();
    let copy_of = |member: FunctionId| FunctionId::from_index(first_copy + member.index());
    for &node in cycle.iter() {
        let mut copy = Node { copy_of: Some(node), ..graph.nodes[node].clone() };
        copy.edges.retain(|edge| !calls_head(edge));
        for edge in &mut copy.edges {
            edge.to = members.get(&edge.to).map_or(edge.to, |&member| copy_of(member));
        }
        graph.nodes.push(copy);
    }
    let into_copy = |&last: &FunctionId| Edge {
        to: copy_of(last),
        held_bytes: all_rounds - rounds.bytes(last),
        kind: EdgeKind::Rounds,
    };
    for &head in &heads {
        graph.nodes[cycle[head]].edges = heads.iter().map(into_copy).collect();
    }
}
