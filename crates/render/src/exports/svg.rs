//! A flame graph as a picture with no script.

use std::hash::BuildHasher;
use std::io::{self, Write};

use memline_analysis::{Analysis, Cost};
use rustc_hash::FxBuildHasher;

use crate::pruned_tree::{Call, CostTree, Role};
use crate::terminal::{cut_end, escape};
use crate::units::{bytes, count, percent};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 12.0;
const TOP: usize = 64;
const ROW: usize = 20;
const CHARACTER_WIDTH: f64 = 7.3;
/// Narrower boxes are not drawn.
const MIN_WIDTH: f64 = 0.5;

/// Writes the flame graph of `cost`, within a `budget` of calls.
pub fn write(analysis: &Analysis, cost: Cost, budget: usize, mut out: impl Write) -> io::Result<()> {
    let kind = super::kind(analysis);
    let (calls, tree) = CostTree::of_functions(analysis, kind, cost, budget);
    let whole = tree.root().total;
    let scale = (WIDTH - 2.0 * MARGIN) / whole.max(1) as f64;
    let (subject, show): (_, fn(u64) -> String) = match cost {
        Cost::AtPeak => ("at the peak", bytes),
        Cost::Live => ("live at the end", bytes),
        Cost::Lost => ("lost", bytes),
        Cost::Reachable => ("still reachable", bytes),
        Cost::AtMoment => ("at that moment", bytes),
        Cost::Resident => ("resident", bytes),
        Cost::Pinned => ("of slack kept resident", bytes),
        Cost::Grown => ("grown in that stretch", bytes),
        Cost::Bytes => ("allocated", bytes),
        Cost::Allocations => ("allocations", count),
        Cost::Temporaries => ("temporary allocations", count),
    };
    let drawn = || tree.walk().filter(|(_, branch)| branch.total as f64 * scale >= MIN_WIDTH);
    let height = TOP + ROW * (drawn().map(|(depth, _)| depth).max().unwrap_or(0) + 1) + MARGIN as usize;
    let notes = [
        (analysis.query.filters_stacks(), "; filtered"),
        (!analysis.is_complete(), "; the profile is incomplete"),
    ];
    let notes: String = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect();
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="monospace" font-size="12" fill="#16202c">
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="26" font-size="16" font-weight="bold">{}</text>
<text x="{MARGIN}" y="48">{}: {} {subject}{notes}</text>"##,
        text(&cut_end(&super::command(&analysis.command), 120)),
        kind.name(),
        show(whole),
    )?;
    // For each depth, where the next box begins.
    let mut lefts = vec![MARGIN];
    for (depth, branch) in drawn() {
        let (x, y, width) = (lefts[depth], TOP + depth * ROW, branch.total as f64 * scale);
        lefts.truncate(depth);
        lefts.extend([x + width, x]);
        let call = &calls[branch.call];
        let (name, figure, share) =
            (text(&escape(&call.function)), show(branch.total), text(&percent(branch.total, whole)));
        write!(
            out,
            r##"<g data-value="{}"><title>{name}: {figure}, {share}</title><rect x="{x:.1}" y="{y}" width="{width:.1}" height="{ROW}" rx="2" fill="{}" stroke="#fff" stroke-width="0.6"/>"##,
            branch.total,
            colour(call),
        )?;
        if let columns @ 3.. = ((width - 8.0) / CHARACTER_WIDTH) as usize {
            let label = text(&cut_end(&escape(&call.name), columns));
            write!(out, r#"<text x="{:.1}" y="{}">{label}</text>"#, x + 4.0, y + 14)?;
        }
        writeln!(out, "</g>")?;
    }
    writeln!(out, "</svg>")
}

fn colour(call: &Call) -> &'static str {
    match call.role {
        Role::Code => {
            ["#f6c667", "#f3b64e", "#f8d488", "#f0ac5c"][FxBuildHasher.hash_one(&call.name) as usize % 4]
        }
        Role::Runtime => "#c5d3e2",
        Role::Mark => "#e4e7eb",
    }
}

/// `plain`, which has no control characters, as XML's character data.
fn text(plain: &str) -> String {
    let allowed = plain.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    allowed.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
