//! Samples a shared-memory pool from an Ascend xsmem summary.

use std::io::Read;
use std::path::PathBuf;

use memline_compat::xsmem::{self, DRIVER_SUMMARY, MAX_SUMMARY_BYTES, PID, SummaryError};
use memline_profile::Series;

/// Why a sample was dropped.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PoolError {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, std::io::Error),
    #[error("{} has no pool of the group {}", .0.display(), .1)]
    NoSuchGroup(PathBuf, String),
    #[error("{} has no sizes for the group {}", .0.display(), .1)]
    Garbled(PathBuf, String),
}

/// A pool to sample.
pub struct Pool {
    group: String,
    summary: PathBuf,
}

impl Pool {
    /// The pool of `group` in the file `summary`, or else in the driver's file for each process.
    pub fn new(group: String, summary: Option<PathBuf>) -> Self {
        Self { group, summary: summary.unwrap_or_else(|| DRIVER_SUMMARY.into()) }
    }

    /// Whether each process has a summary of its own.
    pub(crate) fn is_per_process(&self) -> bool {
        self.summary.to_string_lossy().contains(PID)
    }

    /// Adds the pool's size now to `series`. An empty pool adds nothing.
    pub(crate) fn sample(&self, pid: u32, series: &mut Series) -> Result<(), PoolError> {
        let path = if self.is_per_process() {
            self.summary.to_string_lossy().replace(PID, &pid.to_string()).into()
        } else {
            self.summary.clone()
        };
        let mut bytes = Vec::new();
        // A pipe with no writer must not hold the sampler up.
        let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC;
        let opened = rustix::fs::open(&path, flags, rustix::fs::Mode::empty()).map_err(std::io::Error::from);
        if let Err(error) = opened
            .and_then(|file| std::fs::File::from(file).take(MAX_SUMMARY_BYTES as u64).read_to_end(&mut bytes))
        {
            return Err(PoolError::Unreadable(path, error));
        }
        let (real, peak) = xsmem::sizes(&bytes, self.group.as_bytes()).map_err(|flaw| match flaw {
            SummaryError::NoSuchGroup => PoolError::NoSuchGroup(path, self.group.clone()),
            SummaryError::Garbled => PoolError::Garbled(path, self.group.clone()),
        })?;
        if real != 0 {
            series.add(real, peak);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Samples a summary for each of `rows`, and gives whether it was read and the figures after it.
    fn sample(name: &str, rows: &[&str]) -> Vec<(bool, u32, u64, u64)> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (pool, mut series) = (Pool::new("GROUP_123".into(), Some(file.path().into())), Series::default());
        let one = |row: &&str| {
            let head =
                "task pid 412 pool cnt 2\npool id(name): alloc_size real_size peak_size\n1(OTHER_1) 5 5 5";
            std::fs::write(&file, format!("{head}\n{name} {row}\nsummary: 9 9\n")).unwrap();
            (pool.sample(412, &mut series).is_ok(), series.samples, series.mean_bytes, series.peak_bytes)
        };
        rows.iter().map(one).collect()
    }

    #[test]
    fn a_missing_file_gives_no_sample() {
        let mut series = Series::default();
        let problem = Pool::new("GROUP_123".into(), None).sample(0, &mut series).unwrap_err();
        assert!(problem.to_string().starts_with("cannot read /proc/xsmem/task/0/summary"));
        assert_eq!(series, Series::default());
    }

    #[test]
    fn the_real_size_is_the_sample_and_the_peak_column_its_mark() {
        assert_eq!(
            sample("2(GROUP_123_7)", &["7216672 7221248 17221248"]),
            [(true, 1, 7_221_248, 17_221_248)]
        );
        assert_eq!(
            sample("2(GROUP_123_7:", &["73276925 73276928 732769280\r"]),
            [(true, 1, 73_276_928, 732_769_280)]
        );
    }

    #[test]
    fn samples_are_averaged_and_an_empty_pool_is_not_one() {
        let found =
            sample("2(GROUP_123_7)", &["0 0 0", "100 200 300", "250 300 400", "100 100 400", "5 0 9000"]);
        assert_eq!(
            found,
            [
                (true, 0, 0, 0),
                (true, 1, 200, 300),
                (true, 2, 250, 400),
                (true, 3, 200, 400),
                (true, 3, 200, 400)
            ]
        );
    }

    #[test]
    fn without_a_peak_column_the_peak_is_the_highest_sample() {
        assert_eq!(
            sample("2(GROUP_123_7)", &["0 0", "100 150", "200 300", "100 150"])[3],
            (true, 3, 200, 300)
        );
        assert_eq!(sample("2(GROUP_123_7)", &["73276925 0"]), [(true, 0, 0, 0)]);
    }

    #[test]
    fn a_garbled_line_drops_the_sample() {
        assert_eq!(
            sample("2(GROUP_123_7)", &["73276925", "1 x", "1 -2 3", "1 2 3x", ""]),
            [(false, 0, 0, 0); 5]
        );
    }

    #[test]
    fn a_group_matches_only_its_whole_name() {
        for name in
            ["2(GROUP_1234_7)", "2(MY_GROUP_123_7)", "2(GROUP_123_4_7)", "2(GROUP_123)", "2(GROUP_456_7)"]
        {
            assert_eq!(sample(name, &["1 2 3"]), [(false, 0, 0, 0)], "{name}");
        }
    }
}
