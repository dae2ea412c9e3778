//! Reads the live heap blocks out of the recorder's index in another process.

use std::fs::File;
use std::ops::Range;

use memline_layout::index::{
    DIRECTORY_BITS, DIRECTORY_ENTRIES, HeapValue, LEAF_BITS, LEAF_ENTRIES, MAX_REGIONS, SPAN_BITS, Slot,
    SpanState, TOP_ENTRIES,
};
use memline_profile::Head;

use super::Pages;

/// Gives `visit` each non-zero word of the `count` at `address`, with its place among them.
///
/// Only resident pages are read. Reading another would map it in the process.
fn words(
    memory: &File,
    pages: &mut Pages,
    address: u64,
    count: usize,
    mut visit: impl FnMut(&mut Pages, u64, u64),
) -> Option<()> {
    let (end, page_bytes) = (address.checked_add(count as u64 * 8)?, 1 << pages.page_bits);
    let mut runs: Vec<Range<u64>> = Vec::new();
    for page in (address / page_bytes * page_bytes..end).step_by(page_bytes as usize) {
        let part = page.max(address)..(page + page_bytes).min(end);
        pages.visit(part.clone(), |_, _| match runs.last_mut().filter(|run| run.end == part.start) {
            Some(run) => run.end = part.end,
            None => runs.push(part.clone()),
        });
    }
    for run in runs {
        let bytes = crate::process::read_at(memory, run.start, run.end - run.start)?;
        let values = bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        ((run.start - address) / 8..)
            .zip(values)
            .filter(|&(_, word)| word != 0)
            .for_each(|(index, word)| visit(pages, index, word));
    }
    Some(())
}

fn nonzero_words(memory: &File, pages: &mut Pages, address: u64, count: usize) -> Option<Vec<(u64, u64)>> {
    let mut found = Vec::new();
    words(memory, pages, address, count, |_, index, word| found.push((index, word))).map(|()| found)
}

/// Gives `visit` the addresses of each live block, in order, and the number of its row. `None` if the process cannot be read.
pub(super) fn for_each(
    memory: &File,
    head: &Head,
    pages: &mut Pages,
    mut visit: impl FnMut(&mut Pages, Range<u64>, u32),
) -> Option<()> {
    let root = head.header.index_address;
    let regions = nonzero_words(memory, pages, root, MAX_REGIONS)?;
    // The second slot of a huge block may be in the next span.
    let (mut huge_start, mut slots) = (None, Vec::new());
    for (top_index, directory) in
        nonzero_words(memory, pages, root.checked_add(MAX_REGIONS as u64 * 8)?, TOP_ENTRIES)?
    {
        for (index, leaf) in nonzero_words(memory, pages, directory, DIRECTORY_ENTRIES)? {
            for (span, state) in nonzero_words(memory, pages, leaf, LEAF_ENTRIES)? {
                let (state, base) =
                    (SpanState(state), top_index << DIRECTORY_BITS | index << LEAF_BITS | span << SPAN_BITS);
                let region = regions.iter().find(|&&(number, _)| number == state.table().region() as u64);
                let Some(&(_, region)) = region.filter(|_| state.capacity() != 0) else { continue };
                slots.clear();
                // The process may have given the table back since.
                let table = region.wrapping_add(state.table().offset() as u64);
                let _ = words(memory, pages, table, state.capacity(), |_, _, word| slots.push(Slot(word)));
                slots.retain(|slot| slot.value() != 0);
                slots.sort_unstable_by_key(|slot| slot.key());
                for slot in &slots {
                    let address = base | slot.offset();
                    match (huge_start.take(), HeapValue(slot.value()).size()) {
                        (Some((start, row)), _) if address == start + HeapValue::SIZE_SLOT_OFFSET => {
                            visit(pages, start..start + slot.value(), row)
                        }
                        (_, Some(size)) => {
                            visit(pages, address..address + size, HeapValue(slot.value()).row())
                        }
                        (_, None) => huge_start = Some((address, HeapValue(slot.value()).row())),
                    }
                }
            }
        }
    }
    Some(())
}
