//! Finds the stretches of loaded files' static data of which much is resident, such as Fortran's arrays.

use std::cmp::Reverse;
use std::fs::File;
use std::os::unix::fs::FileExt;

use memline_profile::StaticData;

use super::areas::Area;
use crate::process::{Process, page_bytes};

/// A stretch with less than this resident is left out.
const MIN_RESIDENT_BYTES: u64 = 256 << 10;
/// A stretch ends where this much is not resident.
const MAX_GAP_BYTES: u64 = 64 << 10;
const MAX_STRETCHES: usize = 32;
/// Where an ELF header has the file's type, and the type of an executable that is linked for fixed addresses.
const TYPE_OFFSET: u64 = 16;
const ET_EXEC: u16 = 2;

/// The largest stretches in the `areas` of `process`, whose `memory` this is.
pub(super) fn find(process: &Process, memory: &File, areas: &[Area]) -> Vec<StaticData> {
    let mut stretches = Vec::<StaticData>::new();
    for area in areas.iter().filter(|area| area.rss_bytes >= MIN_RESIDENT_BYTES && !super::is_sparse(area)) {
        let (Some((file_name, first_page)), mut kind) = (&area.data_of, [0; 2]) else { continue };
        let Ok(()) = memory.read_exact_at(&mut kind, first_page + TYPE_OFFSET) else { continue };
        let (bias, first) =
            (if u16::from_ne_bytes(kind) == ET_EXEC { 0 } else { *first_page }, stretches.len());
        // The zero page is neither the process's alone nor a file's.
        let is_resident = |page: memline_process::pagemap::PagemapEntry| {
            page.is_present() && (page.is_exclusive() || page.is_backed())
        };
        for (address, _) in process.pages(area.range.clone()).filter(|&(_, page)| is_resident(page)) {
            let svma = address - bias;
            if stretches[first..]
                .last()
                .is_none_or(|last| svma >= last.svma + last.size_bytes + MAX_GAP_BYTES)
            {
                stretches.pop_if(|last| last.resident_bytes < MIN_RESIDENT_BYTES);
                stretches.push(StaticData { file_name: file_name.clone(), svma, ..StaticData::default() });
            }
            if let Some(last) = stretches.last_mut() {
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
