//! The page that compares two profiles or two ELF files.

use memline_analysis::{Cost, Site, StackId, Totals};
use memline_gate::{
    Diff, FigureChange, FrameChange, FrameDiff, MatchedStack, OwnerChange, Subject, matched_stacks,
};
use memline_symbols::spelling::shorten;
use serde::Serialize;

use super::DEFAULT_BUDGET;
use super::data::COSTS;
use crate::gate::{function, largest_frames, location, nameless_functions, part_name};
use crate::pruned_tree::{Builder, PrunedCallTree};
use crate::units::counted;

/// An owner is listed with the first of these that changed.
const OWNER_FIGURES: [(Cost, &str); 5] = [
    (Cost::Lost, "lost"),
    (Cost::AtPeak, "at the peak"),
    (Cost::Live, "left"),
    (Cost::Bytes, "allocated"),
    (Cost::Allocations, "allocations"),
];

/// What stands above the flame graph.
#[derive(Default, Serialize)]
pub(super) struct Comparison {
    /// Why either side is not the whole truth.
    doubts: Vec<String>,
    notes: Vec<String>,
    figures: Vec<Change>,
    functions: Vec<Change>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    name: String,
    detail: String,
    /// The old and the new, unless that side has no such thing.
    values: [Option<u64>; 2],
    is_bytes: bool,
}

impl Comparison {
    pub(super) fn of_profiles(diff: &Diff, has_stacks: bool) -> Self {
        let mut comparison = Self::default();
        comparison.doubts.extend(diff.doubts.iter().map(|doubt| doubt.message.clone()));
        for program in &diff.programs {
            let whose =
                if diff.programs.len() > 1 { format!("in {}", program.name()) } else { String::new() };
            comparison.figures.extend(program.figures.iter().map(|figure| Change::of_figure(figure, &whose)));
            comparison.functions.extend(program.owners.iter().map(|owner| Change::of_owner(owner, &whose)));
        }
        comparison.notes.extend(diff.programs.is_empty().then(|| "Nothing changed.".into()));
        comparison.notes.extend(omitted(diff.programs.iter().map(|program| program.omitted_owners).sum()));
        if !has_stacks {
            comparison
                .notes
                .push("A saved baseline has no call stacks; two profiles give a flame graph.".into());
        }
        comparison
    }

    pub(super) fn of_files(diff: &FrameDiff) -> Self {
        let notes = [Some(largest_frames(diff)), nameless_functions(diff), omitted(diff.omitted_functions)];
        let functions = diff.functions.iter().map(Change::of_frame).collect();
        Self { notes: notes.into_iter().flatten().collect(), functions, ..Self::default() }
    }
}

fn omitted(count: usize) -> Option<String> {
    (count != 0)
        .then(|| format!("Not listed: {}; `--top all` lists them.", counted(count as u64, "smaller change")))
}

impl Change {
    fn of_figure(FigureChange { part, old, new }: &FigureChange, whose: &str) -> Self {
        Self { name: part_name(part), detail: whose.into(), values: [*old, *new], is_bytes: !part.is_count() }
    }

    fn of_owner(owner: &OwnerChange, whose: &str) -> Self {
        let changed = OWNER_FIGURES.into_iter().find(|(cost, _)| cost.of(&owner.old) != cost.of(&owner.new));
        let (cost, label) = changed.unwrap_or(OWNER_FIGURES[1]);
        let place = owner.locations.first().cloned().unwrap_or_default();
        Self {
            name: function(&place),
            detail: format!("{} · {} {label} {whose}", location(&place), owner.kind.name()),
            values: [&owner.old, &owner.new].map(|totals| Some(cost.of(totals))),
            is_bytes: cost != Cost::Allocations,
        }
    }

    fn of_frame(frame: &FrameChange) -> Self {
        let detail = match frame.is_dynamic {
            [false, false] => "frame",
            [false, true] => "frame, now dynamic",
            [true, false] => "frame, which was dynamic",
            [true, true] => "dynamic frame",
        };
        let values = [frame.old_bytes, frame.new_bytes];
        Self { name: shorten(&frame.function), detail: detail.into(), values, is_bytes: true }
    }
}

/// Adds the old profile's sites and then the new one's, and returns how many leaves are the old one's.
///
/// An old site that is still there takes its new stack and the same folds, so that only real changes show.
pub(super) fn add_sites(old: &Subject, new: &Subject, pruned: &mut PrunedCallTree) -> usize {
    let (mut gone, mut before, mut after) = (Vec::new(), Vec::new(), Vec::new());
    for MatchedStack { kind, old, new } in matched_stacks(old, new) {
        let site = |(stack, totals): (StackId, Totals)| Site { totals, ..Site::bare(kind, stack) };
        after.extend(new.map(site));
        match new {
            Some((stack, _)) => before.extend(old.map(|(_, totals)| site((stack, totals)))),
            None => gone.extend(old.map(site)),
        }
    }
    let costs = COSTS.map(|(_, cost)| cost);
    let mut builder = Builder::new(old.analysis, pruned);
    builder.add_sites(
        gone.iter().copied(),
        &costs,
        &builder.heavy_parts(gone.iter().copied(), &costs, DEFAULT_BUDGET),
    );
    let mut builder = Builder::new(new.analysis, pruned);
    let heavy_parts = builder.heavy_parts(before.iter().chain(&after).copied(), &costs, DEFAULT_BUDGET);
    builder.add_sites(before, &costs, &heavy_parts);
    let old_leaves = builder.leaf_count();
    builder.add_sites(after, &costs, &heavy_parts);
    old_leaves
}
