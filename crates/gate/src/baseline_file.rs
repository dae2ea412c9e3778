//! A saved baseline: a [`Snapshot`] as TOML, with one line for each figure, so that a review shows what changed.

use std::collections::BTreeMap;
use std::fmt::Write;

use memline_analysis::{HeapAllocator, Kind, Totals};
use memline_input::{Document, Mistake, Value};
use toml_writer::{ToTomlValue, TomlStringBuilder};

use crate::budget_file::settings;
use crate::snapshot::{Line, Program, are_namesakes, sum};
use crate::{Metric, Snapshot, Tolerances};

const VERSION_KEY: &str = "memline_baseline";
const VERSION: u64 = 1;
/// A program with more lines than this is saved without its minor owners.
const MAX_WHOLE_LINES: usize = 200;
/// Stands between a function and its file, where several functions have one name.
const FILE_MARK: &str = " in file ";
const ROW: &str =
    "kind, function, caller, bytes at the peak, bytes leaked, allocations, bytes allocated, any bytes lost";

/// `text` as a TOML string on one line.
pub fn toml_string(text: &str) -> String {
    TomlStringBuilder::new(text).as_basic().to_toml_value()
}

impl Snapshot<'_> {
    /// Whether `file` says that it is a saved baseline, of any version.
    pub fn is_saved_in(file: &Document) -> bool {
        file.text().lines().any(|line| line.trim_start().starts_with(VERSION_KEY))
    }

    /// The text of a saved baseline. It has no times, paths, addresses or line numbers.
    pub fn save(&self) -> String {
        let mut text = format!("# `memline baseline PROFILE` writes this file.\n{VERSION_KEY} = {VERSION}\n");
        for (name, program) in &self.programs {
            let _ = writeln!(text, "\n[[program]]\nname = {}", toml_string(name));
            for (metric, figure) in
                program.figures.iter().filter_map(|(metric, figure)| Some((metric, (*figure)?)))
            {
                let _ = writeln!(text, "{metric} = {figure}");
            }
            if !program.incomplete.is_empty() {
                let names =
                    Vec::from_iter(program.incomplete.iter().map(|metric| toml_string(&metric.to_string())));
                let _ = writeln!(text, "incomplete = [{}]", names.join(", "));
            }
            if program.hooked_allocators != 0 {
                let names = HeapAllocator::among(program.hooked_allocators)
                    .map(|allocator| toml_string(allocator.name()));
                let _ = writeln!(text, "allocators = [{}]", Vec::from_iter(names).join(", "));
            }
            let is_abridged =
                program.is_abridged || program.owners.values().map(Vec::len).sum::<usize>() > MAX_WHOLE_LINES;
            let is_minor = program.is_minor();
            let _ =
                writeln!(text, "{}owners = [\n  # {ROW}", if is_abridged { "abridged = true\n" } else { "" });
            for ((kind, function), lines) in &program.owners {
                for Line { totals, caller, file, .. } in
                    lines.iter().filter(|_| !(is_abridged && is_minor(*kind, sum(lines))))
                {
                    let Totals { at_peak_bytes, live_bytes, allocations, allocated_bytes, .. } = totals;
                    let file = file
                        .as_ref()
                        .filter(|_| are_namesakes(lines))
                        .map(|file| format!("{FILE_MARK}{file}"));
                    let function = format!("{function}{}", file.unwrap_or_default());
                    let names = [kind.name(), &function, caller].map(toml_string).join(", ");
                    let lost = match totals.lost_bytes {
                        bytes @ 1.. if !program.is_unscanned => format!(", {bytes}"),
                        _ => String::new(),
                    };
                    let _ = writeln!(
                        text,
                        "  [{names}, {at_peak_bytes}, {live_bytes}, {allocations}, {allocated_bytes}{lost}],"
                    );
                }
            }
            text.push_str("]\n");
        }
        text
    }

    /// Takes over from the `old` baseline each figure of RSS that is still within its tolerance, either way. RSS
    /// differs in every run, and the file should change only when the program does.
    pub fn keep_steady_rss(&mut self, old: &Self, tolerances: &Tolerances) {
        let Some(tolerance) = tolerances.metrics.get(&Metric::RssPeak) else { return };
        for (name, program) in &mut self.programs {
            let saved = old.programs.get(name).and_then(|program| *program.figures.get(&Metric::RssPeak)?);
            if let (Some(saved), Some(Some(figure))) = (saved, program.figures.get_mut(&Metric::RssPeak))
                && saved.max(*figure) <= tolerance.limit(saved.min(*figure))
            {
                *figure = saved;
            }
        }
    }

    /// Adds the programs that only the `old` baseline has.
    pub fn keep_others(&mut self, old: Self) {
        for (name, program) in old.programs {
            self.programs.entry(name).or_insert(program);
        }
    }

    /// The baseline that is saved in `file`.
    pub fn open(file: &Document) -> Result<Self, Mistake> {
        let table = file.toml()?;
        let version =
            table.get(VERSION_KEY).ok_or_else(|| file.mistake(0..0, "this is not a saved baseline"))?;
        let number = file.scalar(version, memline_input::count)?;
        if number != VERSION {
            let message = format!("this baseline has format version {number}, which needs a newer memline");
            return Err(file.mistake(version.span(), message));
        }
        let mut programs = BTreeMap::new();
        for (key, value) in &table {
            match &**key.get_ref() {
                VERSION_KEY => {}
                "program" => {
                    for table in Document::items(value) {
                        let (name, program) = read_program(file, table)?;
                        if programs.insert(name, program).is_some() {
                            return Err(file.mistake(table.span(), "this program is in the baseline twice"));
                        }
                    }
                }
                _ => return Err(file.unknown_key(key, &["program"])),
            }
        }
        Ok(Self { subject: None, doubts: Vec::new(), flaw: None, programs })
    }
}

fn read_program<'a>(file: &Document, table: &Value) -> Result<(String, Program<'a>), Mistake> {
    let (mut name, mut program, mut has_owners) = (None, Program::default(), false);
    for (key, value) in file.entries(table)? {
        match &**key.get_ref() {
            "name" => name = value.get_ref().as_str(),
            "abridged" => {
                program.is_abridged =
                    file.scalar(value, |text| text.parse().map_err(|_| "expected true or false"))?
            }
            "incomplete" => {
                for name in Document::items(value) {
                    program.incomplete.insert(file.scalar(name, str::parse)?);
                }
            }
            "allocators" => {
                let named = |name: &str| HeapAllocator::ALL.into_iter().find(|known| known.name() == name);
                for name in Document::items(value) {
                    program.hooked_allocators |= file
                        .scalar(name, |name| named(name).ok_or("this is no allocator that memline knows"))?
                        .bit();
                }
            }
            "owners" => {
                has_owners = true;
                for row in Document::items(value) {
                    let (key, line) = read_row(file, row)?;
                    program.owners.entry(key).or_default().push(line);
                }
            }
            _ => {
                for (metric, _, value) in
                    settings(file, key, value, &["name", "abridged", "allocators", "incomplete", "owners"])?
                {
                    program.figures.insert(metric, Some(file.scalar(value, |text| metric.value(text))?));
                }
            }
        }
    }
    // The owners come last, so a file that was cut short lacks them.
    let name = name
        .filter(|_| has_owners)
        .ok_or_else(|| file.mistake(table.span(), "a program needs a `name` and `owners`"))?;
    program.is_unscanned = !program.figures.contains_key(&Metric::LOST);
    Ok((name.to_owned(), program))
}

fn read_row<'a>(file: &Document, row: &Value) -> Result<((Kind, String), Line<'a>), Mistake> {
    let misshapen = || file.mistake(row.span(), format!("expected [{ROW}]"));
    let [kind, function, caller, at_peak, live, allocations, allocated, lost @ ..] = Document::items(row)
    else {
        return Err(misshapen());
    };
    if lost.len() > 1 {
        return Err(misshapen());
    }
    let kind = Kind::ALL
        .into_iter()
        .find(|known| Some(known.name()) == kind.get_ref().as_str())
        .ok_or_else(misshapen)?;
    let number = |value| file.scalar(value, memline_input::count);
    let totals = Totals {
        at_peak_bytes: number(at_peak)?,
        live_bytes: number(live)?,
        allocations: number(allocations)?,
        allocated_bytes: number(allocated)?,
        lost_bytes: lost.first().map_or(Ok(0), number)?,
        ..Totals::default()
    };
    let caller = caller.get_ref().as_str().ok_or_else(misshapen)?.to_owned();
    let function = file.string(function)?;
    let (function, source) = function
        .split_once(FILE_MARK)
        .map_or((function, None), |(name, source)| (name, Some(source.to_owned())));
    Ok(((kind, function.to_owned()), Line { totals, caller, file: source, sites: Vec::new() }))
}
