//! Verdicts and diffs as GitHub's Markdown, for a pull request.
//!
//! Whatever comes from the program goes in a code span. Escapes alone would leave `@name`, `#12` and addresses as links.

use std::fmt::Write;

use memline_gate::{Check, Diff, FrameDiff, Location, Outcome, Verdict};
use memline_symbols::spelling::shorten;

use super::{
    OWNER_COLUMNS, amount, culprits_heading, difference, exact, frame_figures, function, holder,
    largest_frames, location, nameless_functions, owner_figures, part, part_name, remarks, share, subject,
    suppressed, tally, verdict, worst_first,
};
use crate::terminal::escape;

const MAX_CULPRITS: usize = 5;
const MAX_CALLERS: usize = 2;

/// The answer of `check`.
pub fn check(outcome: &Outcome) -> String {
    let mut out = format!("### memline: {}\n\n{}.\n", verdict(outcome.verdict()), tally(outcome));
    let row = |check: &&Check| {
        let shown =
            |amount: Option<u64>| amount.map(|amount| exact(check.limit.metric, amount)).unwrap_or_default();
        let stress = if check.verdict == Verdict::Within { "" } else { "**" };
        let verdict = format!("{stress}{}{stress}", verdict(check.verdict));
        let figures = [Some(check.limit.most), check.figure, check.excess()].map(shown);
        [verdict, code(&subject(check))]
            .into_iter()
            .chain(figures)
            .chain([code(&check.limit.origin)])
            .collect()
    };
    let checks = worst_first(outcome);
    table(&mut out, &["Verdict", "Metric", ">Limit", ">Figure", ">Excess", "Set by"], checks.iter().map(row));
    for check in checks.iter().filter(|check| check.verdict == Verdict::Over) {
        let baseline = check.baseline.map(|old| format!(", which was {}", exact(check.limit.metric, old)));
        let _ = writeln!(
            out,
            "\n{} of {}{}:",
            code(&subject(check)),
            code(&holder(check)),
            baseline.unwrap_or_default()
        );
        let rows = check.culprits.iter().take(MAX_CULPRITS).map(|culprit| {
            let remarks = remarks(culprit).into_iter().map(|(words, place)| {
                let place = place.map(|place| format!(" {}", stack(std::slice::from_ref(place))));
                format!("; {}{}", code(&words), place.unwrap_or_default())
            });
            vec![part(check, culprit), stack(&culprit.locations) + &String::from_iter(remarks)]
        });
        table(&mut out, &[">", culprits_heading(check)], rows);
    }
    let mut causes: Vec<_> = outcome.doubts.iter().collect();
    for doubt in checks.iter().flat_map(|check| &check.doubt) {
        causes.extend((!causes.contains(&doubt)).then_some(doubt));
    }
    list(&mut out, "Could not tell", causes.iter().map(|doubt| doubt.message.clone()));
    list(&mut out, "Suppressed", outcome.suppressed.iter().map(suppressed));
    list(&mut out, "Notes", outcome.notes.iter().cloned());
    out
}

/// The changes between two profiles.
pub fn diff(diff: &Diff) -> String {
    let mut out = format!(
        "### memline: {}\n",
        if diff.programs.is_empty() { "nothing changed" } else { "what changed" }
    );
    for program in &diff.programs {
        let _ = writeln!(out, "\n#### {}", code(program.name()));
        let figures = program.figures.iter().map(|figure| {
            let (is_count, old, new) =
                (figure.part.is_count(), figure.old.unwrap_or(0), figure.new.unwrap_or(0));
            let [before, after] = [figure.old, figure.new]
                .map(|side| side.map(|side| amount(is_count, side)).unwrap_or_default());
            vec![
                code(&part_name(&figure.part)),
                before,
                after,
                difference(is_count, old, new),
                share(old, new).replace('<', "&lt;"),
            ]
        });
        table(&mut out, &["Figure", ">Old", ">New", ">Change", ">"], figures);
        let owners = program.owners.iter().map(|owner| {
            let what = [owner.change.name().to_owned(), owner.kind.name().to_owned()];
            what.into_iter().chain(owner_figures(owner)).chain([stack(&owner.locations)]).collect()
        });
        let [a, b, c, d, e] = OWNER_COLUMNS.map(|heading| format!(">{heading}"));
        table(&mut out, &["", "kind", &a, &b, &c, &d, &e, "owner"], owners);
        omitted(&mut out, program.omitted_owners);
    }
    list(&mut out, "Incomplete", diff.doubts.iter().map(|doubt| doubt.message.clone()));
    out
}

/// The changes between two ELF files.
pub fn frame_diff(diff: &FrameDiff) -> String {
    let title = if diff.functions.len() + diff.omitted_functions == 0 {
        "no frame changed"
    } else {
        "frames that changed"
    };
    let mut out = format!("### memline: {title}\n\n{}\n", largest_frames(diff));
    let rows = diff.functions.iter().map(|frame| {
        [frame.change().name().to_owned()]
            .into_iter()
            .chain(frame_figures(frame))
            .chain([code(&shorten(&frame.function))])
            .collect()
    });
    table(&mut out, &["", ">Old", ">New", ">Change", "Function"], rows);
    omitted(&mut out, diff.omitted_functions);
    list(&mut out, "Notes", nameless_functions(diff).into_iter());
    out
}

fn omitted(out: &mut String, count: usize) {
    if count != 0 {
        let _ = writeln!(out, "\nSmaller changes that are not shown: {count}.");
    }
}

fn stack(locations: &[Location]) -> String {
    let one = |place| format!("{} {}", code(&function(place)), code(&location(place))).trim_end().to_owned();
    locations.iter().take(1 + MAX_CALLERS).map(one).collect::<Vec<_>>().join(", from ")
}

/// Adds a table, if it has rows. A heading that starts with `>` is of a column of numbers.
fn table(out: &mut String, headings: &[&str], rows: impl Iterator<Item = Vec<String>>) {
    // A bar ends a cell even in a code span, unless it is escaped.
    let line = |cells: Vec<String>| {
        format!(
            "|{}\n",
            String::from_iter(cells.iter().map(|cell| format!(" {} |", cell.replace('|', "\\|"))))
        )
    };
    let rows: String = rows.map(line).collect();
    if !rows.is_empty() {
        let names = headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect();
        let rules = headings
            .iter()
            .map(|heading| if heading.starts_with('>') { "--:" } else { "---" }.to_owned())
            .collect();
        out.extend(["\n".into(), line(names), line(rules), rows]);
    }
}

fn list(out: &mut String, title: &str, items: impl Iterator<Item = String>) {
    let items: String = items.map(|item| format!("- {}\n", code(&item))).collect();
    if !items.is_empty() {
        let _ = write!(out, "\n{title}:\n\n{items}");
    }
}

/// `text` as a code span, between more backticks than it has in a row.
fn code(text: &str) -> String {
    let text = escape(text);
    let longest = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) = ("`".repeat(longest + 1), if longest == 0 { "" } else { " " });
    if text.is_empty() { text } else { format!("{fence}{pad}{text}{pad}{fence}") }
}
