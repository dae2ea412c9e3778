//! What each warning about a process says: the cause, and then the remedy.

use std::borrow::Cow;

use memline_profile::{BlindSpot, PreloadBlocker};

use super::Warning;
use crate::process_tree::Loss;

/// A [`Caveat`](super::Caveat) whose message has yet to name its processes.
pub(super) struct Cause {
    pub(super) warning: Warning,
    /// The message, in which the first `{}` stands for the processes.
    pub(super) text: Cow<'static, str>,
    pub(super) file: Option<String>,
    pub(super) hidden_bytes: Option<u64>,
}

impl Cause {
    /// A cause that is about no file, and hides any amount.
    pub(super) fn new(warning: Warning, text: String) -> Self {
        Self { warning, text: text.into(), file: None, hidden_bytes: None }
    }
}

const fn cause(warning: Warning, text: &'static str) -> Cause {
    Cause { warning, text: Cow::Borrowed(text), file: None, hidden_bytes: None }
}

pub(super) const OWN_MMAP: Cause = cause(
    Warning::HookOverwritten,
    "{}: the executable has its own mmap, so mappings are missing; limit rss.peak in place of them",
);
pub(super) const UNSEEN_MAPPINGS: Cause = cause(
    Warning::UnseenMappings,
    "{}: much resident memory lies in no mapping that was seen, so it was mapped by direct system calls; limit rss.peak in place of the mappings",
);
pub(super) const ALLOCATOR_API: Cause = cause(
    Warning::AllocatorApi,
    "{}: calls to an allocator's own functions, such as mallocx or __libc_malloc, are not seen; limit rss.peak in place of the heap, or call malloc and free",
);
pub(super) const OVERWRITTEN: Cause = cause(
    Warning::Overwritten,
    "{}: part of the live file was overwritten, so calls are missing; look for a stray write with AddressSanitizer",
);
pub(super) const SECCOMP: Cause = cause(
    Warning::Seccomp,
    "{}: killed for a forbidden system call, which may have been memline's; profile it with its seccomp filter off",
);
pub(super) const LATE_ALLOCATOR: Cause = cause(
    Warning::LateAllocator,
    "{}: an allocator was loaded after the start, and calls that reach it are not seen; put it in LD_PRELOAD",
);

/// For a process that had not ended. `is_program` says that `memline run` started it.
pub(super) fn still_running(is_program: bool) -> Cause {
    cause(
        if is_program { Warning::StillRunning } else { Warning::DescendantRunning },
        "{}: still running when last seen, so the figures are approximate; `memline report` takes in the rest after the end",
    )
}

pub(super) fn of_blind_spot(blind_spot: BlindSpot) -> Cause {
    match blind_spot {
        BlindSpot::DiskFull => cause(
            Warning::DiskFull,
            "{}: the disk of the live files became full, so calls are missing; free some space, or choose another with --live-dir",
        ),
        BlindSpot::Attached => cause(
            Warning::Attached,
            "{}: counted only since the attach, so earlier blocks and mappings have no owners, and stack use is not measured",
        ),
        BlindSpot::FileLimit => cause(
            Warning::FileSizeLimit,
            "{}: the live file reached the limit on file size, so calls are missing; raise `ulimit -f`",
        ),
        BlindSpot::OutOfMemory => cause(
            Warning::OutOfMemory,
            "{}: memline could not map memory for its tables, so calls are missing; raise `ulimit -v` or `ulimit -l`",
        ),
        BlindSpot::FewerStacks => cause(
            Warning::FewerStacks,
            "{}: memory was near its limit, so memline stopped taking new call stacks; totals are exact, but later blocks may have no stack; raise the limit, or use --sample-bytes",
        ),
        BlindSpot::HeapAbandoned => cause(
            Warning::HeapAbandoned,
            "{}: memory was near its limit, so memline gave its own back and stopped counting the heap; the heap's figures end there, and its leaks are unknown; raise the limit, or use --sample-bytes",
        ),
        BlindSpot::NoControlBlock => cause(
            Warning::NoControlBlock,
            "{}: the file with memline's settings was deleted or damaged, so --thread-stack and --sample-bytes had no effect; keep the program away from the --live-dir",
        ),
        BlindSpot::OwnAllocator => cause(
            Warning::OwnMalloc,
            "{}: an allocator is linked into the executable, and its blocks are not seen; limit rss.peak in place of the heap, or link the allocator as a shared library",
        ),
        BlindSpot::UnfollowedAllocatorCall => cause(
            Warning::AllocatorApi,
            "{}: an allocator was used in a way that is not followed, as to reset or destroy an arena of jemalloc's or to start Python a second time; limit rss.peak in place of the heap",
        ),
        BlindSpot::EarlyAllocation => cause(
            Warning::AllocatorApi,
            "{}: a library's constructor may have had blocks from a linked-in allocator before memline could start; limit rss.peak in place of the heap, or link the allocator as a shared library",
        ),
        BlindSpot::DeepBinding => cause(
            Warning::DeepBinding,
            "{}: a library opened with RTLD_DEEPBIND goes past another library's replacement of the C library's functions, and is not seen; open it without that flag",
        ),
        BlindSpot::OtherNamespace => cause(
            Warning::OtherNamespace,
            "{}: a library opened with dlmopen has its own allocator, and is not seen; open it with dlopen",
        ),
        BlindSpot::MissedFree => cause(
            Warning::MissedFree,
            "{}: blocks were freed by a call that memline does not see, so live bytes are too high; free them with free or delete",
        ),
        BlindSpot::LostChild => cause(
            Warning::LostProcess,
            "{}: a forked child could not make its live file, as after chroot, under a seccomp filter or with no free descriptor; choose a --live-dir that it can write",
        ),
        BlindSpot::SandboxedChild => cause(
            Warning::SandboxedChild,
            "{}: a forked child entered a sandbox that hides the live directory, and was not seen; run memline inside it",
        ),
        BlindSpot::HookOverwritten => cause(
            Warning::HookOverwritten,
            "{}: a library wrote its own hook over memline's mmap, so mappings are missing; turn that library's memory hooks off",
        ),
        BlindSpot::UnwrappedDriver => cause(
            Warning::AcceleratorBypassed,
            "{}: calls to an accelerator's driver do not pass through memline, so its memory is missing; link the OpenCL or Level Zero loader as a shared library",
        ),
        BlindSpot::UnfollowedCall => cause(
            Warning::AcceleratorCall,
            "{}: accelerator memory was allocated or freed by a call that memline cannot follow, so its figures may be wrong; docs/accelerators.md lists such calls",
        ),
        BlindSpot::GraphMemory => cause(
            Warning::GraphMemory,
            "{}: a graph allocates device memory as it runs, which is in no site or peak; allocate before the capture begins",
        ),
        BlindSpot::OddAddress => cause(
            Warning::OddAddress,
            "{}: blocks that are not aligned to 8 bytes, or lie above 256 TiB, are not seen; use another allocator",
        ),
    }
}

/// `obstacle` is what stood in the way of `memline attach`, if that is known.
pub(super) fn of_loss(loss: Loss, obstacle: Option<&str>) -> Cause {
    match loss {
        Loss::NotAttached => Cause::new(
            Warning::NotAttached,
            format!(
                "{{}}: memline could not attach, and sees only its RSS: {}",
                obstacle.unwrap_or("it never reported")
            ),
        ),
        Loss::Blocked(PreloadBlocker::Static) => cause(
            Warning::StaticProgram,
            "{}: statically linked, so memline sees only its RSS; limit rss.peak, or link it dynamically with glibc",
        ),
        Loss::Blocked(PreloadBlocker::Privileged) => cause(
            Warning::PrivilegedProgram,
            "{}: setuid or setgid, so the loader refuses memline; run a copy without those bits, or run it as its owner",
        ),
        Loss::Blocked(PreloadBlocker::OtherMachine) => cause(
            Warning::OtherMachine,
            "{}: built for another architecture, so memline cannot see inside; use a native 64-bit build",
        ),
        Loss::Blocked(PreloadBlocker::OtherLibc) => cause(
            Warning::OtherLibc,
            "{}: built for musl, so memline sees only its RSS; limit rss.peak, or build it against glibc",
        ),
        Loss::Blocked(PreloadBlocker::LibraryOutOfReach) => cause(
            Warning::SandboxedProgram,
            "{}: started in a sandbox or chroot that hides memline's library, so nothing was seen; bind the library's folder there, or run memline inside it",
        ),
        Loss::Blocked(PreloadBlocker::LiveDirectoryOutOfReach) => cause(
            Warning::SandboxedProgram,
            "{}: started in a sandbox that hides the live directory or makes it read-only, so nothing was seen; give --live-dir a folder that the sandbox can write under the same path, or run memline inside it",
        ),
        Loss::InitFailed => cause(
            Warning::LostProcess,
            "{}: could not write a live file, so nothing was seen; the disk is full (see --live-dir), `ulimit -f` or `ulimit -v` is too low, or a seccomp filter forbids it",
        ),
        Loss::Silent => cause(
            Warning::LostProcess,
            "{}: never reported, so nothing was seen; it ended before `main`, has file capabilities, is under a seccomp filter, or cannot write the --live-dir",
        ),
        Loss::RawExit => cause(
            Warning::UnhookedExit,
            "{}: ended by a direct system call, so a program that it started in the same way is not seen; run that program under memline itself",
        ),
    }
}
