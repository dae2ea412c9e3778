//! Rewrites a cycle of calls whose depth is assumed into a graph without that cycle.
//!
//! Call the functions with an assumed depth *heads*. A chain of calls through the cycle is a series of
//! rounds, each from a head to the next call of a head, and then a last stretch that calls no head. So a
//! head gets one edge that holds all rounds at their dearest, into a copy of the cycle that calls no head.
//! With one head that is exact, and with several it is an upper bound. A cycle that avoids every head
//! survives in the copy, and is still reported.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use crate::graph::{Edge, EdgeKind, Graph, Node};
use crate::longest::{self, LongestPaths};

/// The groups of functions that call each other and use more stack with each round.
pub(crate) fn cycles(graph: &Graph) -> Vec<Vec<usize>> {
    let edges: Vec<_> = graph.nodes.iter().map(|node| node.edges.as_slice()).collect();
    longest::groups(&edges)
        .into_iter()
        .filter(|group| group.is_recursive)
        .map(|group| group.members)
        .collect()
}

pub(crate) fn bound(graph: &mut Graph, cycle: &[usize], depths: &BTreeMap<usize, NonZeroU64>) {
    let heads: Vec<usize> = (0..cycle.len()).filter(|&member| depths.contains_key(&cycle[member])).collect();
    if heads.is_empty() {
        return;
    }
    let members: BTreeMap<usize, usize> = cycle.iter().copied().zip(0..).collect();
    let calls_head = |edge: &Edge| members.contains_key(&edge.to) && depths.contains_key(&edge.to);

    let (mut inner, mut to_head) = (Vec::new(), Vec::new());
    for &node in cycle {
        let edges = graph.nodes[node].edges.iter();
        to_head.push(
            edges.clone().filter(|edge| calls_head(edge)).map(|edge| edge.held_bytes).max().unwrap_or(0),
        );
        let others = edges.filter(|edge| !calls_head(edge));
        inner.push(
            others.filter_map(|edge| Some(Edge { to: *members.get(&edge.to)?, ..*edge })).collect::<Vec<_>>(),
        );
    }
    let rounds = LongestPaths::find(&inner.iter().map(Vec::as_slice).collect::<Vec<_>>(), &to_head);
    let all_rounds = (heads.iter())
        .map(|&head| rounds.bytes(head).saturating_mul(depths[&cycle[head]].get()))
        .fold(0, u64::saturating_add);

    let first_copy = graph.nodes.len();
    for &node in cycle {
        let mut copy = Node { copy_of: Some(node), ..graph.nodes[node].clone() };
        copy.edges.retain(|edge| !calls_head(edge));
        for edge in &mut copy.edges {
            edge.to = members.get(&edge.to).map_or(edge.to, |member| first_copy + member);
        }
        graph.nodes.push(copy);
    }
    let into_copy = |&last: &usize| Edge {
        to: first_copy + last,
        held_bytes: all_rounds - rounds.bytes(last),
        kind: EdgeKind::Rounds,
    };
    for &head in &heads {
        graph.nodes[cycle[head]].edges = heads.iter().map(into_copy).collect();
    }
}
