//! Counts each allocation and free in the rows of the calling thread's slot.

pub mod blocks;
pub mod census;
mod charges;
pub mod draw;
mod gauge;
pub mod heap;
mod mappings;
mod pieces;
mod sites;

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use memline_layout::{BlindSpot, Record, SiteKind};
use memline_unwind::{Caller, extend_fingerprint};

pub use self::blocks::BlockIndex;
pub use self::charges::{Charge, charge, charge_on, discharge};
use self::gauge::GaugeUser;
pub use self::mappings::Mappings;
use self::sites::SiteTable;
use crate::live::{LiveFile, RowId, RowSupply, SharedRow};
use crate::process::Process;
use crate::sdk::regions;
use crate::slot::{self, Slot};
use crate::threads;

const TWINS: usize = 16;

/// One slot's rows, and its share in keeping the peak.
pub struct Accounts {
    sites: SiteTable,
    gauge: GaugeUser,
    /// The thread's latest block: freeing it makes it a temporary.
    latest_address: u64,
    /// When sampling, the thread's countdown just after that block. Any later block changes one or the other.
    latest_countdown_bytes: u64,
    /// The slot's number as blocks carry it, or `None` if it is too large for that.
    mark: Option<u16>,
    rows: RowSupply,
    /// Other slots' rows that were lately freed from, each with our row for its site.
    twins: [(RowId, RowId); TWINS],
    /// The regions that the log gives to the next site.
    logged_regions: u64,
}

impl Accounts {
    /// The accounts of slot number `slot`.
    pub fn new(process: &Process, slot: u32) -> Option<Self> {
        Some(Self {
            sites: SiteTable::new(process.memory)?,
            gauge: GaugeUser::default(),
            latest_address: 0,
            latest_countdown_bytes: 0,
            mark: u16::try_from(slot).ok().filter(|&mark| mark != u16::MAX),
            rows: RowSupply::new(process.file, slot),
            twins: [(RowId(0), RowId(0)); TWINS],
            logged_regions: 0,
        })
    }

    /// Forgets what only mattered to the thread that had the slot before.
    pub fn change_hands(&mut self) {
        self.latest_address = 0;
    }
}

/// Counts a request for `size` bytes that was refused, as a site of `kind`.
#[cold]
#[inline(never)]
pub fn failed(kind: SiteKind, size: u64, caller: Caller) {
    slot::enter().and_then(|mut slot| refused(&mut slot, kind, 0, size, caller));
}

/// As [`failed`], on a `device` or on 0 for none. Returns the site if this is its largest request in the slot.
pub fn refused(slot: &mut Slot, kind: SiteKind, device: u32, size: u64, caller: Caller) -> Option<u64> {
    let (_, row) = site_row_on(slot, kind, device, caller)?;
    let largest = row.allocated_bytes.load(Relaxed);
    row.allocated_bytes.store(largest.max(size), Release);
    add(&row.allocations, 1);
    (size > largest).then(|| row.fingerprint.load(Relaxed))
}

/// Logs the stack of `caller` as a site that counts nothing, and returns its fingerprint.
pub fn landmark(caller: Caller) -> Option<u64> {
    let (_, row) = site_row(&mut *slot::enter()?, SiteKind::Landmark, caller)?;
    Some(row.fingerprint.load(Relaxed))
}

/// This slot's row for the stack of `caller` and the open regions.
#[inline(always)]
fn site_row(slot: &mut Slot, kind: SiteKind, caller: Caller) -> Option<(RowId, &'static SharedRow)> {
    site_row_on(slot, kind, 0, caller)
}

/// As [`site_row`], on a `device` or on 0 for none.
#[inline(always)]
fn site_row_on(
    slot: &mut Slot,
    kind: SiteKind,
    device: u32,
    caller: Caller,
) -> Option<(RowId, &'static SharedRow)> {
    let stack = if slot.process.file.is_shared { slot.stacks.capture(caller, &mut slot.log) } else { 0 };
    let regions = if slot.process.is_watched.load(Relaxed) { regions::locate(slot) } else { 0 };
    let fingerprint = extend_fingerprint(stack, kind as u64 ^ u64::from(device) << 8 ^ regions);
    let found = slot
        .accounts
        .sites
        .find(fingerprint, slot.process.file)
        .or_else(|| new_site(slot, kind, device, regions, fingerprint))?;
    threads::note_call(caller.sp, fingerprint);
    Some(found)
}

#[inline(never)]
fn new_site(
    slot: &mut Slot,
    kind: SiteKind,
    device: u32,
    regions: u64,
    fingerprint: u64,
) -> Option<(RowId, &'static SharedRow)> {
    make_room(&mut slot.accounts, slot.process.file)?;
    if slot.accounts.logged_regions != regions {
        slot.log.append(&Record::Context { regions })?;
        slot.accounts.logged_regions = regions;
    }
    if device != 0 {
        slot.log.append(&Record::OnDevice { fingerprint, device })?;
    }
    slot.stacks.log_site(kind, fingerprint, &mut slot.log)?;
    new_row(&mut slot.accounts, slot.process.file, fingerprint)
}

/// This slot's row for the site of any slot's row. That slot has logged the stack.
#[inline(never)]
fn row_for_foreign(accounts: &mut Accounts, file: &LiveFile, theirs: RowId) -> Option<&'static SharedRow> {
    // Their row is being written on another core, so reading it is slow.
    let place = theirs.0 as usize % TWINS;
    if accounts.twins[place].0.0 != theirs.0 {
        let fingerprint = file.row(theirs).fingerprint.load(Relaxed);
        let (ours, _) = accounts.sites.find(fingerprint, file).or_else(|| {
            make_room(accounts, file)?;
            new_row(accounts, file, fingerprint)
        })?;
        accounts.twins[place] = (theirs, ours);
    }
    Some(file.row(accounts.twins[place].1))
}

fn make_room(accounts: &mut Accounts, file: &LiveFile) -> Option<()> {
    accounts.sites.make_room().or_else(|| {
        file.mark(BlindSpot::OutOfMemory);
        None
    })
}

fn new_row(
    accounts: &mut Accounts,
    file: &LiveFile,
    fingerprint: u64,
) -> Option<(RowId, &'static SharedRow)> {
    let id = accounts.rows.take(fingerprint)?;
    accounts.sites.insert(fingerprint, id);
    Some((id, file.row(id)))
}

/// Before a row's first change since a new peak, saves what it held at that peak.
#[inline(always)]
fn note_peak(row: &SharedRow, peak_bytes: u64) {
    if row.seen_peak_bytes.load(Relaxed) != peak_bytes {
        let live = row.allocated_bytes.load(Relaxed).wrapping_sub(row.freed_bytes.load(Relaxed));
        row.at_seen_peak_bytes.store(live, Release);
        row.seen_peak_bytes.store(peak_bytes, Release);
    }
}

/// Adds to a counter that has one writer.
#[inline(always)]
pub fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Release);
}
