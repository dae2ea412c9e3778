//! Gives every rank the table of all, through a callback that moves bytes. The library links no MPI.
//!
//! Tables are merged up a binomial tree and sent down it again, so no rank holds more than three, and the time
//! grows with the logarithm of the ranks. Whatever has gone wrong on a rank, it takes part in every step.

use core::ffi::{c_int, c_void};

use super::row::Row;
use super::{Summary, Table};

/// A rank with another version of the library may have other rows.
const VERSION: u64 = 1 << 32 | size_of::<Row>() as u64;

/// The program's function that sends bytes to a rank, or receives them.
pub type Transfer = unsafe extern "C" fn(*mut c_void, c_int, c_int, *mut c_void, usize) -> c_int;

/// Goes before a table, whose receiver answers whether it can take it. Its size must never change.
#[derive(Default)]
#[repr(C)]
struct Offer {
    version: u64,
    summary: Summary,
}

/// Why a table did not get from one rank to another.
enum TransferError {
    /// The program's callback failed.
    Callback,
    /// The receiver has another version of the library, or no memory for the table.
    Refused,
    /// The table's labels are cut short.
    Garbled,
}

/// Another rank.
struct Peer {
    transfer: Transfer,
    context: *mut c_void,
    rank: c_int,
}

impl Peer {
    /// Sends or receives `value`, which must be numbers with no padding.
    fn transfer<T: ?Sized>(&self, sending: bool, value: &mut T) -> Result<(), TransferError> {
        let (bytes, start) = (size_of_val(value), core::ptr::from_mut(value).cast());
        // SAFETY: the program vouches for its callback, which is given memory that it may use.
        (unsafe { (self.transfer)(self.context, sending.into(), self.rank, start, bytes) } == 0)
            .then_some(())
            .ok_or(TransferError::Callback)
    }

    fn transfer_body(&self, sending: bool, table: &mut Table) -> Result<(), TransferError> {
        let Some((rows, text)) = &mut table.storage else { return Ok(()) };
        self.transfer(sending, &mut rows[..])?;
        self.transfer(sending, &mut text[..])
    }

    fn send(&self, table: &mut Table) -> Result<(), TransferError> {
        let mut is_wanted = 0u64;
        self.transfer(true, &mut Offer { version: VERSION, summary: table.summary })?;
        self.transfer(false, &mut is_wanted)?;
        if is_wanted != 0 { self.transfer_body(true, table) } else { Err(TransferError::Refused) }
    }

    fn receive(&self) -> Result<Table, TransferError> {
        let mut offer = Offer::default();
        self.transfer(false, &mut offer)?;
        let table = (offer.version == VERSION).then(|| Table::with_room(offer.summary)).flatten();
        self.transfer(true, &mut u64::from(table.is_some()))?;
        let mut table = table.ok_or(TransferError::Refused)?;
        self.transfer_body(false, &mut table)?;
        table.link_labels().map(|()| table).map_err(|_| TransferError::Garbled)
    }
}

/// Replaces `table`, which is that of `rank`, by the table of all `ranks`. Returns whether every rank was heard.
///
/// # Safety
/// `transfer` must only send or receive the bytes that it is given, when it is called with `context`.
pub unsafe fn exchange(
    table: &mut Table,
    rank: c_int,
    ranks: c_int,
    transfer: Transfer,
    context: *mut c_void,
) -> bool {
    let peer = |rank| Peer { transfer, context, rank };
    // A rank's children differ from it in one of the bits below its lowest, and its parent in that one.
    let children =
        (0..rank.trailing_zeros().min(31)).map(|bit| rank + (1 << bit)).filter(|&child| child < ranks);

    for child in children.clone() {
        if let Some(merged) = peer(child).receive().ok().and_then(|theirs| table.merged(&theirs)) {
            *table = merged;
        }
    }
    if rank == 0 {
        table.rows_mut().iter_mut().for_each(|row| row.finish(ranks as u64));
    } else {
        let parent = peer(rank & (rank - 1));
        // Whether that fails shows in the ranks that were heard.
        let _ = parent.send(table);
        *table = parent.receive().unwrap_or_default();
    }
    (table.summary.ranks, table.csv) = (ranks as u64, None);
    children.rev().for_each(|child| _ = peer(child).send(table));
    table.summary.heard_ranks == ranks as u64
}
