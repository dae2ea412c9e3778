//! Verdicts as JUnit XML: a test case for each limit. Being over is a failure, and "could not tell" an error.

use std::fmt::Write;

use memline_gate::{Check, Doubt, Outcome, Verdict};

use super::{exact, function, holder, location, part, remarks, subject, suppressed};
use crate::terminal::escape;

/// The answer of `check`.
pub fn check(outcome: &Outcome) -> String {
    let name = xml(&outcome.program);
    let with = |verdict| outcome.checks.iter().filter(|check| check.verdict == verdict).count();
    let counts = format!(
        r#"tests="{}" failures="{}" errors="{}""#,
        outcome.checks.len() + outcome.doubts.len(),
        with(Verdict::Over),
        with(Verdict::Unknown) + outcome.doubts.len()
    );
    let mut out = format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"memline\" {counts}>\n  <testsuite name=\"{name}\" {counts}>\n"
    );
    let mut case = |name: &str, inside: String| {
        let _ =
            writeln!(out, r#"    <testcase classname="memline" name="{}">{inside}</testcase>"#, xml(name));
    };
    let error = |doubt: &Doubt| {
        format!(r#"<error type="{}" message="could not tell: {}"/>"#, doubt.code(), xml(&doubt.message))
    };
    for doubt in &outcome.doubts {
        case(&format!("the profile can be judged ({})", doubt.code()), error(doubt));
    }
    for check in &outcome.checks {
        let inside = check.doubt.as_ref().map_or_else(|| figures(check), error);
        case(&format!("{} ({})", subject(check), check.limit.origin), inside);
    }
    let suppressed = outcome.suppressed.iter().map(|entry| format!("suppressed: {}", suppressed(entry)));
    let lines: Vec<_> = suppressed.chain(outcome.notes.iter().cloned()).map(|line| xml(&line)).collect();
    out + &format!("    <system-out>{}</system-out>\n  </testsuite>\n</testsuites>\n", lines.join("\n"))
}

fn figures(check: &Check) -> String {
    let shown = |amount| exact(check.limit.metric, amount);
    let (figure, limit) = (shown(check.figure.unwrap_or(0)), shown(check.limit.most));
    let Some(excess) = check.excess() else { return format!("<system-out>{figure} of {limit}</system-out>") };
    let message = format!("{}: {figure} is over the limit of {limit} by {}", holder(check), shown(excess));
    let mut owners = String::new();
    for culprit in &check.culprits {
        let leads = [part(check, culprit)].into_iter().chain(std::iter::repeat("    from".into()));
        let remarks = remarks(culprit).into_iter().map(|(words, frame)| (format!("    {words}"), frame));
        for (lead, frame) in leads.zip(culprit.locations.iter().map(Some)).chain(remarks) {
            let frame =
                frame.map(|frame| format!("{} {}", function(frame), location(frame))).unwrap_or_default();
            let _ = writeln!(owners, "{}", xml(format!("{lead} {frame}").trim_end()));
        }
    }
    format!(r#"<failure type="over" message="{}">{owners}</failure>"#, xml(&message))
}

/// One line of `text`, for an attribute or an element. XML has no way to write control characters, or two others.
fn xml(text: &str) -> String {
    let mut escaped = String::new();
    for character in escape(text).chars() {
        match character {
            '&' => escaped.push_str("&amp;"),
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '"' => escaped.push_str("&quot;"),
            '\u{fffe}' | '\u{ffff}' => escaped.extend(character.escape_default()),
            _ => escaped.push(character),
        }
    }
    escaped
}
