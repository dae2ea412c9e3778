//! The sites in pprof's `profile.proto`, compressed with gzip.
//!
//! The messages have only the fields that are used. Each repeated field of `Profile` is written an entry at a
//! time, which a reader joins.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use memline_analysis::{Analysis, Cost, FrameId, Kind, Totals};
use prost::Message;
use rustc_hash::FxHashMap;

use crate::pruned_tree::function_name;
use crate::terminal::escape;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    file: u64,
    /// Keeps pprof from looking for the file to name its addresses.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint32, tag = "2")]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

type Figure = fn(&Totals) -> u64;

/// The name, unit and figure of each value, and the cost that makes it the default. The first four are Go's.
const VALUES: [(&str, &str, Figure, Option<Cost>); 12] = [
    ("alloc_objects", "count", |totals| totals.allocations, Some(Cost::Allocations)),
    ("alloc_space", "bytes", |totals| totals.allocated_bytes, Some(Cost::Bytes)),
    ("inuse_objects", "count", |totals| totals.live_blocks, None),
    ("inuse_space", "bytes", |totals| totals.live_bytes, Some(Cost::Live)),
    ("peak_space", "bytes", |totals| totals.at_peak_bytes, Some(Cost::AtPeak)),
    ("temporary_objects", "count", |totals| totals.temporaries, Some(Cost::Temporaries)),
    ("moment_space", "bytes", |totals| totals.at_moment_bytes, Some(Cost::AtMoment)),
    ("lost_space", "bytes", |totals| totals.lost_bytes, Some(Cost::Lost)),
    ("reachable_space", "bytes", |totals| totals.reachable_bytes, Some(Cost::Reachable)),
    ("resident_space", "bytes", |totals| totals.resident_bytes, Some(Cost::Resident)),
    ("pinned_space", "bytes", |totals| totals.pinned_bytes, Some(Cost::Pinned)),
    ("grown_space", "bytes", |totals| totals.grown_bytes, Some(Cost::Grown)),
];

/// Everything but the samples.
#[derive(Default)]
struct Tables {
    profile: Profile,
    strings: FxHashMap<String, u64>,
    functions: FxHashMap<(u64, u64), u64>,
    mappings: FxHashMap<u64, u64>,
}

impl Tables {
    fn string(&mut self, text: &str) -> u64 {
        *self.strings.entry(escape(text)).or_insert_with_key(|text| {
            self.profile.strings.push(text.clone());
            self.profile.strings.len() as u64 - 1
        })
    }

    fn add_location(&mut self, analysis: &Analysis, id: FrameId) {
        let mut location = Location { id: location_id(id), ..Location::default() };
        for frame in analysis.stacks.frames_at(id) {
            let [name, file, module] = [&function_name(&frame), frame.file.unwrap_or(""), frame.module_path]
                .map(|text| self.string(text));
            let Profile { functions, mappings, .. } = &mut self.profile;
            let function = *self.functions.entry((name, file)).or_insert_with(|| {
                functions.push(Function { id: functions.len() as u64 + 1, name, file });
                functions.len() as u64
            });
            location.mapping = *self.mappings.entry(module).or_insert_with(|| {
                mappings.push(Mapping { id: mappings.len() as u64 + 1, file: module, has_functions: true });
                mappings.len() as u64
            });
            location.address = frame.offset;
            location.lines.push(Line { function, line: frame.line.unwrap_or(0) });
        }
        self.profile.locations.push(location);
    }
}

/// pprof keeps the id 0 for none.
fn location_id(frame: FrameId) -> u64 {
    u64::from(frame.0) + 1
}

/// Writes the `top` sites that rank highest by `cost`, which becomes the default value.
pub fn write(analysis: &Analysis, cost: Cost, top: usize, out: impl Write) -> io::Result<()> {
    let (kind, mut tables) = (super::kind(analysis), Tables::default());
    tables.string("");
    let is_measured = |of: Option<Cost>| match of {
        Some(other) if other.is_folded() => other == cost,
        Some(Cost::Lost | Cost::Reachable) => kind == Kind::Heap && analysis.has_leak_scan(),
        _ => true,
    };
    let values = Vec::from_iter(VALUES.into_iter().filter(|&(.., of)| is_measured(of)));
    for &(name, unit, _, default_for) in &values {
        let (name, unit) = (tables.string(name), tables.string(unit));
        tables.profile.sample_types.push(ValueType { name, unit });
        if default_for == Some(cost) {
            tables.profile.default_sample_type = name;
        }
    }
    let title = format!("memline: {} of {}", kind.name(), super::command(&analysis.command));
    let comments = [&title].into_iter().chain(analysis.warnings.iter().map(|warning| &warning.message));
    tables.profile.comments = comments.map(|comment| tables.string(comment)).collect();
    analysis.stacks.all_frames().for_each(|frame| tables.add_location(analysis, frame));
    // pprof takes the first mapping for the executable.
    let Profile { mappings, strings, .. } = &mut tables.profile;
    mappings.sort_by_key(|mapping| strings[mapping.file as usize].contains(".so"));

    let mut out = io::BufWriter::new(GzEncoder::new(out, Compression::fast()));
    for site in analysis.top(|other| kind.includes(other), cost, top) {
        let regions = analysis.region_paths.labels(site.regions).into_iter().map(|label| ("region", label));
        let device = site.device.map(|device| device.to_string());
        let labels = regions
            .chain(site.backing.map(|backing| ("backing", backing.name())))
            .chain(device.as_deref().map(|device| ("device", device)))
            .chain(analysis.stacks.driver_of(&site).map(|api| ("driver", api.name())));
        let sample = Sample {
            locations: analysis.stacks.frame_ids(site.stack).map(location_id).collect(),
            values: values
                .iter()
                .map(|(_, _, of, _)| of(&site.totals).try_into().unwrap_or(i64::MAX))
                .collect(),
            labels: labels
                .map(|(key, text)| Label { key: tables.string(key), text: tables.string(text) })
                .collect(),
        };
        out.write_all(&Profile { samples: vec![sample], ..Profile::default() }.encode_to_vec())?;
    }
    out.write_all(&tables.profile.encode_to_vec())?;
    out.into_inner()?.finish().map(drop)
}
