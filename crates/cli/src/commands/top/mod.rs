//! `memline top`.
//!
//! It reads the live files as `report` does, so the program never notices.

mod screen;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use memline_analysis::{Analysis, Merger, Query};
use memline_profile::Store;
use memline_render::text::top::Top;

use self::screen::{Event, FullScreen};
use crate::running::profile_of;
use crate::{console, values};

/// Reading rests for this many times as long as it took, so that it leaves the cores to the program.
const REST_FACTOR: u32 = 3;

/// The arguments of `memline top`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memline top memline.solver.412
  memline top --pid 412")]
pub struct Arguments {
    /// The directory that `memline run` is filling
    #[arg(required_unless_present = "pid")]
    profile: Option<PathBuf>,
    /// A profiled process, or a `memline run` or `memline attach` for all of its processes
    #[arg(long)]
    pid: Option<u32>,
    /// Only the processes of this rank
    #[arg(long, value_name = "N")]
    rank: Vec<u32>,
    /// The time between readings
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = values::duration)]
    interval: Duration,
    /// Print one screen and exit, as when standard output is no terminal
    #[arg(long)]
    once: bool,
}

/// A profile, and what to show of it.
struct Source {
    path: PathBuf,
    query: Query,
    began: Instant,
}

impl Source {
    fn new(arguments: &Arguments) -> anyhow::Result<Self> {
        let (path, pid) = match (&arguments.profile, arguments.pid) {
            (None, Some(pid)) => profile_of(pid)?,
            (path, pid) => (path.clone().unwrap_or_default(), pid),
        };
        Store::open(&path)?;
        let (pids, ranks) = (pid.into_iter().collect(), arguments.rank.clone());
        Ok(Self {
            path,
            query: Query { pids, ranks, only_holders: true, folds_interpreter: true, ..Query::default() },
            began: Instant::now(),
        })
    }

    fn read(&self) -> anyhow::Result<(Analysis, Duration)> {
        let (mut merger, at) = (Merger::new(self.query.clone()), self.began.elapsed());
        let contents =
            memline_profile::read(&Store::open(&self.path)?, &|_| {}, &mut |image| merger.add(image))?;
        let analysis = merger.finish(&contents);
        if analysis.processes.is_empty() && self.query.filters_processes() {
            bail!("no process matches --rank or --pid");
        }
        Ok((analysis, at))
    }
}

pub fn execute(arguments: Arguments) -> anyhow::Result<u8> {
    let source = Source::new(&arguments)?;
    if arguments.once || !io::stdout().is_terminal() {
        print_once(&source, arguments.interval)
    } else {
        follow(source, arguments.interval)
    }
    .map(|()| 0)
}

/// A rate needs two readings.
fn print_once(source: &Source, interval: Duration) -> anyhow::Result<()> {
    let mut top = Top::default();
    let read = |top: &mut Top| source.read().map(|(analysis, at)| top.add(&analysis, at));
    read(&mut top)?;
    if top.is_running() {
        std::thread::sleep(interval);
        read(&mut top)?;
    }
    let text = top.lines(console::screen(io::stdout())).join("\n") + "\n";
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the screen"),
    }
}

/// Reads on another thread, so that keys and signals are answered at once however large the profile is.
fn follow(source: Source, interval: Duration) -> anyhow::Result<()> {
    let mut screen = FullScreen::enter().context("cannot use the terminal")?;
    let (send, readings) = mpsc::sync_channel(0);
    std::thread::spawn(move || {
        loop {
            let began = Instant::now();
            if send.send(source.read()).is_err() {
                return;
            }
            std::thread::sleep(interval.max(began.elapsed() * REST_FACTOR));
        }
    });
    let (mut top, mut is_stale) = (Top::default(), true);
    loop {
        match readings.try_recv() {
            Ok(reading) => {
                let (analysis, at) = reading?;
                top.add(&analysis, at);
                is_stale = true;
            }
            Err(mpsc::TryRecvError::Empty) => {}
            Err(mpsc::TryRecvError::Disconnected) => bail!("reading the profile failed"),
        }
        if is_stale {
            screen.draw(|room| top.lines(room)).context("cannot write the screen")?;
        }
        match screen.wait() {
            Event::Quit => return Ok(()),
            event => is_stale = event == Event::Redraw,
        }
    }
}
