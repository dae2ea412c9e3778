//! Arenas: the blocks that a program reports from allocators of its own.
//!
//! A block may have any alignment, and a range of blocks can be freed at once. So an arena's blocks are in an ordered
//! tree. Arenas are spread over shards with a lock each, so that threads with arenas of their own do not meet.

use core::cell::Cell;
use core::ops::RangeInclusive;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, Release};

use memline_layout::{ARENAS, ArenaEntry, BlindSpot, MemoryKind, Misuse};

use crate::observers::labels::Label;
use crate::observers::warn;
use crate::os::arch::Caller;
use crate::os::lock::Lock;
use crate::os::once::OnceRef;
use crate::os::zeroed_thread_local;
use crate::tracker::Resources;
use crate::tracker::allocator::Allocator;
use crate::tracker::keyed::Keyed;
use crate::tracker::live::EntrySupply;
use crate::tracker::record::{self, Allocation, Amount};
use crate::tracker::thread_state::{self, ThreadState};

const UNNAMED: &[u8] = b"unnamed";
/// Every address that a block can have.
pub const EVERY_ADDRESS: RangeInclusive<u64> = 0..=u64::MAX;
const SHARD_BITS: u32 = 8;

zeroed_thread_local! {
    fn is_in_arena_call() -> Cell<bool> = "memline_in_arena_call";
}

/// The arenas of one name, whose figures are reported together.
#[derive(Clone, Copy)]
struct NamedGroup {
    name: Label<'static>,
    entry: &'static ArenaEntry<AtomicU64>,
}

struct Groups {
    /// By the fingerprint of the name.
    by_name: Keyed<NamedGroup>,
    entries: EntrySupply<ArenaEntry<AtomicU64>>,
}

#[derive(Clone, Copy)]
struct Arena {
    group: NamedGroup,
    reserved_bytes: u64,
}

/// The arenas whose ids have one hash.
struct Shard {
    /// By the pointer that the program knows each by.
    arenas: Keyed<Arena>,
    /// Each block and its size, by its arena and address.
    blocks: Keyed<(Allocation, u64)>,
}

/// The arenas of a process.
pub struct Arenas {
    allocator: &'static Allocator,
    /// Only taken to create an arena, inside the lock of its shard.
    groups: Lock<Groups>,
    shards: &'static [OnceRef<Lock<Shard>>],
}

impl Arenas {
    /// The arenas of a process that has made none.
    pub(super) fn new(resources @ Resources { file, memory, .. }: Resources) -> Option<Self> {
        // SAFETY: an entry is atomic words, aligned as a chunk's header is.
        let entries = unsafe { EntrySupply::new(file, ARENAS) };
        Some(Self {
            allocator: memory.keep(Allocator::of_kind(resources, MemoryKind::Arena))?,
            groups: Lock::new(Groups { by_name: Keyed::new(memory), entries }),
            shards: memory.kept_slice(1 << SHARD_BITS)?,
        })
    }

    fn shard(&self, id: u64) -> &OnceRef<Lock<Shard>> {
        &self.shards[(id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SHARD_BITS)) as usize]
    }
}

/// Adds `delta`, which may wrap below zero, to a figure that has a `peak`.
fn change(level: &AtomicU64, peak: &AtomicU64, delta: u64) {
    let now = level.fetch_add(delta, Relaxed).wrapping_add(delta);
    if now > peak.load(Relaxed) {
        peak.fetch_max(now, Release);
    }
}

/// One arena, while its shard is locked.
pub struct OpenArena<'a> {
    id: u64,
    shard: &'a mut Shard,
    state: &'a mut ThreadState,
}

impl OpenArena<'_> {
    /// Creates the arena, in the place of any with the same id.
    pub fn create(&mut self, name: Option<Label>) -> Result<(), BlindSpot> {
        self.destroy();
        self.add(name).map(drop)
    }

    fn add(&mut self, name: Option<Label>) -> Result<Arena, BlindSpot> {
        let (process, name) = (self.state.process, name.unwrap_or(Label::new(UNNAMED)));
        let group = process.sources.arenas.groups.with_signals(|Groups { by_name, entries }| {
            let key = (name.fingerprint, 0);
            if by_name.get(key).is_none() {
                name.check(process);
                let group = NamedGroup { name: name.keep(self.state)?, entry: entries.take()? };
                group.entry.name.store(name.fingerprint, Release);
                by_name.insert(key, group).ok()?;
            }
            by_name.get(key).map(Cell::get)
        });
        let arena = Arena { group: group.ok_or(BlindSpot::OutOfMemory)?, reserved_bytes: 0 };
        arena.group.entry.count.fetch_add(1, Relaxed);
        self.shard.arenas.insert((self.id, 0), arena).map(|()| arena)
    }

    /// The arena. One that was not created here has the name that it had before a fork, or none.
    fn find(&mut self) -> Result<Arena, BlindSpot> {
        let (id, process) = (self.id, self.state.process);
        let known = |shard: &Shard| shard.arenas.get((id, 0)).map(Cell::get);
        known(self.shard).map(Ok).unwrap_or_else(|| {
            let mut ancestors = core::iter::successors(process.ancestor, |process| process.ancestor);
            let inherited = ancestors.find_map(|process| {
                // SAFETY: the lock is an ancestor's.
                known(unsafe { process.sources.arenas.shard(id).get()?.as_inherited() }?)
            });
            self.add(inherited.map(|arena| arena.group.name))
        })
    }

    /// Counts a new block of `bytes` at `address`.
    pub fn allocated(&mut self, address: u64, bytes: u64, caller: Caller) -> Result<(), BlindSpot> {
        let (process, NamedGroup { name, entry }) = (self.state.process, self.find()?.group);
        if self.free(address..=address) {
            warn(process, Misuse::BlockReused, name.text);
        }
        let allocator = process.sources.arenas.allocator;
        let allocation = record::record_alloc(self.state, allocator, Amount::block(bytes), caller, ())?;
        change(&entry.used_bytes, &entry.used_peak_bytes, bytes);
        self.shard.blocks.insert((self.id, address), (allocation, bytes))
    }

    /// Frees the blocks that start at `addresses`, and says whether there were any.
    pub fn free(&mut self, addresses: RangeInclusive<u64>) -> bool {
        let mut freed = 0u64;
        let keys = (self.id, *addresses.start())..=(self.id, *addresses.end());
        self.shard.blocks.remove_where(keys, |_, (allocation, bytes)| {
            record::record_free(self.state, allocation, Amount::block(bytes), false);
            freed = freed.wrapping_add(bytes);
            true
        });
        if let Some(arena) = (freed != 0).then(|| self.shard.arenas.get((self.id, 0))).flatten() {
            arena.get().group.entry.used_bytes.fetch_sub(freed, Relaxed);
        }
        freed != 0
    }

    /// Counts `bytes` that the arena has taken from the system.
    pub fn reserve(&mut self, bytes: u64) -> Result<(), BlindSpot> {
        self.find().map(|arena| self.set_reserve(arena, arena.reserved_bytes.saturating_add(bytes)))
    }

    /// Counts `bytes` that the arena has given back to the system.
    pub fn release(&mut self, bytes: u64) -> Result<(), BlindSpot> {
        let (process, arena) = (self.state.process, self.find()?);
        // A forked child may release what its parent reserved.
        if bytes > arena.reserved_bytes && process.ancestor.is_none() {
            warn(process, Misuse::OverReleased, arena.group.name.text);
        }
        self.set_reserve(arena, arena.reserved_bytes.saturating_sub(bytes));
        Ok(())
    }

    fn set_reserve(&mut self, arena: Arena, reserved_bytes: u64) {
        let entry = arena.group.entry;
        change(
            &entry.reserved_bytes,
            &entry.reserved_peak_bytes,
            reserved_bytes.wrapping_sub(arena.reserved_bytes),
        );
        self.shard.arenas.get((self.id, 0)).inspect(|place| place.set(Arena { reserved_bytes, ..arena }));
    }

    /// Ends the arena, with its blocks and its reserve.
    pub fn destroy(&mut self) {
        self.free(EVERY_ADDRESS);
        if let Some(arena) = self.shard.arenas.remove((self.id, 0)) {
            arena.group.entry.reserved_bytes.fetch_sub(arena.reserved_bytes, Relaxed);
        }
    }
}

/// Has `work` change the arena `id`, and marks its error.
///
/// An allocator's fast path cannot afford to hold signals back, so a handler's call inside another is dropped instead.
pub fn with_arena(id: u64, work: impl FnOnce(&mut OpenArena) -> Result<(), BlindSpot>) {
    let Some(mut state) = thread_state::enter() else { return };
    let (process, memory) = (state.process, state.process.memory);
    if is_in_arena_call().replace(true) {
        return warn(process, Misuse::Reentered, b"arena");
    }
    let new_shard =
        || memory.keep(Lock::new(Shard { arenas: Keyed::new(memory), blocks: Keyed::new(memory) }));
    let shard = process.sources.arenas.shard(id).get_or_make(new_shard).ok_or(BlindSpot::OutOfMemory);
    let outcome = shard
        .and_then(|shard| shard.with_signals(|shard| work(&mut OpenArena { id, shard, state: &mut state })));
    outcome.unwrap_or_else(|cause| process.file.mark(cause));
    is_in_arena_call().set(false);
}
