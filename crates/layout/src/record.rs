//! The logs of facts that the recorder appends to: modules, call stacks, sites and child processes.
//!
//! A record is a byte with its tag, then its fields, unaligned. Each thread state has a log of its own. Modules, frames
//! and allocators are in one more, the [`PROCESS_LOG`](crate::PROCESS_LOG), whose order gives them their ids. Each is
//! published there before any other log refers to it.
//!
//! Nodes and sites are numbered for the whole process, and their records state their ids. A thread that is killed
//! before it has logged one leaves that id unused. A node's parent is always in the same log as the node.

use crate::{
    AllocatorId, AllocatorInfo, Backing, FrameId, HeapAllocator, MemoryKind, ModuleId, NodeId, Outcome,
    PreloadBlocker, SiteId, SiteKey, TextId, Unwinding,
};

/// The bytes at this place in a log are not a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MalformedRecord;

/// [`FrameId`]s as they lie in the log, in LEB128. Frames are most of a log, and nearly every id takes one or two bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameList<'a>(&'a [u8]);

impl Iterator for FrameList<'_> {
    type Item = FrameId;

    #[inline]
    fn next(&mut self) -> Option<FrameId> {
        let (mut id, mut shift) = (0, 0);
        loop {
            let byte = *self.0.split_off_first()?;
            id |= u32::from(byte & 0x7f).wrapping_shl(shift);
            if byte < 0x80 {
                return Some(FrameId(id));
            }
            shift += 7;
        }
    }
}

/// Room for the [`FrameList`] of one [`Record::Branch`].
pub struct FrameListBuffer {
    bytes: [u8; MAX_BRANCH_FRAMES * u32::BITS.div_ceil(7) as usize],
    length: usize,
}

impl Default for FrameListBuffer {
    #[inline]
    fn default() -> Self {
        Self { bytes: [0; _], length: 0 }
    }
}

impl FrameListBuffer {
    /// Appends `frame`. There is room for [`MAX_BRANCH_FRAMES`].
    #[inline]
    pub fn push(&mut self, FrameId(mut rest): FrameId) {
        while let Some(byte) = self.bytes.get_mut(self.length) {
            self.length += 1;
            if rest < 0x80 {
                *byte = rest as u8;
                return;
            }
            (*byte, rest) = (rest as u8 | 0x80, rest >> 7);
        }
    }

    /// The frames so far.
    #[inline]
    pub fn list(&self) -> FrameList<'_> {
        FrameList(self.bytes.get(..self.length).unwrap_or_default())
    }
}

/// The most frames in one [`Record::Branch`].
pub const MAX_BRANCH_FRAMES: usize = 32;

/// A value that can be a record's field.
trait Field<'a>: Sized {
    fn put(&self, sink: &mut impl FnMut(&[u8]));
    fn take(bytes: &mut &'a [u8]) -> Option<Self>;
}

macro_rules! integer_fields {
    ($($integer:ty),*) => {$(
        impl Field<'_> for $integer {
            #[inline]
            fn put(&self, sink: &mut impl FnMut(&[u8])) {
                sink(&self.to_ne_bytes());
            }

            #[inline]
            fn take(bytes: &mut &[u8]) -> Option<Self> {
                let (first, rest) = bytes.split_first_chunk()?;
                *bytes = rest;
                Some(Self::from_ne_bytes(*first))
            }
        }
    )*};
}
integer_fields!(u8, u32, i32, u64, i64);

impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn put(&self, sink: &mut impl FnMut(&[u8])) {
        (self.len() as u32).put(sink);
        sink(self);
    }

    #[inline]
    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let length = u32::take(bytes)?;
        bytes.split_off(..length as usize)
    }
}

impl<'a> Field<'a> for FrameList<'a> {
    #[inline]
    fn put(&self, sink: &mut impl FnMut(&[u8])) {
        (self.0.len() as u8).put(sink);
        sink(self.0);
    }

    #[inline]
    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let length = usize::from(u8::take(bytes)?);
        bytes.split_off(..length).map(Self)
    }
}

macro_rules! id_fields {
    ($($id:ident),*) => {$(
        impl Field<'_> for $id {
            #[inline]
            fn put(&self, sink: &mut impl FnMut(&[u8])) {
                self.0.put(sink);
            }

            #[inline]
            fn take(bytes: &mut &[u8]) -> Option<Self> {
                u32::take(bytes).map(Self)
            }
        }
    )*};
}
id_fields!(AllocatorId, ModuleId, NodeId, SiteId, TextId);

impl Field<'_> for Option<SiteId> {
    fn put(&self, sink: &mut impl FnMut(&[u8])) {
        self.map_or(0, |site| u64::from(site.0) + 1).put(sink);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(u64::take(bytes)?.checked_sub(1).map(|id| SiteId(id as u32)))
    }
}

impl Field<'_> for AllocatorInfo {
    fn put(&self, sink: &mut impl FnMut(&[u8])) {
        sink(&[
            self.kind as u8,
            self.mapping.map_or(u8::MAX, |mapping| mapping as u8),
            self.heap.map_or(0, |heap| heap as u8),
            self.framework.map_or(0, |framework| framework as u8),
        ]);
        self.device.put(sink);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let kind =
            *MemoryKind::ALL.get(usize::from(u8::take(bytes)?)).filter(|&&kind| kind != MemoryKind::Gpu)?;
        let mapping = Backing::ALL.get(usize::from(u8::take(bytes)?)).copied();
        let heap = HeapAllocator::from_number(u8::take(bytes)?.into());
        let framework = crate::Framework::from_number(u8::take(bytes)?.into());
        Some(Self { kind, mapping, heap, framework, device: u32::take(bytes)? })
    }
}

/// A process may log millions of sites, so a key leaves out the parts that have their usual value. The first byte has
/// the outcome, and these bits for the parts that follow.
const HAS_LABEL: u8 = 1 << 4;
const HAS_ALLOCATOR: u8 = 1 << 5;
const HAS_INTERPRETED_STACK: u8 = 1 << 6;
const HAS_REGIONS: u8 = 1 << 7;

impl Field<'_> for SiteKey {
    #[inline]
    fn put(&self, sink: &mut impl FnMut(&[u8])) {
        let allocator = Some(self.allocator).filter(|id| id.0 != 0);
        let regions = Some(self.regions).filter(|&regions| regions != 0);
        let label = Some(self.label).filter(|&label| label != 0);
        let parts = allocator.map_or(0, |_| HAS_ALLOCATOR)
            | label.map_or(0, |_| HAS_LABEL)
            | self.interpreted_stack.map_or(0, |_| HAS_INTERPRETED_STACK)
            | regions.map_or(0, |_| HAS_REGIONS);
        (self.outcome as u8 | parts).put(sink);
        self.native_stack.put(sink);
        allocator.inspect(|id| id.put(sink));
        self.interpreted_stack.inspect(|node| node.put(sink));
        regions.inspect(|regions| regions.put(sink));
        label.inspect(|label| label.put(sink));
    }

    #[inline]
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let first = u8::take(bytes)?;
        let has = |part: u8| first & part != 0;
        Some(Self {
            outcome: *Outcome::ALL.get(usize::from(first % HAS_LABEL))?,
            native_stack: Field::take(bytes)?,
            allocator: if has(HAS_ALLOCATOR) { Field::take(bytes)? } else { AllocatorId(0) },
            interpreted_stack: if has(HAS_INTERPRETED_STACK) { Some(Field::take(bytes)?) } else { None },
            regions: if has(HAS_REGIONS) { Field::take(bytes)? } else { 0 },
            label: if has(HAS_LABEL) { Field::take(bytes)? } else { 0 },
        })
    }
}

impl Field<'_> for Unwinding {
    fn put(&self, sink: &mut impl FnMut(&[u8])) {
        (*self as u8).put(sink);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self::from_number(u8::take(bytes)?.into()))
    }
}

impl Field<'_> for Option<PreloadBlocker> {
    fn put(&self, sink: &mut impl FnMut(&[u8])) {
        self.map_or(0, |blocker| blocker as u8).put(sink);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(PreloadBlocker::from_number(u8::take(bytes)?.into()))
    }
}

/// A loaded ELF file, with what lets it be found again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModuleFile<'a> {
    /// Where it was loaded from.
    pub path: &'a [u8],
    /// Where `memline run` finds it, if the process has other mounts and that is not `path`; otherwise nothing.
    pub outer_path: &'a [u8],
    /// Its build-id, or nothing.
    pub build_id: &'a [u8],
    /// The file's size, if it has no build-id and could be examined; otherwise 0.
    pub size_bytes: u64,
    /// When that file was last modified.
    pub modified_ns: i64,
    /// Whether it is the recorder itself.
    pub is_recorder: bool,
    /// Whether it is the main program.
    pub is_executable: bool,
    /// The number of the [`Api`](crate::Api) whose loader or driver it is, or 0.
    pub driver_api: u8,
}

impl<'a> Field<'a> for ModuleFile<'a> {
    fn put(&self, sink: &mut impl FnMut(&[u8])) {
        [self.path, self.outer_path, self.build_id].iter().for_each(|bytes| bytes.put(sink));
        self.size_bytes.put(sink);
        self.modified_ns.put(sink);
        sink(&[self.is_recorder.into(), self.is_executable.into(), self.driver_api]);
    }

    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        Some(Self {
            path: Field::take(bytes)?,
            outer_path: Field::take(bytes)?,
            build_id: Field::take(bytes)?,
            size_bytes: Field::take(bytes)?,
            modified_ns: Field::take(bytes)?,
            is_recorder: u8::take(bytes)? != 0,
            is_executable: u8::take(bytes)? != 0,
            driver_api: Field::take(bytes)?,
        })
    }
}

macro_rules! records {
    ($($(#[$doc:meta])* $tag:literal $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* })*) => {
        /// One entry of a log.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Record<'a> {
            $($(#[$doc])* $name { $($(#[$field_doc])* $field: $type,)* },)*
        }

        impl<'a> Record<'a> {
            /// Gives the record's bytes to `sink`, piece by piece.
            #[inline]
            pub fn encode(&self, mut sink: impl FnMut(&[u8])) {
                match self {
                    $(Self::$name { $($field,)* } => {
                        ($tag as u8).put(&mut sink);
                        $($field.put(&mut sink);)*
                    })*
                }
            }

            /// Takes the first record off `bytes`.
            #[inline]
            pub fn decode(bytes: &mut &'a [u8]) -> Result<Self, MalformedRecord> {
                match u8::take(bytes) {
                    $(Some($tag) => Ok(Self::$name {
                        $($field: Field::take(bytes).ok_or(MalformedRecord)?,)*
                    }),)*
                    _ => Err(MalformedRecord),
                }
            }
        }
    };
}

records! {
    /// The command line that the image's program was started with.
    1 Command {
        /// The arguments, each ended by a zero byte.
        arguments: &'a [u8],
    }
    /// A loaded ELF file. It takes the next [`ModuleId`].
    2 Module {
        /// The file.
        file: ModuleFile<'a>,
    }
    /// A native frame. It takes the next [`FrameId`].
    3 Frame {
        /// The module that has the frame's code.
        module: ModuleId,
        /// An address inside the call instruction, as the ELF file states it.
        svma: u64,
        /// What leads to its caller.
        unwinding: Unwinding,
    }
    /// A frame in code that the program has generated. It takes the next [`FrameId`].
    40 GeneratedFrame {
        /// An address inside the call instruction.
        address: u64,
        /// What leads to its caller.
        unwinding: Unwinding,
    }
    /// A name or a path, as the Python interpreter stores it. It takes the next [`TextId`].
    42 Text {
        /// The bytes in each character: 1, 2 or 4.
        width: u8,
        /// The code point of each character.
        characters: &'a [u8],
    }
    /// A frame of the Python interpreter's. It takes the next [`FrameId`].
    43 PythonFrame {
        /// The function's name, or [`TextId::NONE`] for a frame that tracebacks leave out.
        function: TextId,
        /// The path of its source file, or [`TextId::NONE`] for such a frame.
        file: TextId,
        /// The line that is running, or 0.
        line: u32,
        /// 1 if it is the outermost frame of one call of the evaluation loop, and otherwise 0.
        is_entry: u8,
    }
    /// The process runs CPython. This comes before its first frame.
    44 Python {
        /// The 11 of version 3.11, or 0 if the frames of this version or build cannot be read.
        minor_version: u8,
    }
    /// Where `memline run` finds perf's map file, if the process has other mounts and that is not the usual path.
    41 PerfMap {
        /// The file, or a copy that was made as the image ended.
        outer_path: &'a [u8],
    }
    /// A site. Two threads that meet a new site at the same moment may each give it an id.
    4 Site {
        /// What rows and threads know the site by.
        id: SiteId,
        /// What its calls have in common.
        key: SiteKey,
    }
    /// A process is starting a new program: this one, or a child that has no live file yet.
    5 Launch {
        /// The process that will run the program, or 0 for a shell whose number the C library keeps.
        pid: u32,
        /// A time before the program began, on the monotonic clock.
        at_ns: u64,
        /// The program.
        path: &'a [u8],
        /// Why the recorder is not expected to load there.
        blocker: Option<PreloadBlocker>,
    }
    /// The launch with this process and time failed.
    6 LaunchFailed {
        /// The `pid` of the [`Record::Launch`].
        pid: u32,
        /// The `at_ns` of the [`Record::Launch`].
        at_ns: u64,
    }
    /// The process learned how a child ended.
    7 Reaped {
        /// The child, or 0 for the shell of `system` or `popen`, whose number the C library keeps.
        pid: u32,
        /// A time after it ended.
        at_ns: u64,
        /// The status, as `waitpid` gives it.
        status: i32,
    }
    /// A `vfork` child is exiting without having run a program, so it has no live file to miss.
    8 BorrowerExited {
        /// The child.
        pid: u32,
    }
    /// One of the launchers' variables that the image began with.
    9 Variable {
        /// `NAME=value`.
        entry: &'a [u8],
    }
    /// A region's label, or an arena's name.
    10 Name {
        /// What entries know it by.
        fingerprint: u64,
        /// As the program gave it.
        text: &'a [u8],
    }
    /// New nodes of the call tree, each called by the one before.
    11 Branch {
        /// The first new node. The others take the ids after it.
        first: NodeId,
        /// The caller of the first new node. Below [`FIRST_NODE`](crate::FIRST_NODE), this says how the stack ends.
        parent: NodeId,
        /// The frame of each new node, outermost first.
        frames: FrameList<'a>,
    }
    /// The program's first mistake of one sort in calling `memline.h`.
    12 Misused {
        /// The number of a [`Misuse`](crate::Misuse).
        sort: u8,
        /// The start of the label or name.
        subject: &'a [u8],
    }
    /// An allocator. It takes the next [`AllocatorId`].
    13 Allocator {
        /// What it hands out.
        info: AllocatorInfo,
    }
    /// Who held accelerator memory when a site's largest request so far was refused.
    14 Refused {
        /// The site of the refused calls.
        site: SiteId,
        /// The size of the request.
        bytes: u64,
        /// The live bytes of that kind and device at the refusal.
        live_bytes: u64,
        /// For tensors, what their cache had reserved then, if the framework says so. Otherwise 0.
        reserved_bytes: u64,
        /// Two words for each of the largest owners: its [`SiteId`], and its live bytes. Unused pairs are zero.
        owners: &'a [u8],
    }
    /// The process is about to ask another to end.
    16 Signalled {
        /// The target, as `kill` takes it: a process, or below 1 a group.
        pid: i32,
        /// A time before the signal was sent.
        at_ns: u64,
        /// The signal.
        signal: u8,
    }
    /// What the kernel said of another process's peak RSS.
    17 PeakReport {
        /// The process, or 0 for the shell of `system` or `popen`.
        pid: u32,
        /// When that was learned.
        at_ns: u64,
        /// The high-water mark.
        bytes: u64,
        /// Its page faults.
        faults: u64,
        /// The number of a [`PeakSource`](crate::PeakSource).
        source: u8,
    }
    /// What the C library still had in use as the image ended. A later one replaces an earlier one.
    18 Census {
        /// Threads that were joinable, and were neither joined nor detached.
        unjoined_threads: u64,
        /// The strings of the environment that are heap blocks.
        environment_strings: u64,
        /// The heap bytes in the buffers of the three standard streams.
        standard_buffer_bytes: u64,
    }
    /// How a leak scan went. The scan's other records come before it in the same log, and after any earlier record of
    /// this sort. Of several scans, the one with the latest `at_ns` counts.
    19 LeakScan {
        /// The number of a [`ScanOutcome`](crate::leaks::ScanOutcome).
        outcome: u8,
        /// When that was known, on the monotonic clock.
        at_ns: u64,
        /// The live blocks, or 0 if they were not counted.
        blocks: u64,
        /// The bytes of blocks and roots that were to be read, or 0 if they were not counted.
        bytes: u64,
        /// The other threads that could not be held still. A block that only they reach may have been taken for lost.
        unheld_threads: u32,
        /// How long the scan took.
        duration_ns: u64,
    }
    /// Blocks of one site that no pointer leads to from a root. Several records may have the same sites.
    20 Lost {
        /// The site of the blocks.
        site: SiteId,
        /// The site of the directly lost blocks that they hang from. `None` if they are directly lost themselves.
        held_by: Option<SiteId>,
        /// How many blocks there are.
        blocks: u64,
        /// The bytes of all of them.
        bytes: u64,
    }
    /// A shortest chain of pointers from a root to a block of a site. A scan logs one for each site that is reachable.
    21 Chain {
        /// The site of the last block.
        site: SiteId,
        /// The number of a [`RootKind`](crate::leaks::RootKind), which says what `owner` and `address` are.
        root: u8,
        /// The module, thread or site that has the root, or 0.
        owner: u32,
        /// Where the root is in its module, or 0.
        address: u64,
        /// How many blocks lie between the root and the last block.
        length: u32,
        /// The [`SiteId`]s of the first [`MAX_CHAIN_BLOCKS`](crate::leaks::MAX_CHAIN_BLOCKS) of those, in 4 bytes each.
        through: &'a [u8],
    }
    /// What the program's `__lsan_default_suppressions` returned. It is only asked when blocks are lost.
    22 DefaultSuppressions {
        /// The text, in the form of LeakSanitizer's suppression files.
        text: &'a [u8],
    }
    /// The entries of a module's allocators have been patched.
    23 Patched {
        /// The module.
        module: ModuleId,
        /// The [bit](HeapAllocator::bit) of each of those allocators.
        allocators: u64,
    }
}

impl Record<'_> {
    /// How many bytes [`Record::encode`] gives.
    #[inline]
    pub fn encoded_bytes(&self) -> usize {
        let mut length = 0;
        self.encode(|piece| length += piece.len());
        length
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;
    use std::vec::Vec;

    const SAMPLES: [Record; 7] = [
        Record::Module {
            file: ModuleFile {
                path: b"/mnt/a",
                outer_path: b"/home/a",
                build_id: b"\0\x01",
                size_bytes: 3,
                modified_ns: -4,
                is_recorder: false,
                is_executable: true,
                driver_api: 2,
            },
        },
        Record::Allocator {
            info: AllocatorInfo {
                kind: MemoryKind::Mapped,
                mapping: Some(Backing::Shared),
                device: 0,
                heap: None,
                framework: Some(crate::Framework::Jax),
            },
        },
        Record::Branch { first: NodeId(20), parent: NodeId(9), frames: FrameList(&[1, 0x82, 3]) },
        Record::Site {
            id: SiteId(0),
            key: SiteKey {
                allocator: AllocatorId(0),
                outcome: Outcome::Allocated,
                native_stack: NodeId(21),
                interpreted_stack: None,
                regions: 0,
                label: 0,
            },
        },
        Record::Site {
            id: SiteId(u32::MAX),
            key: SiteKey {
                allocator: AllocatorId(7),
                outcome: Outcome::Refused,
                native_stack: NodeId(21),
                interpreted_stack: Some(NodeId(30)),
                regions: u64::MAX,
                label: 5,
            },
        },
        Record::Launch { pid: 7, at_ns: 1 << 40, path: b"/bin/a b", blocker: Some(PreloadBlocker::Static) },
        Record::Reaped { pid: 0, at_ns: 3, status: -1 },
    ];

    fn encoded(record: &Record) -> Vec<u8> {
        let mut bytes = Vec::new();
        record.encode(|piece| bytes.extend_from_slice(piece));
        bytes
    }

    #[test]
    fn records_read_back_in_order() {
        let log: Vec<u8> = SAMPLES.iter().flat_map(encoded).collect();
        let mut rest = &log[..];
        for sample in SAMPLES {
            assert_eq!(Record::decode(&mut rest), Ok(sample));
        }
        assert!(rest.is_empty());
    }

    #[test]
    fn a_full_list_of_frames_reads_back() {
        for ids in [[u32::MAX; 4], [0, 127, 128, 1 << 21]] {
            let (frames, mut buffer) =
                (ids.map(FrameId).repeat(MAX_BRANCH_FRAMES / 4), FrameListBuffer::default());
            frames.iter().for_each(|&frame| buffer.push(frame));
            let bytes =
                encoded(&Record::Branch { first: NodeId(8), parent: NodeId(0), frames: buffer.list() });
            let Ok(Record::Branch { frames: read, .. }) = Record::decode(&mut &bytes[..]) else { panic!() };
            assert_eq!(Vec::from_iter(read), frames);
        }
    }

    #[test]
    fn a_cut_record_is_malformed() {
        for sample in SAMPLES {
            let bytes = encoded(&sample);
            for length in 0..bytes.len() {
                assert_eq!(Record::decode(&mut &bytes[..length]), Err(MalformedRecord));
            }
        }
    }
}
