//! `memline attach`.
//!
//! The threads that follow and watch the process are those of `memline run`. The main thread puts the recorder in, waits, and
//! takes it out again.

mod session;
mod view;

use std::os::unix::ffi::OsStringExt;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use memline_attach::{SharedPath, Target};
use memline_profile::{Attachment, Launch, LiveDirectory, Neighbours, Recording, Run, pid_namespace};
use memline_render::terminal::escape;
use memline_render::units;

use self::session::Session;
use self::view::View;
use super::recording::collector::{Event, collect};
use super::recording::watchers::Watchers;
use super::recording::{self, destination, planner};
use super::run::summary::Summary;
use crate::console::{self, Progress};
use crate::launch::{self, Outcome};
use crate::shield::{self, ENDINGS};
use crate::{os, running, values};

/// How long an earlier attach is given to leave, before the process counts as being profiled.
const LEAVING_PATIENCE: Duration = Duration::from_secs(2);
/// How often it is asked whether the process has ended.
const LIFE_POLL: Duration = Duration::from_millis(100);

/// The arguments of `memline attach`.
#[derive(clap::Args)]
#[command(after_help = "\
It counts what the process and its new children allocate from now on, until the --duration is over, SIGINT or SIGTERM comes, \
or the process ends. Then it takes its hooks out, and the process goes on.

Examples:
  memline attach 412 --duration 60s
  memline attach 412 -o server.profile &
  memline snapshot server.profile -o before")]
pub struct Arguments {
    /// The process
    pid: u32,
    /// Leave after this long [default: at SIGINT or SIGTERM]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    recording: recording::Options,
    /// Attach even if the process's seccomp filter cannot be read, or may kill it for memline's system calls
    #[arg(long)]
    ignore_seccomp: bool,
}

pub fn execute(arguments: Arguments) -> anyhow::Result<u8> {
    ensure!(arguments.pid != std::process::id(), "process {} is memline itself", arguments.pid);
    shield::run(|| attach(arguments))
}

fn attach(arguments: Arguments) -> anyhow::Result<u8> {
    os::tune_allocator();
    let (pid, options) = (arguments.pid, &arguments.recording);
    let target = Target::find(pid).with_context(|| format!("there is no process {pid}"))?;
    let began = Instant::now();
    while running::live_directory_of(target.pid()).is_some_and(|(live, _)| live.is_owned()) {
        ensure!(
            began.elapsed() < LEAVING_PATIENCE,
            "process {pid} is being profiled already; `memline snapshot --pid {pid} -o NEW` freezes that profile"
        );
        std::thread::sleep(LIFE_POLL / 10);
    }
    let progress = &Progress::new();
    let status = |activity: &str| progress.set(activity);

    let mut view = target.check_access().map_err(anyhow::Error::from).and_then(|()| View::of(&target));
    let (live, session) = prepare(&arguments, view.as_mut().map_err(|error| anyhow!("{error:#}")))?;
    let plans = view.as_ref().ok().filter(|_| session.is_ok()).map(|view| session::plan_ahead(&target, view));
    let (mut launch, run) = describe(&target, options.no_symbols);
    let mut recording = match destination::take(options, (&run, None), None) {
        Ok(store) => Recording::begin(store, live, run, options.symbolizer(&status))?,
        Err(error) => {
            live.discard();
            return Err(error.into());
        }
    };
    let live =
        LiveDirectory::open(recording.live_directory().path()).context("the live directory has gone")?;
    planner::start(&live, plans.unwrap_or_default());
    let store = &recording.store().clone();
    let neighbours = Neighbours::meet(&live, store.identity(), &recording.run);
    let watchers = Watchers::new(&recording, &neighbours, options.watching(Some(target.pid())));

    launch.at_ns = memline_sampler::now_ns();
    recording.observations().begin_at(launch.at_ns);
    let entered = session
        .as_ref()
        .map_err(|error| anyhow!("{error:#}"))
        .and_then(|session| Ok(session.enter(&target)?));
    if entered.is_err() && !target.is_alive() {
        recording.abandon();
        return Err(anyhow!("process {pid} has ended"));
    }
    announce(&arguments, &entered);
    recording
        .run
        .attachment
        .iter_mut()
        .for_each(|it| it.obstacle = entered.as_ref().err().map(|error| format!("{error:#}")));

    let (tell, events) = mpsc::channel();
    std::thread::scope(|scope| {
        let follow = move || collect(recording, &events, options.schedule(false), progress);
        let collector = std::thread::Builder::new().spawn_scoped(scope, follow);
        let tell = tell;
        let _ = tell.send(Event::Started(launch));
        let watchers = watchers.start(scope, target.pid(), &tell);
        if collector.is_ok() {
            wait(&target, arguments.duration);
        }
        let _ = tell.send(Event::Leaving(memline_sampler::now_ns()));
        let failures = session.iter().flat_map(|session| session.leave(&live)).collect::<Vec<_>>();
        watchers.stop();
        launch::allow_interruption();
        let _ = tell.send(Event::Ended(Outcome { survivors: !failures.is_empty(), ..Outcome::default() }));
        let collected = collector.context("cannot start a thread")?.join().ok().flatten();
        let summary = Summary::new(collected.context("following the process failed")?, store, None, &status);
        progress.clear();
        let has_failed = summary.print(store.path(), live.path(), 0) != 0 || !failures.is_empty();
        for (pid, error) in failures {
            console::error(&anyhow!(
                "process {pid} still has the hooks: {error}; `memline attach {pid} --duration 1ms` takes them out"
            ));
        }
        Ok(if has_failed { super::FAILED } else { 0 })
    })
}

/// Makes the live directory, and finds the way into the process whose `view` this is. Without a way, the directory is only for us.
fn prepare(
    arguments: &Arguments,
    view: anyhow::Result<&mut View>,
) -> anyhow::Result<(LiveDirectory, anyhow::Result<Session>)> {
    let (chosen, settings) = (arguments.recording.live_dir.as_deref(), arguments.recording.settings());
    let shared = view.and_then(|view| {
        let (library, parent) = (view.place_library(chosen)?, view.live_parent(chosen)?);
        let live = LiveDirectory::create_in(&parent.outer, settings)?;
        view.foreign_root().map(|root| live.link_to_root(&root)).transpose()?;
        let inner = parent.inner.join(live.path().strip_prefix(&parent.outer)?);
        let paths = SharedPath { outer: live.path().to_owned(), inner };
        Ok((live, Session { library, live: paths, ignores_seccomp: arguments.ignore_seccomp }))
    });
    match shared {
        Ok((live, session)) => Ok((live, Ok(session))),
        Err(obstacle) => {
            Ok((LiveDirectory::create(&LiveDirectory::default_parent(), settings)?, Err(obstacle)))
        }
    }
}

/// What the profile says of `target` itself.
fn describe(target: &Target, no_symbols: bool) -> (Launch, Run) {
    let arguments = target.read("cmdline").ok().filter(|text| !text.is_empty());
    let arguments = arguments.or_else(|| target.read("comm").ok()).unwrap_or_default();
    let mut command =
        Vec::from_iter(arguments.split(|&byte| byte == 0).map(|word| word.trim_ascii_end().to_vec()));
    // A title is padded with zeros.
    command.truncate(command.iter().rposition(|word| !word.is_empty()).unwrap_or(0) + 1);
    let here = Run::here(command);
    let pid = pid_namespace::numbers_of(target.pid())
        .ok()
        .and_then(|numbers| numbers.last().copied())
        .unwrap_or(target.pid());
    let path = std::fs::read_link(target.path("exe")).unwrap_or_default().into_os_string().into_vec();
    let attachment = Attachment {
        pid_namespace: pid_namespace::of(target.pid()).unwrap_or(here.pid_namespace),
        ..Attachment::default()
    };
    (Launch { pid, path, ..Launch::default() }, Run { no_symbols, attachment: Some(attachment), ..here })
}

/// Says whether the recorder was `entered` into the process, and for how long that held it.
fn announce(arguments: &Arguments, entered: &anyhow::Result<Duration>) {
    let (pid, until) = (
        arguments.pid,
        arguments.duration.map_or("until SIGINT (Ctrl-C) or SIGTERM".into(), |time| {
            format!("for {}", humantime::format_duration(time))
        }),
    );
    console::print(&match entered {
        Ok(held) => format!(
            "memline: attached to process {pid}, which was held for {}; counting {until}\n",
            units::time(held.as_nanos() as u64)
        ),
        Err(error) => format!(
            "memline: cannot attach to process {pid}: {}\nmemline: watching only its RSS, {until}\n",
            escape(&format!("{error:#}"))
        ),
    });
}

/// Returns after any `duration`, at a signal that ends the attach, or when `target` has ended.
fn wait(target: &Target, duration: Option<Duration>) {
    let began = Instant::now();
    while target.is_alive() {
        let Some(left) = duration.unwrap_or(Duration::MAX).checked_sub(began.elapsed()) else { return };
        if os::take_signal_within(ENDINGS, Some(left.min(LIFE_POLL))).is_some() {
            return;
        }
    }
}
