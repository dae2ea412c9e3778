//! What a list of any sort says of the figure that it divides: the whole, the unit and the heading.

use memline_analysis::{Analysis, Cost, Kind, When};

use super::overview::live_label;
use crate::units::{bytes, count, time};

/// The `cost` of all sites of `kind`, whatever the filters on stacks. After a snapshot, only the later sites count.
pub(super) fn whole(analysis: &Analysis, kind: Kind, cost: Cost) -> u64 {
    let users = || analysis.processes.iter().filter_map(|process| process.memory.get(&kind));
    let moments = || analysis.processes.iter().filter_map(|process| process.moment);
    match cost {
        _ if analysis.query.since.is_some() => {
            cost.of(&analysis.holders(kind, cost).map(|site| site.totals).sum())
        }
        Cost::AtMoment => moments().map(|level| level.live_bytes[kind as usize]).fold(0, u64::saturating_add),
        Cost::Grown => net_growth(analysis, kind).1.max(cost.of(&users().map(|memory| memory.totals).sum())),
        _ => cost.of(&users().map(|memory| memory.totals).sum()),
    }
}

/// An `amount` of `cost`, as people read it.
pub(super) fn shown(cost: Cost, amount: u64) -> String {
    if matches!(cost, Cost::Allocations | Cost::Temporaries) { count(amount) } else { bytes(amount) }
}

/// By how much the live bytes of `kind` fell and rose over the query's stretch. One of the two is 0.
fn net_growth(analysis: &Analysis, kind: Kind) -> (u64, u64) {
    let stretches = || analysis.processes.iter().filter_map(|process| process.stretch);
    let [first, last] = [0, 1]
        .map(|end| stretches().map(|it| it[end].live_bytes[kind as usize]).fold(0, u64::saturating_add));
    (first.saturating_sub(last), last.saturating_sub(first))
}

pub(super) fn heading(analysis: &Analysis, kind: Kind, cost: Cost) -> String {
    let process_count =
        analysis.processes.iter().filter(|process| process.memory.contains_key(&kind)).count();
    let (fall, rise) = net_growth(analysis, kind);
    let (kind, memory) = (kind.name(), if kind == Kind::Mapped { "mappings" } else { kind.name() });
    let mut moments = analysis.processes.iter().filter_map(|process| process.moment).map(|level| level.at_ns);
    let ledger_time = match analysis.main_ledger() {
        Some((_, ledger)) if process_count == 1 => format!("at {}", time(ledger.rows.at_ns)),
        _ => format!("summed over {process_count} processes"),
    };
    let subject = match cost {
        Cost::AtPeak if process_count > 1 => {
            format!("Owners of the {kind} peaks, summed over {process_count} processes")
        }
        Cost::AtPeak => format!("Owners of the {kind} peak"),
        Cost::Live if analysis.query.since.is_some() => {
            format!("Owners of the {memory} allocated after the snapshot and {}", live_label(analysis))
        }
        Cost::Live => format!("Owners of the {memory} {}", live_label(analysis)),
        Cost::Lost => format!("Owners of the lost {memory}"),
        Cost::Reachable if live_label(analysis) == "still live" => "Still reachable, and who keeps it".into(),
        Cost::Reachable => "Still reachable at exit, and who keeps it".into(),
        Cost::AtMoment => match (analysis.query.when, moments.next(), moments.next()) {
            (Some(When::At(_)), Some(at_ns), None) => {
                format!("Owners of the {memory} at {}, the nearest moment kept", time(at_ns))
            }
            (Some(When::At(at_ns)), ..) => format!("Owners of the {memory} at about {}", time(at_ns)),
            (_, Some(at_ns), None) => {
                format!("Owners of the {memory} at {}, the highest moment of the stretch", time(at_ns))
            }
            _ => format!("Owners of the {memory} at each process's highest moment of the stretch"),
        },
        Cost::Grown => {
            let stretches = || analysis.processes.iter().filter_map(|process| process.stretch);
            let from = time(stretches().map(|[first, _]| first.at_ns).min().unwrap_or(0));
            let to = time(stretches().map(|[_, last]| last.at_ns).max().unwrap_or(0));
            let net = if fall != 0 { format!("-{}", bytes(fall)) } else { format!("+{}", bytes(rise)) };
            format!("What grew in the {memory} from {from} to {to}; the net change is {net}")
        }
        Cost::Resident => format!("Owners of the resident {memory}, {ledger_time}"),
        Cost::Pinned => format!("Blocks that keep the allocator's slack resident, {ledger_time}"),
        Cost::Allocations => format!("Most {kind} allocations"),
        Cost::Bytes => format!("Most {kind} bytes allocated"),
        Cost::Temporaries => format!("Most temporary {kind} allocations"),
    };
    if analysis.query.filters_stacks() { subject + " (filtered)" } else { subject }
}
