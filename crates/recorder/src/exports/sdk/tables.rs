//! The `memline_table_` functions.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{self, NonNull};

use rustix::io::Errno;

use super::call;
use crate::observers::table::{self, Row, Table, Transfer};
use crate::os::pages;

#[unsafe(no_mangle)]
extern "C" fn memline_table_of_rank(rank: c_int, out: Option<&mut *mut Table>) -> c_int {
    let Some(out) = out else { return libc::EINVAL };
    *out = ptr::null_mut();
    call(|process| {
        let table = Table::of_process(process, rank).ok_or(Errno::NOMEM)?;
        *out = pages::map(size_of::<Table>()).ok_or(Errno::NOMEM)?.cast().as_ptr();
        // SAFETY: the mapping is new, and large enough.
        unsafe { out.write(table) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_table_exchange(
    given: Option<&mut Table>,
    rank: c_int,
    ranks: c_int,
    transfer: Option<Transfer>,
    context: *mut c_void,
) -> c_int {
    let Some(transfer) = transfer.filter(|_| (0..ranks).contains(&rank)) else { return libc::EINVAL };
    let (has_table, mut none) = (given.is_some(), Table::default());
    // SAFETY: the program vouches for its callback.
    let heard_all = unsafe { table::exchange(given.unwrap_or(&mut none), rank, ranks, transfer, context) };
    if has_table && heard_all { 0 } else { libc::ENODATA }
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
    table.is_some_and(Table::is_complete).into()
}

#[unsafe(no_mangle)]
extern "C" fn memline_table_csv(table: Option<&mut Table>) -> *const c_char {
    table.and_then(Table::csv).map_or(ptr::null(), CStr::as_ptr)
}
