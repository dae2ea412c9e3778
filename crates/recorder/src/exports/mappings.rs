//! `mmap` and its relatives, called by name or through `syscall`.
//!
//! They always go to the next library's function and never straight to the kernel: the registration caches
//! of MPI libraries hook the C library's, and corrupt data if they miss an unmap.

use core::cell::Cell;
use core::ffi::{CStr, c_int, c_long};
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, Release};

use memline_layout::Backing;
use memline_process::status;
use rustix::fd::BorrowedFd;

use super::libraries::PATCHERS;
use super::mapping_events;
use crate::elf::{self, Object, Real};
use crate::observers::events;
use crate::os::arch::{Call, Caller, Decision, Then, export_observer, huge_page_bytes, page_bytes, untagged};
use crate::os::pages::Pages;
use crate::os::{sys, zeroed_thread_local};
use crate::sources::mappings::Mappings;
use crate::sources::{allocators, resident};
use crate::tracker::give_way::{self, LARGE_REQUEST_BYTES};
use crate::tracker::process::{self, Process};
use crate::tracker::stacks;

pub(super) const FAILED: usize = usize::MAX;
const TMPFS_MAGIC: u32 = 0x0102_1994;
const HUGETLBFS_MAGIC: u32 = 0x9584_58f6;

/// Libraries besides the [`PATCHERS`] that write jumps over the C library's mapping functions.
const OTHER_PATCHERS: [&[u8]; 2] = [b"libfabric", b"mca_memory_patcher"];

/// Whether `object` is one of the libraries that write jumps over the C library's mapping functions.
pub(super) fn is_patcher(object: Object) -> bool {
    PATCHERS.iter().chain(&OTHER_PATCHERS).any(|patcher| object.file_name().starts_with(patcher))
}

macro_rules! export_mapping {
    ($($($name:ident),+ => $hook:ident, $real:ident, $work:ident;)*) => {$(
        $(export_observer!($name => $hook);)+

        unsafe extern "C" fn $hook(call: &Call) -> Decision {
            // SAFETY: the program's own call of that function.
            unsafe { $work(&Request::by_name(Real::$real, call)) }
        }
    )*};
}

export_mapping! {
    mmap, mmap64 => mmap_hook, Mmap, map;
    munmap => munmap_hook, Munmap, unmap;
    mremap => mremap_hook, Mremap, remap;
    shmat => shmat_hook, Shmat, attach;
    shmdt => shmdt_hook, Shmdt, detach;
    brk => brk_hook, Brk, set_break;
    sbrk => sbrk_hook, Sbrk, move_break;
    madvise => madvise_hook, Madvise, advise;
}

/// The real function behind the hook called `name`, if that is one of these.
pub(super) fn real_function(name: &CStr) -> Option<Real> {
    [Real::Mmap, Real::Munmap, Real::Mremap, Real::Shmat, Real::Shmdt, Real::Brk, Real::Sbrk, Real::Madvise]
        .into_iter()
        .find(|real| real.name() == name)
}

zeroed_thread_local! {
    /// Whether the calling thread is inside a mapping function that a hook has called.
    pub(super) fn is_in_mapping_call() -> Cell<bool> = "memline_in_mapping_call";
}

export_observer!(mprotect => before_mprotect);
export_observer!(pkey_mprotect => before_pkey_mprotect);

extern "C" fn before_mprotect(call: &Call) -> Decision {
    protect(Real::Mprotect, call)
}

extern "C" fn before_pkey_mprotect(call: &Call) -> Decision {
    protect(Real::PkeyMprotect, call)
}

fn protect(function: Real, &Call { arguments: [start, length, protection, ..], .. }: &Call) -> Decision {
    stacks::note_protection(pages(start, length), protection as c_int);
    if protection as c_int & libc::PROT_READ == 0 {
        stacks::forget_pages(pages(start, length));
    }
    Decision(function.address(), Then::Jump)
}

/// A call of one of these functions, made by its name or through `syscall`.
struct Request {
    function: Real,
    arguments: [usize; 6],
    caller: Caller,
    /// The number that `syscall` was given.
    number: Option<c_long>,
}

impl Request {
    fn by_name(function: Real, call: &Call) -> Self {
        let [a, b, c, d, e, f, ..] = call.arguments;
        Self { function, arguments: [a, b, c, d, e, f], caller: call.caller, number: None }
    }

    /// The function that the program meant to call.
    fn real(&self) -> Real {
        if self.number.is_some() { Real::Syscall } else { self.function }
    }

    /// Makes the call.
    ///
    /// # Safety
    /// The arguments must be the program's own.
    unsafe fn forward(&self) -> usize {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
        let ([a, b, c, d, e, f], is_inside) = (self.arguments, is_in_mapping_call());
        let was_inside = is_inside.replace(true);
        // SAFETY: each of these functions takes up to six arguments in registers, and returns its result in one.
        let result = unsafe {
            match self.number {
                Some(number) => Real::Syscall.get::<unsafe extern "C" fn(c_long, ...) -> usize>()(
                    number, a, b, c, d, e, f,
                ),
                None => self.function.get::<Function>()(a, b, c, d, e, f),
            }
        };
        is_inside.set(was_inside);
        result
    }

    /// Has the process measure itself if the call may give up resident pages, and give way if it may take many.
    fn prepare(&self, process: &Process) {
        let [first, second, third, fourth, ..] = self.arguments;
        let bytes = match self.function {
            Real::Mmap if fourth as c_int & libc::MAP_FIXED != 0 => second,
            Real::Munmap => second,
            Real::Mremap => second.saturating_sub(third),
            Real::Madvise if mapping_events::DISCARDS.contains(&(third as c_int)) => second,
            Real::Brk if first != 0 => sys::program_break().saturating_sub(first),
            Real::Sbrk => (first as isize).min(0).unsigned_abs(),
            Real::Shmdt => return resident::before_release(process, None),
            _ => 0,
        };
        if self.wanted_bytes() >= LARGE_REQUEST_BYTES {
            let is_for_use = self.function != Real::Mmap
                || (third as c_int & libc::PROT_WRITE != 0
                    && fourth as c_int & (libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) == libc::MAP_ANONYMOUS);
            give_way::poll_before(process, if is_for_use { self.wanted_bytes() } else { 0 });
        }
        if bytes != 0 {
            resident::before_release(process, Some(bytes as u64));
        }
    }

    /// The addresses that the call may make unreadable.
    fn revoked(&self) -> Range<u64> {
        /// From `<linux/mman.h>`.
        const MADV_GUARD_INSTALL: c_int = 102;
        let [first, second, third, fourth, ..] = self.arguments;
        match self.function {
            Real::Mmap if fourth as c_int & libc::MAP_FIXED != 0 => pages(first, second),
            Real::Munmap | Real::Mremap => pages(first, second),
            Real::Madvise if third as c_int == MADV_GUARD_INSTALL => pages(first, second),
            Real::Brk if first != 0 => first as u64..sys::program_break() as u64,
            Real::Sbrk if (first as isize) < 0 => sys::program_break().wrapping_add(first) as u64..u64::MAX,
            // The size of a segment is not given.
            Real::Shmdt => first as u64..u64::MAX,
            _ => 0..0,
        }
    }

    /// The bytes of address space that the call asks for.
    fn wanted_bytes(&self) -> u64 {
        let [first, second, third, ..] = self.arguments;
        match self.function {
            Real::Mmap => second as u64,
            Real::Mremap => third.saturating_sub(second) as u64,
            Real::Sbrk => (first as isize).max(0) as u64,
            _ => 0,
        }
    }

    /// The most addresses that the call may map or unmap, where it says.
    fn length(&self) -> u64 {
        match self.function {
            Real::Mmap | Real::Munmap => self.arguments[1] as u64,
            Real::Mremap => self.arguments[1].max(self.arguments[2]) as u64,
            _ => 0,
        }
    }
}

/// Makes the call, and has `count` account for it unless the allocator made it: that memory is the heap's.
/// Subscribers hear of it either way.
///
/// # Safety
/// The arguments must be the program's own.
unsafe fn observe(request: &Request, count: impl FnOnce(&Process, &dyn Fn() -> usize) -> usize) -> Decision {
    let replacement = elf::runtime().replacement(Real::Malloc);
    // The first hooked call patches the allocators, and may be one of theirs.
    let process = process::current();
    let is_allocators = replacement
        .is_some_and(|allocator| allocator.contains(request.caller.return_address()))
        || allocators::is_mapping(request.caller, request.wanted_bytes());
    let has_others = replacement.is_some() || allocators::is_any_hooked();
    stacks::forget_pages(request.revoked());
    let set_owner = |range: Range<u64>, is_allocators| {
        if let Some(process) = process.filter(|_| has_others && !range.is_empty())
            && let Err(cause) = process.sources.allocator_ranges.set(range, is_allocators)
        {
            process.file.mark(cause);
        }
    };
    if matches!(request.function, Real::Munmap | Real::Mremap) {
        set_owner(request.revoked(), false);
    }
    // An allocator may unmap what it mapped before it was hooked.
    let is_counted = |process: &&Process| {
        request.function == Real::Munmap
            && process.sources.mappings.kind_at(request.revoked().start).is_some()
    };
    let process = process.filter(|process| !is_allocators || is_counted(process));
    process.inspect(|process| request.prepare(process));
    let process = process.filter(|_| request.function != Real::Madvise);
    let is_heard = events::has_subscribers();
    // A replacement's `operator new` throws as soon as its own request is refused, so that request is made again.
    if process.is_none() && !is_heard && !(is_allocators && request.wanted_bytes() != 0) {
        return Decision(request.real().address(), Then::Jump);
    }
    // SAFETY: passed on to the caller.
    let forward_once = || unsafe { request.forward() };
    let forward = || {
        let result = match (forward_once(), request.wanted_bytes()) {
            (FAILED, bytes @ 1..) if is_out_of_memory() && give_way::make_room(bytes) => forward_once(),
            (result, _) => result,
        };
        match request.function {
            _ if result == FAILED => {}
            Real::Mmap => {
                if is_allocators {
                    allocators::python::note_mapping(result as u64);
                }
                stacks::note_protection(pages(result, request.arguments[1]), request.arguments[2] as c_int);
                set_owner(pages(result, request.arguments[1]), is_allocators)
            }
            Real::Mremap => set_owner(pages(result, request.arguments[2]), is_allocators),
            _ => {}
        }
        result
    };
    let counted = || {
        let Some(process) = process else { return forward() };
        let under_way = &process.file.header.mapping_call_bytes;
        under_way.fetch_add(request.length(), Relaxed);
        let result = count(process, &forward);
        under_way.fetch_sub(request.length(), Release);
        result
    };
    Decision(
        if is_heard {
            mapping_events::around(request.function, request.arguments, counted)
        } else {
            counted()
        },
        Then::Return,
    )
}

/// Makes and counts a call of `syscall`, if it changes mappings and does not stand for a call that is counted already.
///
/// # Safety
/// The call must be the program's own, and still in progress.
pub(super) unsafe fn through_syscall(number: c_long, call: &Call) -> Option<Decision> {
    let (function, hook): (_, unsafe fn(&Request) -> Decision) = match number {
        libc::SYS_mmap => (Real::Mmap, map),
        libc::SYS_munmap => (Real::Munmap, unmap),
        libc::SYS_mremap => (Real::Mremap, remap),
        libc::SYS_shmat => (Real::Shmat, attach),
        libc::SYS_shmdt => (Real::Shmdt, detach),
        libc::SYS_brk => (Real::Brk, set_break),
        libc::SYS_madvise => (Real::Madvise, advise),
        _ => return None,
    };
    // A library that has taken the place of the C library's `mmap` ends in `syscall`, for `malloc`'s calls too.
    if is_in_mapping_call().get() || Object::containing(call.caller.return_address()).is_some_and(is_patcher)
    {
        return None;
    }
    let arguments = core::array::from_fn(|index| {
        // SAFETY: an argument that no register holds is at the caller's stack pointer, where `syscall` reads it too.
        call.arguments
            .get(index + 1)
            .copied()
            .unwrap_or_else(|| unsafe { (call.caller.sp() as *const usize).read() })
    });
    // SAFETY: passed on to the caller.
    Some(unsafe { hook(&Request { function, arguments, caller: call.caller, number: Some(number) }) })
}

fn pages(start: usize, length: usize) -> Range<u64> {
    let start = untagged(start as u64) as usize;
    start as u64
        ..start.wrapping_add(length).checked_next_multiple_of(page_bytes()).unwrap_or(usize::MAX) as u64
}

/// Whether the real function, which has just failed, did so for want of memory.
fn is_out_of_memory() -> bool {
    // SAFETY: the thread's own `errno`.
    unsafe { *libc::__errno_location() == libc::ENOMEM }
}

fn note_failure(mappings: &Mappings, length: usize, caller: Caller) {
    if is_out_of_memory() {
        mappings.refused(length as u64, caller);
    }
}

/// The size of page that `MAP_HUGETLB` alone asks for, which is chosen at boot.
fn default_huge_page_bytes() -> Option<usize> {
    let mut buffer = Pages::<u8>::new(16 << 10)?;
    Some(status::bytes(sys::read_file(c"/proc/meminfo", &mut buffer)?, "Hugepagesize:")? as usize)
}

/// What sort of mapping these arguments have made, and the size of its pages.
fn classify(protection: c_int, flags: c_int, descriptor: c_int) -> (Backing, usize) {
    let is_shared = flags & libc::MAP_SHARED != 0;
    if flags & libc::MAP_ANONYMOUS != 0 {
        let asked_bits = Some(flags >> libc::MAP_HUGE_SHIFT & libc::MAP_HUGE_MASK).filter(|&bits| bits != 0);
        let unit_bytes = if flags & libc::MAP_HUGETLB == 0 {
            page_bytes()
        } else {
            asked_bits.map(|bits| 1 << bits).or_else(default_huge_page_bytes).unwrap_or_else(huge_page_bytes)
        };
        let private = if protection == libc::PROT_NONE { Backing::Reserved } else { Backing::Anonymous };
        return (if is_shared { Backing::Shared } else { private }, unit_bytes);
    }
    // SAFETY: the call has just mapped this descriptor, so it is not -1.
    let file_system = rustix::fs::fstatfs(unsafe { BorrowedFd::borrow_raw(descriptor) });
    let (magic, block_bytes) =
        file_system.map_or((0, 0), |status| (status.f_type as u32, status.f_bsize as usize));
    let in_memory = is_shared && [TMPFS_MAGIC, HUGETLBFS_MAGIC].contains(&magic);
    (
        if in_memory { Backing::Shared } else { Backing::File },
        if magic == HUGETLBFS_MAGIC { block_bytes } else { page_bytes() },
    )
}

unsafe fn map(call: &Request) -> Decision {
    let [_, length, protection, flags, descriptor, ..] = call.arguments;
    let count = |process: &Process, forward: &dyn Fn() -> usize| {
        let mappings = &process.sources.mappings;
        let address = forward();
        if address == FAILED {
            note_failure(mappings, length, call.caller);
        } else {
            let (kind, unit_bytes) = classify(protection as c_int, flags as c_int, descriptor as c_int);
            if unit_bytes > page_bytes() {
                resident::note_hugetlb(process);
            }
            mappings.mapped(pages(address, length.next_multiple_of(unit_bytes)), kind, call.caller);
        }
        address
    };
    // SAFETY: the program's own call.
    unsafe { observe(call, count) }
}

unsafe fn unmap(call: &Request) -> Decision {
    let count = |process: &Process, forward: &dyn Fn() -> usize| {
        let mappings = &process.sources.mappings;
        let (begun, result) = (mappings.begin(), forward());
        if result as c_int == 0 {
            mappings.unmapped(pages(call.arguments[0], call.arguments[1]), begun);
        }
        result
    };
    // SAFETY: the program's own call.
    unsafe { observe(call, count) }
}

unsafe fn remap(call: &Request) -> Decision {
    let [old, old_length, new_length, flags, ..] = call.arguments;
    let count = |process: &Process, forward: &dyn Fn() -> usize| {
        let mappings = &process.sources.mappings;
        // Only shared memory can be duplicated by giving no old length.
        let unknown = if old_length == 0 { Backing::Shared } else { Backing::Anonymous };
        let (kind, begun, new) =
            (mappings.kind_at(untagged(old as u64)).unwrap_or(unknown), mappings.begin(), forward());
        if new == FAILED {
            note_failure(mappings, new_length, call.caller);
            return new;
        }
        if flags as c_int & libc::MREMAP_DONTUNMAP == 0 {
            mappings.unmapped(pages(old, old_length), begun);
        }
        mappings.mapped(pages(new, new_length), kind, call.caller);
        new
    };
    // SAFETY: the program's own call.
    unsafe { observe(call, count) }
}

unsafe fn attach(call: &Request) -> Decision {
    let count = |process: &Process, forward: &dyn Fn() -> usize| {
        let mappings = &process.sources.mappings;
        let address = forward();
        if address != FAILED
            && let Some(bytes) = sys::segment_bytes(call.arguments[0] as c_int)
        {
            mappings.mapped(pages(address, bytes as usize), Backing::Shared, call.caller);
        }
        address
    };
    // SAFETY: the program's own call.
    unsafe { observe(call, count) }
}

unsafe fn detach(call: &Request) -> Decision {
    let count = |process: &Process, forward: &dyn Fn() -> usize| {
        let mappings = &process.sources.mappings;
        let (begun, result) = (mappings.begin(), forward());
        if result as c_int == 0 {
            mappings.detached(call.arguments[0] as u64, begun);
        }
        result
    };
    // SAFETY: the program's own call.
    unsafe { observe(call, count) }
}

/// Counts the whole pages that the break gained or lost by moving from `old` to `new`.
fn count_break(mappings: &Mappings, old: usize, new: usize, caller: Caller) {
    let (old, new) = (pages(old, 0).end, pages(new, 0).end);
    if new > old {
        mappings.mapped(old..new, Backing::Anonymous, caller);
    } else if new < old {
        mappings.unmapped(new..old, mappings.begin());
    }
}

unsafe fn move_break(call: &Request) -> Decision {
    let count = |process: &Process, forward: &dyn Fn() -> usize| {
        let mappings = &process.sources.mappings;
        let old = forward();
        match old {
            FAILED => note_failure(mappings, call.arguments[0], call.caller),
            _ => count_break(mappings, old, old.wrapping_add(call.arguments[0]), call.caller),
        }
        old
    };
    // SAFETY: the program's own call.
    unsafe { observe(call, count) }
}

unsafe fn set_break(call: &Request) -> Decision {
    let count = |process: &Process, forward: &dyn Fn() -> usize| {
        let mappings = &process.sources.mappings;
        // The kernel leaves the break alone if asked for too low a one, and glibc calls that success.
        let (old, result, new) = (sys::program_break(), forward(), sys::program_break());
        count_break(mappings, old, new, call.caller);
        result
    };
    // SAFETY: the program's own call.
    unsafe { observe(call, count) }
}

/// It changes no mapping, but may give up resident pages.
unsafe fn advise(call: &Request) -> Decision {
    // SAFETY: the program's own call.
    unsafe { observe(call, |_, forward| forward()) }
}
