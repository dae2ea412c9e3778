//! The screen of `memline top`: the processes, and the owners that are largest and that grow fastest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use memline_analysis::{Analysis, Cost, Ending, Kind, Memory, Process, Warning};
use memline_symbols::spelling::shorten;

use super::Screen;
use super::entries::place;
use super::page::{ALERT, FAINT, PLACE, STRONG, styled};
use crate::endings::ending;
use crate::pruned_tree::function_name;
use crate::terminal::{command_line, cut_end, escape, width};
use crate::units::{bytes, counted};

/// Rates are taken over about this long.
const WINDOW: Duration = Duration::from_secs(5);
const MAX_OWNERS: usize = 2000;
const MAX_PROCESSES: usize = 6;

/// An owner's kind, function and place.
type Key = (Kind, String, String);

/// The latest readings of a profile.
#[derive(Default)]
pub struct Top {
    /// When each was taken, and what its owners held.
    readings: VecDeque<(Duration, BTreeMap<Key, u64>)>,
    title: String,
    status: String,
    /// The rows of the largest processes.
    processes: Vec<String>,
    warning: Option<String>,
    is_running: bool,
}

impl Top {
    /// Takes in a reading made `at` some time after the first.
    pub fn add(&mut self, analysis: &Analysis, at: Duration) {
        let mut held = BTreeMap::new();
        for kind in Kind::ALL.into_iter().filter(|&kind| kind != Kind::Gpu) {
            if analysis.sites.of_kinds(|other| other == kind).next().is_none() {
                continue;
            }
            for owner in analysis.owners(kind, Cost::Live, MAX_OWNERS).0 {
                let name = |frame| (escape(&shorten(&function_name(&frame))), escape(&place(&frame)));
                let (function, place) =
                    owner.frame.map_or_else(|| ("(no stack)".into(), String::new()), name);
                let sum: &mut u64 = held.entry((kind, function, place)).or_default();
                *sum = sum.saturating_add(owner.totals.live_bytes);
            }
        }
        self.readings.push_back((at, held));
        while self.readings.len() > 2 && at.saturating_sub(self.readings[0].0) > WINDOW {
            self.readings.pop_front();
        }

        let running = analysis.processes.iter().filter(|process| process.ending == Ending::Running).count();
        self.is_running = running != 0;
        self.title = command_line(analysis.command.iter().map(String::as_str));
        self.status = match running {
            0 => "ended".into(),
            _ => format!("{} running", counted(running as u64, "process")),
        };
        if analysis.sampling.is_some() {
            self.status += ", heap sampled";
        }
        let mut processes: Vec<_> = analysis.processes.iter().collect();
        processes
            .sort_by_key(|process| Reverse((process.ending == Ending::Running, process.last_rss_bytes())));
        self.processes = processes.into_iter().take(MAX_PROCESSES).map(process_row).collect();
        let mut warnings = analysis
            .blind_spots()
            .filter(|notice| !matches!(notice.warning, Warning::StillRunning | Warning::DescendantRunning));
        self.warning = warnings.next().map(|warning| escape(&warning.message));
    }

    /// Whether any process was running at the last reading.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// The lines of the screen, which fit it.
    pub fn lines(&self, screen: Screen) -> Vec<String> {
        let (Some((first_at, first)), Some((last_at, last))) = (self.readings.front(), self.readings.back())
        else {
            return vec![cut_end("reading the profile…", screen.columns)];
        };
        let fit = |text: &str| cut_end(text, screen.columns);
        let mut lines = vec![styled(STRONG, fit(&format!("{}: {}", self.status, self.title))), String::new()];
        lines.push(styled(
            FAINT,
            fit("     pid  rank        RSS       heap  heap peak     mapped        gpu  program"),
        ));
        lines.extend(self.processes.iter().take((screen.rows / 5).max(1)).map(|row| fit(row)));
        lines.extend(self.warning.iter().map(|warning| styled(ALERT, fit(&format!("warning: {warning}")))));

        let seconds = last_at.saturating_sub(*first_at).as_secs_f64();
        let rate = |key, now: u64| match self.is_running && seconds != 0.0 {
            false => 0.0,
            true => (now as f64 - first.get(key).copied().unwrap_or(0) as f64) / seconds,
        };
        let mut owners: Vec<_> = last.iter().map(|(key, &held)| (key, held, rate(key, held))).collect();
        let room = screen.rows.saturating_sub(lines.len() + 4);
        owners.sort_by(|a, b| b.2.total_cmp(&a.2));
        let growing: Vec<_> = owners.iter().copied().filter(|owner| owner.2 >= 1.0).take(room / 2).collect();
        owners.sort_by_key(|&(_, held, _)| Reverse(held));
        owners.truncate(room - growing.len());
        for (heading, owners) in [("Largest", owners), ("Growing fastest", growing)] {
            if !owners.is_empty() {
                lines.extend([String::new(), styled(STRONG, fit(heading))]);
                lines.extend(
                    owners.into_iter().map(|(key, held, rate)| owner_row(key, held, rate, screen.columns)),
                );
            }
        }
        lines.truncate(screen.rows);
        lines
    }
}

fn process_row(process: &Process) -> String {
    // A running process may have grown between the readings of its peak and of its live bytes.
    let figure = |kind, cost: Cost| {
        let shown = |memory: &Memory| bytes(cost.of(&memory.totals).max(memory.totals.live_bytes));
        process.memory.get(&kind).map_or("-".into(), shown)
    };
    let rss = Some(process.last_rss_bytes()).filter(|&rss| rss != 0).map_or("-".into(), bytes);
    let state = if process.ending == Ending::Running {
        String::new()
    } else {
        format!(", {}", ending(process.ending))
    };
    format!(
        "{:>8} {:>5} {rss:>10} {:>10} {:>10} {:>10} {:>10}  {}{state}",
        process.pid,
        process.rank.map_or("-".into(), |rank| rank.to_string()),
        figure(Kind::Heap, Cost::Live),
        figure(Kind::Heap, Cost::AtPeak),
        figure(Kind::Mapped, Cost::Live),
        figure(Kind::Gpu, Cost::Live),
        escape(process.program()),
    )
}

fn owner_row((kind, function, place): &Key, held: u64, rate: f64, columns: usize) -> String {
    let change = match rate.abs() as u64 {
        0 => String::new(),
        size => format!("{}{}/s", if rate < 0.0 { '-' } else { '+' }, bytes(size)),
    };
    let start = cut_end(&format!("{:>10} {change:>13}  {:10} {function}", bytes(held), kind.name()), columns);
    match columns.saturating_sub(width(&start) + 2) {
        ..4 => start,
        room => format!("{start}  {}", styled(PLACE, cut_end(place, room))),
    }
}
