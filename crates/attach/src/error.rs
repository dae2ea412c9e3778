//! Why a process did not serve a request.

use std::io;

/// Why a process did not serve a request. Each message is a clause about that process.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The process has ended.
    #[error("the process has ended")]
    Gone,
    /// A setting forbids tracing it.
    #[error("tracing is not allowed: {0}")]
    Forbidden(String),
    /// It has no glibc that can load a library.
    #[error("the process is not dynamically linked with a 64-bit glibc, so it cannot load memline's library")]
    NoLoader,
    /// The machine has no stub.
    #[error("memline can only enter a running process on x86-64")]
    Architecture,
    /// The stub's return would break a shadow stack.
    #[error("the process has a shadow stack, which would end it if memline diverted a thread")]
    ShadowStack,
    /// A seccomp filter punishes this system call.
    #[error("the process's seccomp filter would kill it for system call {0}, which memline needs")]
    SeccompKills(i64),
    /// It has a seccomp filter that cannot be judged.
    #[error(
        "the process has a seccomp filter that memline cannot check without CAP_SYS_ADMIN; \
         if the filter only makes calls fail, as a container's does, add --ignore-seccomp"
    )]
    SeccompUnknown,
    /// It is stopped by a signal.
    #[error("the process is stopped; send it SIGCONT first")]
    Stopped,
    /// No thread came to a safe point.
    #[error("no thread was found outside the allocator, the loader and signal handlers; try again")]
    NoSafePoint,
    /// None of its files has room for the stub.
    #[error("the process's files have no spare bytes of code for memline's entry")]
    NoRoom,
    /// The paths do not fit the stub's frame.
    #[error("the paths of the library and the live directory are too long; choose a shorter --live-dir")]
    PathsTooLong,
    /// The process could not open the recorder or the answer's pipe.
    #[error(
        "the process has used up its file descriptors; raise its limit with `prlimit --pid PID --nofile=N`"
    )]
    NoDescriptors,
    /// The thread gave no answer.
    #[error("the process did not answer; it may be unable to open files or to map memory")]
    NoAnswer,
    /// The loader or the recorder gave this reason.
    #[error("{0}")]
    Refused(String),
    /// Something else failed.
    #[error("cannot {0}: {1}")]
    Io(&'static str, io::Error),
}

impl Error {
    /// What to make of a failure to do `action`.
    pub(crate) fn io(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::Io(action, cause)
    }
}
