//! The `memline_arena_` functions.

use core::ffi::c_char;
use core::ops::RangeInclusive;

use crate::observers::labels::Label;
use crate::os::arch::{Caller, export_with_caller};
use crate::sources::arenas::{EVERY_ADDRESS, with_arena};
use crate::tracker::process;

#[unsafe(no_mangle)]
unsafe extern "C" fn memline_arena_create(id: u64, name: *const c_char) {
    // SAFETY: the program vouches for its name.
    let name = process::current().and_then(|process| unsafe { Label::given(process, name) });
    with_arena(id, |arena| arena.create(name));
}

#[unsafe(no_mangle)]
extern "C" fn memline_arena_destroy(id: u64) {
    with_arena(id, |arena| {
        arena.destroy();
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn memline_arena_reserve(id: u64, bytes: u64) {
    with_arena(id, |arena| arena.reserve(bytes));
}

#[unsafe(no_mangle)]
extern "C" fn memline_arena_release(id: u64, bytes: u64) {
    with_arena(id, |arena| arena.release(bytes));
}

export_with_caller!(memline_arena_alloc(3) => allocated);

extern "C" fn allocated(id: u64, address: u64, bytes: u64, caller: Caller) {
    if address != 0 && bytes != 0 {
        with_arena(id, |arena| arena.allocated(address, bytes, caller));
    }
}

fn free(id: u64, addresses: RangeInclusive<u64>) {
    with_arena(id, |arena| {
        arena.free(addresses);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn memline_arena_free(id: u64, address: u64) {
    free(id, address..=address);
}

#[unsafe(no_mangle)]
extern "C" fn memline_arena_free_range(id: u64, start: u64, bytes: u64) {
    if let Some(more) = bytes.checked_sub(1) {
        free(id, start..=start.saturating_add(more));
    }
}

#[unsafe(no_mangle)]
extern "C" fn memline_arena_reset(id: u64) {
    free(id, EVERY_ADDRESS);
}
