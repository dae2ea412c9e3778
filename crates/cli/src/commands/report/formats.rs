//! The forms of a report, and what each needs.

use std::fs;
use std::io::{self, BufWriter, Write};

use anstream::stream::{AsLockedWrite, RawStream};
use clap::ValueEnum;
use memline_analysis::{Analysis, Cost, Process};
use memline_render::exports::{csv, folded, heap_trace, massif, perfetto, pprof, proc_metrics, svg};
use memline_render::terminal::escape;
use memline_render::text::Screen;
use memline_render::{html, json, text};

use super::Arguments;
use crate::console::{self, Progress};

/// How many sites the JSON has without `--top`.
const JSON_SITES: usize = 1000;
const MAX_SOURCE_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Format {
    Text,
    /// Each site has its whole stack, so keep --top small
    Json,
    /// The same for scripts that want all sites: each frame is written once
    CompactJson,
    /// One page that works offline
    Html,
    /// A row for each site
    Csv,
    /// Stacks for flamegraph.pl and speedscope
    Folded,
    /// A flame graph
    Svg,
    /// The sites, for pprof
    Pprof,
    /// The timelines, for Perfetto
    Perfetto,
    /// One process over time, for ms_print
    Massif,
    /// One log line of RSS and pool figures for each process
    ProcMetrics,
    /// The two lines of HEAP_TRACE_LOG
    HeapTrace,
}

impl Format {
    /// Whether it is of no use on a terminal.
    pub(super) fn needs_file(self) -> bool {
        matches!(self, Self::Html | Self::Pprof | Self::Perfetto)
    }

    pub(super) fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::CompactJson)
    }

    pub(super) fn needs_history(self) -> bool {
        matches!(self, Self::Html | Self::Perfetto | Self::Massif)
    }

    /// Whether it shows only the sites that held memory, when it ranks by `cost`.
    pub(super) fn needs_only_holders(self, cost: Option<Cost>) -> bool {
        let is_held = |cost| !matches!(cost, Cost::Allocations | Cost::Bytes | Cost::Temporaries);
        match self {
            Self::Text => cost.is_some_and(is_held),
            Self::Folded | Self::Svg => cost.is_none_or(is_held),
            Self::Perfetto | Self::Massif | Self::ProcMetrics | Self::HeapTrace => true,
            Self::Json | Self::CompactJson | Self::Html | Self::Csv | Self::Pprof => false,
        }
    }

    /// Whether it has a place for what was not seen.
    pub(super) fn shows_warnings(self) -> bool {
        matches!(self, Self::Text | Self::Html) || self.is_json()
    }
}

/// Says what was not seen or only estimated, on standard error.
pub(super) fn warn(analysis: &Analysis, needs_scan: bool) {
    if let Some(cause) = analysis.processes.iter().find_map(Process::scan_gap).filter(|_| needs_scan) {
        console::print(&format!(
            "memline: not every process was scanned for leaks: {}\n",
            cause.explanation()
        ));
    }
    if analysis.sampling.is_some() {
        console::print("memline: the heap was sampled, so its figures are estimates\n");
    }
    if analysis.sites.is_empty() && (analysis.query.kind.is_some() || analysis.query.filters_stacks()) {
        console::print("memline: no site matches\n");
    }
    for warning in analysis.blind_spots() {
        console::print(&format!("memline: {}\n", escape(&warning.message)));
    }
}

fn read_source(path: &str) -> Option<String> {
    fs::metadata(path)
        .ok()
        .filter(|status| status.is_file() && (1..=MAX_SOURCE_BYTES).contains(&status.len()))?;
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

impl Arguments {
    pub(super) fn write(
        &self,
        analysis: &Analysis,
        out: impl RawStream + AsLockedWrite,
        screen: Screen,
    ) -> io::Result<()> {
        if self.format == Format::Text {
            let options = text::Options {
                cost: self.cost(),
                top: self.top,
                full: self.full,
                group_by: self.group_by.into(),
                view: self.view(),
            };
            let report = Progress::during(|status| {
                status("grouping the sites");
                text::report(analysis, options, screen)
            });
            let mut out = anstream::AutoStream::auto(out);
            return out.write_all(report.as_bytes()).and_then(|()| out.flush());
        }
        let is_on_screen = out.is_terminal();
        let write = || {
            let mut out = BufWriter::with_capacity(1 << 16, out);
            self.export(analysis, &mut out).and_then(|()| out.flush())
        };
        if is_on_screen {
            return write();
        }
        Progress::during(|status| {
            status("writing the report");
            write()
        })
    }

    fn export(&self, analysis: &Analysis, out: &mut dyn Write) -> io::Result<()> {
        let cost = self.cost().unwrap_or(Cost::AtPeak);
        let (top, budget) = (self.top.unwrap_or(usize::MAX), self.top.unwrap_or(html::DEFAULT_BUDGET));
        match self.format {
            Format::Json => json::write(analysis, cost, self.top.unwrap_or(JSON_SITES), false, out),
            Format::CompactJson => json::write(analysis, cost, top, true, out),
            Format::Html => {
                let read_source = self.source.then_some(read_source as html::ReadSource);
                html::write(analysis, html::Options { cost, budget, read_source }, out)
            }
            Format::Csv => csv::write(analysis, cost, top, out),
            Format::Folded => folded::write(analysis, cost, top, out),
            Format::Svg => svg::write(analysis, cost, budget, out),
            Format::Pprof => pprof::write(analysis, cost, top, out),
            Format::Perfetto => perfetto::write(analysis, out),
            Format::Massif => massif::write(analysis, out),
            Format::ProcMetrics => proc_metrics::write(analysis, out),
            Format::HeapTrace => heap_trace::write(analysis, out),
            Format::Text => unreachable!("text needs the stream's own colours"),
        }
    }
}
