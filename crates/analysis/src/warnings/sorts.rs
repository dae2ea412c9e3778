//! What each warning about a process says: the cause, and then the remedy.

use memline_profile::{BlindSpot, Obstacle};

use crate::family::Loss;

/// A sort of warning. `{}` in the text stands for those that it concerns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Sort {
    pub(super) code: &'static str,
    pub(super) text: &'static str,
}

macro_rules! sort {
    ($code:literal, $text:literal) => {
        Sort { code: $code, text: $text }
    };
}

pub(super) const OWN_ALLOCATOR: Sort = sort!(
    "own_allocator",
    "{}: an allocator is linked into the executable, and its blocks are not seen; link it as a shared library, or use the system's"
);
pub(super) const ALLOCATOR_API: Sort = sort!(
    "allocator_api",
    "{}: calls to an allocator's own functions, such as mallocx, are not seen; build it to use malloc and free"
);
pub(super) const OVERWRITTEN: Sort = sort!(
    "overwritten",
    "{}: part of the live file was overwritten, so calls are missing; look for a stray write with AddressSanitizer"
);
pub(super) const STILL_RUNNING: Sort = sort!(
    "still_running",
    "{}: still running when last seen, so the figures are approximate; `memline report` takes in the rest after the end"
);

pub(super) const SECCOMP: Sort = sort!(
    "seccomp",
    "{}: killed for a forbidden system call, which may have been memline's; profile it with its seccomp filter off"
);
pub(super) const LATE_ALLOCATOR: Sort = sort!(
    "late_allocator",
    "{}: an allocator was loaded after the start, and calls that reach it are not seen; put it in LD_PRELOAD"
);

pub(super) fn blind_spot_sort(blind_spot: BlindSpot) -> Sort {
    match blind_spot {
        BlindSpot::DiskFull => sort!(
            "disk_full",
            "{}: the disk of the live files became full, so calls are missing; free some space, or choose another with --live-dir"
        ),
        BlindSpot::FileLimit => sort!(
            "file_size_limit",
            "{}: the live file reached the limit on file size, so calls are missing; raise `ulimit -f`"
        ),
        BlindSpot::OutOfMemory => sort!(
            "out_of_memory",
            "{}: memline could not map memory for its tables, so calls are missing; raise `ulimit -v` or `ulimit -l`"
        ),
        BlindSpot::OwnAllocator => OWN_ALLOCATOR,
        BlindSpot::DeepBinding => sort!(
            "deep_binding",
            "{}: a library opened with RTLD_DEEPBIND calls the allocator directly, and is not seen; open it without that flag"
        ),
        BlindSpot::OtherNamespace => sort!(
            "other_namespace",
            "{}: a library opened with dlmopen has its own allocator, and is not seen; open it with dlopen"
        ),
        BlindSpot::MissedFree => sort!(
            "missed_free",
            "{}: blocks were freed by a call that memline does not see, so live bytes are too high; free them with free or delete"
        ),
        BlindSpot::LostChild => sort!(
            "lost_process",
            "{}: a forked child could not make its live file, as after chroot, under a seccomp filter or with no free descriptor; choose a --live-dir that it can write"
        ),
        BlindSpot::SandboxedChild => sort!(
            "sandboxed",
            "{}: a forked child entered a sandbox that hides the live directory, and was not seen; run memline inside it"
        ),
        BlindSpot::HookOverwritten => sort!(
            "hook_overwritten",
            "{}: a library wrote its own hook over memline's mmap, so mappings are missing; turn that library's memory hooks off"
        ),
        BlindSpot::UnwrappedDriver => sort!(
            "accelerator_bypassed",
            "{}: calls to an accelerator's driver do not pass through memline, so its memory is missing; link the OpenCL or Level Zero loader as a shared library"
        ),
        BlindSpot::UnfollowedCall => sort!(
            "accelerator_call",
            "{}: accelerator memory was allocated or freed by a call that memline cannot follow, so its figures may be wrong; docs/accelerators.md lists such calls"
        ),
        BlindSpot::GraphMemory => sort!(
            "graph_memory",
            "{}: a graph allocates device memory as it runs, which is in no site or peak; allocate before the capture begins"
        ),
        BlindSpot::OddAddress => sort!(
            "odd_address",
            "{}: blocks that are not aligned to 8 bytes, or lie above 256 TiB, are not seen; use another allocator"
        ),
    }
}

pub(super) fn loss_sort(loss: Loss) -> Sort {
    match loss {
        Loss::Obstacle(Obstacle::Static) => {
            sort!(
                "static_program",
                "{}: statically linked, so memline cannot see inside; link it dynamically with glibc"
            )
        }
        Loss::Obstacle(Obstacle::Privileged) => sort!(
            "privileged_program",
            "{}: setuid or setgid, so the loader refuses memline; run a copy without those bits, or run it as its owner"
        ),
        Loss::Obstacle(Obstacle::OtherMachine) => {
            sort!(
                "other_machine",
                "{}: built for another architecture, so memline cannot see inside; use a native 64-bit build"
            )
        }
        Loss::Obstacle(Obstacle::OtherLibc) => {
            sort!("other_libc", "{}: built for musl, so memline cannot see inside; build it against glibc")
        }
        Loss::Obstacle(Obstacle::LibraryOutOfReach) => sort!(
            "sandboxed",
            "{}: started where memline's library cannot be read, as after chroot; run memline inside that environment"
        ),
        Loss::Obstacle(Obstacle::LiveDirectoryOutOfReach) => sort!(
            "sandboxed",
            "{}: started in a sandbox that hides the live directory or makes it read-only, so nothing was seen; give --live-dir a folder that the sandbox can write under the same path, or run memline inside it"
        ),
        Loss::Stillborn => sort!(
            "lost_process",
            "{}: could not write a live file, so nothing was seen; the disk is full (see --live-dir), `ulimit -f` or `ulimit -v` is too low, or a seccomp filter forbids it"
        ),
        Loss::Silent => sort!(
            "lost_process",
            "{}: never reported, so nothing was seen; it ended before `main`, has file capabilities, is under a seccomp filter, or cannot write the --live-dir"
        ),
        Loss::RawExit => sort!(
            "unhooked_exit",
            "{}: ended by a direct system call, so a program that it started in the same way is not seen; run that program under memline itself"
        ),
    }
}
