//! The HTML report: one file that holds its data, its style and its script.
//!
//! The script is the ES modules of `page/`. An import map gives each as a `data:` URL, so nothing bundles them.
//! The data is compressed JSON in base64, in which no text of the program's can end an element.

mod comparison;
mod data;
mod leaks;
mod processes;
mod sources;

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use memline_analysis::{Analysis, Cost};
use memline_gate::{Diff, FrameDiff, Subject};

use self::comparison::Comparison;
use self::data::Data;

macro_rules! modules {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../page/", $name, ".js")))),*] };
}

const MODULES: &[(&str, &str)] = &modules![
    "comparison",
    "data",
    "detail",
    "dom",
    "explorer",
    "findings",
    "flame",
    "footprint",
    "graph",
    "job",
    "leaks",
    "main",
    "moments",
    "owners",
    "plot",
    "selection",
    "shape",
    "sites",
    "state",
    "table",
    "timeline",
    "units"
];
const STYLE: &str = include_str!("../../page/style.css");
/// The browser itself refuses to load anything from elsewhere.
const POLICY: &str =
    "default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'; img-src data:";

/// How many calls a picture keeps unfolded, unless it is told otherwise.
pub const DEFAULT_BUDGET: usize = 10_000;

/// Gives the text of the source file at a path.
pub type ReadSource = fn(&str) -> Option<String>;

/// What the page holds and opens on.
#[derive(Clone, Copy)]
pub struct Options {
    /// The figure that it opens on.
    pub cost: Cost,
    /// How many of the heaviest calls are kept unfolded.
    pub budget: usize,
    /// With this, the page shows source lines.
    pub read_source: Option<ReadSource>,
}

/// Writes the report. The analysis must have its processes' histories.
pub fn write(analysis: &Analysis, options: Options, mut out: impl Write) -> io::Result<()> {
    out.write_all(page(&Data::of_profile(analysis, options)?)?.as_bytes())
}

/// The page of `diff`, between what has these `names`. Two `profiles` give it a flame graph.
pub fn diff(names: [Cow<str>; 2], diff: &Diff, profiles: Option<[&Subject; 2]>) -> io::Result<String> {
    page(&Data::of_comparison(names, Comparison::of_profiles(diff, profiles.is_some()), profiles))
}

/// The page of `diff`, between two ELF files with these `names`.
pub fn frame_diff(names: [Cow<str>; 2], diff: &FrameDiff) -> io::Result<String> {
    page(&Data::of_comparison(names, Comparison::of_files(diff), None))
}

fn page(data: &Data) -> io::Result<String> {
    let mut packer = BufWriter::with_capacity(1 << 16, GzEncoder::new(Vec::new(), Compression::new(2)));
    serde_json::to_writer(&mut packer, data)?;
    let payload = STANDARD.encode(packer.into_inner()?.finish()?);
    let entry = |&(name, text): &(&str, &str)| {
        format!(r##""#page/{name}":"data:text/javascript;charset=utf-8;base64,{}""##, STANDARD.encode(text))
    };
    let imports = MODULES.iter().map(entry).collect::<Vec<_>>().join(",\n");
    Ok(format!(
        r##"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>memline</title>
<link rel="icon" href="data:,">
<style>{STYLE}</style>
<body>
<noscript>This report needs JavaScript.</noscript>
<script type="importmap">{{"imports":{{{imports}}}}}</script>
<script type="application/gzip" id="data">{payload}</script>
<script type="module">import "#page/main";</script>
</html>
"##
    ))
}
