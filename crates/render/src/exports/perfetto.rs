//! The timelines as a Perfetto trace of track events. The messages have only the fields that are used.

use std::io::{self, Write};

use memline_analysis::{Analysis, Point, Process};
use prost::Message;

use crate::terminal::escape;

const SLICE_BEGIN: u32 = 1;
const SLICE_END: u32 = 2;
const INSTANT: u32 = 3;
const COUNTER: u32 = 4;
const UNIT_SIZE_BYTES: u32 = 3;

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = "1")]
    packets: Vec<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, optional, tag = "11")]
    event: Option<Event>,
    #[prost(message, optional, tag = "60")]
    track: Option<Track>,
}

#[derive(Message)]
struct Track {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, optional, tag = "5")]
    parent: Option<u64>,
    #[prost(message, optional, tag = "8")]
    counter: Option<Counter>,
}

#[derive(Message)]
struct Counter {
    #[prost(uint32, tag = "3")]
    unit: u32,
}

#[derive(Message)]
struct Event {
    #[prost(message, repeated, tag = "4")]
    annotations: Vec<Annotation>,
    #[prost(uint32, tag = "9")]
    event_type: u32,
    #[prost(uint64, tag = "11")]
    track: u64,
    #[prost(string, tag = "23")]
    name: String,
    #[prost(int64, optional, tag = "30")]
    value: Option<i64>,
}

#[derive(Message)]
struct Annotation {
    #[prost(uint64, optional, tag = "3")]
    value: Option<u64>,
    #[prost(string, tag = "10")]
    name: String,
}

/// Writes a group of tracks for each process. The analysis must have their histories.
///
/// The groups are plain tracks: Perfetto's own processes need numbers that differ across machines and execs.
pub fn write(analysis: &Analysis, mut out: impl Write) -> io::Result<()> {
    let mut writer = Writer { packets: Vec::new(), tracks: 0 };
    for process in analysis.processes.iter().filter(|process| process.seen) {
        writer.add_process(analysis, process);
        out.write_all(&Trace { packets: std::mem::take(&mut writer.packets) }.encode_to_vec())?;
    }
    Ok(())
}

struct Writer {
    packets: Vec<Packet>,
    tracks: u64,
}

impl Writer {
    fn track(&mut self, name: &str, parent: Option<u64>, counter: Option<Counter>) -> u64 {
        self.tracks += 1;
        let track = Track { uuid: self.tracks, name: escape(name), parent, counter };
        self.packets.push(Packet { sequence: 1, track: Some(track), ..Packet::default() });
        self.tracks
    }

    fn event(&mut self, at_ns: u64, event: Event) {
        self.packets.push(Packet { timestamp: Some(at_ns), sequence: 1, event: Some(event), track: None });
    }

    fn add_process(&mut self, analysis: &Analysis, process: &Process) {
        let rank = process.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
        let group = self.track(&format!("{rank}{} {}", process.program(), process.id()), None, None);
        let end_ns = process.timeline.last().map_or(process.timeline_start_ns, |point| point.at_ns);
        let summary = self.track("totals", Some(group), None);
        for (&kind, memory) in &process.memory {
            let totals = memory.totals;
            let track = self.counter(kind.name(), group, process, |point| Some(point.bytes[kind as usize]));
            self.count(track, end_ns, totals.live_bytes);
            let figures = [
                ("allocations", totals.allocations),
                ("allocated_bytes", totals.allocated_bytes),
                ("live_bytes", totals.live_bytes),
                ("peak_bytes", totals.at_peak_bytes),
            ];
            let annotations =
                figures.map(|(name, value)| Annotation { name: name.into(), value: Some(value) }).into();
            let name = kind.name().into();
            self.event(end_ns, Event { event_type: INSTANT, track: summary, name, annotations, value: None });
        }
        self.counter("rss", group, process, |point| point.rss_bytes);
        if !process.regions.is_empty() {
            self.add_regions(analysis, process, group, end_ns);
        }
    }

    /// A point covers the time since the one before, and a counter's value the time until the next.
    fn counter(
        &mut self,
        name: &str,
        group: u64,
        process: &Process,
        value: impl Fn(&Point) -> Option<u64>,
    ) -> u64 {
        let track = self.track(name, Some(group), Some(Counter { unit: UNIT_SIZE_BYTES }));
        let mut since_ns = process.timeline_start_ns;
        for point in &process.timeline {
            value(point).into_iter().for_each(|bytes| self.count(track, since_ns, bytes));
            since_ns = point.at_ns;
        }
        track
    }

    fn count(&mut self, track: u64, at_ns: u64, bytes: u64) {
        let value = Some(bytes.try_into().unwrap_or(i64::MAX));
        self.event(at_ns, Event { event_type: COUNTER, track, value, ..Event::default() });
    }

    fn add_regions(&mut self, analysis: &Analysis, process: &Process, group: u64, end_ns: u64) {
        let track = self.track("regions, as sampled", Some(group), None);
        let moments = process.history.moments.iter();
        let changes =
            moments.map(|moment| (moment.level.at_ns, analysis.region_paths.labels(moment.regions)));
        let mut open = Vec::new();
        for (at_ns, labels) in changes.chain([(end_ns, Vec::new())]) {
            let kept = open.iter().zip(&labels).take_while(|(old, new)| old == new).count();
            (kept..open.len())
                .for_each(|_| self.event(at_ns, Event { event_type: SLICE_END, track, ..Event::default() }));
            for label in &labels[kept..] {
                self.event(
                    at_ns,
                    Event { event_type: SLICE_BEGIN, track, name: escape(label), ..Event::default() },
                );
            }
            open = labels;
        }
    }
}
