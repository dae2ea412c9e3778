//! Profiles and live files that were changed at random. memline may refuse them, and must not crash or hang.
//!
//! `MEMLINE_FUZZ_SEEDS=START..END` runs other seeds than the usual few.

use std::ops::Range;
use std::path::Path;

use fastrand::Rng;
use prost::encoding::{decode_varint, encode_varint};

use crate::support::{Ran, Scratch, source};

const FORMATS: [&str; 11] = [
    "text",
    "json",
    "html",
    "csv",
    "folded",
    "svg",
    "pprof",
    "perfetto",
    "massif",
    "heap-trace",
    "proc-metrics",
];

fn seeds(usual: Range<u64>) -> Range<u64> {
    std::env::var("MEMLINE_FUZZ_SEEDS").map_or(usual, |range| {
        let (start, end) = range.split_once("..").expect("START..END");
        start.parse().unwrap()..end.parse().unwrap()
    })
}

/// A field of a Protocol Buffers message, as far as it can be told without the message's type.
#[derive(Clone)]
enum Field {
    Number(u64),
    Fixed(Vec<u8>),
    Message(Vec<(u64, Field)>),
    /// Text, or a packed column.
    Bytes(Vec<u8>),
}

fn parse(mut bytes: &[u8]) -> Option<Vec<(u64, Field)>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let key = decode_varint(&mut bytes).ok().filter(|key| (1..40).contains(&(key >> 3)))?;
        let field = match key & 7 {
            0 => Field::Number(decode_varint(&mut bytes).ok()?),
            1 => Field::Fixed(bytes.split_off(..8)?.to_vec()),
            2 => {
                let length = decode_varint(&mut bytes).ok()? as usize;
                let body = bytes.split_off(..length)?;
                parse(body).map_or_else(|| Field::Bytes(body.to_vec()), Field::Message)
            }
            _ => return None,
        };
        fields.push((key, field));
    }
    Some(fields)
}

fn unparse(fields: &[(u64, Field)]) -> Vec<u8> {
    let mut out = Vec::new();
    for (key, field) in fields {
        encode_varint(*key, &mut out);
        let mut delimited = |body: &[u8]| {
            encode_varint(body.len() as u64, &mut out);
            out.extend(body);
        };
        match field {
            Field::Message(inner) => delimited(&unparse(inner)),
            Field::Bytes(body) => delimited(body),
            Field::Number(number) => encode_varint(*number, &mut out),
            Field::Fixed(bytes) => out.extend(bytes),
        }
    }
    out
}

fn awkward(near: u64, rng: &mut Rng) -> u64 {
    let edges = [0, 1, 7, 8, u32::MAX.into(), i32::MAX as u64, u64::MAX, 1 << 63];
    [rng.choice(edges).unwrap(), near.wrapping_add(1), rng.u64(..) >> rng.u32(..64)][rng.usize(..3)]
}

/// Changes, drops, repeats or adds one field.
fn mutate(fields: &mut Vec<(u64, Field)>, rng: &mut Rng) {
    if fields.is_empty() || rng.u8(..12) == 0 {
        return fields.push((rng.u64(1..30) << 3, Field::Number(awkward(0, rng))));
    }
    let index = rng.usize(..fields.len());
    match (rng.u8(..10), &mut fields[index].1) {
        (0, _) => _ = fields.remove(index),
        (1, _) => fields.push(fields[index].clone()),
        (_, Field::Number(number)) => *number = awkward(*number, rng),
        (_, Field::Fixed(bytes)) => {
            *bytes = rng.choice([f64::NAN, f64::INFINITY, -1.0, 1e300]).unwrap().to_le_bytes().into()
        }
        (_, Field::Message(inner)) => mutate(inner, rng),
        (_, Field::Bytes(bytes)) => {
            let (mut rest, mut column) = (&bytes[..], Vec::new());
            while let Ok(number) = decode_varint(&mut rest) {
                column.push(number);
            }
            if let Some(number) = rng.choice(&mut column) {
                *number = awkward(*number, rng);
            }
            bytes.clear();
            column.into_iter().for_each(|number| encode_varint(number, bytes));
        }
    }
}

/// A profile's file around `body`, with a checksum that holds.
fn sealed(body: &[u8]) -> Vec<u8> {
    [&b"memline\0\x01\0\0\0"[..], &crc32fast::hash(body).to_le_bytes(), body].concat()
}

fn alter(path: &Path, rng: &mut Rng) {
    let mut fields = parse(&zstd::decode_all(&std::fs::read(path).unwrap()[16..]).unwrap()).unwrap();
    (0..rng.usize(1..4)).for_each(|_| mutate(&mut fields, rng));
    std::fs::write(path, sealed(&zstd::bulk::compress(&unparse(&fields), 1).unwrap())).unwrap();
}

fn entries(folder: &Path) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| !path.ends_with(".gitignore"));
    paths.sort();
    paths
}

/// Runs `commands` under caps on memory and time, and describes each that ended with none of memline's statuses.
fn crashes(scratch: &Scratch, commands: &[String]) -> Vec<String> {
    let crash = |command: &String| {
        let Ran { status, stderr, .. } =
            scratch.sh(&format!("ulimit -v 2000000 -t 10; RUST_BACKTRACE=0 memline {command} > /dev/null"));
        (status > 2 || stderr.contains("panicked")).then(|| format!("{command}: {status} {}", stderr.trim()))
    };
    commands.iter().filter_map(crash).collect()
}

#[test]
fn no_change_to_a_profiles_fields_crashes_a_reader() {
    let mut samples = entries(&source("samples"));
    samples.retain(|sample| sample.is_dir());
    let (mut found, mut readable) = (Vec::new(), 0);
    for seed in seeds(0..60) {
        let rng = &mut Rng::with_seed(seed);
        let sample = rng.choice(&samples).unwrap();
        let scratch = Scratch::with_sample(sample.file_name().unwrap().to_str().unwrap());
        for _ in 0..rng.usize(1..4) {
            alter(&rng.choice(entries(&scratch.path("profile"))).unwrap(), rng);
        }
        let options = rng.choice(["", "--full", "--at end", "--at 0.1", "--top all", "--rank 1"]).unwrap();
        let gate = [
            format!("diff '{}' profile", sample.display()),
            "check profile --max heap.leaked=0 --max rss.peak=1 --max stack.peak=1".into(),
            "init profile".into(),
        ];
        let commands = [
            format!("report profile {options}"),
            format!("report profile -o out --format {}", rng.choice(&FORMATS[1..]).unwrap()),
            rng.choice(gate).unwrap(),
        ];
        found.extend(crashes(&scratch, &commands).into_iter().map(|crash| format!("seed {seed}, {crash}")));
        readable += u32::from(readable > 9 || scratch.sh("memline report profile").status == 0);
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
    assert!(readable > 9, "the changes are too coarse to get past the first checks");
}

#[test]
fn no_scribble_over_a_live_file_crashes_run_or_report() {
    let (scratch, mut found) = (Scratch::with("scribbler.c"), Vec::new());
    for seed in seeds(0..40) {
        let ran = scratch.sh(&format!(
            "RUST_BACKTRACE=0 memline run -o profile --overwrite --no-symbols --interval 1ms -- ./program seed {seed}"
        ));
        let format = FORMATS[seed as usize % FORMATS.len()];
        let mut crashes = crashes(&scratch, &[format!("report profile -o out --format {format}")]);
        crashes
            .extend((ran.status != 137 || ran.stderr.contains("panicked")).then(|| format!("run: {ran:?}")));
        found.extend(crashes.into_iter().map(|crash| format!("seed {seed}, {crash}")));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_file_past_the_limits_is_refused_without_being_read_or_unpacked() {
    let scratch = Scratch::with_sample("version-1");
    let image = scratch.path(&scratch.find("*.image")[0]);
    let report = || scratch.sh("ulimit -v 200000 -t 2; memline report profile");
    // A zstd frame's magic, and a header that gives its size in eight bytes.
    let frame = [&[0x28, 0xb5, 0x2f, 0xfd, 0xe0][..], &(5u64 << 30).to_le_bytes()].concat();
    std::fs::write(&image, sealed(&frame)).unwrap();
    report().said(2, "more than 4 GiB");
    std::fs::File::options().write(true).open(&image).unwrap().set_len(100 << 30).unwrap();
    report().said(2, "more than 4 GiB");
}
