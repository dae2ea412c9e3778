//! Waits for the program, passing signals on to it and stopping when it stops.

use std::time::{Duration, Instant};

use memline_profile::{Launch, PeakReport, PeakSource, Reaped};
use memline_sampler::{is_busy, listed_pids, parent_of};
use rustix::process::{self, Pid, WaitOptions};

use super::launcher;
use super::program::{LaunchError, Program};
use super::witness::Witness;
use crate::os::{self, ChildEvent, InheritedSignals, Signal};

/// How long descendants that outlive the program get to end, as the rest of a pipeline may need.
const GRACE: Duration = Duration::from_millis(100);
/// How long they get if they are busy, as one that is on its way out is on a loaded machine.
const BUSY_GRACE: Duration = Duration::from_secs(2);
const STOP_SIGNALS: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];
const ENDINGS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
const WARNINGS: [i32; 2] = [libc::SIGTERM, libc::SIGXCPU];
const INTERRUPTIONS: [i32; 4] = [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGTSTP];

/// How the program and its orphans ended.
#[derive(Default)]
pub struct Outcome {
    /// The program's status, as a shell shows it.
    pub exit_status: u8,
    /// Every child that was waited for.
    pub reaped: Vec<Reaped>,
    /// The peak RSS of those that were part of the run.
    pub peak_reports: Vec<PeakReport>,
    /// Whether any descendant is still running.
    pub survivors: bool,
    /// The signal that killed the program, if `memline run` must die of it too.
    pub fatal_signal: Option<i32>,
}

/// Looks after a running program.
pub struct Supervisor {
    program: Pid,
    witness: Option<Witness>,
    reaped: Vec<Reaped>,
    peak_reports: Vec<PeakReport>,
    exit_status: Option<u8>,
    /// Whether job control has asked this process to stop.
    asked_to_stop: bool,
    program_is_stopped: bool,
    got_control_c: bool,
    /// Children that this process had before it was memline, such as the `tee` of `2> >(tee log)`.
    strangers: Vec<u32>,
}

impl Supervisor {
    /// Starts `program`, and takes charge of it. Every signal must be blocked.
    pub fn start(
        program: Program,
        signals: InheritedSignals,
        stack_bytes: Option<u64>,
    ) -> Result<(Launch, Self), LaunchError> {
        let has_children = process::wait(WaitOptions::NOHANG).is_ok();
        let strangers = if has_children { children() } else { Vec::new() };
        let (launch, program) = program.start(signals, stack_bytes)?;
        os::release_inherited_descriptors(launcher::connection());
        let (reaped, exit_status, asked_to_stop, program_is_stopped, got_control_c) = Default::default();
        let witness = Witness::start();
        Ok((
            launch,
            Self {
                program,
                witness,
                reaped,
                peak_reports: Vec::new(),
                exit_status,
                asked_to_stop,
                program_is_stopped,
                got_control_c,
                strangers,
            },
        ))
    }

    /// Returns when the program has ended. `warn` hears of each signal that is often followed by SIGKILL.
    pub fn wait(mut self, warn: impl Fn()) -> Outcome {
        let exit_status = loop {
            self.reap();
            if let Some(status) = self.exit_status {
                break status;
            }
            self.follow_stop();
            match os::take_signal(os::all_signals(), true) {
                Some(signal)
                    if signal.number() != libc::SIGCHLD && signal.sender() != Some(process::getpid()) =>
                {
                    if WARNINGS.contains(&signal.number()) {
                        warn();
                    }
                    self.relay(signal)
                }
                _ => {}
            }
        };
        self.witness = None;
        let ended = Instant::now();
        let mut survivors = self.has_survivors();
        while survivors && ended.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(1));
            survivors = self.has_survivors();
        }
        while survivors && ended.elapsed() < BUSY_GRACE && self.orphans().any(is_busy) {
            std::thread::sleep(Duration::from_millis(10));
            survivors = self.has_survivors();
        }
        // The signal may still be waiting, if the program died before this thread woke.
        let got_control_c = self.got_control_c
            || os::take_signal([libc::SIGINT], false).is_some_and(|signal| signal.sender().is_none());
        let end = self.reaped.iter().find(|child| child.pid == self.program.as_raw_pid() as u32);
        let signal = end.filter(|end| libc::WIFSIGNALED(end.status)).map(|end| libc::WTERMSIG(end.status));
        // A shell only stops its script for a command that dies of Ctrl-C.
        let fatal_signal =
            signal.filter(|&signal| (got_control_c && signal == libc::SIGINT) || launcher::heeds_signals());
        Outcome { exit_status, reaped: self.reaped, peak_reports: self.peak_reports, survivors, fatal_signal }
    }

    /// Whether any descendant of the program is left.
    fn has_survivors(&mut self) -> bool {
        self.reap() && (self.strangers.is_empty() || self.orphans().next().is_some())
    }

    /// The descendants of the program that have become this process's children.
    fn orphans(&self) -> impl Iterator<Item = u32> {
        children().into_iter().filter(|pid| !self.strangers.contains(pid))
    }

    /// Collects what has happened to children, and says whether any are left.
    fn reap(&mut self) -> bool {
        loop {
            let pid = match os::peek_child() {
                Ok(Some(pid)) => pid,
                other => return other.is_ok(),
            };
            // Only until it is reaped can the kernel say whether its peak takes in those of children.
            let number = pid.as_raw_pid() as u32;
            let source = if memline_sampler::has_reaped_none(number) {
                PeakSource::OnlyChild
            } else {
                PeakSource::Child
            };
            let Some(ChildEvent { status, peak_rss_bytes, faults }) = os::reap_child(pid) else { continue };
            let shell_status = (libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status)))
                .or(libc::WIFSIGNALED(status).then(|| 128 + libc::WTERMSIG(status)));
            if pid == self.program {
                self.program_is_stopped = libc::WIFSTOPPED(status);
                self.exit_status = shell_status.map(|status| status as u8);
            }
            if shell_status.is_some() && self.witness.take_if(|witness| witness.has_pid(pid)).is_none() {
                let at_ns = memline_sampler::now_ns();
                self.reaped.push(Reaped { pid: number, at_ns, status });
                let report =
                    PeakReport { pid: number, at_ns, bytes: peak_rss_bytes, faults, source: source as u32 };
                self.peak_reports.extend((!self.strangers.contains(&number)).then_some(report));
            }
        }
    }

    /// Passes `signal` on, unless it went to the whole process group and so has reached the program.
    fn relay(&mut self, signal: Signal) {
        self.asked_to_stop = STOP_SIGNALS.contains(&signal.number())
            || (self.asked_to_stop && signal.number() != libc::SIGCONT);
        let to_group = self.witness.as_mut().is_some_and(|witness| witness.also_got(signal.number()));
        // A group that we lead would have been the program's own, and it could not have left.
        let group = process::getpgrp();
        let has_left =
            group == process::getpid() && process::getpgid(Some(self.program)).is_ok_and(|its| its != group);
        self.got_control_c |= signal.number() == libc::SIGINT && signal.sender().is_none();
        // A program that tells its parent that it is ready means ours. One that ends its parent ends the run.
        let is_for_parent = signal.sender() == Some(self.program) && !ENDINGS.contains(&signal.number());
        match process::getppid().filter(|_| is_for_parent) {
            Some(parent) if !to_group => signal.forward(parent),
            // The first process of a namespace has no parent to tell.
            None if is_for_parent && !to_group => {}
            _ if !to_group || has_left => signal.forward(self.program),
            _ => {}
        }
    }

    /// Stops with the program if a shell is waiting to hear of it. Otherwise whoever stopped the program
    /// would continue only the program.
    fn follow_stop(&mut self) {
        let in_foreground =
            || rustix::termios::tcgetpgrp(std::io::stderr()).is_ok_and(|group| group == process::getpgrp());
        if self.program_is_stopped && (self.asked_to_stop || in_foreground()) {
            (self.program_is_stopped, self.asked_to_stop) = (false, false);
            let _ = process::kill_process(process::getpid(), process::Signal::STOP);
        }
    }
}

/// This process's children.
fn children() -> Vec<u32> {
    listed_pids().filter(|&pid| parent_of(pid) == Some(std::process::id())).collect()
}

/// Lets the user end memline again. Signals that were meant for the program are dropped.
pub fn allow_interruption() {
    while os::take_signal(INTERRUPTIONS, false).is_some() {}
    os::unblock(INTERRUPTIONS);
}
