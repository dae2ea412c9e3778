//! The code that a diverted thread runs, and the frame that tells it what to do.
//!
//! The frame lies on the thread's own stack, below the red zone. It has the registers to go back to, so the thread needs no
//! further help. The calls are made on a stack of their own, with signals blocked.

use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::user_regs_struct;
use memline_layout::requests::ENTRY;

use super::tracee::Tracee;
use crate::modules::Modules;
use crate::{Error, Request};

const RED_ZONE_BYTES: usize = 128;
const TEXT_BYTES: usize = 800;
const STACK_BYTES: usize = 256 << 10;
/// The top of that stack has the vector registers.
const XSAVE_BYTES: usize = 16 << 10;
/// Every part of the extended state but AMX's tiles, which no call changes and which may be disabled.
const XSAVE_PARTS: u32 = !(3 << 17);
/// The length of the instruction `syscall`.
const SYSCALL_BYTES: u64 = 2;
const DIRECTION_FLAG: u64 = 1 << 10;
/// A fault kills a thread that blocks its signal.
const FAULTS: u64 = 1 << (libc::SIGSEGV - 1) | 1 << (libc::SIGBUS - 1) | 1 << (libc::SIGSYS - 1);
/// glibc's `__RTLD_DLOPEN`, which `__libc_dlopen_mode` needs to be told.
const INTERNAL_DLOPEN: u64 = 0x8000_0000;

const NOT_LOADED: &str = "memline's library is not loaded, or is of an earlier version";

/// The words of the frame, which its strings follow.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Frame {
    /// The general registers but `rax` and `rsp`, in the order in which the stub pops them.
    saved: [u64; 14],
    rax: u64,
    flags: u64,
    resume_at: u64,
    /// Where to go on with `EINTR` if a signal's handler runs, or 0 if a handler changes nothing.
    interrupted_at: u64,
    blocked_signals: u64,
    old_signals: u64,
    zero_time: [u64; 2],
    errno_location: u64,
    /// The recorder's function, or 0 if the recorder is to be loaded.
    entry: u64,
    dlopen: u64,
    mode: u64,
    dlsym: u64,
    /// 0 before glibc 2.34, in a program without libdl.
    dlerror: u64,
    /// The addresses of the library's name, the entry's name, the request, the answer's pipe, and an answer for an unknown error.
    strings: [u64; 5],
}

const FRAME_BYTES: usize = size_of::<Frame>() + TEXT_BYTES + RED_ZONE_BYTES;

// `rbx` has the frame, `rbp` the new stack, `r12` the address of `errno`, `r13` its value, and `r14` the answer.
std::arch::global_asm!(
    ".pushsection .rodata.memline_stub, \"a\"",
    ".globl memline_stub_start, memline_stub_end",
    ".hidden memline_stub_start, memline_stub_end",
    "memline_stub_start:",
    "mov rbx, rsp",
    "mov eax, {sigprocmask}; mov edi, {block}; lea rsi, [rbx + {blocked_signals}]; lea rdx, [rbx + {old_signals}]",
    "mov r10d, 8; syscall",
    "mov eax, {mmap}; xor edi, edi; mov esi, {stack_bytes}; mov edx, {read_write}; mov r10d, {private_anonymous}",
    "mov r8, -1; xor r9d, r9d; syscall",
    "test rax, rax; js 4f",
    "mov rbp, rax; lea rsp, [rax + {stack_top}]",
    "mov eax, {xsave_parts}; mov edx, -1; xsave64 [rsp]",
    "call [rbx + {errno_location}]; mov r12, rax; mov r13d, [rax]",
    "mov rax, [rbx + {entry}]; test rax, rax; jnz 6f",
    "mov rdi, [rbx + {strings}]; mov esi, [rbx + {mode}]; call [rbx + {dlopen}]",
    "test rax, rax; jz 1f",
    "mov rdi, rax; mov rsi, [rbx + {strings} + 8]; call [rbx + {dlsym}]",
    "test rax, rax; jz 1f",
    "6: mov rdi, [rbx + {strings} + 16]; mov rsi, rbx; call rax; jmp 2f",
    "1: mov rax, [rbx + {dlerror}]; test rax, rax; jz 2f; call rax",
    "2: test rax, rax; cmovz rax, [rbx + {strings} + 32]; mov r14, rax",
    // Writing to a pipe that is also open to read raises no SIGPIPE.
    "mov eax, {openat}; mov edi, {current_directory}; mov rsi, [rbx + {strings} + 24]; mov edx, {open_flags}; syscall",
    "mov edi, eax; mov rsi, r14; mov rdx, -1",
    "3: inc rdx; cmp byte ptr [rsi + rdx], 0; jne 3b",
    "mov eax, {write}; syscall",
    "mov eax, {close}; syscall",
    "mov [r12], r13d",
    "mov eax, {xsave_parts}; mov edx, -1; xrstor64 [rsp]",
    "mov rsp, rbx; mov eax, {munmap}; mov rdi, rbp; mov esi, {stack_bytes}; syscall",
    // This runs the handlers of the signals that have come meanwhile, and says whether there were any.
    "4: mov eax, {ppoll}; xor edi, edi; xor esi, esi; lea rdx, [rbx + {zero_time}]; lea r10, [rbx + {old_signals}]",
    "mov r8d, 8; syscall",
    "mov rcx, [rbx + {interrupted_at}]; jrcxz 5f; cmp rax, -{eintr}; jne 5f",
    "mov [rbx + {rax}], rax; mov [rbx + {resume_at}], rcx",
    "5: mov eax, {sigprocmask}; mov edi, {set_mask}; lea rsi, [rbx + {old_signals}]; xor edx, edx; mov r10d, 8; syscall",
    "pop rbx; pop rcx; pop rdx; pop rsi; pop rdi; pop rbp; pop r8; pop r9; pop r10; pop r11; pop r12; pop r13; pop r14; pop r15",
    "pop rax; popfq; ret {rest_bytes}",
    "memline_stub_end:",
    ".popsection",
    sigprocmask = const libc::SYS_rt_sigprocmask,
    mmap = const libc::SYS_mmap,
    munmap = const libc::SYS_munmap,
    openat = const libc::SYS_openat,
    write = const libc::SYS_write,
    close = const libc::SYS_close,
    ppoll = const libc::SYS_ppoll,
    block = const libc::SIG_BLOCK,
    set_mask = const libc::SIG_SETMASK,
    read_write = const libc::PROT_READ | libc::PROT_WRITE,
    private_anonymous = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    current_directory = const libc::AT_FDCWD,
    open_flags = const libc::O_RDWR | libc::O_NONBLOCK | libc::O_CLOEXEC,
    eintr = const libc::EINTR,
    stack_bytes = const STACK_BYTES,
    stack_top = const STACK_BYTES - XSAVE_BYTES,
    xsave_parts = const XSAVE_PARTS,
    rax = const offset_of!(Frame, rax),
    resume_at = const offset_of!(Frame, resume_at),
    interrupted_at = const offset_of!(Frame, interrupted_at),
    blocked_signals = const offset_of!(Frame, blocked_signals),
    old_signals = const offset_of!(Frame, old_signals),
    zero_time = const offset_of!(Frame, zero_time),
    errno_location = const offset_of!(Frame, errno_location),
    entry = const offset_of!(Frame, entry),
    dlopen = const offset_of!(Frame, dlopen),
    mode = const offset_of!(Frame, mode),
    dlsym = const offset_of!(Frame, dlsym),
    dlerror = const offset_of!(Frame, dlerror),
    strings = const offset_of!(Frame, strings),
    rest_bytes = const FRAME_BYTES - offset_of!(Frame, interrupted_at),
);

/// The stub's machine code, which works at any address.
fn code() -> &'static [u8] {
    unsafe extern "C" {
        static memline_stub_start: u8;
        static memline_stub_end: u8;
    }
    let (start, end) = (&raw const memline_stub_start, &raw const memline_stub_end);
    // SAFETY: the two symbols are the ends of one piece of read-only data.
    unsafe { std::slice::from_raw_parts(start, end as usize - start as usize) }
}

/// The addresses at which a process with `modules` has the stub, or will have it.
pub(super) fn place(modules: &Modules) -> Option<std::ops::Range<u64>> {
    modules.spare_code(code().len()).map(|start| start..start + code().len() as u64)
}

/// A call of the recorder, ready for any thread of one program.
pub(super) struct Call {
    stub_address: u64,
    /// The frame, with each string's place in `text` for its address.
    frame: Frame,
    text: Vec<u8>,
}

impl Call {
    pub(super) fn new(modules: &Modules, request: Request, pipe: &Path) -> Result<Self, Error> {
        std::arch::is_x86_feature_detected!("xsave").then_some(()).ok_or(Error::Architecture)?;
        let function = |name| modules.c_function(name).ok_or(Error::NoLoader);
        let mode = libc::RTLD_NOW as u64;
        let loaded =
            || modules.recorder_function(&ENTRY.to_string_lossy()).ok_or(Error::Refused(NOT_LOADED.into()));
        let entry = if request.library.is_some() { 0 } else { loaded()? };
        let (dlopen, mode, dlsym) = match function("dlopen") {
            Ok(dlopen) => (dlopen, mode, function("dlsym")?),
            Err(_) => (function("__libc_dlopen_mode")?, mode | INTERNAL_DLOPEN, function("__libc_dlsym")?),
        };
        let library = request.library.map_or(&[][..], |path| path.as_os_str().as_bytes());
        let asked = [&[request.verb as u8], request.live.inner.as_os_str().as_bytes()].concat();
        let mut text = Vec::new();
        let strings = [library, ENTRY.to_bytes(), &asked, pipe.as_os_str().as_bytes(), NOT_LOADED.as_bytes()]
            .map(|string| (text.len() as u64, text.extend(string.iter().chain(&[0]))).0);
        (text.len() <= TEXT_BYTES).then_some(()).ok_or(Error::PathsTooLong)?;
        let (errno_location, dlerror) = (function("__errno_location")?, function("dlerror").unwrap_or(0));
        let frame = Frame {
            blocked_signals: !FAULTS,
            errno_location,
            entry,
            dlopen,
            mode,
            dlsym,
            dlerror,
            strings,
            ..Frame::default()
        };
        Ok(Self { stub_address: place(modules).ok_or(Error::NoRoom)?.start, frame, text })
    }

    /// Has `tracee` make the call once it goes on, and says whether it will. Nothing that the program uses changes before the last step.
    pub(super) fn divert(&self, tracee: &mut Tracee, modules: &Modules) -> Result<bool, Error> {
        let old = tracee.registers;
        let address = old.rsp.saturating_sub(FRAME_BYTES as u64);
        if !modules.is_writable(address..old.rsp) {
            return Ok(false);
        }
        let user_regs_struct { rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15, .. } = old;
        let wait = tracee.wait();
        let frame = Frame {
            saved: [rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15],
            rax: wait.map_or(old.rax, |wait| wait.resumed_as as u64),
            flags: old.eflags,
            resume_at: old.rip - wait.map_or(0, |_| SYSCALL_BYTES),
            interrupted_at: wait.filter(|wait| wait.is_ended_by_handlers).map_or(0, |_| old.rip),
            strings: self.frame.strings.map(|offset| address + size_of::<Frame>() as u64 + offset),
            ..self.frame
        };
        // SAFETY: a frame is only words.
        let words = unsafe { std::mem::transmute::<Frame, [u8; size_of::<Frame>()]>(frame) };
        modules.memory.write(self.stub_address, code())?;
        modules.memory.write(address, &[&words[..], &self.text].concat())?;
        // With no call in `orig_rax`, the kernel leaves the restart to the stub.
        let (rip, eflags) = (self.stub_address, old.eflags & !DIRECTION_FLAG);
        Ok(tracee.set_registers(user_regs_struct { rip, rsp: address, eflags, orig_rax: u64::MAX, ..old }))
    }
}
