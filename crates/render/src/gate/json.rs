//! Verdicts and diffs as JSON. The field names are a promise: `docs/budgets.md` and `docs/baselines.md` describe them.

use memline_analysis::Totals;
use memline_gate::{
    Check, Culprit, Diff, Doubt, FigureChange, FrameChange, FrameDiff, IndirectlyLost, Keeper, Location,
    Metric, Outcome, OwnerChange, Part, ProgramDiff, Suppressed, Verdict,
};
use serde_json::{Map, Value, json};

const SCHEMA: u32 = 1;

/// The answer of `check`.
pub fn check(outcome: &Outcome) -> String {
    let suppressed = |Suppressed { rule, origin, kind, bytes, blocks }: &Suppressed| json!({"rule": rule, "origin": origin, "kind": kind.name(), "bytes": bytes, "blocks": blocks});
    document(json!({
        "verdict": verdict(outcome.verdict()),
        "causes": list(&outcome.doubts, doubt),
        "checks": list(&outcome.checks, one_check),
        "suppressed": list(&outcome.suppressed, suppressed),
        "notes": outcome.notes,
    }))
}

/// The changes between two profiles.
pub fn diff(diff: &Diff) -> String {
    let program = |program: &ProgramDiff| {
        json!({
            "old_name": program.old_name,
            "new_name": program.new_name,
            "figures": list(&program.figures, figure),
            "owners": list(&program.owners, owner),
            "omitted_owners": program.omitted_owners,
        })
    };
    document(json!({
        "complete": diff.doubts.is_empty(),
        "warnings": list(&diff.doubts, doubt),
        "programs": list(&diff.programs, program),
    }))
}

/// The changes between two ELF files.
pub fn frame_diff(diff: &FrameDiff) -> String {
    let function = |frame: &FrameChange| {
        let side = |bytes: Option<u64>, is_dynamic: bool| {
            bytes.map(|bytes| json!({"frame_bytes": bytes, "dynamic": is_dynamic}))
        };
        json!({
            "name": frame.function,
            "change": frame.change().name(),
            "old": side(frame.old_bytes, frame.is_dynamic[0]),
            "new": side(frame.new_bytes, frame.is_dynamic[1]),
        })
    };
    let side = |side: usize| json!({"largest_frame_bytes": diff.largest_bytes[side], "nameless_functions": diff.nameless[side]});
    document(json!({
        "old": side(0),
        "new": side(1),
        "functions": list(&diff.functions, function),
        "omitted_functions": diff.omitted_functions,
    }))
}

fn document(mut fields: Value) -> String {
    fields["schema"] = SCHEMA.into();
    format!("{fields:#}\n")
}

fn list<T>(items: &[T], entry: impl Fn(&T) -> Value) -> Value {
    items.iter().map(entry).collect()
}

fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Within => "within",
        Verdict::Unknown => "unknown",
        Verdict::Over => "over",
    }
}

fn doubt(doubt: &Doubt) -> Value {
    json!({"code": doubt.code(), "message": doubt.message})
}

fn frame(Location { function, file, line, module }: &Location) -> Value {
    json!({"function": function, "file": file, "line": line, "module": module})
}

fn culprit(culprit: &Culprit) -> Value {
    let Culprit {
        amount,
        baseline,
        locations,
        path_amount,
        via,
        test,
        regions,
        indirect,
        lost_bytes,
        keeper,
    } = culprit;
    let mut entry = json!({"figure": amount, "baseline": baseline, "frames": list(locations, frame)});
    let details = [("path_figure", json!(path_amount)), ("via", json!(via)), ("test", json!(test))];
    for (name, value) in details.into_iter().filter(|(_, value)| !value.is_null()) {
        entry[name] = value;
    }
    if !regions.is_empty() {
        entry["regions"] = json!(regions);
    }
    if !indirect.is_empty() {
        entry["indirectly_lost"] = list(
            indirect,
            |IndirectlyLost { bytes, blocks, locations }| json!({"bytes": bytes, "blocks": blocks, "frames": list(locations, frame)}),
        );
    }
    if let Some(bytes) = *lost_bytes {
        entry["lost_bytes"] = bytes.into();
    }
    if let Some(Keeper { kind, root, mapping, through, omitted_blocks }) = keeper {
        entry["chain"] = json!({
            "root": {"kind": kind, "description": root, "frame": mapping.as_ref().map(frame)},
            "through": list(through, |(place, blocks)| json!({"blocks": blocks, "frame": frame(place)})),
            "omitted_blocks": omitted_blocks,
        });
    }
    entry
}

fn one_check(check: &Check) -> Value {
    let scope: Map<_, _> =
        check.limit.scope.parts().into_iter().map(|(key, name)| (key.into(), name.into())).collect();
    json!({
        "metric": check.limit.metric.to_string(),
        "scope": scope,
        "origin": check.limit.origin,
        "verdict": verdict(check.verdict),
        "limit": check.limit.most,
        "figure": check.figure,
        "excess": check.excess(),
        "baseline": check.baseline,
        "holder": check.holder,
        "holders_over": check.over_count,
        "cause": check.doubt.as_ref().map(doubt),
        "owners": list(&check.culprits, culprit),
        "omitted_owners": check.omitted_culprits,
    })
}

fn figure(change: &FigureChange) -> Value {
    let (metric, scope) = match &change.part {
        Part::Process(metric) => (*metric, json!({})),
        Part::Region(label, metric) => (*metric, json!({"region": label})),
        Part::Thread(name) => (Metric::StackPeak, json!({"thread": name})),
        Part::Ledger(row) => (Metric::RssPeak, json!({"ledger": row})),
    };
    json!({"metric": metric.to_string(), "scope": scope, "change": change.change().name(), "old": change.old, "new": change.new})
}

fn owner(owner: &OwnerChange) -> Value {
    let side = |totals: &Totals| {
        json!({
            "lost_bytes": owner.compares_lost.then_some(totals.lost_bytes),
            "at_peak_bytes": totals.at_peak_bytes,
            "live_bytes": totals.live_bytes,
            "allocations": totals.allocations,
            "allocated_bytes": totals.allocated_bytes,
        })
    };
    json!({
        "kind": owner.kind.name(),
        "change": owner.change.name(),
        "old": side(&owner.old),
        "new": side(&owner.new),
        "frames": list(&owner.locations, frame),
    })
}
