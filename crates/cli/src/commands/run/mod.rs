//! `memline run`.
//!
//! The main thread looks after the program and its signals. A second thread follows the live files, and
//! finds names while the program still runs. Further threads watch it from outside, so that a slow look-up delays
//! no sample.

mod budget;
pub(super) mod summary;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::mpsc;

use anyhow::Context;
use clap::ValueEnum;
use memline_layout::Annotations;
use memline_layout::control::Settings;
use memline_profile::{LiveDirectory, Neighbours, Recording, Run, ScanMode, Symbolizer};

use self::summary::Summary;
use super::recording::collector::{Event, collect};
use super::recording::watchers::Watchers;
use super::recording::{self, destination, planner};
use crate::console::{self, Progress};
use crate::launch::{self, Membership, Program, Supervisor};
use crate::os::{self, InheritedSignals};
use crate::values;

/// The exit status for memline's own failure, as for env(1).
pub const FAILED: u8 = 125;
/// The arguments of `memline run`.
#[derive(clap::Args)]
#[command(after_help = "\
The exit status is the program's own, or 128 + N if signal N killed it. If it would be 0, it is 121 over budget \
and 122 if the budget could not be judged. It is 125 if memline itself fails, 126 if the program cannot be run, and 127 if it is not found.

Examples:
  memline run -- sqlite3 :memory: \".read workload.sql\"
  mpirun -n 4 memline run -- ./solver")]
pub struct Arguments {
    #[command(flatten)]
    recording: recording::Options,
    /// Name the job: the ID in the default PROFILE [default: the launcher's, or the process's]
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    job_id: Option<String>,
    /// Whether to tell lost blocks from reachable ones at each normal exit
    #[arg(long, value_enum, value_name = "WHEN", default_value = "auto")]
    leak_scan: LeakScan,
    /// Take regions and labels from the annotations that the program already has
    #[arg(long, value_enum, value_name = "LIST", value_delimiter = ',')]
    annotations: Vec<Annotation>,
    /// Run every thread, the main one too, on a stack of this size
    #[arg(long, value_name = "SIZE", value_parser = values::stack_size)]
    thread_stack: Option<u64>,
    #[command(flatten)]
    budget: budget::Options,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
enum LeakScan {
    /// If that is quick and safe, or a budget has heap.lost
    Auto,
    /// Whatever it costs
    Always,
    /// Leave heap.lost unknown
    Never,
}

#[derive(Clone, Copy, ValueEnum)]
enum Annotation {
    /// NVTX ranges become regions
    Nvtx,
    /// ROCTX ranges become regions
    Roctx,
    /// Kokkos regions become regions, and a View's name is its site's label
    Kokkos,
}

impl Arguments {
    fn annotations(&self) -> Annotations {
        let named = |annotation: &Annotation| match annotation {
            Annotation::Nvtx => memline_layout::Annotation::Nvtx,
            Annotation::Roctx => memline_layout::Annotation::Roctx,
            Annotation::Kokkos => memline_layout::Annotation::Kokkos,
        };
        self.annotations.iter().map(named).collect()
    }
}

pub fn execute(arguments: Arguments) -> anyhow::Result<u8> {
    os::tune_allocator();
    launch::annotations::require_vacant(arguments.annotations())?;
    let gate = budget::prepare(&arguments)?;
    let own_budget = gate.as_ref().map(|gate| &gate.terms);
    let signals = InheritedSignals::block_all();
    let program = match Program::find(&arguments.command) {
        Ok(program) => program,
        Err(error) => return Ok(error.report()),
    };
    let progress = &Progress::new();
    let status = |activity: &str| progress.set(activity);
    let leak_scan = match arguments.leak_scan {
        LeakScan::Auto if !gate.as_ref().is_some_and(budget::Judge::needs_leak_scan) => ScanMode::Auto,
        LeakScan::Auto | LeakScan::Always => ScanMode::Always,
        LeakScan::Never => ScanMode::Never,
    };
    let recording = begin(&arguments, leak_scan, arguments.recording.symbolizer(&status))?;
    let program = program.preload(
        launch::library::extract(),
        recording.live_directory().path(),
        arguments.annotations(),
    );

    planner::start(recording.live_directory(), Default::default());

    let (observations, live) = (recording.observations(), recording.live_directory().path().to_owned());
    let store = &recording.store().clone();
    // The summary tries again, and reports a failure.
    let _ = budget::share(own_budget, store, recording.run.rank);
    let neighbours = Neighbours::meet(recording.live_directory(), store.identity(), &recording.run);
    let watchers = Watchers::new(&recording, &neighbours, arguments.recording.watching(None));
    let schedule = arguments.recording.schedule(recording.run.rank.is_some());

    let (tell, events) = mpsc::channel();
    let (deliver, collected) = mpsc::channel();
    std::thread::scope(|scope| {
        let collect = move || {
            let collected = collect(recording, &events, schedule, progress);
            let _ =
                deliver.send(collected.map(|collected| Summary::new(collected, store, own_budget, &status)));
        };
        std::thread::Builder::new().spawn_scoped(scope, collect).context("cannot start a thread")?;
        let tell = tell;
        let (launch, supervisor) = match Supervisor::start(program, signals, arguments.thread_stack) {
            Ok(started) => started,
            Err(error) => return Ok(error.report()),
        };
        observations.begin_at(launch.at_ns);
        let program_pid = launch.pid;
        let _ = tell.send(Event::Started(launch));
        let watchers = watchers.start(scope, program_pid, &tell);
        let outcome = supervisor.wait(|| _ = tell.send(Event::Threatened));
        watchers.stop();
        let (status, fatal_signal) = (outcome.exit_status, outcome.fatal_signal);
        let _ = tell.send(Event::Ended(outcome));

        let collected = collected.recv_timeout(console::PATIENCE).or_else(|_| {
            // `report` can finish the profile, so the user may interrupt from here on.
            launch::allow_interruption();
            progress.show();
            collected.recv()
        });
        progress.clear();
        let status = budget::conclude(gate.as_ref(), collected.ok().flatten(), store, &live, status);
        fatal_signal.into_iter().for_each(os::die_of);
        Ok(status)
    })
}

fn begin<'a>(
    arguments: &Arguments,
    leak_scan: ScanMode,
    symbolizer: Symbolizer<'a>,
) -> anyhow::Result<Recording<'a>> {
    let membership = Membership::find(arguments.job_id.as_deref())?;
    let run = Run {
        no_symbols: arguments.recording.no_symbols,
        rank: membership.as_ref().map(|membership| membership.rank),
        ..Run::here(arguments.command.iter().map(|word| word.as_bytes().to_vec()).collect())
    };
    let live = LiveDirectory::create(
        &arguments.recording.live_dir.clone().unwrap_or_else(LiveDirectory::default_parent),
        Settings {
            stack_bytes: arguments.thread_stack,
            leak_scan,
            seccomp_filters: launch::seccomp::harmless_filters(),
            annotations: arguments.annotations(),
            ..arguments.recording.settings()
        },
    )?;
    match destination::take(&arguments.recording, (&run, arguments.job_id.as_deref()), membership.as_ref()) {
        Ok(store) => Ok(Recording::begin(store, live, run, symbolizer)?),
        Err(error) => {
            live.discard();
            Err(error.into())
        }
    }
}
