//! One process image: a process from its start, fork or exec until its end or next exec.

use std::collections::BTreeMap;

use memline_unwind::StackEnd;

use super::{
    Arena, Device, DeviceNumber, Failure, Launch, LeakScan, Mistake, NodeId, Observed, Reaped, Regions, Site,
    SiteId, SiteTable, StackPair, Stacks, TracedMemory,
};

/// What tells an image from every other in a profile. The images of one process sort by their start.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ImageKey {
    /// The machine.
    pub host: String,
    /// The process.
    pub pid: u32,
    /// When the image began, on the machine's monotonic clock.
    pub started_ns: u64,
}

/// Everything recorded in one process image.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Image {
    /// The machine.
    #[prost(string, tag = "1")]
    pub host: String,
    /// The process.
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    /// Its parent when the image began.
    #[prost(uint32, tag = "3")]
    pub parent_pid: u32,
    /// When it began, on the machine's monotonic clock.
    #[prost(uint64, tag = "4")]
    pub started_ns: u64,
    /// Whether it began as a fork's copy of its parent.
    #[prost(bool, tag = "5")]
    pub forked: bool,
    /// Its arguments.
    #[prost(bytes = "vec", repeated, tag = "6")]
    pub command: Vec<Vec<u8>>,
    /// The code that it asked to exit with.
    #[prost(uint32, optional, tag = "7")]
    pub exit_code: Option<u32>,
    /// Whether it was still running when this was read.
    #[prost(bool, tag = "8")]
    pub running: bool,
    /// A bit for each [`BlindSpot`](crate::BlindSpot).
    #[prost(uint64, tag = "9")]
    pub blind_spots: u64,
    /// Whether part of its live file made no sense.
    #[prost(bool, tag = "10")]
    pub overwritten: bool,
    /// Whether a library had replaced the runtime's allocator.
    #[prost(bool, tag = "11")]
    pub allocator_replaced: bool,
    /// The programs that it started, in itself or in children.
    #[prost(message, repeated, tag = "12")]
    pub launches: Vec<Launch>,
    /// How its children ended.
    #[prost(message, repeated, tag = "13")]
    pub reaped: Vec<Reaped>,
    /// `vfork` children that exited without starting a program.
    #[prost(uint32, repeated, tag = "14")]
    pub borrower_pids: Vec<u32>,
    /// Its call stacks.
    #[prost(message, required, tag = "15")]
    pub stacks: Stacks,
    /// Its sites, for each kind of memory that it used.
    #[prost(message, repeated, tag = "16")]
    pub memory: Vec<SiteTable>,
    /// The requests that were refused.
    #[prost(message, repeated, tag = "17")]
    pub failures: Vec<Failure>,
    /// What was sampled from outside.
    #[prost(message, required, tag = "18")]
    pub observed: Observed,
    /// Its threads.
    #[prost(message, repeated, tag = "19")]
    pub threads: Vec<Thread>,
    /// How many ended threads are left out of `threads`.
    #[prost(uint64, tag = "20")]
    pub dropped_threads: u64,
    /// Its pid namespace, or 0 for that of `memline run`.
    #[prost(uint64, tag = "21")]
    pub pid_namespace: u64,
    /// The `NAME=value` entries of its environment that give its place in a job.
    #[prost(bytes = "vec", repeated, tag = "22")]
    pub launcher_variables: Vec<Vec<u8>>,
    /// Its regions.
    #[prost(message, required, tag = "23")]
    pub regions: Regions,
    /// Its arenas.
    #[prost(message, repeated, tag = "24")]
    pub arenas: Vec<Arena>,
    /// The heap and the kind `gpu` in the last trace that it ended, if it ended any.
    #[prost(message, repeated, tag = "25")]
    pub last_trace: Vec<TracedMemory>,
    /// Its mistakes in calling `memline.h`.
    #[prost(message, repeated, tag = "26")]
    pub mistakes: Vec<Mistake>,
    /// The peak of the kind `gpu`, which has no sites to sum.
    #[prost(uint64, tag = "27")]
    pub gpu_peak_bytes: u64,
    /// Its accelerators, by [`DeviceNumber`].
    #[prost(message, repeated, tag = "28")]
    pub devices: Vec<Device>,
    /// If its heap's figures are estimates, the bytes that one sample stands for. Otherwise 0.
    #[prost(uint64, tag = "29")]
    pub sample_bytes: u64,
    /// The path of the file that it runs. Profiles of version 0.1.0 have none.
    #[prost(bytes = "vec", tag = "30")]
    pub executable: Vec<u8>,
    /// The signals that it sent to ask other processes to end.
    #[prost(message, repeated, tag = "31")]
    pub signalled: Vec<Signalled>,
    /// What the C library had in use at the end. Profiles of version 0.1.0 have none.
    #[prost(message, optional, tag = "32")]
    pub census: Option<Census>,
    /// The recorder's address space when the program was refused memory that it would have had without it, or 0.
    #[prost(uint64, tag = "33")]
    pub refused_own_bytes: u64,
    /// Which of its heap's blocks were lost. Profiles from before there was a scan have none.
    #[prost(message, optional, tag = "34")]
    pub leak_scan: Option<LeakScan>,
    /// The [bit](super::HeapAllocator::bit) of each allocator that gave a block by another way than the exported `malloc`.
    #[prost(uint64, tag = "50")]
    pub hooked_allocators: u64,
    /// For each module that has any, the bits of the allocators whose entries this image patched.
    #[prost(btree_map = "uint32, uint64", tag = "51")]
    pub patched_allocators: BTreeMap<u32, u64>,
    /// Whether calls of `__libc_malloc` and its like were counted. Version 0.1.0 did not count them.
    #[prost(bool, tag = "52")]
    pub counts_libc_names: bool,
    /// Whether it ran a version or a build of Python whose frames could not be read.
    #[prost(bool, tag = "53")]
    pub has_unknown_python: bool,
    /// What annotations have called its blocks, by [`LabelId`](super::LabelId).
    #[prost(bytes = "vec", repeated, tag = "54")]
    pub labels: Vec<Vec<u8>>,
    /// Whether `memline attach` left it running.
    #[prost(bool, tag = "55")]
    pub detached: bool,
    /// The anonymous memory that it had resident when `memline attach` came, or 0.
    #[prost(uint64, tag = "56")]
    pub before_attach_bytes: u64,
    /// If a snapshot froze it while it ran: the first [`SiteId`] that only blocks from after that moment can have.
    #[prost(uint32, optional, tag = "57")]
    pub first_later_site: Option<u32>,
    /// The heap by sizes and by threads.
    #[prost(message, optional, tag = "58")]
    pub breakdown: Option<super::HeapBreakdown>,
}

/// What the C library still had in use as an image ended.
#[derive(Clone, Copy, PartialEq, Eq, prost::Message)]
pub struct Census {
    /// Threads that were joinable, and were neither joined nor detached.
    #[prost(uint64, tag = "1")]
    pub unjoined_threads: u64,
    /// The strings of the environment that are heap blocks.
    #[prost(uint64, tag = "2")]
    pub environment_strings: u64,
    /// The heap bytes in the buffers of the three standard streams.
    #[prost(uint64, tag = "3")]
    pub standard_buffer_bytes: u64,
}

/// A process sent a signal.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub struct Signalled {
    /// The target, as `kill` takes it: a process, or below 1 a group.
    #[prost(sint32, tag = "1")]
    pub pid: i32,
    /// A time before the signal was sent.
    #[prost(uint64, tag = "2")]
    pub at_ns: u64,
    /// The signal.
    #[prost(uint32, tag = "3")]
    pub signal: u32,
}

/// A thread, and how much stack it used.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Thread {
    /// The thread.
    #[prost(uint32, tag = "1")]
    pub tid: u32,
    /// Its last known name.
    #[prost(bytes = "vec", tag = "2")]
    pub name: Vec<u8>,
    /// From the top of its stack to the deepest point written.
    #[prost(uint64, tag = "3")]
    pub peak_bytes: u64,
    /// Whether `peak_bytes` was measured before the thread's end, and so may be too low.
    #[prost(bool, tag = "4")]
    pub lower_bound: bool,
    /// The size of its stack, or 0 if that has no limit.
    #[prost(uint64, tag = "5")]
    pub size_bytes: u64,
    /// The [`NodeId`] of the stack of its deepest call that was seen, or of the overflow.
    #[prost(uint32, optional, tag = "6")]
    pub(crate) deepest_node: Option<u32>,
    /// From the top of its stack to that call.
    #[prost(uint64, tag = "7")]
    pub(crate) deepest_bytes: u64,
    /// Whether its stack overflowed.
    #[prost(bool, tag = "8")]
    pub overflowed: bool,
    /// The [`NodeId`] of the interpreted stack of that call, if there is one.
    #[prost(uint32, optional, tag = "9")]
    pub(crate) deepest_interpreted_node: Option<u32>,
}

impl Thread {
    /// The stack of its deepest call that was seen, or of the overflow, and how many bytes deep that was.
    pub fn deepest_call(&self) -> Option<(StackPair, u64)> {
        let stacks = |native| StackPair {
            native: NodeId(native),
            interpreted: self.deepest_interpreted_node.map(NodeId),
        };
        self.deepest_node.map(|node| (stacks(node), self.deepest_bytes))
    }
}

impl Image {
    /// What tells it from every other image.
    pub fn key(&self) -> ImageKey {
        ImageKey { host: self.host.clone(), pid: self.pid, started_ns: self.started_ns }
    }

    /// The sites of every kind.
    pub fn sites(&self) -> impl Iterator<Item = Site> {
        self.memory.iter().flat_map(SiteTable::sites)
    }

    /// An id that is higher than that of each of its sites.
    pub fn site_id_end(&self) -> SiteId {
        self.memory.iter().map(SiteTable::id_end).max().unwrap_or_default()
    }

    /// The device with `number`, unless that stands for none.
    pub fn device(&self, number: DeviceNumber) -> Option<&Device> {
        self.devices.get(number.index().checked_sub(1)?)
    }

    /// For each [`StackEnd`] but the complete one, how many allocations have a native stack that was cut short so.
    pub fn cut_allocations(&self) -> [u64; StackEnd::ALL.len()] {
        let (stacks, mut counts) = (&self.stacks, [0u64; StackEnd::ALL.len()]);
        // There may be millions of nodes, and usually none of them grows from a cut.
        let is_cut = |node| node != Stacks::EMPTY && node < Stacks::FIRST_NODE;
        let mut ends = Vec::new();
        if stacks.has_cuts() {
            ends.extend((0..Stacks::FIRST_NODE.0).map(|root| stacks.end(NodeId(root))));
            stacks.calls().for_each(|(.., caller)| ends.push(ends[caller.index()]));
        }
        for (stack, allocations) in self.memory.iter().flat_map(SiteTable::allocations_by_stack) {
            let end = match ends.get(stack.index()) {
                Some(&end) => end,
                None if is_cut(stack) => stacks.end(stack),
                None => continue,
            };
            if end != StackEnd::Complete {
                counts[end as usize] = counts[end as usize].saturating_add(allocations);
            }
        }
        counts
    }

    /// Gives ids to the sites of a profile of version 0.1.0, which knows a site by its kind and its place in that table.
    pub(crate) fn add_missing_site_ids(&mut self) {
        if self.memory.iter().any(SiteTable::lacks_ids) {
            let first_ids = SiteTable::number_all(&mut self.memory);
            self.observed.timeline.add_site_ids(&first_ids);
        }
    }

    /// Whether every id in it refers to something, so that following them cannot fail.
    pub(crate) fn is_sound(&self) -> bool {
        let exists = |stack: NodeId| stack < self.stacks.next_node();
        self.stacks.is_sound()
            && self.regions.is_sound()
            && self.memory.iter().all(|table| table.is_sound(&self.stacks, &self.regions))
            && self
                .threads
                .iter()
                .flat_map(Thread::deepest_call)
                .flat_map(|(stacks, _)| stacks.nodes())
                .all(exists)
            && self.failures.iter().flat_map(Failure::stacks).all(exists)
            && self.failures.iter().all(|failure| self.regions.has(failure.key().regions))
    }
}
