//! What a process knows about each return address: its unwind rule, and its frame in the log.
//!
//! Threads read the cache without a lock, and add to it under the registry's.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, fence};

use memline_layout::{BlindSpot, FrameId, Record};
use memline_unwind::{
    FrameRule, Origin, RegisterSet, Registers, Rule, StackEnd, UnwindEntry, UnwindTable, extend_fingerprint,
};

use super::readable::Unconfirmed;
use super::{SharedStacks, generated, loaded, rules};
use crate::elf::{self, Object};
use crate::os::pages::Zeroable;
use crate::tracker::memory::Memory;
use crate::tracker::registry::Tables;
use crate::tracker::tables::SharedTable;

const FIRST_CAPACITY: usize = 256;
/// Set in every tag of code that is loaded, since such addresses are in the lower half.
const IS_CURRENT: u64 = 1 << 63;
const NO_FRAME: FrameId = FrameId(u32::MAX);
/// Sets the keys of generated code apart from those of modules.
const GENERATED_SEED: u64 = u64::MAX;

#[repr(C, align(32))]
struct Entry {
    /// The return address, complemented so that 0 marks an empty place. It is stored last. After an unload it lacks
    /// [`IS_CURRENT`] until the address is looked up again, and keeps its frame if the same code is still there.
    tag: AtomicU64,
    key: AtomicU64,
    rule: AtomicU64,
    frame: AtomicU32,
}

// SAFETY: integers.
unsafe impl Zeroable for Entry {}

impl Entry {
    fn set(&self, tag: u64, (entry, frame): (UnwindEntry, FrameId)) {
        self.key.store(entry.key, Relaxed);
        self.rule.store(entry.rule.to_bits(), Relaxed);
        self.frame.store(frame.0, Relaxed);
        self.tag.store(tag, Release);
    }

    #[inline(always)]
    fn get(&self) -> (UnwindEntry, FrameId) {
        let entry =
            UnwindEntry { key: self.key.load(Relaxed), rule: Rule::from_bits(self.rule.load(Relaxed)) };
        (entry, FrameId(self.frame.load(Relaxed)))
    }
}

/// A hash table with linear probing, at most three eighths full so that a second probe is rare.
pub struct RuleCache {
    entries: SharedTable<Entry>,
    count: AtomicUsize,
    /// [`elf::unload_count`] when the current entries were last known to hold.
    unloads: AtomicU64,
}

/// The first entry from the home of `pc` on that is empty or whose tag `is_wanted`, with that tag.
#[inline(always)]
fn probe(entries: &[Entry], pc: u64, is_wanted: impl Fn(u64) -> bool) -> (&Entry, u64) {
    // Return addresses in one function get nearby entries.
    let mut index = (pc >> 3 ^ pc >> 17) as usize;
    loop {
        let entry = &entries[index & (entries.len() - 1)];
        let tag = entry.tag.load(Acquire);
        if is_wanted(tag) || tag == 0 {
            return (entry, tag);
        }
        index += 1;
    }
}

impl RuleCache {
    /// An empty cache.
    pub fn new(memory: &'static Memory) -> Option<Self> {
        let entries = SharedTable::new(memory, FIRST_CAPACITY)?;
        Some(Self { entries, count: AtomicUsize::new(0), unloads: elf::unload_count().into() })
    }

    /// Whether nothing has been unloaded since [`RuleCache::notice_unloads`] was last called.
    pub fn is_current(&self) -> bool {
        self.unloads.load(Acquire) == elf::unload_count()
    }

    /// Has every address looked up again, if code has been unloaded. The caller shows that it has the registry's lock.
    pub fn notice_unloads(&self, _: &mut Tables) {
        let unloads = elf::unload_count();
        if self.unloads.load(Relaxed) != unloads {
            for entry in self.entries.get().iter().filter(|entry| entry.tag.load(Relaxed) != 0) {
                entry.tag.store(entry.tag.load(Relaxed) & !IS_CURRENT, Relaxed);
            }
            self.unloads.store(unloads, Release);
        }
    }

    /// Stores the `entry` for `pc`, and returns it with its frame. `log_frame` is called unless that is known.
    fn insert(
        &self,
        tables: &mut Tables,
        pc: u64,
        entry: UnwindEntry,
        log_frame: impl FnOnce(&mut Tables) -> Result<FrameId, BlindSpot>,
    ) -> Result<(UnwindEntry, FrameId), BlindSpot> {
        if self.count.load(Relaxed) >= self.entries.get().len() / 8 * 3 {
            self.entries.grow(|old, new| {
                for (entry, tag) in
                    old.iter().map(|entry| (entry, entry.tag.load(Relaxed))).filter(|&(_, tag)| tag != 0)
                {
                    probe(new, !(tag | IS_CURRENT), |_| false).0.set(tag, entry.get());
                }
            })?;
        }
        let (place, tag) = probe(self.entries.get(), pc, |tag| tag | IS_CURRENT == !pc);
        let (old, old_frame) = place.get();
        let frame = if tag != 0 && old.key == entry.key { old_frame } else { log_frame(tables)? };
        self.count.fetch_add((tag == 0).into(), Relaxed);
        place.set(!pc, (entry, frame));
        Ok((entry, frame))
    }
}

/// Answers from the cache, and fills it.
pub struct Resolver {
    shared: &'static SharedStacks,
    entries: &'static [Entry],
}

impl UnwindTable for Resolver {
    #[inline(always)]
    fn entry(&mut self, pc: u64) -> UnwindEntry {
        match self.cached(pc) {
            Some((entry, _)) => entry,
            None => self.look_up(pc).0,
        }
    }
}

impl Resolver {
    /// A resolver for one stack.
    #[inline(always)]
    pub fn new(shared: &'static SharedStacks) -> Self {
        Self { shared, entries: shared.rules.entries.get() }
    }

    /// The frame of the return address `pc`, unless that is in no code.
    #[inline(always)]
    pub fn frame(&mut self, pc: u64) -> Option<FrameId> {
        Some(self.cached(pc).unwrap_or_else(|| self.look_up(pc)).1).filter(|&frame| frame != NO_FRAME)
    }

    #[inline(always)]
    fn cached(&self, pc: u64) -> Option<(UnwindEntry, FrameId)> {
        let (entry, tag) = probe(self.entries, pc, |tag| tag == !pc);
        let found = entry.get();
        // A table that has been replaced turns to zeros.
        fence(Acquire);
        (tag & entry.tag.load(Relaxed) & IS_CURRENT != 0).then_some(found)
    }

    #[cold]
    #[inline(never)]
    fn look_up(&mut self, tagged: u64) -> (UnwindEntry, FrameId) {
        let (origin, pc) = Origin::split(tagged);
        let refused = match origin {
            Origin::FramePointer { end } if pc == 0 => return no_frame(Rule::last(end)),
            Origin::FramePointer { end } => end,
            _ if pc == 0 => return no_frame(Rule::last(StackEnd::Complete)),
            _ if Registers::is_signal_return(pc, &mut Unconfirmed) => return no_frame(Rule::GENERAL),
            _ => StackEnd::GeneratedCode,
        };
        let (address, object) = (pc - 1, Object::containing(pc - 1));
        let is_code = match object {
            Some(object) => {
                !matches!(origin, Origin::FramePointer { .. }) || object.code_range().contains(address)
            }
            None => generated::may_be_in(address..pc),
        };
        // This is not cached: there is no end to what a stray frame pointer may find.
        if !is_code {
            return no_frame(Rule::last(refused));
        }
        let SharedStacks { rules, resources, own_stacks, .. } = self.shared;
        let learn = || match object {
            Some(object) => self.learn_in_module(&object, tagged, refused),
            None => {
                let (rule, unwinding) = rules::in_generated_code(origin, pc);
                let entry = UnwindEntry { key: extend_fingerprint(GENERATED_SEED, address), rule };
                let log_frame =
                    |tables: &mut Tables| tables.add_frame(&Record::GeneratedFrame { address, unwinding });
                generated::note_frame();
                resources.registry.with_signals(|tables| rules.insert(tables, tagged, entry, log_frame))
            }
        };
        let learned = own_stacks.run(learn).flatten().inspect_err(|&cause| resources.file.mark(cause));
        self.entries = rules.entries.get();
        learned.unwrap_or(no_frame(Rule::last(StackEnd::BadFrame)))
    }

    /// Adds the address in `tagged`, which is in `object`. If it is no frame's, its stack ends as `refused`.
    fn learn_in_module(
        &self,
        object: &Object,
        tagged: u64,
        refused: StackEnd,
    ) -> Result<(UnwindEntry, FrameId), BlindSpot> {
        let (SharedStacks { rules, resources, .. }, (origin, pc)) = (self.shared, Origin::split(tagged));
        elf::watch(object);
        let Some((rule, unwinding)) = rules::in_module(object, origin, pc, resources.memory) else {
            let (entry, frame) = no_frame(Rule::last(refused));
            return resources
                .registry
                .with_signals(|tables| rules.insert(tables, tagged, entry, |_| Ok(frame)));
        };
        let (identity, svma) = (loaded::identity(object), (pc - 1).wrapping_sub(object.bias()));
        let entry = UnwindEntry { key: identity.wrapping_add(svma), rule };
        let log_frame = |tables: &mut Tables| {
            let module = tables.module(identity, || loaded::find_or_add(object, resources.memory))?;
            tables.add_frame(&Record::Frame { module, svma, unwinding })
        };
        resources.registry.with_signals(|tables| rules.insert(tables, tagged, entry, log_frame))
    }
}

/// What is known of an address that is no frame's.
fn no_frame(rule: Rule) -> (UnwindEntry, FrameId) {
    (UnwindEntry { key: 0, rule }, NO_FRAME)
}
