//! One round of sampling, and what it has found.

/// One round of sampling.
#[derive(Clone, Copy)]
pub(crate) struct Tick {
    pub(crate) now_ns: u64,
    /// How many intervals have passed since the last, and so for how many samples it stands.
    pub(crate) intervals: u32,
}

/// What a tick has found to be new.
#[derive(Default)]
pub(crate) struct Changes {
    /// A process or an image has begun, or an image has ended.
    pub(crate) of_processes: bool,
    /// An image's gauges or RSS have moved much.
    pub(crate) of_memory: bool,
    /// An image may have logged new stacks or libraries.
    pub(crate) of_logs: bool,
    /// A process has used the CPU.
    pub(crate) has_run: bool,
    /// A large process has had a page fault, which may have copied a page that it shared.
    pub(crate) has_faulted: bool,
}
