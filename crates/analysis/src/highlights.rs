//! What a report puts first, where it has room for only one.

use crate::{Analysis, Backing, Job, Kind, Memory, Process};

impl Analysis {
    /// The process with the highest RSS.
    pub fn main_process(&self) -> Option<&Process> {
        self.processes.iter().max_by_key(|process| {
            (process.rss.map(|rss| rss.series.peak_bytes), process.totals(Kind::Heap).at_peak_bytes)
        })
    }

    /// The kind with the highest peaks, leaving out addresses that are only reserved. Tensors stand for their cache.
    pub fn largest_kind(&self) -> Kind {
        let usable = |&kind: &Kind| {
            let memories = self.processes.iter().filter_map(|process| process.memory.get(&kind));
            let reserved = |memory: &Memory| {
                memory.by_backing.get(&Backing::Reserved).map_or(0, |totals| totals.at_peak_bytes)
            };
            memories
                .map(|memory| memory.totals.at_peak_bytes.saturating_sub(reserved(memory)))
                .fold(0, u64::saturating_add)
        };
        let largest = Kind::ALL.into_iter().filter(|&kind| kind != Kind::Gpu).rev().max_by_key(usable);
        largest.map_or(Kind::Heap, |kind| if kind == Kind::Device { self.device_kind() } else { kind })
    }

    /// The kind whose owners explain the devices' memory. A cache's own sites only say where the cache grew.
    pub fn device_kind(&self) -> Kind {
        let has_tensors = self.processes.iter().any(|process| process.memory.contains_key(&Kind::Tensor));
        if has_tensors { Kind::Tensor } else { Kind::Device }
    }

    /// The job, if the report is of several of its ranks.
    pub fn whole_job(&self) -> Option<&Job> {
        self.job.as_ref().filter(|job| job.ranks.len() > 1)
    }
}
