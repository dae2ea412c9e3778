//! `memline_table`: the figures of every label, for one rank or for many.

mod csv;
mod exchange;
mod row;

use core::ffi::{CStr, c_char, c_int};
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::RegionSum;
use rustix::io::Errno;

use self::row::Row;
use super::regions::Region;
use crate::os::pages::{self, Pages, Text};
use crate::tracker::process::Process;

/// What is said of a table as a whole.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Summary {
    row_count: u64,
    /// The bytes of all labels, with their terminators.
    text_bytes: u64,
    /// The ranks whose figures are in it.
    heard_ranks: u64,
    /// How many of those could not see all of their memory.
    blind_ranks: u64,
    /// The ranks whose figures should be in it.
    ranks: u64,
}

/// Rows in the order of their labels. An empty one takes no memory.
#[derive(Default)]
pub struct Table {
    summary: Summary,
    /// The rows, and their labels one after another.
    storage: Option<(Pages<Row>, Pages<u8>)>,
    csv: Option<Text>,
}

impl Table {
    fn rows(&self) -> &[Row] {
        self.storage.as_ref().map_or(&[], |(rows, _)| &rows[..self.summary.row_count as usize])
    }

    fn rows_mut(&mut self) -> &mut [Row] {
        self.storage.as_mut().map_or(&mut [], |(rows, _)| &mut rows[..self.summary.row_count as usize])
    }

    /// A table of zeros, with the room that `summary` asks for.
    fn with_room(summary: Summary) -> Option<Self> {
        let storage = || Pages::new(summary.row_count as usize).zip(Pages::new(summary.text_bytes as usize));
        Some(Self {
            summary,
            storage: if summary.row_count == 0 { None } else { Some(storage()?) },
            csv: None,
        })
    }

    /// Points each row at its label in the table's own text.
    fn link_labels(&mut self) -> Option<()> {
        let Some((rows, text)) = &mut self.storage else { return Some(()) };
        let mut rest = &text[..];
        for row in &mut rows[..self.summary.row_count as usize] {
            let label = CStr::from_bytes_until_nul(rest).ok()?;
            (row.label, rest) = (label.as_ptr(), &rest[label.count_bytes() + 1..]);
        }
        Some(())
    }

    /// A table of `rows`, which come in order with their labels.
    fn collect<'a>(summary: Summary, rows: impl Iterator<Item = (&'a [u8], Row)> + Clone) -> Option<Self> {
        let (row_count, text_bytes) = rows
            .clone()
            .fold((0, 0), |(count, bytes), (label, _)| (count + 1, bytes + label.len() as u64 + 1));
        let mut table = Self::with_room(Summary { row_count, text_bytes, ..summary })?;
        if let Some((places, text)) = &mut table.storage {
            let mut text = &mut text[..];
            for (place, (label, row)) in places.iter_mut().zip(rows) {
                text.split_off_mut(..label.len() + 1)?[..label.len()].copy_from_slice(label);
                *place = row;
            }
        }
        table.link_labels().map(|()| table)
    }

    /// The figures of `process` now, as those of `rank`.
    fn of_process(process: &Process, rank: c_int) -> Option<Self> {
        let (header, all) = (process.file.header, process.observers.regions.all());
        let generation = header.region_generation.load(Relaxed);
        let mut regions = Pages::<Option<&Region>>::new(all.clone().count())?;
        let counting = all.filter(|region| region.read().counts_in(generation));
        let count = regions.iter_mut().zip(counting).map(|(place, region)| *place = Some(region)).count();
        let label = |region: &Option<&'static Region>| region.map_or(&[][..], |region| region.label.text);
        regions[..count].sort_unstable_by_key(label);

        let rows = regions[..count].chunk_by(|one, next| label(one) == label(next)).map(|same| {
            let mut sum = RegionSum::default();
            same.iter().flatten().for_each(|region| sum.add(&region.read(), generation));
            (label(&same[0]), Row::new(&sum, rank))
        });
        let blind_ranks = (header.blind_spots.load(Relaxed) != 0).into();
        Self::collect(Summary { heard_ranks: 1, blind_ranks, ranks: 1, ..Summary::default() }, rows)
    }

    /// The figures of its ranks together with those of `other`.
    fn merged(&self, other: &Self) -> Option<Self> {
        let (mut left, mut right) = (self.rows(), other.rows());
        let rows = core::iter::from_fn(move || {
            let label = left.first().into_iter().chain(right.first()).map(Row::label).min()?;
            let firsts = [&mut left, &mut right].map(|rows| {
                rows.first().filter(|row| row.label() == label).and_then(|_| rows.split_off_first()).copied()
            });
            Some((label, firsts.into_iter().flatten().reduce(Row::merged)?))
        });
        let heard_ranks = self.summary.heard_ranks + other.summary.heard_ranks;
        let blind_ranks = self.summary.blind_ranks + other.summary.blind_ranks;
        Self::collect(Summary { heard_ranks, blind_ranks, ..self.summary }, rows)
    }
}

#[unsafe(no_mangle)]
extern "C" fn memline_table_of_rank(rank: c_int, out: Option<&mut *mut Table>) -> c_int {
    let Some(out) = out else { return libc::EINVAL };
    *out = ptr::null_mut();
    super::call(|process| {
        let table = Table::of_process(process, rank).ok_or(Errno::NOMEM)?;
        *out = pages::map(size_of::<Table>()).ok_or(Errno::NOMEM)?.cast().as_ptr();
        // SAFETY: the mapping is new, and large enough.
        unsafe { out.write(table) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_table_free(table: Option<NonNull<Table>>) {
    if let Some(table) = table {
        // SAFETY: the program gives up a table that `memline_table_of_rank` mapped.
        unsafe { pages::unmap_value(table) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn memline_table_size(table: Option<&Table>) -> usize {
    table.map_or(0, |table| table.rows().len())
}

#[unsafe(no_mangle)]
extern "C" fn memline_table_row(table: Option<&Table>, index: usize) -> Option<&Row> {
    table?.rows().get(index)
}

#[unsafe(no_mangle)]
extern "C" fn memline_table_is_complete(table: Option<&Table>) -> c_int {
    table
        .is_some_and(|table| {
            table.summary.heard_ranks == table.summary.ranks && table.summary.blind_ranks == 0
        })
        .into()
}

#[unsafe(no_mangle)]
extern "C" fn memline_table_csv(table: Option<&mut Table>) -> *const c_char {
    let Some(table) = table else { return ptr::null() };
    if table.csv.is_none() {
        table.csv = csv::text(table);
    }
    table.csv.as_ref().map_or(ptr::null(), |text| text.as_c_str().as_ptr())
}
