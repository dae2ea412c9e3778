//! Facts that the code cannot show, supplied by a person, and their effect on the call graph.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use crate::error::FramesError;
use crate::graph::{Edge, EdgeKind, Graph, Node};
use crate::names::{Names, Pattern};
use crate::{FunctionId, recursion};

/// Each list settles one kind of [`Unknown`](crate::Unknown).
#[derive(Clone, Debug, Default)]
pub struct Assumptions {
    /// The worst case in bytes of functions outside the files.
    pub external: Vec<(Pattern, u64)>,
    /// All that the indirect calls of a function can reach.
    pub indirect: Vec<(Pattern, Vec<Pattern>)>,
    /// How often at most a function appears in one chain of calls.
    pub recursion: Vec<(Pattern, NonZeroU64)>,
    /// The most bytes that a function adds to its frame at run time.
    pub dynamic: Vec<(Pattern, u64)>,
    /// The stack that the dynamic loader needs to bind a function at its first call.
    pub lazy_binding_bytes: Option<u64>,
}

impl Assumptions {
    /// Returns a note for each assumption that names only functions that have no need of it.
    pub(crate) fn apply(
        &self,
        graph: &mut Graph,
        usual_lazy_binding_bytes: u64,
    ) -> Result<Vec<String>, FramesError> {
        let mut notes = Vec::new();
        self.add_indirect_calls(graph, &mut notes)?;
        let is_external = |node: FunctionId| graph.nodes[node].is_external;
        for (node, bytes) in
            choose(&self.external, graph, is_external, "outside the files given", &mut notes)?
        {
            let node = &mut graph.nodes[node];
            (node.frame_bytes, node.reach_bytes, node.is_external) = (bytes, bytes, false);
        }
        add_lazy_binding(graph, self.lazy_binding_bytes.unwrap_or(usual_lazy_binding_bytes));
        let is_dynamic = |node: FunctionId| graph.nodes[node].is_dynamic || graph.nodes[node].is_undecodable;
        for (node, bytes) in choose(&self.dynamic, graph, is_dynamic, "with a dynamic frame", &mut notes)? {
            grow(&mut graph.nodes[node], bytes);
        }
        if !self.recursion.is_empty() {
            let cycles = recursion::cycles(graph);
            let mut is_recursive = graph.nodes.map(|_| false);
            cycles.iter().flatten().for_each(|&node| is_recursive[node] = true);
            let depths =
                choose(&self.recursion, graph, |node| is_recursive[node], "that is recursive", &mut notes)?;
            for cycle in &cycles {
                recursion::bound(graph, cycle, &depths);
            }
        }
        Ok(notes)
    }

    fn add_indirect_calls(&self, graph: &mut Graph, notes: &mut Vec<String>) -> Result<(), FramesError> {
        // A callback in a plug-in is in no symbol table here, but `external` can vouch for it.
        for target in self.indirect.iter().flat_map(|(_, targets)| targets) {
            let is_vouched_for = self.external.iter().any(|(name, _)| name.text() == target.text());
            if is_vouched_for && !target.is_glob() && !graph.names().any(|(_, names)| target.spells(names)) {
                graph.nodes.push(Node::external(target.text()));
            }
        }
        let mut settled = Vec::new();
        for (pattern, targets) in &self.indirect {
            let mut callees = Vec::new();
            for target in targets {
                callees.extend(target.select(graph.names())?);
            }
            let before = settled.len();
            for caller in pattern.select(graph.names())? {
                let node = &mut graph.nodes[caller];
                if let Some(held_bytes) = node.indirect_held_bytes {
                    node.edges.extend(callees.iter().map(|&to| Edge {
                        to,
                        held_bytes,
                        kind: EdgeKind::Call,
                    }));
                    settled.push(caller);
                }
            }
            if settled.len() == before {
                notes.push(needless(pattern, "with an indirect call"));
            }
        }
        for caller in settled {
            graph.nodes[caller].indirect_held_bytes = None;
        }
        Ok(())
    }
}

/// Gives each node that needs a figure the one under its own name, or else the largest from a glob.
fn choose<T: Copy + Ord>(
    facts: &[(Pattern, T)],
    graph: &Graph,
    needs_one: impl Fn(FunctionId) -> bool,
    need: &str,
    notes: &mut Vec<String>,
) -> Result<BTreeMap<FunctionId, T>, FramesError> {
    let mut chosen = BTreeMap::new();
    for (pattern, figure) in facts {
        let mut nodes = pattern.select(graph.names())?;
        nodes.retain(|&node| needs_one(node));
        if nodes.is_empty() {
            notes.push(needless(pattern, need));
        }
        for node in nodes {
            let offer = (pattern.spells(&graph.nodes[node].names), *figure);
            chosen.entry(node).and_modify(|best| *best = offer.max(*best)).or_insert(offer);
        }
    }
    Ok(chosen.into_iter().map(|(node, (_, figure))| (node, figure)).collect())
}

fn needless(pattern: &Pattern, need: &str) -> String {
    format!("the assumption about `{}` is not used: it names no function {need}", pattern.text())
}

fn grow(node: &mut Node, bytes: u64) {
    (node.is_dynamic, node.is_undecodable) = (false, false);
    // By a tail call, the frame is gone.
    let held = node.edges.iter_mut().map(|edge| &mut edge.held_bytes).filter(|held| **held > 0);
    for figure in held.chain([&mut node.frame_bytes, &mut node.reach_bytes]) {
        *figure = figure.saturating_add(bytes);
    }
}

/// Makes the loader a callee beside each lazily bound function. Beside one that is still unknown it is
/// left out, since an allowance has no place in a lower bound.
fn add_lazy_binding(graph: &mut Graph, bytes: u64) {
    let names = Names::new(["(lazy binding)"]);
    let loader = graph.nodes.push(Node { frame_bytes: bytes, reach_bytes: bytes, ..Node::new(names) });
    for caller in graph.nodes.ids().take(graph.function_count) {
        let lazy = (graph.nodes[caller].edges.iter())
            .filter(|edge| edge.kind == EdgeKind::LazyCall && !graph.nodes[edge.to].is_external);
        if let Some(held_bytes) = lazy.map(|edge| edge.held_bytes).max() {
            graph.nodes[caller].edges.push(Edge { to: loader, held_bytes, kind: EdgeKind::Call });
        }
    }
}
