//! Instructions that Rust has no words for.

use core::arch::{asm, naked_asm};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use memline_unwind::Registers;

/// Makes a system call without the C library, so `errno` is untouched. An error comes back negated.
///
/// # Safety
/// The arguments must be valid for that call.
#[inline]
pub unsafe fn system_call(number: libc::c_long, arguments: [usize; 4]) -> isize {
    let result;
    // SAFETY: the caller vouches for the call, and the kernel changes only these registers.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2], in("r10") arguments[3],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Replaces `old` with `new` in two adjacent words at once, and returns what they held.
///
/// Without `shared` the exchange is atomic only against this thread's signal handlers.
///
/// # Safety
/// `first` must be aligned to 16 bytes and be followed by another atomic word.
#[inline(always)]
pub unsafe fn exchange_pair(first: *const AtomicU64, old: [u64; 2], new: [u64; 2], shared: bool) -> [u64; 2] {
    let (low, high);
    macro_rules! exchange {
        ($instruction:literal) => {
            // The compiler keeps `rbx` for itself, so the operand is swapped through it.
            asm!(
                "xchg rsi, rbx", $instruction, "mov rbx, rsi",
                in("rdi") first, inout("rsi") new[0] => _, in("rcx") new[1],
                inout("rax") old[0] => low, inout("rdx") old[1] => high,
                options(nostack),
            )
        };
    }
    // SAFETY: the caller vouches for the address, and `rbx` is restored.
    unsafe { if shared { exchange!("lock cmpxchg16b [rdi]") } else { exchange!("cmpxchg16b [rdi]") } }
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
    let found;
    // SAFETY: one instruction on a valid word, which no other thread uses.
    unsafe {
        asm!("cmpxchg [{}], {}", in(reg) word, in(reg) new, inout("rax") old => found, options(nostack))
    };
    if found == old { Ok(()) } else { Err(found) }
}

/// The registers of the calling function at this point, for unwinding from it.
#[inline(always)]
pub fn current_registers() -> Registers {
    let (pc, sp, rbx, rbp, r12, r13, r14, r15);
    // SAFETY: only copies registers.
    unsafe {
        asm!(
            "mov rcx, rsp", "mov rdx, rbx", "mov rsi, rbp", "lea rax, [rip]",
            out("rax") pc, out("rcx") sp, out("rdx") rbx, out("rsi") rbp,
            out("r12") r12, out("r13") r13, out("r14") r14, out("r15") r15,
            options(nomem, nostack, preserves_flags),
        );
    }
    Registers::new(pc, sp, [rbx, rbp, r12, r13, r14, r15])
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
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// Starts bringing `word` into the cache.
#[inline(always)]
pub fn prefetch(word: *const AtomicU64) {
    // SAFETY: a hint that reads nothing and cannot fault.
    unsafe { asm!("prefetchw [{}]", in(reg) word, options(nostack, readonly, preserves_flags)) }
}

/// Starts bringing the line at `address` into the cache, to be read. That makes no page resident.
#[inline(always)]
pub fn prefetch_to_read(address: u64) {
    // SAFETY: a hint that reads nothing and cannot fault.
    unsafe { asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}

/// Where the calling thread keeps the address of its table of thread-local storage.
pub fn storage_table_slot() -> u64 {
    let pointer: u64;
    // SAFETY: the first word at the thread pointer is that pointer.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags)) };
    pointer + 8
}

/// The stack pointer.
#[inline(always)]
pub fn stack_pointer() -> u64 {
    let sp;
    // SAFETY: only copies a register.
    unsafe { asm!("mov {}, rsp", out(reg) sp, options(nomem, nostack, preserves_flags)) };
    sp
}

/// The address in a saved return address, which has no signature here.
#[inline(always)]
pub fn without_signature(link: u64) -> u64 {
    link
}
