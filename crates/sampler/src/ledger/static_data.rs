//! Finds the stretches of loaded files' static data of which much is resident, such as Fortran's arrays.

use std::cmp::Reverse;
use std::fs::File;

use memline_profile::StaticData;
use object::NativeEndian;
use object::elf::{FileHeader64, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};

use super::areas::{Area, Use};
use crate::process::{Process, page_bytes, read_at};

/// A stretch with less than this resident is left out.
const MIN_RESIDENT_BYTES: u64 = 256 << 10;
/// A stretch ends where this much is not resident.
const MAX_GAP_BYTES: u64 = 64 << 10;
const MAX_STRETCHES: usize = 32;
/// A mapping is measured in so many equal slices.
const MAX_SLICES: u64 = 512;

/// How far the addresses of the ELF file whose header is at `first_page` of `memory` are shifted, and where its last segment ends.
fn extent(memory: &File, first_page: u64) -> Option<(u64, u64)> {
    let page = read_at(memory, first_page, page_bytes())?;
    let header = FileHeader64::<NativeEndian>::parse(&page[..]).ok()?;
    let segments = header
        .program_headers(NativeEndian, &page[..])
        .ok()?
        .iter()
        .filter(|it| it.p_type(NativeEndian) == PT_LOAD);
    let start = segments.clone().map(|it| it.p_vaddr(NativeEndian)).min()?;
    let end = segments.map(|it| it.p_vaddr(NativeEndian).saturating_add(it.p_memsz(NativeEndian))).max()?;
    let bias = first_page.checked_sub(start - start % page_bytes())?;
    Some((bias, bias.saturating_add(end)))
}

/// Cuts from each file's zeroed data any anonymous mapping that follows it, which the kernel shows as one with it.
pub(super) fn split_off_neighbours(process: &Process, memory: &File, areas: Vec<Area>) -> Vec<Area> {
    let split = |area: Area| {
        let first_page =
            area.data_of.as_ref().filter(|_| area.is_anonymous).map(|&(_, first_page)| first_page);
        let end = first_page
            .and_then(|first_page| extent(memory, first_page))
            .map(|(_, end)| end.next_multiple_of(page_bytes()));
        let Some(end) = end.filter(|&end| end < area.range.end).map(|end| end.max(area.range.start)) else {
            return [Some(area), None];
        };
        let data = area.range.start..end;
        let rss_bytes = (process.pages(data.clone()).filter(|(_, page)| page.is_present()).count() as u64
            * page_bytes())
        .min(area.rss_bytes);
        let neighbour = Area {
            range: end..area.range.end,
            rss_bytes: area.rss_bytes - rss_bytes,
            data_of: None,
            usual: Use::Unknown,
            ..area
        };
        let (lazily_freed_bytes, transparent_huge_bytes) = (0, 0);
        [
            (!data.is_empty()).then_some(Area {
                range: data,
                rss_bytes,
                lazily_freed_bytes,
                transparent_huge_bytes,
                ..area
            }),
            Some(neighbour),
        ]
    };
    areas.into_iter().flat_map(split).flatten().collect()
}

/// The largest stretches in the `areas` of `process`, whose `memory` this is.
pub(super) fn find(process: &Process, memory: &File, areas: &[Area]) -> Vec<StaticData> {
    let mut stretches = Vec::<StaticData>::new();
    for area in areas.iter().filter(|area| area.rss_bytes >= MIN_RESIDENT_BYTES && !super::is_sparse(area)) {
        let Some((file_name, first_page)) = &area.data_of else { continue };
        let Some((bias, end)) =
            extent(memory, *first_page).filter(|&(bias, end)| (bias..end).contains(&area.range.start))
        else {
            continue;
        };
        let (range, first) = (area.range.start..area.range.end.min(end), stretches.len());
        let slice_bytes = ((range.end - range.start) / MAX_SLICES).max(1).next_multiple_of(page_bytes());
        // The zero page is neither the process's alone nor a file's.
        let is_resident = |page: memline_process::pagemap::PagemapEntry| {
            page.is_present() && (page.is_exclusive() || page.is_backed())
        };
        for (address, _) in process.pages(range).filter(|&(_, page)| is_resident(page)) {
            let svma = address - bias;
            if stretches[first..]
                .last()
                .is_none_or(|last| svma >= last.svma + last.size_bytes + MAX_GAP_BYTES)
            {
                stretches.pop_if(|last| last.resident_bytes < MIN_RESIDENT_BYTES);
                stretches.push(StaticData {
                    file_name: file_name.clone(),
                    svma,
                    slice_bytes,
                    ..StaticData::default()
                });
            }
            if let Some(last) = stretches.last_mut() {
                let slice = ((svma - last.svma) / slice_bytes) as usize;
                last.resident_slices.resize(slice + 1, 0);
                last.resident_slices[slice] += page_bytes();
                (last.size_bytes, last.resident_bytes) =
                    (svma + page_bytes() - last.svma, last.resident_bytes + page_bytes());
            }
        }
        stretches.pop_if(|last| last.resident_bytes < MIN_RESIDENT_BYTES);
    }
    stretches.sort_by_key(|stretch| Reverse(stretch.resident_bytes));
    stretches.truncate(MAX_STRETCHES);
    stretches
}
