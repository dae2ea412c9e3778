//! One process over time, as `ms_print` and massif-visualizer read it.

use std::io::{self, Write};

use memline_analysis::{Analysis, Cost, Process};

use crate::pruned_tree::{Builder, Call, CostTree, LeafId, PrunedCallTree};
use crate::terminal::escape;

/// Branches below this part of a snapshot are merged, as massif's own `--threshold=0.1` does.
const THRESHOLD_DIVISOR: u64 = 1000;

struct Snapshot {
    at_ns: u64,
    bytes: u64,
    is_peak: bool,
    /// The leaves that held memory, and their bytes.
    held: Vec<(LeafId, u64)>,
}

/// The process that this format shows: the one with the highest peak.
pub fn subject(analysis: &Analysis) -> Option<&Process> {
    analysis.processes.iter().max_by_key(|process| process.totals(super::kind(analysis)).at_peak_bytes)
}

/// Writes the [`subject`]. The analysis must have its history, and the sites of no other process.
pub fn write(analysis: &Analysis, mut out: impl Write) -> io::Result<()> {
    let (nobody, mut pruned) = (Process::default(), PrunedCallTree::new());
    let process = subject(analysis).unwrap_or(&nobody);
    writeln!(out, "desc: memline: {} of pid {}", super::kind(analysis).name(), process.pid)?;
    writeln!(out, "cmd: {}\ntime_unit: ms", text(&super::command(&process.command)))?;
    for (number, snapshot) in snapshots(analysis, process, &mut pruned).iter().enumerate() {
        writeln!(out, "#-----------\nsnapshot={number}\n#-----------\ntime={}", snapshot.at_ns / 1_000_000)?;
        writeln!(out, "mem_heap_B={}\nmem_heap_extra_B=0\nmem_stacks_B=0", snapshot.bytes)?;
        if snapshot.bytes == 0 {
            writeln!(out, "heap_tree=empty")?;
        } else {
            writeln!(out, "heap_tree={}", if snapshot.is_peak { "peak" } else { "detailed" })?;
            write_tree(&mut out, &pruned, snapshot)?;
        }
    }
    Ok(())
}

/// The start, each moment, the peak and the end.
fn snapshots(analysis: &Analysis, process: &Process, pruned: &mut PrunedCallTree) -> Vec<Snapshot> {
    let kind = super::kind(analysis);
    let (totals, history) = (process.totals(kind), &process.history);
    let mut builder = Builder::new(analysis, pruned);
    builder.add_all_sites(&[Cost::AtPeak, Cost::Live], usize::MAX);
    let leaves: Vec<_> = history.sites.iter().map(|(site, _)| builder.add_stack(site)).collect();
    let held =
        |cost: Cost| pruned.leaves.enumerated().map(|(id, leaf)| (id, cost.of(&leaf.totals))).collect();

    let mut snapshots =
        vec![Snapshot { at_ns: process.timeline_start_ns, bytes: 0, is_peak: false, held: vec![] }];
    snapshots.extend(history.moments.iter().map(|moment| Snapshot {
        at_ns: moment.level.at_ns,
        bytes: moment.level.live_bytes[kind as usize].min(totals.at_peak_bytes),
        is_peak: false,
        held: moment.held.iter().map(|&(site, bytes)| (leaves[site], bytes)).collect(),
    }));
    let end_ns = process.timeline.last().map_or(process.timeline_start_ns, |point| point.at_ns);
    let highest = process.timeline.iter().rev().max_by_key(|point| point.bytes[kind as usize]);
    let at_ns = highest.map_or(end_ns, |point| point.at_ns);
    snapshots.push(Snapshot { at_ns, bytes: totals.at_peak_bytes, is_peak: true, held: held(Cost::AtPeak) });
    snapshots.push(Snapshot {
        at_ns: end_ns,
        bytes: totals.live_bytes,
        is_peak: false,
        held: held(Cost::Live),
    });
    for snapshot in &mut snapshots {
        snapshot.held.retain(|&(leaf, bytes)| bytes != 0 && kind.includes(pruned.leaves[leaf].kind));
        // A running process's sites are read a little after its total.
        snapshot.bytes =
            snapshot.held.iter().fold(0, |sum, &(_, bytes)| bytes.saturating_add(sum)).max(snapshot.bytes);
    }
    snapshots.sort_by_key(|snapshot| snapshot.at_ns);
    snapshots
}

fn write_tree(out: &mut impl Write, pruned: &PrunedCallTree, snapshot: &Snapshot) -> io::Result<()> {
    let paths = snapshot.held.iter().map(|&(leaf, bytes)| (pruned.path(pruned.leaves[leaf].node), bytes));
    let tree = CostTree::new(paths);
    // The depth, bytes and branch of each line. One with no branch stands for the rest of its parent.
    let mut pending = vec![(0, snapshot.bytes, Some(tree.root()))];
    while let Some((depth, bytes, branch)) = pending.pop() {
        let Some(branch) = branch else {
            writeln!(out, "{:depth$}n0: {bytes} in other places, all below massif's threshold (0.10%)", "")?;
            continue;
        };
        let large = tree.children(branch).filter(|child| child.total >= snapshot.bytes / THRESHOLD_DIVISOR);
        let mut lines: Vec<_> = large.map(|child| (depth + 1, child.total, Some(child))).collect();
        let rest = lines.iter().fold(bytes, |rest, &(_, bytes, _)| rest.saturating_sub(bytes));
        if rest != 0 && (depth == 0 || tree.children(branch).next().is_some()) {
            lines.push((depth + 1, rest, None));
        }
        let label = match depth {
            0 => "(heap allocation functions) malloc/new/new[], --alloc-fns, etc.".to_owned(),
            _ => label(&pruned.calls[branch.call]),
        };
        writeln!(out, "{:depth$}n{}: {bytes} {label}", "", lines.len())?;
        pending.extend(lines.into_iter().rev());
    }
    Ok(())
}

/// A branch may stand for several addresses, so it gives none.
fn label(call: &Call) -> String {
    text(&escape(&match (call.file.as_deref().and_then(|file| file.rsplit('/').next()), call.line) {
        (Some(file), Some(line)) => format!("0x0: {} ({file}:{line})", call.function),
        _ => format!("0x0: {} (in {})", call.function, call.module),
    }))
}

/// `#` begins a comment anywhere in a line.
fn text(plain: &str) -> String {
    plain.replace('#', "＃")
}
