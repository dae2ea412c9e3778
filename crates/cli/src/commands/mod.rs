//! The commands, one module for each.

mod attach;
mod baseline;
mod check;
mod completions;
mod diff;
mod doctor;
mod frames;
mod gate;
mod init;
mod man;
mod recording;
mod report;
pub mod run;
mod sdk;
mod snapshot;
mod symbolize;
mod top;

use crate::os;

/// The exit status for a limit that is crossed.
const OVER: u8 = 1;
/// The exit status for an error, in every command but `run`.
pub const FAILED: u8 = 2;

/// Shows where a native Linux program's memory goes.
#[derive(clap::Parser)]
#[command(
    name = "memline",
    version,
    max_term_width = 100,
    after_help = "\
Example:
  memline run -o solver.profile -- ./solver input.dat
  memline report solver.profile"
)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
}

/// What memline is asked to do.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Profile a program and all its descendants
    Run(run::Arguments),
    /// Profile a process that is already running, and leave it running
    Attach(attach::Arguments),
    /// Freeze a running profile as a profile of its own
    Snapshot(snapshot::Arguments),
    /// Show or export a profile
    Report(report::Arguments),
    /// Hold a profile to its budgets, or to a baseline
    Check(check::Arguments),
    /// Write a first memline.toml from a profile
    Init(init::Arguments),
    /// Save a profile's figures as a small text file to commit
    Baseline(baseline::Arguments),
    /// Show what grew between two profiles, or two ELF files
    Diff(diff::Arguments),
    /// Watch a running program or job
    Top(top::Arguments),
    /// Find stack frame sizes and worst-case paths in ELF files
    Frames(frames::Arguments),
    /// Add names to a profile afterwards, or on another machine
    Symbolize(symbolize::Arguments),
    /// Say what can be measured on this machine
    Doctor(doctor::Arguments),
    /// Write headers, the library, and pkg-config and CMake files
    Sdk(sdk::Arguments),
    /// Write the manual pages
    Man(man::Arguments),
    /// Print a shell's completion script
    Completions(completions::Arguments),
}

impl Command {
    /// Does it, and returns the exit status.
    pub fn execute(self) -> anyhow::Result<u8> {
        if !matches!(self, Self::Run(_)) {
            os::ignore_write_signals();
        }
        match self {
            Self::Run(arguments) => run::execute(arguments),
            Self::Attach(arguments) => attach::execute(arguments),
            Self::Snapshot(arguments) => snapshot::execute(arguments),
            Self::Report(arguments) => report::execute(arguments),
            Self::Check(arguments) => check::execute(arguments),
            Self::Init(arguments) => init::execute(arguments),
            Self::Baseline(arguments) => baseline::execute(arguments),
            Self::Diff(arguments) => diff::execute(arguments),
            Self::Top(arguments) => top::execute(arguments),
            Self::Frames(arguments) => frames::execute(arguments),
            Self::Symbolize(arguments) => symbolize::execute(arguments),
            Self::Doctor(arguments) => doctor::execute(arguments),
            Self::Sdk(arguments) => sdk::execute(arguments),
            Self::Man(arguments) => man::execute(arguments),
            Self::Completions(arguments) => completions::execute(arguments),
        }
    }
}
