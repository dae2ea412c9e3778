//! A table as CSV: RFC 4180's quoting, LF endings, and the number of ranks last.

use core::fmt::{self, Display, Write};

use memline_compat::csv;
use memline_compat::region_table::HEADER;
use memline_layout::MemoryKind;

use super::Table;
use super::row::Row;
use crate::os::pages::Text;

/// No row's figures are longer: a time has at most 330 digits.
const MAX_FIGURES_BYTES: usize = 2048;

pub(super) fn text(table: &Table) -> Option<Text> {
    let capacity =
        HEADER.len() + table.rows().len() * MAX_FIGURES_BYTES + table.summary.text_bytes as usize * 3;
    let mut text = Text::with_capacity(capacity)?;
    text.push(&[HEADER.as_bytes()]).ok()?;
    for row in table.rows() {
        csv::push_text(row.label(), |piece| text.push(&[piece])).ok()?;
        push_figures(&mut text, row, table.summary.blind_ranks == 0).ok()?;
        writeln!(text, ",{}", table.summary.ranks).ok()?;
    }
    Some(text)
}

/// What is not known is left empty.
fn push_figures(text: &mut Text, row: &Row, saw_memory: bool) -> fmt::Result {
    let mut cells = |known: bool, figures: &[&dyn Display]| {
        figures
            .iter()
            .try_for_each(|figure| if known { write!(text, ",{figure}") } else { text.write_str(",") })
    };
    let [heap, mapped, gpu, arena] =
        [MemoryKind::Heap, MemoryKind::Mapped, MemoryKind::Gpu, MemoryKind::Arena]
            .map(|kind| &row.memory[kind as usize]);
    let is_timed = row.timed_ranks != 0;
    cells(
        true,
        &[&row.minimum_samples, &row.maximum_samples, &row.minimum_work_units, &row.maximum_work_units],
    )?;
    cells(is_timed, &[&row.global_minimum_seconds, &row.global_maximum_seconds])?;
    cells(
        is_timed,
        &[&row.minimum_total_seconds, &row.mean_total_seconds, &row.maximum_total_seconds, &row.slowest_rank],
    )?;
    cells(
        saw_memory,
        &[&heap.allocations, &heap.allocated_bytes, &heap.growth_bytes, &heap.peak_bytes, &heap.peak_rank],
    )?;
    cells(saw_memory, &[&mapped.peak_bytes, &gpu.peak_bytes, &arena.peak_bytes])
}
