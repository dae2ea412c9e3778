//! Parsers for the values of options, and for the files that they name.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
pub use memline_input::size;
use memline_input::{Document, NumberError};

const MAX_SAMPLE_BYTES: u64 = 1 << 30;

/// Why the value of an option is refused.
#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error(transparent)]
    Size(#[from] NumberError),
    #[error("expected a whole number, or `all`")]
    NotACount,
    #[error("expected a time above zero, such as 10ms or 1.5s")]
    NotADuration,
    #[error("expected peak, end, or a time such as 1.5")]
    NotAMoment,
    #[error("a sample stands for at least 1 byte; leave the option out to count every block")]
    EmptySample,
    #[error("a sample can stand for at most 1 GiB")]
    SampleTooLarge,
    #[error("no thread can have less than {least_bytes} bytes of stack")]
    StackTooSmall { least_bytes: u64 },
    #[error("`ulimit -Hs` allows only {most_bytes} bytes")]
    StackTooLarge { most_bytes: u64 },
}

/// A count of entries, or `all`.
pub fn top(text: &str) -> Result<usize, ValueError> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(usize::MAX);
    }
    text.parse().map_err(|_| ValueError::NotACount)
}

/// A time above zero, such as `10ms` or `1.5s`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, ValueError> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let duration = seconds.or_else(|| humantime::parse_duration(text).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or(ValueError::NotADuration)
}

/// The bytes of heap that one sample stands for.
pub fn sample_size(text: &str) -> Result<u64, ValueError> {
    match size(text)? {
        0 => Err(ValueError::EmptySample),
        bytes if bytes > MAX_SAMPLE_BYTES => Err(ValueError::SampleTooLarge),
        bytes => Ok(bytes),
    }
}

/// A size that a thread's stack can have here.
pub fn stack_size(text: &str) -> Result<u64, ValueError> {
    let (bytes, least_bytes) = (size(text)?, libc::PTHREAD_STACK_MIN as u64);
    match rustix::process::getrlimit(rustix::process::Resource::Stack).maximum {
        _ if bytes < least_bytes => Err(ValueError::StackTooSmall { least_bytes }),
        Some(most_bytes) if bytes > most_bytes => Err(ValueError::StackTooLarge { most_bytes }),
        _ => Ok(bytes),
    }
}

/// The text file at `path`.
pub fn document(path: &Path) -> anyhow::Result<Document> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Document::new(path.display().to_string(), &bytes))
}
