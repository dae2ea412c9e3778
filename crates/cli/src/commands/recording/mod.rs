//! What `memline run` and `memline attach` share: their options, and the threads that take a program into a profile.

pub mod collector;
pub mod destination;
pub mod planner;
pub mod watchers;

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use memline_layout::control::Settings;
use memline_profile::{Status, Symbolizer};
use memline_sampler::Pool;
use memline_symbols::Locator;

use self::collector::Schedule;
use crate::values;

/// How often the live files are read. A short program's file may soon be deleted, and its names with it.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Each waking costs a job that has all cores busy. So a rank polls only this often, and a sampled run also
/// reads joint peaks only this often.
const LIGHT_INTERVAL: Duration = Duration::from_millis(100);

/// The options of both commands.
#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// The directory to make [default: memline.PROGRAM.ID]
    #[arg(short, long, value_name = "PROFILE")]
    pub output: Option<PathBuf>,
    /// Replace the profile if it exists
    #[arg(long)]
    pub overwrite: bool,
    /// Leave function names and lines to `memline symbolize`
    #[arg(long)]
    pub no_symbols: bool,
    /// Keep the files that processes write while they run under DIR, on a local disk [default: $TMPDIR or /tmp]
    #[arg(long, value_name = "DIR")]
    pub live_dir: Option<PathBuf>,
    /// How often running processes are copied to the profile
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = values::duration)]
    checkpoint: Duration,
    /// The time between samples of RSS and the timeline
    #[arg(long, value_name = "DURATION", default_value = "10ms", value_parser = values::duration)]
    interval: Duration,
    /// Estimate the heap from one call stack in about SIZE bytes, such as 512KiB, for almost no cost in time
    #[arg(long, value_name = "SIZE", value_parser = values::sample_size)]
    sample_bytes: Option<u64>,
    /// Whether each object of Python's own allocator is a heap block
    #[arg(long, value_enum, value_name = "STATE", default_value = "on")]
    python_objects: Switch,
    /// Also sample the shared-memory pool of this xsmem group
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pool_group: Option<String>,
    /// Read the pool from this file; {pid} stands for each process [default: the driver's]
    #[arg(long, value_name = "FILE", requires = "pool_group")]
    pool_summary: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Switch {
    On,
    Off,
}

impl Options {
    /// The recorder's settings, as far as these options give them.
    pub fn settings(&self) -> Settings {
        Settings {
            sample_bytes: self.sample_bytes,
            python_objects: self.python_objects == Switch::On,
            ..Settings::default()
        }
    }

    pub fn symbolizer<'a>(&self, status: Status<'a>) -> Symbolizer<'a> {
        Symbolizer::new((!self.no_symbols).then(|| Locator::new(Vec::new(), None)), status)
    }

    /// How to watch the program, which may be the process that is `attached`.
    pub fn watching(&self, attached: Option<u32>) -> watchers::Options {
        let pool = self.pool_group.clone().map(|group| Pool::new(group, self.pool_summary.clone()));
        let (interval, is_light) = (self.interval, self.sample_bytes.is_some());
        watchers::Options { interval, sum_interval: self.eased(interval), pool, is_light, attached }
    }

    /// When to read the live files of a run, which may be a rank of a job.
    pub fn schedule(&self, is_rank: bool) -> Schedule {
        let least_pause = if is_rank { LIGHT_INTERVAL } else { self.eased(POLL_INTERVAL) };
        Schedule { least_pause, hears_news: self.interval <= LIGHT_INTERVAL, checkpoint: self.checkpoint }
    }

    fn eased(&self, interval: Duration) -> Duration {
        if self.sample_bytes.is_some() { interval.max(LIGHT_INTERVAL) } else { interval }
    }
}
