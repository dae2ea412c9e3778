//! Reads the summary of an Ascend xsmem pool, for a process itself and for `memline run`:
//!
//! ```text
//! task pid 412 pool cnt 1
//! pool id(name): alloc_size real_size peak_size
//! 3(GROUP_7) 7216672 7221248 17221248
//! summary: 7216672 7221248
//! ```
//!
//! Older drivers have no peak column.

/// Stands for a process's number in the path of a summary.
pub const PID: &str = "{pid}";
/// Where the driver has each process's summary.
pub const DRIVER_SUMMARY: &str = "/proc/xsmem/task/{pid}/summary";
/// The most of a summary that is read.
pub const MAX_SUMMARY_BYTES: usize = 1 << 20;

/// What is wrong with a summary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SummaryError {
    /// It has no line for the group.
    NoSuchGroup,
    /// The group's line has no sizes.
    Garbled,
}

/// The real size of the pool of `group`, and its peak or 0.
pub fn sizes(summary: &[u8], group: &[u8]) -> Result<(u64, u64), SummaryError> {
    let mut lines = summary
        .split(|&byte| byte == b'\n')
        .map(|line| line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()));
    let columns = lines.find_map(|mut words| (group_of(words.next()?)? == group).then_some(words));
    let mut numbers =
        columns.ok_or(SummaryError::NoSuchGroup)?.map(|word| str::from_utf8(word).ok()?.parse().ok());
    match (numbers.next(), numbers.next(), numbers.next().unwrap_or(Some(0))) {
        (Some(Some(_)), Some(Some(real)), Some(peak)) => Ok((real, peak)),
        _ => Err(SummaryError::Garbled),
    }
}

/// The group in `ID(GROUP_SUFFIX)`, which some drivers end with a colon and no bracket.
fn group_of(name: &[u8]) -> Option<&[u8]> {
    let name = &name[name.iter().position(|&byte| byte == b'(')? + 1..];
    Some(&name[..name.iter().rposition(|&byte| byte == b'_')?])
}
