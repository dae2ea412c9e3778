//! The list of the functions that the recorder calls on to.

use core::ffi::CStr;

macro_rules! real_functions {
    ($($variant:ident = $name:literal,)*) => {
        /// A function that comes after this library in the loader's search order.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(u32)]
        #[expect(dead_code, reason = "some are listed only so that their hooks can be withdrawn")]
        pub enum Real { $($variant,)* }

        pub const NAMES: &[&CStr] = &[$($name,)*];
    };
}

real_functions! {
    Malloc = c"malloc",
    Calloc = c"calloc",
    Realloc = c"realloc",
    Free = c"free",
    PosixMemalign = c"posix_memalign",
    AlignedAlloc = c"aligned_alloc",
    Memalign = c"memalign",
    Valloc = c"valloc",
    Pvalloc = c"pvalloc",

    New = c"_Znwm",
    NewArray = c"_Znam",
    NewNothrow = c"_ZnwmRKSt9nothrow_t",
    NewArrayNothrow = c"_ZnamRKSt9nothrow_t",
    NewAligned = c"_ZnwmSt11align_val_t",
    NewArrayAligned = c"_ZnamSt11align_val_t",
    NewAlignedNothrow = c"_ZnwmSt11align_val_tRKSt9nothrow_t",
    NewArrayAlignedNothrow = c"_ZnamSt11align_val_tRKSt9nothrow_t",
    Delete = c"_ZdlPv",
    DeleteArray = c"_ZdaPv",
    DeleteSized = c"_ZdlPvm",
    DeleteArraySized = c"_ZdaPvm",
    DeleteNothrow = c"_ZdlPvRKSt9nothrow_t",
    DeleteArrayNothrow = c"_ZdaPvRKSt9nothrow_t",
    DeleteAligned = c"_ZdlPvSt11align_val_t",
    DeleteArrayAligned = c"_ZdaPvSt11align_val_t",
    DeleteSizedAligned = c"_ZdlPvmSt11align_val_t",
    DeleteArraySizedAligned = c"_ZdaPvmSt11align_val_t",
    DeleteAlignedNothrow = c"_ZdlPvSt11align_val_tRKSt9nothrow_t",
    DeleteArrayAlignedNothrow = c"_ZdaPvSt11align_val_tRKSt9nothrow_t",

    Reallocarray = c"reallocarray",
    LibcMalloc = c"__libc_malloc",
    LibcCalloc = c"__libc_calloc",
    LibcRealloc = c"__libc_realloc",
    LibcFree = c"__libc_free",
    LibcMemalign = c"__libc_memalign",
    LibcValloc = c"__libc_valloc",
    LibcPvalloc = c"__libc_pvalloc",
    FreeSized = c"free_sized",
    FreeAlignedSized = c"free_aligned_sized",
    Execve = c"execve",
    Execv = c"execv",
    Execvp = c"execvp",
    Execvpe = c"execvpe",
    Execveat = c"execveat",
    Fexecve = c"fexecve",
    PosixSpawn = c"posix_spawn",
    PosixSpawnp = c"posix_spawnp",
    PidfdSpawn = c"pidfd_spawn",
    PidfdSpawnp = c"pidfd_spawnp",
    Wordexp = c"wordexp",
    System = c"system",
    Popen = c"popen",
    Pclose = c"pclose",
    ForkWithoutHandlers = c"_Fork",
    Daemon = c"daemon",
    Exit = c"exit",
    ExitNow = c"_exit",
    QuickExit = c"quick_exit",
    ExitNowStandard = c"_Exit",
    Wait = c"wait",
    Waitpid = c"waitpid",
    Wait3 = c"wait3",
    Wait4 = c"wait4",
    Waitid = c"waitid",
    Syscall = c"syscall",
    Dlopen = c"dlopen",
    Dlmopen = c"dlmopen",
    Dlsym = c"dlsym",
    Mmap = c"mmap",
    Munmap = c"munmap",
    Mremap = c"mremap",
    Shmat = c"shmat",
    Shmdt = c"shmdt",
    Brk = c"brk",
    Sbrk = c"sbrk",
    Madvise = c"madvise",
    Mprotect = c"mprotect",
    PkeyMprotect = c"pkey_mprotect",
    PthreadCreate = c"pthread_create",
    ThrdCreate = c"thrd_create",
    PthreadJoin = c"pthread_join",
    PthreadTryjoin = c"pthread_tryjoin_np",
    PthreadTimedjoin = c"pthread_timedjoin_np",
    PthreadClockjoin = c"pthread_clockjoin_np",
    PthreadDetach = c"pthread_detach",
    ThrdJoin = c"thrd_join",
    ThrdDetach = c"thrd_detach",
    Sigaction = c"sigaction",
    Signal = c"signal",
    StrictSignal = c"__sysv_signal",
    Sigprocmask = c"sigprocmask",
    PthreadSigmask = c"pthread_sigmask",
    Kill = c"kill",
    Killpg = c"killpg",
    Sigqueue = c"sigqueue",
    PidfdSendSignal = c"pidfd_send_signal",
    Open = c"open",
    Open64 = c"open64",
    OpenChecked = c"__open_2",
    Open64Checked = c"__open64_2",
    Openat = c"openat",
    Openat64 = c"openat64",
    Fopen = c"fopen",
    Fopen64 = c"fopen64",
    Prctl = c"prctl",
    Makecontext = c"makecontext",
    UsableSize = c"malloc_usable_size",

    LsanIgnoreObject = c"__lsan_ignore_object",
    LsanDisable = c"__lsan_disable",
    LsanEnable = c"__lsan_enable",

    // Not hooked. Before glibc 2.34 some of these are in libpthread or libdl, which a build for it brings along.
    PthreadKeyCreate = c"pthread_key_create",
    PthreadSetspecific = c"pthread_setspecific",
    PthreadGetattr = c"pthread_getattr_np",
    PthreadAttrGetstack = c"pthread_attr_getstack",
    PthreadAttrSetstacksize = c"pthread_attr_setstacksize",
    PthreadAttrGetdetachstate = c"pthread_attr_getdetachstate",
    Dladdr = c"dladdr",
    IteratePhdr = c"dl_iterate_phdr",
    Fileno = c"fileno",
    ClockGettime = c"clock_gettime",
    StaticStorageInfo = c"_dl_get_tls_static_info",
    DescriptorBytes = c"_thread_db_sizeof_pthread",
    FindObject = c"_dl_find_object",
}

pub const COUNT: usize = NAMES.len();
/// The list starts with the malloc family and then the C++ operators.
pub const OPERATORS: core::ops::Range<usize> = Real::New as usize..Real::Reallocarray as usize;
/// The hooks that are of use with no real function behind them.
pub const STANDALONE: core::ops::RangeInclusive<usize> =
    Real::LsanIgnoreObject as usize..=Real::LsanEnable as usize;
