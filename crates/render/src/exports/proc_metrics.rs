//! The line that CANN's MemoryStatisticManager logs, for scripts that read it.

use std::io::{self, Write};

use memline_analysis::{Analysis, Ending};
use memline_compat::proc_metrics::ProcMetrics;

/// Writes a line for the last image of each process whose RSS is known.
pub fn write(analysis: &Analysis, mut out: impl Write) -> io::Result<()> {
    let last_images = analysis.processes.iter().filter(|process| process.ending != Ending::Exec);
    for (process, rss) in last_images.filter_map(|process| Some((process, process.rss?.series))) {
        let [rss_bytes, pool_bytes] =
            [rss, process.pool.unwrap_or_default()].map(|series| [series.mean_bytes, series.peak_bytes]);
        write!(out, "{}", ProcMetrics { pid: process.pid, rss_bytes, pool_bytes })?;
    }
    Ok(())
}
