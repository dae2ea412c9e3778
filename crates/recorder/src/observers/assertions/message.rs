//! Says what an assertion found, with the call stacks that took it over its limit.

use core::cmp::Reverse;
use core::fmt::{self, Display, Write};

use memline_layout::MemoryKind;
use memline_runtimes::python::{EVALUATION_LOOP, Installed};

use super::names::Names;
use super::python::PythonLines;
use super::suppressions::exported_name;
use super::tables::{Frames, MAX_FRAMES, Site};
use super::{Assertion, Limit, Metric, Verdict};
use crate::elf::{self, Object};
use crate::os::pages::{Pages, Text};
use crate::tracker::stacks::is_in_interpreter;
use crate::tracker::threads::excursion::Depth;

const MAX_MESSAGE_BYTES: usize = 64 << 10;
const SHOWN_SITES: usize = 3;
const SHOWN_FRAMES: usize = 10;
/// Longer names are cut.
const MAX_NAME_BYTES: usize = 160;
/// The assertion's own frames, like those of runtimes, are left out unless a stack has no others.
const OWN_SOURCES: [&str; 3] = ["/include/memline", "/memline-assert", "/crates/assert/src/"];

pub(super) fn write(
    assertion: &Assertion,
    verdict: Verdict,
    figure: u64,
    sites: &mut [Site],
    depth: Option<Depth>,
) -> Option<Text> {
    let (limit, mut text) = (assertion.limit, Text::with_capacity(MAX_MESSAGE_BYTES)?);
    if let Some(doubt) = assertion.doubt.get().filter(|_| verdict == Verdict::Unknown) {
        return write!(text, "could not tell: {doubt}").ok().map(|()| text);
    }
    let relation = if verdict == Verdict::Over { "over" } else { "within" };
    write!(text, "{}, {relation} the limit of {}", finding(limit, figure), limit.most).ok()?;
    // A message that is cut short still has its first line.
    if verdict == Verdict::Over {
        let _ = match depth {
            Some(depth) => write_return_addresses(&mut text, &depth),
            None => write_sites(&mut text, limit.metric, sites),
        };
    }
    Some(text)
}

fn amount(metric: Metric, figure: u64) -> impl Display {
    let unit = if metric == Metric::Allocations { "block" } else { "byte" };
    fmt::from_fn(move |out| write!(out, "{figure} {unit}{}", if figure == 1 { "" } else { "s" }))
}

fn finding(Limit { metric, kind, all_threads, .. }: Limit, figure: u64) -> impl Display {
    let (subject, amount) = (if all_threads { "the process" } else { "this thread" }, amount(metric, figure));
    let (kind, of_kind) = (MemoryKind::name(kind), if kind == MemoryKind::Heap { "" } else { " memory" });
    fmt::from_fn(move |out| match metric {
        Metric::Allocations | Metric::AllocatedBytes => {
            write!(out, "{subject} allocated {amount} of {kind}{of_kind}")
        }
        Metric::PeakBytes => write!(out, "{subject} peaked at {amount} of {kind}{of_kind}"),
        Metric::LeakedBytes => write!(out, "{subject} leaked {amount} of {kind}{of_kind}"),
        Metric::LostBytes => write!(out, "{subject} lost {amount} of {kind}{of_kind}"),
        Metric::GrowthBytes => write!(out, "{subject} grew by {amount} of {kind}{of_kind}"),
        Metric::StackBytes => write!(out, "{subject} used {amount} of stack"),
    })
}

fn write_sites(text: &mut Text, metric: Metric, sites: &mut [Site]) -> fmt::Result {
    merge_python_owners(metric, sites);
    sites.sort_unstable_by_key(|site| (Reverse(site.tally.figure(metric)), site.frames));
    let offending = sites.partition_point(|site| site.tally.figure(metric) != 0);
    let (shown, rest) = sites[..offending].split_at_mut(offending.min(SHOWN_SITES));
    shown
        .iter_mut()
        .filter(|site| site.python.owner() != 0)
        .for_each(|site| keep_own_extension(&mut site.frames));
    let mut addresses = Pages::new(SHOWN_SITES * MAX_FRAMES).ok_or(fmt::Error)?;
    let all = shown.iter().flat_map(|site| &site.frames).filter(|&&pc| pc != 0);
    let count = addresses.iter_mut().zip(all).map(|(place, &pc)| *place = pc).count();
    let (names, mut first) = (Names::find(&addresses[..count]).ok_or(fmt::Error)?, 0);
    for site in shown {
        write!(text, "\n  {} from", amount(metric, site.tally.figure(metric)))?;
        let end = first + site.frames.iter().take_while(|&&pc| pc != 0).count();
        write_frames(text, &names, core::mem::replace(&mut first, end)..end)?;
        let PythonLines { own, via } = site.python;
        own.iter().flatten().try_for_each(|line| text.push(&[b"\n    ", line.text]))?;
        via.map(|line| text.push(&[b"\n    via ", line.text])).transpose()?;
    }
    let figure = rest.iter().map(|site| site.tally.figure(metric)).sum();
    rest.first()
        .map_or(Ok(()), |_| write!(text, "\n  and {} from {} more", amount(metric, figure), rest.len()))
}

/// Gives the largest site of each line of Python the figures of the others there.
fn merge_python_owners(metric: Metric, sites: &mut [Site]) {
    sites.sort_unstable_by_key(|site| (site.python.owner(), Reverse(site.tally.figure(metric))));
    for same in
        sites.chunk_by_mut(|one, other| one.python.owner() != 0 && one.python.owner() == other.python.owner())
    {
        if let [largest, others @ ..] = same {
            others.iter_mut().for_each(|other| largest.tally.absorb(core::mem::take(&mut other.tally)));
        }
    }
}

/// Leaves those `frames` inside the innermost line of Python that are in code of the user's own build.
fn keep_own_extension(frames: &mut Frames) {
    let is_evaluating =
        |pc: u64| exported_name(pc - 1).is_some_and(|name| name.to_bytes() == EVALUATION_LOOP.as_bytes());
    let is_own = |&pc: &u64| {
        let path = Object::containing(pc).and_then(|object| object.name().to_str().ok()).unwrap_or_default();
        !(is_in_interpreter(pc)
            || Installed::at(path).is_some()
            || memline_runtimes::is_installed(path)
            || elf::runtime().recorder.contains(pc))
    };
    let all = core::mem::replace(frames, [0; MAX_FRAMES]);
    let inside = all.into_iter().take_while(|&pc| pc != 0 && !is_evaluating(pc));
    frames.iter_mut().zip(inside.filter(is_own)).for_each(|(place, pc)| *place = pc);
}

fn write_return_addresses(text: &mut Text, depth: &Depth) -> fmt::Result {
    let addresses = &depth.returns[..depth.returns.iter().take_while(|&&pc| pc != 0).count()];
    if addresses.is_empty() {
        return text
            .write_str("\n  one large frame, which called nothing; `memline frames` lists the largest");
    }
    text.push(&[b"\n  calls whose return addresses were left on it, deepest first"])?;
    write_frames(text, &Names::find(addresses).ok_or(fmt::Error)?, 0..addresses.len())
}

fn write_frames(text: &mut Text, names: &Names, indices: core::ops::Range<usize>) -> fmt::Result {
    let frames = || indices.clone().flat_map(|index| names.frames(index).map(move |frame| (index, frame)));
    let has_own = frames().any(|(_, frame)| !is_runtimes(frame));
    for (index, [function, source]) in
        frames().filter(|&(_, frame)| !(has_own && is_runtimes(frame))).take(SHOWN_FRAMES)
    {
        let function: &[u8] = match function {
            // The header's template, into which the test's statements were inlined.
            Some(name) if name.starts_with(b"void memline::enabled::Measured::run<") => {
                b"(the asserted code)"
            }
            name => name.unwrap_or(b"?"),
        };
        let shown = crate::observers::labels::cut(function, MAX_NAME_BYTES);
        text.push(&[b"\n    ", shown, if shown.len() < function.len() { b"...  " } else { b"  " }])?;
        match source {
            Some(source) => text.push(&[without_discriminator(source)])?,
            None => names.write_address(index, text)?,
        }
    }
    Ok(())
}

fn is_runtimes(frame: [Option<&[u8]>; 2]) -> bool {
    match frame {
        [_, Some(source)] => {
            let has = |part: &&str| source.windows(part.len()).any(|any| any == part.as_bytes());
            memline_runtimes::SOURCES.iter().chain(&OWN_SOURCES).any(has)
        }
        [Some(name), None] => str::from_utf8(name).is_ok_and(memline_runtimes::is_runtime_function),
        [None, None] => false,
    }
}

fn without_discriminator(source: &[u8]) -> &[u8] {
    const MARK: &[u8] = b" (discriminator ";
    &source[..source.windows(MARK.len()).position(|part| part == MARK).unwrap_or(source.len())]
}
