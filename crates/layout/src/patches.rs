//! Plans for patching the entries of an allocator that a file carries.
//!
//! Reading symbol tables and decoding instructions stay outside the program. The recorder writes a
//! [`Record::Module`](crate::Record::Module) to the pipe [`REQUEST_PIPE`], and `memline run` answers with a file in
//! [`PLAN_DIRECTORY`]. That *plan* has the request again, and then any number of [`Step`]s. Other processes of the run find it there.

use crate::HeapAllocator;

/// The path of the pipe in the live directory.
pub const REQUEST_PIPE: &str = "plans/requests";
/// The name of the plans' directory in the live directory. Only `memline run` may write to it.
pub const PLAN_DIRECTORY: &str = "plans";
/// A pipe keeps a message of up to this size whole.
pub const MAX_REQUEST_BYTES: usize = 4096;
/// The most steps in a plan.
pub const MAX_STEPS: usize = 1024;
/// The room for an entry's displaced instructions, with the jump back.
pub const TRAMPOLINE_BYTES: usize = 32;

/// A file may carry an allocator if it imports the first of these, by which jemalloc, mimalloc and tcmalloc all give pages back,
/// or exports one of the others.
pub const SIGNS_OF_ALLOCATOR: [&core::ffi::CStr; 3] = [c"madvise", c"scalable_free", c"mallocx"];

/// The number that names the plan for `request`, in hexadecimal. It is the FNV-1a hash.
pub fn plan_number(request: &[u8]) -> u64 {
    request
        .iter()
        .fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// What a function of an allocator does. Its *subject* is the block or heap that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Action {
    /// It returns a new block, or null.
    Allocate,
    /// It returns a new block, or throws a C++ exception.
    AllocateOrThrow,
    /// It stores a new block through its subject and returns 0, as `posix_memalign` does.
    AllocateInto,
    /// It returns a new C string, unless it has a subject that is not null.
    AllocateString,
    /// It frees its subject.
    Free,
    /// It is like `realloc`.
    Resize,
    /// It is like `realloc`, but frees its subject when it fails.
    ResizeOrFree,
    /// It is jemalloc's `xallocx`, and returns the size that its subject then has.
    ResizeWithExtra,
    /// It frees every block of a heap of mimalloc's.
    DestroyHeap,
    /// It takes the name of one of jemalloc's controls.
    Control,
    /// It tells the program of a block's slack, and is not patched.
    TellUsableSize,
    /// It allocates or frees in a way that is not followed.
    Unfollowed,
    /// It is the allocator's inner code that maps memory, and is not patched.
    MapMemory,
    /// It is `AllocateRaw` of XLA's `BFCAllocator`.
    AllocateTensor,
    /// It is `DeallocateRaw` of XLA's `BFCAllocator`.
    FreeTensor,
}

impl Action {
    const ALL: [Self; 15] = [
        Self::Allocate,
        Self::AllocateOrThrow,
        Self::AllocateInto,
        Self::AllocateString,
        Self::Free,
        Self::Resize,
        Self::ResizeOrFree,
        Self::ResizeWithExtra,
        Self::DestroyHeap,
        Self::Control,
        Self::TellUsableSize,
        Self::Unfollowed,
        Self::MapMemory,
        Self::AllocateTensor,
        Self::FreeTensor,
    ];
}

/// What a function does, and which of its arguments matter. Arguments are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Signature {
    /// What the function does.
    pub action: Action,
    /// The argument with the subject, or [`Signature::ABSENT`].
    pub subject: u8,
    /// The argument with a number of elements, or [`Signature::ABSENT`].
    pub count: u8,
    /// The argument with the size, or [`Signature::ABSENT`].
    pub size: u8,
}

impl Signature {
    /// In the place of an argument's number: the function has none such.
    pub const ABSENT: u8 = u8::MAX;
}

/// One function in a plan. Addresses are as the file states them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    /// The allocator that has the function, unless the function is for tensors.
    pub allocator: Option<HeapAllocator>,
    /// What the function does.
    pub signature: Signature,
    /// Where the function starts.
    pub svma: u64,
    /// For [`Action::MapMemory`], where the function ends. For [`Action::DestroyHeap`], where `mi_heap_visit_blocks` is, or 0.
    /// For [`Action::AllocateTensor`], where `AllocatedSize` is.
    pub other_svma: u64,
    /// How the function is entered once it is patched.
    pub detour: Detour,
}

/// Where a jump is written over a function, and what takes the place of the instructions there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Detour {
    /// How far into the function the jump goes. A landing pad before it stays.
    pub offset: u8,
    /// The first bytes that the jump replaces. They must still be there.
    pub replaced: [u8; 4],
    /// The displaced instructions and a jump to the rest, as if they were at the file's address 0.
    pub trampoline: [u8; TRAMPOLINE_BYTES],
    /// A bit for each byte of the trampoline at which a distance to some address of the file starts: on x86-64 a 32-bit field,
    /// and on aarch64 a `b` or an `adrp`.
    pub distances: u32,
}

impl Detour {
    /// The aarch64 trampoline for the address `svma` of the file, from which all the file's code must be in a branch's reach.
    pub fn aarch64_trampoline_at(&self, svma: i64) -> Option<[u8; TRAMPOLINE_BYTES]> {
        self.with_distances(|word| {
            if word >> 31 == 0 {
                return Some(word >> 26 << 26 | (word.wrapping_sub((svma >> 2) as u32) % (1 << 26)));
            }
            let pages = i64::from((word >> 5 & 0x7ffff) << 2 | word >> 29 & 3) - (svma >> 12);
            let bits = (pages.abs() < 1 << 20).then_some(pages as u32)?;
            Some(word & 0x9f00_001f | (bits & 3) << 29 | (bits >> 2 & 0x7ffff) << 5)
        })
    }

    /// The x86-64 trampoline for the address `svma` of the file, unless something is out of its reach from there.
    pub fn x86_64_trampoline_at(&self, svma: i64) -> Option<[u8; TRAMPOLINE_BYTES]> {
        self.with_distances(|field| {
            Some(i32::try_from(i64::from(field.cast_signed()).checked_sub(svma)?).ok()?.cast_unsigned())
        })
    }

    fn with_distances(&self, change: impl Fn(u32) -> Option<u32>) -> Option<[u8; TRAMPOLINE_BYTES]> {
        let mut code = self.trampoline;
        for offset in (0..TRAMPOLINE_BYTES).filter(|offset| self.distances >> offset & 1 != 0) {
            let field = code[offset..].first_chunk_mut()?;
            *field = change(u32::from_le_bytes(*field))?.to_le_bytes();
        }
        Some(code)
    }
}

impl Step {
    /// The size of a step in a plan.
    pub const BYTES: usize = 5 + 8 + 8 + 1 + 4 + TRAMPOLINE_BYTES + 4;

    /// Gives `sink` the step's bytes, in pieces.
    pub fn encode(&self, sink: impl FnMut(&[u8])) {
        let (Signature { action, subject, count, size }, detour) = (self.signature, &self.detour);
        let pieces: [&[u8]; 7] = [
            &[self.allocator.map_or(0, |allocator| allocator as u8), action as u8, subject, count, size],
            &self.svma.to_ne_bytes(),
            &self.other_svma.to_ne_bytes(),
            &[detour.offset],
            &detour.replaced,
            &detour.trampoline,
            &detour.distances.to_ne_bytes(),
        ];
        pieces.into_iter().for_each(sink);
    }

    /// The step that [`Step::encode`] gave `bytes` for.
    pub fn decode(bytes: &[u8; Self::BYTES]) -> Option<Self> {
        let (&[allocator, action, subject, count, size], rest) = bytes.split_first_chunk()?;
        let (&svma, rest) = rest.split_first_chunk()?;
        let (&other_svma, rest) = rest.split_first_chunk()?;
        let (&[offset], rest) = rest.split_first_chunk()?;
        let (&replaced, rest) = rest.split_first_chunk()?;
        let (&trampoline, rest) = rest.split_first_chunk()?;
        Some(Self {
            allocator: HeapAllocator::from_number(allocator.into()),
            signature: Signature { action: *Action::ALL.get(usize::from(action))?, subject, count, size },
            svma: u64::from_ne_bytes(svma),
            other_svma: u64::from_ne_bytes(other_svma),
            detour: Detour {
                offset,
                replaced,
                trampoline,
                distances: u32::from_ne_bytes(*rest.first_chunk()?),
            },
        })
    }
}
