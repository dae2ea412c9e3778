//! The log line of CANN's MemoryStatisticManager.

use core::fmt;

/// One process's line. The format has only 0 for what was not sampled.
pub struct ProcMetrics {
    /// The process's id.
    pub pid: u32,
    /// The mean and the peak of its RSS.
    pub rss_bytes: [u64; 2],
    /// The mean and the peak of its shared pool.
    pub pool_bytes: [u64; 2],
}

impl fmt::Display for ProcMetrics {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { pid, rss_bytes: [rss_mean, rss_peak], pool_bytes: [pool_mean, pool_peak] } = self;
        write!(out, "proc_metrics:pid={pid}, rssavg={} B, rsshwm={rss_peak} B, ", rss_mean / 1024 * 1024)?;
        writeln!(out, "xsmemavg={pool_mean} B, xsmemhwm={pool_peak} B.")
    }
}
