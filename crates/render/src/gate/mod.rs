//! The outputs of `check`, `diff` and `init` for programs, and the wording that they share with the text.

pub mod budget_file;
pub mod json;
pub mod junit;
pub mod markdown;

use memline_analysis::{Cost, Kind, Totals};
use memline_gate::{
    Aspect, Check, Culprit, FrameChange, FrameDiff, Keeper, Location, Metric, Outcome, OwnerChange, Part,
    Suppressed, Verdict,
};
use memline_symbols::spelling::shorten;

use crate::terminal::escape;
use crate::units::{bytes, count, counted, in_blocks, percent};

pub(crate) fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Within => "within budget",
        Verdict::Unknown => "could not tell",
        Verdict::Over => "over budget",
    }
}

/// Such as `2 of 5 limits over, 1 unknown`.
pub(crate) fn tally(outcome: &Outcome) -> String {
    let with = |verdict| outcome.checks.iter().filter(|check| check.verdict == verdict).count();
    let all = counted(outcome.checks.len() as u64, "limit");
    match (with(Verdict::Over), with(Verdict::Unknown)) {
        _ if outcome.checks.is_empty() => "nothing was checked".into(),
        (0, 0) => format!("{all} checked"),
        (0, unknown) => format!("{unknown} of {all} unknown"),
        (over, 0) => format!("{over} of {all} exceeded"),
        (over, unknown) => format!("{over} of {all} exceeded, {unknown} unknown"),
    }
}

/// The checks with the worst verdicts first.
pub(crate) fn worst_first(outcome: &Outcome) -> Vec<&Check> {
    let mut checks: Vec<_> = outcome.checks.iter().collect();
    checks.sort_by_key(|check| std::cmp::Reverse(check.verdict));
    checks
}

/// The metric with its scope, such as `heap.allocations, region timestep`.
pub(crate) fn subject(check: &Check) -> String {
    let scope = check.limit.scope.parts().into_iter().map(|(key, name)| format!(", {key} {}", escape(name)));
    format!("{}{}", check.limit.metric, String::from_iter(scope))
}

/// Whose the figure is, and how many others are over too.
pub(crate) fn holder(check: &Check) -> String {
    let holder = check.holder.as_deref().unwrap_or_default();
    let holder = escape(&if check.limit.metric.is_static() { shorten(holder) } else { holder.into() });
    if check.over_count > 1 { format!("{holder} and {} more", check.over_count - 1) } else { holder }
}

pub(crate) fn amount(is_count: bool, amount: u64) -> String {
    if is_count { count(amount) } else { bytes(amount) }
}

/// An amount as people read it, and to the byte.
pub(crate) fn exact(metric: Metric, amount: u64) -> String {
    match amount {
        _ if metric.is_count() => amount.to_string(),
        1 => "1 byte".into(),
        ..1024 => format!("{amount} bytes"),
        _ => format!("{} ({amount} bytes)", bytes(amount)),
    }
}

pub(crate) fn difference(is_count: bool, old: u64, new: u64) -> String {
    format!("{}{}", if new < old { '-' } else { '+' }, amount(is_count, old.abs_diff(new)))
}

/// The change as a share of `old`, or nothing if that is too small a part of `new` to compare with.
pub(crate) fn share(old: u64, new: u64) -> String {
    match old <= new / 100 {
        true => String::new(),
        false => format!("{}{}", if new < old { '-' } else { '+' }, percent(old.abs_diff(new), old)),
    }
}

/// What the culprits of `check` are.
pub(crate) fn culprits_heading(check: &Check) -> &'static str {
    match (check.limit.metric, check.limit.scope.region.is_some()) {
        _ if check.culprits.iter().any(|culprit| culprit.baseline.is_some()) => "what grew",
        (Metric::Memory(_, Aspect::Peak), true) => "allocated in the region by",
        (Metric::Memory(_, Aspect::Peak), _) if check.limit.scope.per_node => {
            "held at each process's own peak by"
        }
        (Metric::Memory(Kind::Gpu, Aspect::Peak | Aspect::AtPeak), _) => "held at each kind's own peak by",
        (Metric::Memory(_, Aspect::Peak | Aspect::AtPeak), _) => "held at the peak by",
        (Metric::Memory(_, Aspect::Growth), _) => "taken in the region's passes by",
        (Metric::Memory(_, Aspect::Lost), _) => "lost by",
        (Metric::Memory(_, Aspect::Leaked), _) => "leaked by",
        (Metric::Memory(..), _) => "allocated by",
        (Metric::RssPeak, _) => "the heap and mappings, at their own peaks",
        (Metric::StackPeak, _) => "its deepest call that was seen",
        (Metric::StackFrame, _) => "frames",
        (Metric::StackWorstCase, _) => "the largest frames on its path",
    }
}

/// A culprit's part, or its growth.
pub(crate) fn part(check: &Check, culprit: &Culprit) -> String {
    let is_count = check.limit.metric.is_count();
    culprit
        .baseline
        .map_or_else(|| amount(is_count, culprit.amount), |old| difference(is_count, old, culprit.amount))
}

/// What is known of when a culprit ran, and of how its blocks are lost or kept: a few words each, and the code that they lead to.
pub(crate) fn remarks(culprit: &Culprit) -> Vec<(String, Option<&Location>)> {
    let region = (!culprit.regions.is_empty()).then(|| format!("in region {}", culprit.regions.join(" > ")));
    let when = culprit.test.as_ref().map(|test| format!("in the test {test}")).or(region);
    let mut remarks = Vec::from_iter(when.map(|text| (escape(&text), None)));
    remarks.extend(culprit.indirect.iter().map(|part| {
        (format!("{} indirectly, from", in_blocks(part.bytes, part.blocks)), part.locations.first())
    }));
    remarks.extend(match culprit.lost_bytes {
        Some(lost) if lost == culprit.amount => Some(("all of it lost".into(), None)),
        Some(lost @ 1..) => Some((format!("{} of it lost", bytes(lost)), None)),
        _ => None,
    });
    if let Some(Keeper { root, mapping, through, omitted_blocks, .. }) = &culprit.keeper {
        let from = if mapping.is_some() { " from" } else { "" };
        remarks.push((format!("kept by {}{from}", escape(root)), mapping.as_ref()));
        remarks.extend(through.iter().map(|(place, blocks)| {
            (if *blocks == 1 { "through".into() } else { format!("through {blocks} blocks of") }, Some(place))
        }));
        let more = || (format!("through {}", counted((*omitted_blocks).into(), "more block")), None);
        remarks.extend((*omitted_blocks != 0).then(more));
    }
    remarks
}

pub(crate) fn function(place: &Location) -> String {
    escape(&shorten(&place.function))
}

/// `FILE:LINE`, or failing that the ELF file, or nothing.
pub(crate) fn location(place: &Location) -> String {
    let file = place.file.as_deref().and_then(|file| file.rsplit('/').next());
    escape(&match (file, place.line, &place.module) {
        (Some(file), Some(line), _) => format!("{file}:{line}"),
        (Some(file), None, _) => file.to_owned(),
        (None, _, Some(module)) if !place.function.starts_with(&format!("{module}+")) => module.clone(),
        _ => String::new(),
    })
}

/// Such as `4.00 KiB of heap in 1 block: stream buffers`.
pub(crate) fn suppressed(entry: &Suppressed) -> String {
    let origin = entry.origin.as_ref().map(|origin| format!(" ({origin})")).unwrap_or_default();
    let blocks = counted(entry.blocks, "block");
    escape(&format!("{} of {} in {blocks}: {}{origin}", bytes(entry.bytes), entry.kind.name(), entry.rule))
}

pub(crate) fn part_name(part: &Part) -> String {
    escape(&match part {
        Part::Process(metric) => metric.to_string(),
        Part::Region(label, metric) => format!("{metric}, region {label}"),
        Part::Thread(name) => format!("stack.peak, thread {name}"),
        Part::Ledger(row) => format!("rss: {row}"),
    })
}

/// The headings of [`owner_figures`].
pub(crate) const OWNER_COLUMNS: [&str; 5] = ["lost", "at peak", "left", "allocated", "blocks"];

/// The changes in an owner's figures. One that did not change is empty.
pub(crate) fn owner_figures(OwnerChange { old, new, .. }: &OwnerChange) -> [String; 5] {
    let change = |cost: Cost, old: &Totals, new: &Totals| match (cost.of(old), cost.of(new)) {
        (old, new) if old == new => String::new(),
        (old, new) => difference(cost == Cost::Allocations, old, new),
    };
    [Cost::Lost, Cost::AtPeak, Cost::Live, Cost::Bytes, Cost::Allocations].map(|cost| change(cost, old, new))
}

/// A function's frame before and after, and the change, in bytes.
pub(crate) fn frame_figures(frame: &FrameChange) -> [String; 3] {
    let side = |bytes: Option<u64>, is_dynamic| match bytes {
        Some(bytes) if is_dynamic => format!("{}+dynamic", count(bytes)),
        bytes => bytes.map(count).unwrap_or_default(),
    };
    let change = difference(true, frame.old_bytes.unwrap_or(0), frame.new_bytes.unwrap_or(0));
    [side(frame.old_bytes, frame.is_dynamic[0]), side(frame.new_bytes, frame.is_dynamic[1]), change]
}

pub(crate) fn largest_frames(diff: &FrameDiff) -> String {
    match diff.largest_bytes.map(count) {
        [old, new] if old == new => format!("The largest frame is still {new} bytes."),
        [old, new] => format!("The largest frame was {old} bytes, and is {new}."),
    }
}

pub(crate) fn nameless_functions(FrameDiff { nameless: [old, new], .. }: &FrameDiff) -> Option<String> {
    (old + new != 0).then(|| {
        format!(
            "{old} old and {new} new functions have no names, and are not compared; use files with symbols"
        )
    })
}
