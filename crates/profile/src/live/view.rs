//! Looks at the parts of a live file that change in place.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;

use memline_layout::{
    CHUNK_UNIT_BYTES, ChunkHeader, DeviceEntry, GAUGE_COUNT, GAUGES_OFFSET, Gauge, Header, MAGIC,
    MAX_FILE_BYTES, OWN_RANGES_OFFSET, Row, SEGMENT_BYTES, Span, THREAD_UNBORN, ThreadEntry,
};

use super::chunks::{Chunk, Chunks, for_each_entry, for_each_numbered, read_in_order};
use super::pid_namespace;
use super::presence::Presence;
use crate::{Inheritance, Resident, Rss};

/// The first page of a live file.
#[derive(Clone, Default)]
pub struct Head {
    /// Its header.
    pub header: Header,
    /// The gauge of each [`Kind`](crate::Kind).
    pub gauges: [Gauge; GAUGE_COUNT],
    /// The recorder's memory in the process, apart from the file.
    pub own_ranges: Vec<Range<u64>>,
}

impl Head {
    /// Reads it, if the file has a header.
    pub(super) fn read(file: &File) -> Option<Self> {
        let mut page = [0; CHUNK_UNIT_BYTES as usize];
        // These two words vouch for others, so they are taken from an earlier read.
        read_in_order(file, &mut page[..Header::BYTES], 0).ok()?;
        let Header { magic, settled, .. } = Header::from_bytes(page.first_chunk()?);
        read_in_order(file, &mut page, 0).ok().filter(|()| magic == MAGIC)?;
        let mut header = Header::from_bytes(page.first_chunk()?);
        header.settled = header.settled.min(settled);
        let gauges =
            page[GAUGES_OFFSET..].as_chunks().0.first_chunk()?.map(|bytes| Gauge::from_bytes(&bytes));
        let pairs = page[OWN_RANGES_OFFSET..]
            .as_chunks()
            .0
            .as_chunks()
            .0
            .iter()
            .take(header.own_range_count as usize);
        let ranges = pairs
            .map(|pair| pair.map(u64::from_ne_bytes))
            // A pair that is being stored may show either word alone.
            .filter(|&[start, _]| start != 0)
            .map(|[start, length]| start..start.saturating_add(length));
        Some(Self { header, gauges, own_ranges: ranges.collect() })
    }

    /// The process's pid namespace, if it is not ours.
    pub fn foreign_namespace(&self) -> Option<u64> {
        Some(self.header.pid_namespace).filter(|&theirs| theirs != 0 && theirs != pid_namespace::ours())
    }

    /// What the process last measured of its own RSS.
    pub(super) fn last_resident(&self) -> Option<Resident> {
        let header = &self.header;
        (header.settled != 0 && header.last_rss_bytes != 0).then_some(Resident {
            rss_bytes: header.last_rss_bytes,
            high_water_bytes: header.last_high_water_bytes,
            anonymous_bytes: header.last_anonymous_bytes,
            hugetlb_bytes: header.last_hugetlb_bytes,
            address_peak_bytes: header.last_address_peak_bytes,
            own_bytes: header.last_own_bytes,
            released_bytes: header.released_bytes,
            paged_out_bytes: header.last_paged_out_bytes,
            faults: Some(header.last_faults),
            page_bytes: page_bytes(),
        })
    }

    /// Adds to `rss` what the process has found out about itself along the way.
    pub(super) fn add_findings(&self, rss: &mut Rss) {
        let header = &self.header;
        let own_limit = self.own_ranges.iter().map(|range| range.end - range.start);
        let elsewhere_bytes = header.end_offset.saturating_add(header.released_unused_bytes);
        rss.own_limit_bytes = own_limit.fold(elsewhere_bytes, u64::saturating_add);
        if !rss.is_final {
            // After its last sample, the recorder's share may have fallen by all that it gave back.
            rss.own_bytes =
                rss.own_bytes.saturating_sub(header.released_bytes.saturating_sub(rss.released_bytes));
        }
        rss.series.peak_bytes = rss.series.peak_bytes.max(header.certain_peak_bytes);
        rss.evades_high_water |= header.evades_high_water != 0;
        rss.outside_heap_bytes = rss.outside_heap_bytes.max(header.outside_heap_bytes);
        let has_hugetlb = header.maps_hugetlb | header.hugetlb_peak_bytes != 0;
        rss.hugetlb_peak_bytes = rss.hugetlb_peak_bytes.max(has_hugetlb.then_some(header.hugetlb_peak_bytes));
        if header.forked != 0 {
            let (shared_bytes, faults) = (header.shared_with_parent_bytes, header.shared_at_faults);
            rss.add_inheritance(Inheritance { shared_bytes, faults, page_bytes: page_bytes() });
        }
    }
}

fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

/// The live file of a running process. It keeps no descriptor. What cannot be read is left out.
pub struct LiveView {
    path: PathBuf,
    chunks: Chunks,
    presence: Presence,
    /// Where each segment after the first is in the process.
    segment_addresses: Vec<u64>,
}

impl LiveView {
    /// A view of the file at `path`.
    pub fn new(path: PathBuf) -> Self {
        Self { path, chunks: Chunks::default(), presence: Presence::default(), segment_addresses: Vec::new() }
    }

    /// Its first page, if it has a header.
    pub fn head(&self) -> Option<Head> {
        Head::read(&File::open(&self.path).ok()?)
    }

    /// Whether its process may still have it mapped.
    pub fn is_running(&mut self, head: &Head) -> bool {
        head.header.detached == 0
            && File::open(&self.path)
                .is_ok_and(|file| !self.presence.has_ended(&file, &head.header, true).unwrap_or(false))
    }

    /// The number that its process has in our `/proc`, whichever pid namespace it is in.
    pub fn local_pid(&mut self, head: &Head) -> Option<u32> {
        self.presence.local_pid(&head.header)
    }

    /// Where the part of the file that is in use lies in the process.
    pub fn file_ranges(&mut self, head: &Head) -> Vec<Range<u64>> {
        let end_offset = head.header.end_offset.min(MAX_FILE_BYTES);
        let unknown =
            (SEGMENT_BYTES..end_offset).step_by(SEGMENT_BYTES as usize).skip(self.segment_addresses.len());
        // Each segment starts with a chunk.
        let address = |offset| {
            let mut bytes = [0; ChunkHeader::BYTES];
            read_in_order(&File::open(&self.path).ok()?, &mut bytes, offset).ok()?;
            Some(ChunkHeader::from_bytes(&bytes))
                .filter(|chunk| chunk.length_bytes != 0 && chunk.address != 0)
        };
        self.segment_addresses.extend(unknown.map_while(address).map(|chunk| chunk.address));
        let starts = std::iter::once(&head.header.file_address).chain(&self.segment_addresses);
        let range = |(offset, &start): (u64, &u64)| {
            start..start.saturating_add(SEGMENT_BYTES.min(end_offset - offset))
        };
        (0..end_offset).step_by(SEGMENT_BYTES as usize).zip(starts).map(range).collect()
    }

    fn entries<const N: usize>(
        &mut self,
        head: &Head,
        which: fn(&Chunks) -> &[Chunk],
        visit: impl FnMut(&[u8; N]),
    ) {
        if let Ok(file) = File::open(&self.path) {
            let _ = self.chunks.scan(&file, head.header.end_offset, false);
            let _ = for_each_entry(which(&self.chunks), &file, visit);
        }
    }

    /// Gives `visit` each row of a site, with its number.
    pub fn rows(&mut self, head: &Head, mut visit: impl FnMut(usize, &Row)) {
        if let Ok(file) = File::open(&self.path) {
            let _ = self.chunks.scan(&file, head.header.end_offset, false);
            let _ = for_each_numbered(&self.chunks.rows, &file, |number, bytes| {
                Some(Row::from_bytes(bytes))
                    .filter(|row| row.tally().is_none())
                    .inspect(|row| visit(number, row));
            });
        }
    }

    /// The fingerprint of the regions that the main thread is in, or 0.
    pub fn main_regions(&mut self, head: &Head) -> u64 {
        let mut innermost = 0;
        let visit = |bytes: &_| {
            let entry = memline_layout::RegionEntry::from_bytes(bytes).head;
            innermost = if entry.open_tid == head.header.pid { entry.fingerprint } else { innermost };
        };
        self.entries(head, |chunks| &chunks.regions, visit);
        innermost
    }

    /// The addresses that the program has mapped, each with the number of the row that counts them.
    pub fn spans(&mut self, head: &Head) -> Vec<(Range<u64>, u32)> {
        let mut spans = Vec::new();
        self.entries(head, |chunks| &chunks.spans, |bytes| spans.push(Span::from_bytes(bytes)));
        spans
            .into_iter()
            .map(|span| (span.start..span.end, span.row as u32))
            .filter(|(range, _)| !range.is_empty())
            .collect()
    }

    /// The entries of its threads.
    pub fn threads(&mut self, head: &Head) -> Vec<ThreadEntry> {
        let [earlier, mut threads] = [(); 2].map(|()| {
            let mut threads = Vec::new();
            self.entries(
                head,
                |chunks| &chunks.threads,
                |bytes| threads.push(ThreadEntry::from_bytes(bytes)),
            );
            threads
        });
        // A thread's state vouches for the rest of its entry, so it must have been seen first.
        threads.truncate(earlier.len());
        for (thread, _) in
            threads.iter_mut().zip(earlier).filter(|(_, earlier)| earlier.state == THREAD_UNBORN)
        {
            thread.state = THREAD_UNBORN;
        }
        threads
    }

    /// The entries of its accelerators.
    pub fn devices(&mut self, head: &Head) -> Vec<DeviceEntry> {
        let mut devices = Vec::new();
        self.entries(head, |chunks| &chunks.devices, |bytes| devices.push(DeviceEntry::from_bytes(bytes)));
        devices
    }
}
