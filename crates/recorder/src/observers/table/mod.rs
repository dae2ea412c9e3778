//! `memline_table`: the figures of every label, for one rank or for many.

mod csv;
mod exchange;
mod row;

use core::ffi::{CStr, FromBytesUntilNulError, c_int};
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::RegionSum;

pub use self::exchange::{Transfer, exchange};
pub use self::row::Row;
use super::regions::Region;
use crate::os::pages::{Pages, Text};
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
    /// The rows, in the order of their labels.
    pub fn rows(&self) -> &[Row] {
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
    fn link_labels(&mut self) -> Result<(), FromBytesUntilNulError> {
        let Some((rows, text)) = &mut self.storage else { return Ok(()) };
        let mut rest = &text[..];
        for row in &mut rows[..self.summary.row_count as usize] {
            let label = CStr::from_bytes_until_nul(rest)?;
            (row.label, rest) = (label.as_ptr(), &rest[label.count_bytes() + 1..]);
        }
        Ok(())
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
        table.link_labels().ok().map(|()| table)
    }

    /// The figures of `process` now, as those of `rank`.
    pub fn of_process(process: &Process, rank: c_int) -> Option<Self> {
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

    /// Whether it has the figures of every rank, and each saw all of its memory.
    pub fn is_complete(&self) -> bool {
        self.summary.heard_ranks == self.summary.ranks && self.summary.blind_ranks == 0
    }

    /// The table as CSV, which lasts until the table changes. `None` if there is no memory for it.
    pub fn csv(&mut self) -> Option<&CStr> {
        if self.csv.is_none() {
            self.csv = csv::text(self);
        }
        self.csv.as_ref().map(Text::as_c_str)
    }
}
