//! A figure by its callers, from the outermost inward.

use std::collections::BTreeMap;

use memline_analysis::{Analysis, Cost, IdVec, Kind};

use super::costs::{heading, shown, whole};
use super::entries::FIGURE_COLUMNS;
use super::page::{FAINT, PLACE, Page, STRONG, styled};
use crate::pruned_tree::{Branch, Call, CallId, CostTree, Role};
use crate::terminal::{cut_start, escape, width};
use crate::units::{counted, percent};

/// Without `--top`, the tree has at most this many calls, and none with less than this part of the figure.
const DEFAULT_CALLS: usize = 40;
const LEAST_DIVISOR: u64 = 100;

struct Tree {
    calls: IdVec<CallId, Call>,
    tree: CostTree,
}

/// One function under one chain of callers. Recursion and the runtimes' frames may have given it several branches.
struct Entry<'a> {
    call: CallId,
    total: u64,
    branches: Vec<&'a Branch>,
}

/// One line of the tree.
enum Line<'a> {
    Call(Entry<'a>),
    /// What is said of the rest of a call's figure, and that rest.
    Rest(String, u64),
}

impl Tree {
    /// The callees of `entry`, the largest first. Its calls of itself and the runtimes' frames are passed over.
    fn callees<'a>(&'a self, entry: &Entry<'a>) -> Vec<Entry<'a>> {
        let (mut found, mut pending) = (BTreeMap::new(), entry.branches.clone());
        while let Some(branch) = pending.pop() {
            for child in self.tree.children(branch) {
                if child.call == entry.call || self.calls[child.call].role == Role::Runtime {
                    pending.push(child);
                    continue;
                }
                let callee = found.entry(child.call).or_insert(Entry {
                    call: child.call,
                    total: 0,
                    branches: Vec::new(),
                });
                callee.total = callee.total.saturating_add(child.total);
                callee.branches.push(child);
            }
        }
        let mut found = Vec::from_iter(found.into_values());
        found.sort_by_key(|callee| std::cmp::Reverse(callee.total));
        found
    }
}

/// Writes the `top` largest calls of `kind` by `cost`. A call that is its caller's only one stands straight below that caller.
pub(super) fn write(page: &mut Page, analysis: &Analysis, kind: Kind, cost: Cost, top: Option<usize>) {
    let whole = whole(analysis, kind, cost);
    if whole == 0 {
        return;
    }
    page.heading(&format!("{}, from the outermost call inward", heading(analysis, kind, cost)));
    let (calls, tree) = CostTree::of_functions(analysis, kind, cost, usize::MAX);
    let all = Tree { calls, tree };
    // A chain of calls with one figure takes one place among the largest.
    let mut figures = Vec::from_iter(all.tree.walk().map(|(_, branch)| branch.total));
    figures.sort_unstable_by(|one, other| other.cmp(one));
    figures.dedup();
    let least = figures.get(top.unwrap_or(DEFAULT_CALLS)).map_or(1, |&left_out| left_out + 1);
    let least = if top.is_some() { least } else { least.max(all.tree.root().total / LEAST_DIVISOR) };

    let figure = |amount| format!("{:>11} {:>4}  ", shown(cost, amount), percent(amount, whole));
    // What is yet to be written: the lead of its line, that of the lines under it, and a call or the rest of some callees.
    let root =
        Entry { call: all.tree.root().call, total: all.tree.root().total, branches: vec![all.tree.root()] };
    let mut pending = vec![(String::new(), String::new(), Line::Call(root))];
    while let Some((lead, indent, entry)) = pending.pop() {
        let branch = match entry {
            Line::Call(branch) => branch,
            Line::Rest(words, sum) => {
                page.line(styled(FAINT, format_args!("{}{lead}{}", figure(sum), words)));
                continue;
            }
        };
        let is_root = branch.call == all.tree.root().call;
        if !is_root {
            let Call { name, file, module, .. } = &all.calls[branch.call];
            let place = escape(file.as_deref().and_then(|file| file.rsplit('/').next()).unwrap_or(module));
            let name = cut_start(
                &escape(name),
                page.columns().saturating_sub(FIGURE_COLUMNS + width(&lead) + width(&place) + 2).max(20),
            );
            page.line(format!(
                "{}{lead}{}  {}",
                figure(branch.total),
                styled(STRONG, name),
                styled(PLACE, place)
            ));
        }
        let (large, small): (Vec<_>, Vec<_>) =
            all.callees(&branch).into_iter().partition(|callee| callee.total >= least);
        let rest = small.iter().map(|callee| callee.total).fold(0, u64::saturating_add);
        let own = large
            .iter()
            .fold(branch.total.saturating_sub(rest), |own, callee| own.saturating_sub(callee.total));
        let own = (own >= least && own != branch.total && !is_root)
            .then(|| Line::Rest("its own lines".into(), own));
        let rest = (rest >= least).then(|| Line::Rest(counted(small.len() as u64, "smaller call"), rest));
        let entries = Vec::from_iter(large.into_iter().map(Line::Call).chain(own).chain(rest));
        let is_straight =
            is_root || matches!(&entries[..], [Line::Call(only)] if branch.total - only.total < least);
        for (place, entry) in entries.into_iter().rev().enumerate() {
            let (fork, below) = match place {
                _ if is_straight => ("", ""),
                0 => ("└ ", "  "),
                _ => ("├ ", "│ "),
            };
            pending.push((format!("{indent}{fork}"), format!("{indent}{below}"), entry));
        }
    }
}
