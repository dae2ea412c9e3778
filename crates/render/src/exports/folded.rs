//! Folded stacks, as `flamegraph.pl` and speedscope read them.

use std::io::{self, Write};

use memline_analysis::{Analysis, Cost};

use crate::pruned_tree::CostTree;
use crate::terminal::escape;

/// Writes a line for each path of functions that has some of `cost`, within a `budget` of calls.
pub fn write(analysis: &Analysis, cost: Cost, budget: usize, mut out: impl Write) -> io::Result<()> {
    let (calls, tree) = CostTree::of_functions(analysis, super::kind(analysis), cost, budget);
    // The format has no way to quote its separator.
    let names = calls.map(|call| escape(&call.function).replace(';', ":"));
    let mut path = Vec::new();
    for (depth, branch) in tree.walk() {
        path.truncate(depth.saturating_sub(1));
        path.push(if depth == 0 { "(no stack)" } else { &names[branch.call] });
        if branch.own != 0 {
            writeln!(out, "{} {}", path.join(";"), branch.own)?;
        }
    }
    Ok(())
}
