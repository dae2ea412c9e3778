//! Gives every rank the table of all, through a callback that moves bytes. The library links no MPI.
//!
//! Tables are merged up a binomial tree and sent down it again, so no rank holds more than three, and the time
//! grows with the logarithm of the ranks. Whatever has gone wrong on a rank, it takes part in every step.

use core::ffi::{c_int, c_void};

use super::row::Row;
use super::{Summary, Table};

/// A rank with another version of the library may have other rows.
const VERSION: u64 = 1 << 32 | size_of::<Row>() as u64;

type Transfer = unsafe extern "C" fn(*mut c_void, c_int, c_int, *mut c_void, usize) -> c_int;

/// Goes before a table, whose receiver answers whether it can take it. Its size must never change.
#[derive(Default)]
#[repr(C)]
struct Offer {
    version: u64,
    summary: Summary,
}

/// Another rank.
struct Peer {
    transfer: Transfer,
    context: *mut c_void,
    rank: c_int,
}

impl Peer {
    /// Sends or receives `value`, which must be numbers with no padding.
    fn transfer<T: ?Sized>(&self, sending: bool, value: &mut T) -> Option<()> {
        let (bytes, start) = (size_of_val(value), core::ptr::from_mut(value).cast());
        // SAFETY: the program vouches for its callback, which is given memory that it may use.
        (unsafe { (self.transfer)(self.context, sending.into(), self.rank, start, bytes) } == 0).then_some(())
    }

    fn transfer_body(&self, sending: bool, table: &mut Table) -> Option<()> {
        let Some((rows, text)) = &mut table.storage else { return Some(()) };
        self.transfer(sending, &mut rows[..])?;
        self.transfer(sending, &mut text[..])
    }

    fn send(&self, table: &mut Table) -> Option<()> {
        let mut is_wanted = 0u64;
        self.transfer(true, &mut Offer { version: VERSION, summary: table.summary })?;
        self.transfer(false, &mut is_wanted)?;
        (is_wanted != 0).then(|| self.transfer_body(true, table))?
    }

    fn receive(&self) -> Option<Table> {
        let mut offer = Offer::default();
        self.transfer(false, &mut offer)?;
        let table = (offer.version == VERSION).then(|| Table::with_room(offer.summary)).flatten();
        self.transfer(true, &mut u64::from(table.is_some()))?;
        let mut table = table?;
        self.transfer_body(false, &mut table)?;
        table.link_labels().map(|()| table)
    }
}

#[unsafe(no_mangle)]
extern "C" fn memline_table_exchange(
    given: Option<&mut Table>,
    rank: c_int,
    ranks: c_int,
    transfer: Option<Transfer>,
    context: *mut c_void,
) -> c_int {
    let Some(transfer) = transfer.filter(|_| (0..ranks).contains(&rank)) else { return libc::EINVAL };
    let (has_table, mut none) = (given.is_some(), Table::default());
    let table = given.unwrap_or(&mut none);
    let peer = |rank| Peer { transfer, context, rank };
    // A rank's children differ from it in one of the bits below its lowest, and its parent in that one.
    let children =
        (0..rank.trailing_zeros().min(31)).map(|bit| rank + (1 << bit)).filter(|&child| child < ranks);

    for child in children.clone() {
        if let Some(merged) = peer(child).receive().and_then(|theirs| table.merged(&theirs)) {
            *table = merged;
        }
    }
    if rank == 0 {
        table.rows_mut().iter_mut().for_each(|row| row.finish(ranks as u64));
    } else {
        let parent = peer(rank & (rank - 1));
        parent.send(table);
        *table = parent.receive().unwrap_or_default();
    }
    (table.summary.ranks, table.csv) = (ranks as u64, None);
    children.rev().for_each(|child| _ = peer(child).send(table));
    if has_table && table.summary.heard_ranks == ranks as u64 { 0 } else { libc::ENODATA }
}
