//! The JSON of `memline frames`. Its field names are a promise: `docs/frames.md` describes them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use memline_frames::{Function, LimitCheck, Report, Share, StackAnalysis, Verdict};
use serde::Serialize;
use serde_json::ser::Formatter;

const SCHEMA: u32 = 1;

/// Without `top`, this many entries have their path and causes, each of which can be as long as the
/// list of functions.
const DETAILED_ENTRIES: usize = 100;

/// Writes the `top` largest frames and deepest entries, or all of them.
pub fn write(report: &Report, top: Option<usize>, mut out: impl Write) -> io::Result<()> {
    let analysis = report.analysis;
    let listed = top.unwrap_or(usize::MAX);
    let functions = report.ranked_by(|function| function.frame_bytes);
    let document = Document {
        schema: SCHEMA,
        verdict: report.verdict().map(verdict_name),
        limit: report.limit.as_ref().map(GateEntry::new),
        max: report.max.as_ref().map(GateEntry::new),
        notes: analysis.notes(),
        entries: (report.entries.iter().take(listed).enumerate())
            .map(|(rank, entry)| Entry::new(analysis, entry, rank < top.unwrap_or(DETAILED_ENTRIES)))
            .collect(),
        omitted_functions: functions.len().saturating_sub(listed),
        functions: functions
            .iter()
            .take(listed)
            .map(|function| FunctionEntry::new(analysis, function))
            .collect(),
    };
    document.serialize(&mut serde_json::Serializer::with_formatter(&mut out, TerminalSafe))?;
    writeln!(out)
}

/// JSON requires escapes only below U+0020, but a terminal also obeys DEL and the C1 controls.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        for part in text.split_inclusive(char::is_control) {
            match part.char_indices().next_back().filter(|(_, last)| last.is_control()) {
                Some((at, control)) => write!(out, "{}\\u{:04x}", &part[..at], u32::from(control))?,
                None => out.write_all(part.as_bytes())?,
            }
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    verdict: Option<&'static str>,
    limit: Option<GateEntry<'a>>,
    max: Option<GateEntry<'a>>,
    notes: &'a [String],
    entries: Vec<Entry<'a>>,
    functions: Vec<FunctionEntry<'a>>,
    omitted_functions: usize,
}

#[derive(Serialize)]
struct GateEntry<'a> {
    bytes: u64,
    verdict: &'static str,
    over: Vec<&'a str>,
    unknown: Vec<&'a str>,
}

#[derive(Serialize)]
struct FunctionEntry<'a> {
    name: &'a str,
    file: Cow<'a, str>,
    address: u64,
    frame_bytes: u64,
    dynamic: bool,
    worst_case_bytes: u64,
    unknown: Vec<&'static str>,
    unwind_info: bool,
}

#[derive(Serialize)]
struct Entry<'a> {
    #[serde(flatten)]
    function: FunctionEntry<'a>,
    path: Option<Vec<StepEntry<'a>>>,
    causes: Option<BTreeMap<&'static str, Vec<&'a str>>>,
}

#[derive(Serialize)]
struct StepEntry<'a> {
    name: &'a str,
    file: Option<Cow<'a, str>>,
    bytes: u64,
    share: &'static str,
}

impl<'a> GateEntry<'a> {
    fn new(gate: &LimitCheck<'a>) -> Self {
        let names = |functions: &[&'a Function]| functions.iter().map(|function| &*function.name).collect();
        Self {
            bytes: gate.limit_bytes,
            verdict: verdict_name(gate.verdict()),
            over: names(&gate.over),
            unknown: names(&gate.unknown),
        }
    }
}

impl<'a> FunctionEntry<'a> {
    fn new(analysis: &'a StackAnalysis, function: &'a Function) -> Self {
        Self {
            name: &function.name,
            file: file_of(analysis, function),
            address: function.address,
            frame_bytes: function.frame_bytes,
            dynamic: function.is_dynamic,
            worst_case_bytes: function.worst_case_bytes,
            unknown: function.unknown.iter().map(|kind| kind.name()).collect(),
            unwind_info: function.has_unwind_info,
        }
    }
}

impl<'a> Entry<'a> {
    fn new(analysis: &'a StackAnalysis, entry: &'a Function, is_detailed: bool) -> Self {
        let path = || {
            let steps = analysis.path(entry).into_iter().map(|step| StepEntry {
                name: step.name,
                file: step.function.map(|function| file_of(analysis, function)),
                bytes: step.bytes,
                share: share_name(step.share),
            });
            steps.collect()
        };
        let causes =
            || entry.unknown.iter().map(|&kind| (kind.name(), analysis.causes(entry, kind))).collect();
        Self {
            function: FunctionEntry::new(analysis, entry),
            path: is_detailed.then(path),
            causes: is_detailed.then(causes),
        }
    }
}

fn file_of<'a>(analysis: &'a StackAnalysis, function: &Function) -> Cow<'a, str> {
    analysis.files()[function.file].path.to_string_lossy()
}

fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Within => "within",
        Verdict::Unknown => "unknown",
        Verdict::Over => "over",
    }
}

fn share_name(share: Share) -> &'static str {
    match share {
        Share::Frame => "frame",
        Share::FrameAndRedZone => "frame_and_red_zone",
        Share::TailCall => "tail_call",
        Share::Recursion => "recursion",
        Share::Assumed => "assumed",
    }
}
