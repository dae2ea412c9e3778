//! The operating system's calls that have no safe wrapper. All of this crate's `unsafe` is here.

use std::ffi::c_int;
use std::os::fd::IntoRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;
use std::{io, mem, ptr};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Resource, Rlimit};

/// Keeps a file that we open from becoming a standard stream that was closed. A program still finds it closed.
pub fn reserve_standard_streams() {
    while let Ok(null) = rustix::fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()) {
        if std::os::fd::AsRawFd::as_raw_fd(&null) > libc::STDERR_FILENO {
            break;
        }
        let _ = null.into_raw_fd();
    }
}

/// Lets go of what was inherited for the program, except standard error and `kept`, so that the other end
/// of a pipe sees the program close it.
pub fn release_inherited_descriptors(kept: Option<c_int>) {
    if let Ok(null) = rustix::fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty()) {
        let _ = (rustix::stdio::dup2_stdin(&null), rustix::stdio::dup2_stdout(&null));
    }
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers: Vec<c_int> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for number in numbers.into_iter().filter(|&number| number > libc::STDERR_FILENO && Some(number) != kept) {
        // SAFETY: all that Rust opens is close-on-exec, so nothing in this process owns any other descriptor.
        unsafe {
            if libc::fcntl(number, libc::F_GETFD) == 0 {
                libc::close(number);
            }
        }
    }
}

/// Sets a variable in this process's environment, which keeps the order of the others for the program.
/// No other thread may have been started.
pub fn set_variable(name: &str, value: &std::ffi::OsStr) {
    // SAFETY: `run` calls this before it starts a thread.
    unsafe { std::env::set_var(name, value) }
}

/// Has the allocator give every large block a mapping of its own. Otherwise glibc raises its threshold as such blocks
/// are freed, and each table that doubles leaves its old copy resident in the heap.
///
/// Under `ulimit -v`, threads also share one arena, because each further arena reserves 64 MiB of address space.
pub fn tune_allocator() {
    let is_limited = rustix::process::getrlimit(rustix::process::Resource::As).current.is_some();
    // SAFETY: these only change settings of the allocator. The second keeps read buffers from being trimmed at each poll.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
        if is_limited {
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
    }
}

/// Gives the free pages of this process's heap back to the kernel.
pub fn trim_heap() {
    // SAFETY: the call takes the allocator's locks, and touches only free memory.
    unsafe { libc::malloc_trim(0) };
}

/// Makes a write to a closed pipe, or past the limit on file size, an error and not the end.
pub fn ignore_write_signals() {
    for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// What has happened to a child.
pub struct ChildEvent {
    /// As `waitpid` gives it.
    pub status: c_int,
    /// If it has ended, its `ru_maxrss`.
    pub peak_rss_bytes: u64,
    /// And its page faults.
    pub faults: u64,
}

/// A child that has ended, stopped or continued, which is left waitable. It is an error to have no children.
pub fn peek_child() -> io::Result<Option<Pid>> {
    let options = libc::WEXITED | libc::WSTOPPED | libc::WCONTINUED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: zeros are a valid `siginfo_t`, whose process stays 0 if no child is ready.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        match libc::waitid(libc::P_ALL, 0, &mut info, options) {
            0 => Ok(Pid::from_raw(info.si_pid())),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Collects what has happened to the child `pid`, if anything has.
pub fn reap_child(pid: Pid) -> Option<ChildEvent> {
    let options = libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED;
    // SAFETY: the arguments are values of this frame, and zeros are a valid `rusage`.
    unsafe {
        let (mut status, mut usage) = (0, mem::zeroed());
        (libc::wait4(pid.as_raw_pid(), &mut status, options, &mut usage) > 0).then(|| ChildEvent {
            status,
            peak_rss_bytes: usage.ru_maxrss as u64 * 1024,
            faults: (usage.ru_minflt + usage.ru_majflt) as u64,
        })
    }
}

/// A signal that has been taken from the queue.
#[derive(Clone, Copy)]
pub struct Signal(libc::siginfo_t);

impl Signal {
    /// Its number.
    pub fn number(&self) -> c_int {
        self.0.si_signo
    }

    /// The process that sent it, if the kernel did not. For SIGPIPE that is this one.
    pub fn sender(&self) -> Option<Pid> {
        // SAFETY: a signal from a process has a sender.
        (self.0.si_code <= 0).then(|| Pid::from_raw(unsafe { self.0.si_pid() }.max(0)))?
    }

    /// Sends it on to `pid`, with its value if it has one.
    pub fn forward(&self, pid: Pid) {
        // SAFETY: these only send a signal, and a queued one has a value.
        unsafe {
            match self.0.si_code {
                libc::SI_QUEUE => libc::sigqueue(pid.as_raw_pid(), self.number(), self.0.si_value()),
                _ => libc::kill(pid.as_raw_pid(), self.number()),
            };
        }
    }
}

fn signal_set(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: zeros are the empty set, and `sigaddset` rejects a number that it does not allow.
    unsafe {
        let mut set = mem::zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Takes one of the blocked `signals` from the queue, waiting for it if `wait` is set.
pub fn take_signal(signals: impl IntoIterator<Item = c_int>, wait: bool) -> Option<Signal> {
    take_signal_within(signals, (!wait).then_some(Duration::ZERO))
}

/// Takes one of the blocked `signals` from the queue, waiting for it up to any `limit`.
pub fn take_signal_within(
    signals: impl IntoIterator<Item = c_int>,
    limit: Option<Duration>,
) -> Option<Signal> {
    let set = signal_set(signals);
    let limit = limit
        .map(|limit| libc::timespec { tv_sec: limit.as_secs() as _, tv_nsec: limit.subsec_nanos().into() });
    // SAFETY: the arguments are values of this frame, and zeros are a valid `siginfo_t`.
    unsafe {
        let mut info = mem::zeroed();
        (libc::sigtimedwait(&set, &mut info, limit.as_ref().map_or(ptr::null(), ptr::from_ref)) > 0)
            .then_some(Signal(info))
    }
}

/// Forks, and returns the child's number in the parent. The process must have one thread, and must have blocked SIGTERM.
///
/// The child leaves the process group, so that a signal to that group spares it, and gets SIGTERM when the parent ends.
pub fn fork_apart() -> io::Result<Option<Pid>> {
    let parent = rustix::process::getpid();
    // SAFETY: with one thread, no lock is held and the child has all of the process. The rest are plain system calls.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        match libc::fork() {
            -1 => return Err(io::Error::last_os_error()),
            0 => {}
            child => return Ok(Pid::from_raw(child)),
        }
        libc::setpgid(0, 0);
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM as libc::c_ulong);
        if rustix::process::getppid() != Some(parent) {
            libc::kill(libc::getpid(), libc::SIGTERM);
        }
    }
    Ok(None)
}

/// Every signal number.
pub fn all_signals() -> impl Iterator<Item = c_int> {
    1..=libc::SIGRTMAX()
}

/// Lets `signals` act on this thread again.
pub fn unblock(signals: impl IntoIterator<Item = c_int>) {
    // SAFETY: the set is a value of this frame.
    unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &signal_set(signals), ptr::null_mut()) };
}

/// Dies of `signal`, without a core dump.
pub fn die_of(signal: c_int) {
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    unblock([signal]);
    // SAFETY: it only sends a signal.
    unsafe { libc::raise(signal) };
}

/// Has a blocked `signal` act on this thread now. If the process lives on, the signal is blocked again.
pub fn raise_blocked(signal: c_int) {
    unblock([signal]);
    // SAFETY: the set is a value of this frame.
    unsafe {
        libc::raise(signal);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signal_set([signal]), ptr::null_mut());
    }
}

/// The signal state that this process was started with.
#[derive(Clone, Copy)]
pub struct InheritedSignals {
    mask: libc::sigset_t,
    dispositions: [(c_int, libc::sighandler_t); 2],
}

impl InheritedSignals {
    /// Blocks every signal, for this thread and those that it will start, and makes children waitable.
    pub fn block_all() -> Self {
        // SAFETY: the sets are values of this frame, and no handler is installed.
        unsafe {
            let mut mask = mem::zeroed();
            libc::pthread_sigmask(libc::SIG_BLOCK, &signal_set(all_signals()), &mut mask);
            // `Command` resets SIGPIPE in its child, so that has to be put back too.
            let dispositions =
                [libc::SIGCHLD, libc::SIGPIPE].map(|signal| (signal, libc::signal(signal, libc::SIG_DFL)));
            Self { mask, dispositions }
        }
    }

    /// Has `command` start with this state.
    pub fn give_to(self, command: &mut Command) {
        let restore = move || -> io::Result<()> {
            // SAFETY: a disposition that was inherited is the default or to ignore, never a handler.
            unsafe {
                for (signal, disposition) in self.dispositions {
                    libc::signal(signal, disposition);
                }
                libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, ptr::null_mut());
            }
            Ok(())
        };
        // SAFETY: both calls are async-signal-safe.
        unsafe { command.pre_exec(restore) };
    }
}

/// Has `command` start with a main stack of `bytes`, which is also glibc's default size for other threads.
pub fn limit_stack(command: &mut Command, bytes: u64) {
    // Compilers raise the soft limit as far as they may.
    let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
    // SAFETY: it makes one system call.
    unsafe { command.pre_exec(move || Ok(rustix::process::setrlimit(Resource::Stack, limit)?)) };
}
