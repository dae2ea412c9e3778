//! The verdicts of `check` for a terminal. Failures come first, and lesser parts give way until it fits the screen.

use anstyle::Style;
use memline_gate::{Check, Location, Outcome, Verdict};

use super::Screen;
use super::entries::path_note;
use super::page::{ALERT, FAILED, FAINT, PASSED, PLACE, Page, STRONG, styled};
use crate::gate::{
    culprits_heading, exact, function, holder, location, part, remarks, share, subject, suppressed, tally,
    verdict, worst_first,
};
use crate::terminal::{cut_end, cut_start, escape, width};
use crate::units::{bytes, counted, percent};

/// How much is shown.
#[derive(Clone, Copy)]
struct Detail {
    culprits: usize,
    callers: usize,
    /// The most limits that are within, and the most suppressions.
    lesser: usize,
    /// The most failures, and the most limits that are unknown.
    failures: usize,
}

/// The answer of `check`.
pub fn report(outcome: &Outcome, screen: Screen) -> String {
    let all = usize::MAX;
    let levels = [
        (5, 2, all, all),
        (4, 1, 8, all),
        (3, 1, 4, all),
        (2, 1, 0, all),
        (1, 0, 0, all),
        (1, 0, 0, 4),
        (1, 0, 0, 2),
    ];
    let mut text = String::new();
    for (culprits, callers, lesser, failures) in levels {
        text = page(outcome, Detail { culprits, callers, lesser, failures }, screen.columns).finish();
        if outcome.verdict() == Verdict::Within || text.lines().count() < screen.rows {
            break;
        }
    }
    text
}

fn style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Within => PASSED,
        Verdict::Unknown => ALERT,
        Verdict::Over => FAILED,
    }
}

fn page(outcome: &Outcome, detail: Detail, columns: usize) -> Page {
    let mut page = Page::new(columns);
    let checks = worst_first(outcome);
    for group in checks.chunk_by(|one, other| one.verdict == other.verdict) {
        let most = if group[0].verdict == Verdict::Within { detail.lesser } else { detail.failures };
        for (place, check) in group.iter().enumerate().take(most) {
            match check.verdict {
                Verdict::Over => write_failure(&mut page, check, &group[..place], detail),
                _ => write_row(&mut page, check, outcome),
            }
        }
        if let Some(more @ 1..) = group.len().checked_sub(most) {
            let (word, more) = (verdict(group[0].verdict), counted(more as u64, "other limit"));
            page.line(styled(FAINT, format_args!("{word:16}{more}; --format json lists them")));
        }
    }
    write_suppressed(&mut page, outcome, detail.lesser);
    outcome.notes.iter().for_each(|note| page.paragraph("note:", FAINT, &escape(note)));
    outcome
        .doubts
        .iter()
        .take(detail.failures)
        .for_each(|doubt| page.paragraph("cause:", ALERT, &escape(&doubt.message)));
    page.line(format_args!(
        "memline: {}: {}",
        styled(style(outcome.verdict()), verdict(outcome.verdict())),
        tally(outcome)
    ));
    page
}

fn title(page: &Page, check: &Check) -> String {
    let word = styled(style(check.verdict), format_args!("{:16}", verdict(check.verdict)));
    format!("{word}{}", styled(STRONG, cut_end(&subject(check), page.columns() / 2)))
}

fn write_row(page: &mut Page, check: &Check, outcome: &Outcome) {
    let shown = |amount| exact(check.limit.metric, amount);
    let figure = check.figure.map_or("no figure".into(), shown);
    let figures = format!("{figure}, limit {}", shown(check.limit.most));
    match 16 + width(&subject(check)) + 2 + width(&figures) <= page.columns() {
        true => page.line(format_args!("{}  {figures}", title(page, check))),
        false => {
            [title(page, check), format!("{:16}{figures}", "")].into_iter().for_each(|line| page.line(line))
        }
    }
    if let Some(doubt) = check.doubt.as_ref().filter(|doubt| !outcome.doubts.contains(doubt)) {
        page.paragraph("         cause:", ALERT, &escape(&doubt.message));
    }
}

/// Whether the two checks blame the same code for the same amounts.
fn have_one_cause(one: &Check, other: &Check) -> bool {
    let causes = |check: &Check| {
        Vec::from_iter(check.culprits.iter().map(|culprit| (part(check, culprit), culprit.locations.clone())))
    };
    !one.culprits.is_empty() && causes(one) == causes(other)
}

/// Writes a limit that is exceeded. Culprits that one of the `earlier` failures has are not written again.
fn write_failure(page: &mut Page, check: &Check, earlier: &[&Check], detail: Detail) {
    let (shown, most) = (|amount| exact(check.limit.metric, amount), check.limit.most);
    let figure = check.figure.unwrap_or(0);
    page.line(title(page, check));
    let source = match check.baseline {
        Some(old) => format!("the baseline had {}", shown(old)),
        None => escape(&check.limit.origin),
    };
    let rows = [
        ("limit", most, source),
        ("figure", figure, holder(check)),
        ("excess", figure - most, share(most, figure)),
    ];
    let columns = rows.iter().map(|&(_, amount, _)| shown(amount).len()).max().unwrap_or(0);
    for (label, amount, remark) in rows {
        let remark = cut_start(&remark, page.columns().saturating_sub(columns + 18));
        let remark = if remark.is_empty() { remark } else { format!("  {}", styled(FAINT, remark)) };
        page.line(format!("{label:>14}  {:columns$}{remark}", shown(amount)).trim_end());
    }
    if let Some(same) = earlier.iter().find(|other| have_one_cause(check, other)) {
        let text = cut_end(&format!("by the same code as {}, above", subject(same)), page.columns() - 16);
        page.line(styled(FAINT, format_args!("{:16}{text}", "")));
        return page.gap();
    }
    if !check.culprits.is_empty() {
        page.line(styled(FAINT, format_args!("{:16}{}:", "", culprits_heading(check))));
    }
    for culprit in check.culprits.iter().take(detail.culprits) {
        let via = culprit.via.as_ref().map(|via| format!("  via {}", escape(via))).unwrap_or_default();
        let share = path_note(culprit.path_amount.map(|part| percent(part, culprit.amount)));
        write_locations(
            page,
            &format!("{:>14}  ", part(check, culprit)),
            &culprit.locations,
            detail.callers,
            [&via, &share],
        );
        let remarks = remarks(culprit);
        let (shown, rest) = remarks.split_at(remarks.len().min(1 + 2 * detail.callers));
        for (words, place) in shown {
            match place {
                Some(place) => write_neighbour(page, 16, words, place, ""),
                None => page.line(format_args!("{:18}{}", "", cut_end(words, page.columns() - 18))),
            }
        }
        if !rest.is_empty() && detail.callers != 0 {
            page.line(styled(FAINT, format_args!("{:18}and more; --format json has it", "")));
        }
    }
    let more = check.culprits.len().saturating_sub(detail.culprits) + check.omitted_culprits;
    if more != 0 && detail.callers != 0 {
        page.line(styled(FAINT, format_args!("{:16}and {more} smaller", "")));
    }
    page.gap();
}

/// Writes the first of `locations` after `lead`, and some of its `callers` below it. The two `notes` follow the first location and
/// its first caller, where they fit.
pub(super) fn write_locations(
    page: &mut Page,
    lead: &str,
    locations: &[Location],
    callers: usize,
    notes: [&str; 2],
) {
    let Some((first, outer)) = locations.split_first() else { return };
    let (function, location) = fit(page, first, width(lead), notes[0]);
    page.line(format_args!("{lead}{}{location}", styled(STRONG, function)));
    for (caller, note) in outer.iter().take(callers).zip([notes[1]].into_iter().chain(std::iter::repeat("")))
    {
        write_neighbour(page, width(lead), "from", caller, note);
    }
}

/// Writes `place` after its `relation` to the location above, which starts in the column `indent`.
fn write_neighbour(page: &mut Page, indent: usize, relation: &str, place: &Location, note: &str) {
    let (function, location) = fit(page, place, indent + width(relation) + 3, note);
    page.line(format_args!("{:indent$}  {} {function}{location}", "", styled(FAINT, relation)));
}

/// The function of `place`, and its styled location with `note` if that fits, for a line of which `used` columns are taken.
fn fit(page: &Page, place: &Location, used: usize, note: &str) -> (String, String) {
    let room = page.columns().saturating_sub(used);
    let location = cut_start(&location(place), page.place_columns().min(room / 2));
    let function = cut_start(&function(place), room.saturating_sub(width(&location) + 2));
    let has_room = !note.is_empty() && width(&function) + 2 + width(&location) + width(note) <= room;
    let location = if location.is_empty() { location } else { format!("  {}", styled(PLACE, location)) };
    (function, if has_room { location + &styled(FAINT, note) } else { location })
}

fn write_suppressed(page: &mut Page, outcome: &Outcome, most: usize) {
    let (shown, rest) = outcome.suppressed.split_at(most.min(outcome.suppressed.len()));
    let mut lines: Vec<_> = shown.iter().map(suppressed).collect();
    if !rest.is_empty() {
        let sum = rest.iter().fold(0u64, |sum, entry| sum.saturating_add(entry.bytes));
        lines.push(format!(
            "{} by {}; --format json lists them",
            bytes(sum),
            counted(rest.len() as u64, "other rule")
        ));
    }
    for line in lines {
        page.line(styled(FAINT, format_args!("{:16}{}", "suppressed", cut_end(&line, page.columns() - 16))));
    }
}
