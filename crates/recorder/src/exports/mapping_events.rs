//! What each mapping call tells subscribers, and when. The rules are UCX's: a range is unmapped before the
//! call, even one that then fails, and mapped after a call that succeeds. Sizes are the caller's own.

use core::ffi::c_int;

use memline_layout::MemoryKind;

use super::mappings::FAILED;
use crate::elf::Real;
use crate::observers::events::{self, Change};
use crate::os::arch::page_bytes;
use crate::os::pages::Pages;
use crate::os::sys;

/// Room for the list of the 65,530 mappings that Linux allows by default.
const MAX_MAPS_BYTES: usize = 16 << 20;

/// The advice that gives pages up.
pub(super) const DISCARDS: [c_int; 4] =
    [libc::MADV_DONTNEED, libc::MADV_DONTNEED_LOCKED, libc::MADV_REMOVE, libc::MADV_FREE];

/// An address and a size.
type Extent = (usize, usize);

/// Makes the `call` of `function`, and publishes what it does.
#[inline(never)]
pub(super) fn around(function: Real, arguments: [usize; 6], call: impl FnOnce() -> usize) -> usize {
    let publish = |change, extent: Option<Extent>| {
        if let Some((address, size)) = extent {
            events::publish(change, MemoryKind::Mapped, address as u64, size as u64);
        }
    };
    let old_break = if matches!(function, Real::Brk | Real::Sbrk) { sys::program_break() } else { 0 };
    publish(Change::Unmapped, unmapped(function, arguments, old_break));
    let result = call();
    publish(Change::Mapped, mapped(function, arguments, old_break, result));
    result
}

fn unmapped(
    function: Real,
    [first, second, third, fourth, ..]: [usize; 6],
    old_break: usize,
) -> Option<Extent> {
    let shrunk_to = |new: usize| (new != 0 && new < old_break).then(|| (new, old_break - new));
    match function {
        Real::Mmap if fourth as c_int & libc::MAP_FIXED != 0 && first != 0 => Some((first, second)),
        Real::Munmap | Real::Mremap => Some((first, second)),
        Real::Madvise if DISCARDS.contains(&(third as c_int)) => Some((first, second)),
        Real::Shmat if third as c_int & libc::SHM_REMAP != 0 && second != 0 => {
            let address = if third as c_int & libc::SHM_RND != 0 {
                second / page_bytes() * page_bytes()
            } else {
                second
            };
            Some((address, sys::segment_bytes(first as c_int)? as usize))
        }
        Real::Shmdt => Some((first, attached_bytes(first).unwrap_or(0))),
        Real::Brk => shrunk_to(first),
        Real::Sbrk => shrunk_to(old_break.wrapping_add(first)),
        _ => None,
    }
}

fn mapped(
    function: Real,
    [first, second, third, ..]: [usize; 6],
    old_break: usize,
    result: usize,
) -> Option<Extent> {
    match function {
        Real::Brk | Real::Sbrk => {
            Some((old_break, sys::program_break().checked_sub(old_break).filter(|&grown| grown != 0)?))
        }
        _ if result == FAILED => None,
        Real::Mmap => Some((result, second)),
        Real::Mremap => Some((result, third)),
        Real::Shmat => Some((result, sys::segment_bytes(first as c_int)? as usize)),
        _ => None,
    }
}

/// The size of the segment that this process, or one that it was forked from, attached at `address`. The
/// kernel lists a segment's id in the place of an inode.
fn attached_bytes(address: usize) -> Option<usize> {
    let mut buffer = Pages::<u8>::new(MAX_MAPS_BYTES)?;
    sys::read_file(c"/proc/thread-self/maps", &mut buffer)?.split(|&byte| byte == b'\n').find_map(|line| {
        let mut fields = str::from_utf8(line).ok()?.split_ascii_whitespace();
        let start = usize::from_str_radix(fields.next()?.split_once('-')?.0, 16).ok()?;
        let (id, name) = (fields.nth(3)?.parse().ok()?, fields.next()?);
        (start == address && name.starts_with("/SYSV"))
            .then(|| sys::segment_bytes(id))?
            .map(|bytes| bytes as usize)
    })
}
