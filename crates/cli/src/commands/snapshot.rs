//! `memline snapshot`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use memline_attach::{Error, Request, SharedPath, Target};
use memline_layout::requests::Verb;
use memline_profile::{LiveDirectory, LiveName, LiveView, Observations, Store};
use memline_render::terminal::command_line;
use memline_render::units;
use memline_sampler::Sampler;

use crate::console::{self, Progress};
use crate::{running, shield};

/// How long a thread is looked for that can begin a scan.
const PATIENCE: Duration = Duration::from_secs(5);

/// The arguments of `memline snapshot`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memline snapshot server.profile -o before
  memline snapshot --pid 412 -o after --leak-scan
  memline report after --since before")]
pub struct Arguments {
    /// The directory that `memline run` or `memline attach` is filling
    #[arg(required_unless_present = "pid", conflicts_with = "pid", value_hint = clap::ValueHint::DirPath)]
    profile: Option<PathBuf>,
    /// The profile that this process is in, or is filling
    #[arg(long)]
    pid: Option<u32>,
    /// The directory to make
    #[arg(short, long, value_name = "NEW")]
    output: PathBuf,
    /// Replace NEW if it exists
    #[arg(long)]
    overwrite: bool,
    /// Hold each process while it is scanned for lost blocks
    #[arg(long)]
    leak_scan: bool,
    /// Scan even a process whose seccomp filter cannot be read, or may kill it for the scan's system calls
    #[arg(long, requires = "leak_scan")]
    ignore_seccomp: bool,
}

pub fn execute(arguments: Arguments) -> anyhow::Result<u8> {
    if arguments.leak_scan { shield::run(|| freeze(arguments)) } else { freeze(arguments) }
}

fn freeze(arguments: Arguments) -> anyhow::Result<u8> {
    let path = arguments
        .pid
        .map(running::profile_of)
        .transpose()?
        .map(|(path, _)| path)
        .or(arguments.profile.clone());
    let source = Store::open(&path.unwrap_or_default())?;
    ensure!(
        source.path().canonicalize().ok() != arguments.output.canonicalize().ok(),
        "-o would replace the running profile"
    );
    let (target, mut scans) = (Store::create(&arguments.output, arguments.overwrite)?, Vec::new());
    let mut measure = |live: &LiveDirectory, observations: Observations| {
        if arguments.leak_scan {
            let processes = running::recording_images(live).into_iter();
            scans.extend(processes.map(|(name, process)| {
                (process.pid(), scan(&process, (live, name), arguments.ignore_seccomp))
            }));
        }
        if let Some(live) = LiveDirectory::open(live.path()) {
            Sampler::new(live, observations, Duration::from_secs(1), None, false).measure_now();
        }
    };
    let frozen = Progress::during(|status| {
        Ok(memline_profile::freeze(&source, &target, (memline_sampler::now_ns(), status), &mut measure)?)
    });
    let count = frozen.inspect_err(|_: &anyhow::Error| _ = std::fs::remove_dir_all(target.path()))?;
    let mut has_failed = false;
    for (pid, outcome) in scans {
        match outcome {
            Ok(held) => console::print(&format!(
                "memline: process {pid} was held for {} by the leak scan\n",
                units::time(held.as_nanos() as u64)
            )),
            Err(error) if matches!(error.downcast_ref(), Some(Error::Gone)) => {}
            Err(error) => {
                has_failed = true;
                console::error(&anyhow!("process {pid} was not scanned: {error:#}"));
            }
        }
    }
    let next = command_line(["memline", "report", &arguments.output.to_string_lossy()]);
    console::print(&format!(
        "Froze {}. See more: {next}\n",
        if count == 1 { "1 process".into() } else { format!("{count} processes") }
    ));
    Ok(if has_failed { super::FAILED } else { 0 })
}

/// Has `process`, which records into the file `name` of `live`, scan itself. Returns for how long that held it.
fn scan(
    process: &Target,
    (live, name): (&LiveDirectory, LiveName),
    ignores_seccomp: bool,
) -> anyhow::Result<Duration> {
    ensure!(
        LiveView::new(live.file(name)).head().is_none_or(|head| head.header.before_attach_bytes == 0),
        "it was attached to, and blocks from before the attach may point to later ones; `memline report NEW --since OLD` shows what stays"
    );
    process.check_access()?;
    let (_, inner) =
        running::live_directory_of(process.pid()).context("its live directory cannot be found")?;
    let live = SharedPath { outer: live.path().to_owned(), inner };
    Ok(process.serve(Request {
        verb: Verb::Scan,
        library: None,
        live: &live,
        ignores_seccomp,
        patience: PATIENCE,
    })?)
}
