//! A thread state's rows: its own share of each site's totals, which no other thread writes.

use core::sync::atomic::Ordering::{Relaxed, Release};

use memline_layout::{BlindSpot, Row, SIZE_CLASSES, SiteId, Tally, size_class};

use super::gauge::Word;
use super::live::{LiveFile, RowFinder, RowId, RowSupply, SharedRow, Writer};
use super::memory::Memory;
use super::tables::Table;

/// The size of the cache that spares a thread from reading other threads' rows, which are being written on other cores.
const REMOTE_CACHE_ENTRIES: usize = 64;
const RESIZE_CACHE_ENTRIES: usize = 8;
const FIRST_GUEST_CAPACITY: usize = 64;
/// One writer names so many of the threads that use it, and only counts the rest.
const MAX_NAMED_THREADS: u32 = 8;

/// A row that the calling thread may write.
pub type OwnRow = (RowId, &'static SharedRow);

/// The rows of one thread state.
///
/// The state that first meets a site makes the site's *home row*, which the process's table of sites leads to. A state
/// makes a *guest row* when it meets another state's row for a site: by allocating there, or by freeing a block from
/// there. So the state with the home row may have a guest row too.
#[repr(C)]
pub struct Rows {
    finder: RowFinder,
    writer: Writer,
    file: &'static LiveFile,
    memory: &'static Memory,
    supply: RowSupply,
    /// The guest rows: a hash table by site with linear probing, at most three quarters full. Each row says which site
    /// it is for, so that an entry takes only 4 bytes.
    guests: Option<Table<Option<RowId>>>,
    guest_count: usize,
    /// Other states' rows that were met lately, each with our guest row for its site.
    remote_cache: [Option<(RowId, RowId)>; REMOTE_CACHE_ENTRIES],
    /// The [`Tally::Size`] of each class that has been met.
    sizes: [Option<&'static SharedRow>; SIZE_CLASSES],
    /// Our rows that have lately counted a `realloc`, each with its [`Tally::Resize`].
    resizes: [Option<(RowId, &'static SharedRow)>; RESIZE_CACHE_ENTRIES],
    /// The [`Tally::Foreign`] that was needed last, and its writer.
    foreign: Option<(u32, &'static SharedRow)>,
    /// The last [`Tally::Thread`], and how many there are.
    threads: (Option<&'static SharedRow>, u32),
}

impl Rows {
    /// No rows.
    pub fn new(file: &'static LiveFile, memory: &'static Memory, writer: Writer) -> Self {
        let supply = RowSupply::new(file, writer);
        Self {
            finder: file.rows(),
            file,
            memory,
            writer,
            supply,
            guests: None,
            guest_count: 0,
            remote_cache: [None; _],
            sizes: [None; _],
            resizes: [None; _],
            foreign: None,
            threads: (None, 0),
        }
    }

    /// Notes that the thread `tid` uses these rows from now on.
    pub fn count_thread(&mut self, tid: u32) {
        if self.threads.1 < MAX_NAMED_THREADS
            && let Ok((_, row)) = self.supply.take(Tally::Thread(tid).word())
        {
            self.threads = (Some(row), self.threads.1 + 1);
        }
        self.threads.0.inspect(|row| add(&row.allocations, 1));
    }

    /// Counts `blocks` heap blocks of `size` bytes each in their class.
    #[inline(always)]
    pub fn count_size(&mut self, size: u64, blocks: u64) {
        let class = size_class(size);
        if let Some(row) = self.sizes[class].or_else(|| self.add_size(class)) {
            add(&row.allocations, blocks);
            add(&row.allocated_bytes, size * blocks);
        }
    }

    #[cold]
    #[inline(never)]
    fn add_size(&mut self, class: usize) -> Option<&'static SharedRow> {
        self.sizes[class] = self.supply.take(Tally::Size(class as u32).word()).ok().map(|(_, row)| row);
        self.sizes[class]
    }

    /// Counts a `realloc` whose new block is in our row `id`, and which kept `kept_bytes` of the old block.
    pub fn count_resize(&mut self, id: RowId, kept_bytes: u64) {
        let cached = id.get() as usize % RESIZE_CACHE_ENTRIES;
        if self.resizes[cached].is_none_or(|(known, _)| known != id) {
            let tally = self.own(id).and_then(|row| self.guest(Tally::Resize(site_of(row)).word()).ok());
            self.resizes[cached] = tally.map(|(_, row)| (id, row));
        }
        if let Some((_, row)) = self.resizes[cached] {
            add(&row.allocations, 1);
            add(&row.allocated_bytes, kept_bytes);
        }
    }

    /// Our [`Tally::Foreign`] for the writer of another state's row.
    #[inline(never)]
    pub fn foreign(&mut self, theirs: RowId) -> Option<&'static SharedRow> {
        let writer = self.finder.writer_of(theirs)?.min(memline_layout::MAX_THREAD_WRITERS);
        if self.foreign.is_none_or(|(known, _)| known != writer) {
            self.foreign = Some((writer, self.guest(Tally::Foreign(writer).word()).ok()?.1));
        }
        self.foreign.map(|(_, row)| row)
    }

    /// Row `id`, if it is one of these.
    #[inline(always)]
    pub fn own(&self, id: RowId) -> Option<&'static SharedRow> {
        self.finder.row_of(self.writer, id)
    }

    /// A new home row, whose first word is `site`.
    pub fn add_home(&mut self, site: u64) -> Result<OwnRow, BlindSpot> {
        self.supply.take(site)
    }

    /// Our guest row for the site of another state's row.
    #[inline(never)]
    pub fn counterpart(&mut self, theirs: RowId) -> Result<OwnRow, BlindSpot> {
        let cached = theirs.get() as usize % REMOTE_CACHE_ENTRIES;
        if let Some((_, ours)) = self.remote_cache[cached].filter(|&(known, _)| known == theirs)
            && let Some(row) = self.own(ours)
        {
            return Ok((ours, row));
        }
        // Only a forked child, whose copy of the file has been wiped, can have an id without a row.
        let site = self.file.row(theirs).ok_or(BlindSpot::LostChild)?.site.load(Relaxed);
        let guest = self.guest(site)?;
        self.remote_cache[cached] = Some((theirs, guest.0));
        Ok(guest)
    }

    fn guest(&mut self, site: u64) -> Result<OwnRow, BlindSpot> {
        let file = self.file;
        let guests = match &mut self.guests {
            Some(guests) if self.guest_count < guests.len() / 4 * 3 => guests,
            old => {
                let capacity = old.as_ref().map_or(FIRST_GUEST_CAPACITY, |old| old.len() * 2);
                let mut larger = Table::new(self.memory, capacity).ok_or(BlindSpot::OutOfMemory)?;
                for &id in old.iter().flat_map(|old| old.iter().flatten()) {
                    let site = file.row(id).map_or(0, |row| row.site.load(Relaxed));
                    let (Ok((index, _)) | Err(index)) = find_guest(&larger, file, site);
                    larger[index] = Some(id);
                }
                old.insert(larger)
            }
        };
        find_guest(guests, file, site).map(|(_, guest)| guest).or_else(|index| {
            let guest = self.supply.take(site)?;
            (guests[index], self.guest_count) = (Some(guest.0), self.guest_count + 1);
            Ok(guest)
        })
    }
}

/// The place and the row of the guest for `site`, or else the empty place where it belongs.
fn find_guest(guests: &[Option<RowId>], file: &LiveFile, site: u64) -> Result<(usize, OwnRow), usize> {
    // Multiplying by the golden ratio spreads consecutive ids evenly, and each collision costs a row's cache miss.
    let key = if Tally::of_word(site).is_some() { site ^ site >> 32 } else { site } as u32;
    let mut index = ((u64::from(key.wrapping_mul(0x9e37_79b9)) * guests.len() as u64) >> 32) as usize;
    while let Some(id) = guests[index] {
        if let Some(row) = file.row(id).filter(|row| row.site.load(Relaxed) == site) {
            return Ok((index, (id, row)));
        }
        index = (index + 1) % guests.len();
    }
    Err(index)
}

/// The site that `row` counts for.
pub fn site_of(row: &SharedRow) -> SiteId {
    SiteId(row.site.load(Relaxed) as u32)
}

/// Before a row's first change since a new peak, saves what the row held at that peak.
#[inline(always)]
pub fn save_share_of_peak(row: &Row<impl Word>, peak_bytes: u64) {
    if row.seen_peak_bytes.load(Relaxed) != peak_bytes {
        let live = row.allocated_bytes.load(Relaxed).wrapping_sub(row.freed_bytes.load(Relaxed));
        row.at_seen_peak_bytes.store(live, Release);
        row.seen_peak_bytes.store(peak_bytes, Release);
    }
}

/// Adds to a counter that has one writer.
#[inline(always)]
pub fn add(counter: &impl Word, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Release);
}
