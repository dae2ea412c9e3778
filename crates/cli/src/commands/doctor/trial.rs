//! Runs one exercise under `memline run`, and reads its profile.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use memline_analysis::{Analysis, Merger, Query};
use memline_profile::Store;
use rustix::process::{Pid, Signal};

use super::exercise::MARK;

const TIME_LIMIT: Duration = Duration::from_secs(120);

/// A finished exercise.
pub struct Trial {
    output: String,
    /// The exercise's profile.
    pub analysis: Analysis,
}

impl Trial {
    /// Runs the exercise for `subject`.
    pub fn run(subject: &str, live_dir: &Path) -> anyhow::Result<Self> {
        let folder = tempfile::tempdir().context("cannot make a temporary directory")?;
        let [profile, output, errors] = ["profile", "output", "errors"].map(|name| folder.path().join(name));
        let memline =
            std::env::current_exe().context("cannot find memline's own executable; is /proc mounted?")?;
        let mut command = Command::new(&memline);
        command.args(["run", "--no-symbols", "--live-dir"]).arg(live_dir).arg("-o").arg(&profile);
        command.arg("--").arg(&memline).args(["doctor", "--exercise", subject]);
        // Under a launcher, this is still no rank of a job.
        command.env("MEMLINE_RANK", "none").env_remove("PMI_FD");
        command.stdin(Stdio::null()).stdout(File::create(&output)?).stderr(File::create(&errors)?);
        let status = wait(command.spawn().context("cannot start `memline run`")?)?;

        let text = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let errors = text(&errors)?;
        let complaint = errors.lines().find_map(|line| line.strip_prefix("memline: "));
        ensure!(
            status.success(),
            "{}",
            complaint.map_or_else(|| format!("the trial ended with {status}"), str::to_owned)
        );
        let mut merger = Merger::new(Query::default());
        let contents =
            memline_profile::read(&Store::open(&profile)?, &|_| {}, &mut |image| merger.add(image))?;
        Ok(Self { output: text(&output)?, analysis: merger.finish(&contents) })
    }

    /// What the exercise said of `subject`: a detail, or why it could not be had.
    pub fn said(&self, subject: &str) -> Result<&str, &str> {
        let mut lines = self.output.lines().filter_map(|line| line.strip_prefix(MARK)?.strip_prefix(subject));
        match lines.find_map(|rest| rest.strip_prefix(' ')?.split_once(' ')) {
            Some(("yes", detail)) => Ok(detail),
            Some((_, reason)) => Err(reason),
            None => Err("the trial ended before that"),
        }
    }
}

fn wait(mut child: Child) -> anyhow::Result<ExitStatus> {
    let started = Instant::now();
    while started.elapsed() < TIME_LIMIT {
        match child.try_wait()? {
            Some(status) => return Ok(status),
            None => std::thread::sleep(Duration::from_millis(5)),
        }
    }
    // `memline run` passes this on. A process that is stuck in a driver may never end, so it is not waited for.
    rustix::process::kill_process(Pid::from_child(&child), Signal::TERM)?;
    bail!("there was no answer in {} s", TIME_LIMIT.as_secs())
}
