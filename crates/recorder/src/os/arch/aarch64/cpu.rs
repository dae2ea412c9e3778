//! Instructions that Rust has no words for. Those that came after Armv8.0 are hints, or are asked about first.

use core::arch::{asm, naked_asm};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicU64, compiler_fence};

use memline_unwind::Registers;

use super::abi::capabilities;

/// Makes a system call without the C library, so `errno` is untouched. An error comes back negated.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline]
pub unsafe fn system_call(number: libc::c_long, arguments: [usize; 4]) -> isize {
    let result;
    // SAFETY: the caller vouches for the call, and the kernel changes only this register.
    unsafe {
        asm!(
            "svc #0",
            in("x8") number,
            inlateout("x0") arguments[0] => result,
            in("x1") arguments[1], in("x2") arguments[2], in("x3") arguments[3],
            options(nostack),
        );
    }
    result
}

/// Replaces `old` with `new` in two adjacent words at once, and returns what they held. If that is not `old`, the
/// two may be from different moments.
///
/// With `shared` it is sequentially consistent. Without, it is atomic only against this thread's signal handlers.
///
/// # Safety
/// `first` must be aligned to 16 bytes and be followed by another atomic word.
#[inline(always)]
pub unsafe fn exchange_pair(first: *const AtomicU64, old: [u64; 2], new: [u64; 2], shared: bool) -> [u64; 2] {
    let (low, high);
    macro_rules! exclusively {
        ($load:literal, $store:literal) => {
            asm!(
                "2:",
                concat!($load, " {low}, {high}, [{first}]"),
                "cmp {low}, {old_low}",
                "ccmp {high}, {old_high}, #0, eq",
                "b.ne 3f",
                concat!($store, " {failed:w}, {new_low}, {new_high}, [{first}]"),
                "cbnz {failed:w}, 2b",
                "3:",
                first = in(reg) first,
                old_low = in(reg) old[0], old_high = in(reg) old[1],
                new_low = in(reg) new[0], new_high = in(reg) new[1],
                low = out(reg) low, high = out(reg) high, failed = out(reg) _,
                options(nostack),
            )
        };
    }
    // SAFETY: the caller vouches for the address, and `caspal` is only run where the processor has it.
    unsafe {
        if !shared {
            exclusively!("ldxp", "stxp")
        } else if capabilities() & libc::HWCAP_ATOMICS == 0 {
            exclusively!("ldaxp", "stlxp")
        } else {
            asm!(
                ".arch_extension lse",
                "caspal x0, x1, x2, x3, [{first}]",
                first = in(reg) first,
                inout("x0") old[0] => low, inout("x1") old[1] => high, in("x2") new[0], in("x3") new[1],
                options(nostack, preserves_flags),
            )
        }
    }
    [low, high]
}

/// Replaces `old` with `new` in `word`, or returns what that holds instead.
///
/// With `shared` this acquires and releases. Without, it is atomic only against this thread's signal handlers.
#[inline(always)]
pub fn exchange_word(word: &AtomicU64, old: u64, new: u64, shared: bool) -> Result<(), u64> {
    if shared {
        return word.compare_exchange(old, new, AcqRel, Acquire).map(drop);
    }
    compiler_fence(AcqRel);
    let result = word.compare_exchange(old, new, Relaxed, Relaxed).map(drop);
    compiler_fence(AcqRel);
    result
}

/// The registers of the calling function at this point, for unwinding from it.
#[inline(always)]
pub fn current_registers() -> Registers {
    let vector_words = (capabilities() & libc::HWCAP_SVE != 0).then(|| {
        let words;
        // SAFETY: the processor has the instruction, which only counts.
        unsafe {
            asm!(".arch_extension sve", "cntd {}", out(reg) words, options(nomem, nostack, preserves_flags))
        };
        words
    });
    let mut preserved = [0u64; 11];
    let (pc, sp);
    // SAFETY: only copies registers, into an array with room for them.
    unsafe {
        asm!(
            "stp x19, x20, [x0]", "stp x21, x22, [x0, #16]", "stp x23, x24, [x0, #32]",
            "stp x25, x26, [x0, #48]", "stp x27, x28, [x0, #64]", "str x29, [x0, #80]",
            "mov x1, sp", "adr x2, .",
            in("x0") &raw mut preserved, out("x1") sp, out("x2") pc,
            options(nostack, preserves_flags),
        );
    }
    Registers::new(pc, sp, preserved, vector_words)
}

/// Calls `function(argument)` with the stack pointer at `top`.
///
/// # Safety
/// `top` must be aligned to 16 bytes and end a stack that is unused and large enough.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(
    argument: *mut u8,
    function: unsafe extern "C" fn(*mut u8),
    top: *mut u8,
) {
    naked_asm!(
        super::begin_stub!(),
        super::push_frame!(0),
        ".cfi_def_cfa x29, 16",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        super::pop_frame!(0),
        "ret",
        ".cfi_endproc",
    )
}

/// Starts bringing `word` into the cache.
#[inline(always)]
pub fn prefetch(word: *const AtomicU64) {
    // SAFETY: a hint that reads nothing and cannot fault.
    unsafe { asm!("prfm pstl1keep, [{}]", in(reg) word, options(nostack, readonly, preserves_flags)) }
}

/// Starts bringing the line at `address` into the cache, to be read. That makes no page resident.
#[inline(always)]
pub fn prefetch_to_read(address: u64) {
    // SAFETY: a hint that reads nothing and cannot fault.
    unsafe { asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}

/// Where the calling thread keeps the address of its table of thread-local storage.
pub fn storage_table_slot() -> u64 {
    let pointer;
    // SAFETY: only copies a register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags)) };
    pointer
}

/// The stack pointer.
#[inline(always)]
pub fn stack_pointer() -> u64 {
    let sp;
    // SAFETY: only copies a register.
    unsafe { asm!("mov {}, sp", out(reg) sp, options(nomem, nostack, preserves_flags)) };
    sp
}

/// The address in a saved link register. Only the processor knows which bits a signature takes.
#[inline(always)]
pub fn without_signature(mut link: u64) -> u64 {
    // SAFETY: this is `xpaclri`, which changes only that register, and does nothing without pointer authentication.
    unsafe { asm!("hint #7", inout("x30") link, options(pure, nomem, nostack, preserves_flags)) };
    link
}
