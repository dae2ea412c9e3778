//! The incremental walk: unwind until the stack joins the previous one, then only confirm the rest.
//!
//! For the previous stack the walker keeps a list of every word that unwinding it read. Two stacks
//! that agree on a frame's registers, and on every word read from there outward, are the same from
//! that frame on. The words are compared in the order in which an unwind would read them, stopping
//! at the first that differs, so no read is made that a full unwind would not make.

use crate::predictor::Dependency;
use crate::{FrameRule, Memory, Rule, StackEnd, UnwindRegs, Unwound};

/// What is known about a return address. All zero bytes make a valid value.
#[derive(Clone, Copy, Debug)]
pub struct UnwindEntry<R = Rule> {
    /// Names the place in the code, wherever its module is loaded.
    pub key: u64,
    /// Leads to the caller.
    pub rule: R,
}

/// The unwind information of all the program's code.
pub trait UnwindTable<R = Rule> {
    /// Describes the code that a call returns to at `pc`, which may have an [`Origin`](crate::Origin).
    fn entry(&mut self, pc: u64) -> UnwindEntry<R>;
}

/// The stack has a frame that no [`Rule`] describes. Step it with every register instead, and give
/// its frames to [`Walker::replace`].
#[derive(Debug, PartialEq, Eq)]
pub struct NeedsAllRegisters;

/// The hash of a sequence that ends in `key`, given the hash of what comes before.
///
/// It is one-to-one in each argument, so stacks that differ in one frame never collide.
#[inline(always)]
pub fn extend_fingerprint(fingerprint: u64, key: u64) -> u64 {
    let mixed = (fingerprint ^ key).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ (mixed >> 32)
}

/// A frame of the last stack captured. All zero bytes make a valid value.
#[derive(Clone, Copy, Default)]
pub struct Frame {
    registers: UnwindRegs,
    pc: u64,
    /// The hash of the stack from its outermost frame to this one.
    fingerprint: u64,
    /// How many of the walker's reads lead from this frame outward.
    reads: u32,
    /// Whether any of those reads depends on this frame's frame pointer.
    needs_fp: bool,
}

/// A frame that the walk in progress has unwound. All zero bytes make a valid value.
#[derive(Clone, Copy)]
pub struct Fresh<R = Rule> {
    registers: UnwindRegs,
    pc: u64,
    entry: UnwindEntry<R>,
}

impl<R: FrameRule> Default for Fresh<R> {
    fn default() -> Self {
        Self { registers: UnwindRegs::default(), pc: 0, entry: UnwindEntry { key: 0, rule: R::GENERAL } }
    }
}

/// A word that unwinding the last stack has read. All zero bytes make a valid value.
#[derive(Clone, Copy, Default)]
pub struct Read {
    address: u64,
    value: u64,
}

/// Stands for a stack that rules did not unwind, so that the slots which they name must be left alone.
struct Unread;

impl Memory for Unread {
    fn read(&mut self, _: u64) -> Option<u64> {
        None
    }

    unsafe fn reread(&self, _: u64) -> u64 {
        0
    }
}

/// One thread's unwinder. Its caller lends it the room for a stack.
pub struct Walker<'a, R = Rule> {
    depth: usize,
    /// `depth`, or 0 if the next stack must not be joined to this one.
    joinable: usize,
    end: StackEnd,
    /// Outermost first.
    frames: &'a mut [Frame],
    /// Innermost first.
    fresh: &'a mut [Fresh<R>],
    /// Outermost first.
    reads: &'a mut [Read],
}

impl<'a, R: FrameRule> Walker<'a, R> {
    /// A walker for stacks of as many frames as each of these has entries. A frame makes up to three reads.
    pub fn new(frames: &'a mut [Frame], fresh: &'a mut [Fresh<R>], reads: &'a mut [[Read; 3]]) -> Self {
        assert!(!frames.is_empty() && frames.len() == fresh.len() && frames.len() == reads.len());
        Self {
            depth: 0,
            joinable: 0,
            end: StackEnd::Complete,
            frames,
            fresh,
            reads: reads.as_flattened_mut(),
        }
    }

    /// The most frames that a stack can have. Of a deeper one, the innermost are kept.
    pub fn capacity(&self) -> usize {
        self.frames.len()
    }

    /// Captures the stack from the frame with `registers` and the return address `pc` outward. Returns its fingerprint.
    ///
    /// # Safety
    /// Each address that `memory` has accepted in a capture since [`Walker::forget`] must still be readable, if
    /// unwinding this stack leads to it.
    #[inline(always)]
    pub unsafe fn capture(
        &mut self,
        mut registers: UnwindRegs,
        mut pc: u64,
        table: &mut impl UnwindTable<R>,
        memory: &mut impl Memory,
    ) -> Result<u64, NeedsAllRegisters> {
        let mut kept = self.joinable;
        // Reads from this one inward are known to have changed.
        let mut changed = u32::MAX;
        let mut fresh = 0;
        let (mut entry_pc, mut entry) = (!pc, UnwindEntry { key: 0, rule: R::GENERAL });
        let end = loop {
            while kept > 0 && self.frames[kept - 1].registers.sp < registers.sp {
                kept -= 1;
            }
            if let Some(old) = self.frames.get(kept.wrapping_sub(1))
                && (old.registers.sp == registers.sp) & (old.pc == pc) & (old.reads <= changed)
                && (!old.needs_fp || old.registers.fp == registers.fp)
                && kept + fresh <= self.frames.len()
            {
                let reads = &self.reads[..old.reads as usize];
                // SAFETY: an earlier capture read each of these, and all that led to it is unchanged.
                match reads.iter().rposition(|read| unsafe { memory.reread(read.address) } != read.value) {
                    None => return Ok(self.push_fresh(kept, fresh, memory)),
                    Some(first) => changed = first as u32,
                }
            }
            let Some(place) = self.fresh.get_mut(fresh) else { break StackEnd::TooDeep };
            if pc != entry_pc {
                (entry_pc, entry) = (pc, table.entry(pc));
            }
            *place = Fresh { registers, pc, entry };
            fresh += 1;
            match entry.rule.apply(registers, memory) {
                Unwound::Caller { caller, pc: caller_pc } => (registers, pc) = (caller, caller_pc),
                Unwound::Last(end) => break end,
                Unwound::Impossible => break StackEnd::BadFrame,
                Unwound::NeedsAllRegisters => return Err(NeedsAllRegisters),
            }
        };
        Ok(self.start_over(end, fresh, memory))
    }

    /// Takes the stack that `next` gives, as return address and code from the innermost frame outward,
    /// and returns its fingerprint.
    pub fn replace(&mut self, mut next: impl FnMut() -> Result<(u64, UnwindEntry<R>), StackEnd>) -> u64 {
        let mut fresh = 0;
        let end = loop {
            match (next(), self.fresh.get_mut(fresh)) {
                (Err(end), _) => break end,
                (Ok(_), None) => break StackEnd::TooDeep,
                (Ok((pc, entry)), Some(place)) => (place.pc, place.entry) = (pc, entry),
            }
            fresh += 1;
        };
        let fingerprint = self.start_over(end, fresh, &mut Unread);
        self.forget();
        fingerprint
    }

    /// Keeps the next capture from relying on the last, as it must once code has been unloaded.
    pub fn forget(&mut self) {
        self.joinable = 0;
    }

    /// Why the last stack has no further frames.
    pub fn end(&self) -> StackEnd {
        self.end
    }

    /// The last stack, outermost first: each frame's return address, and the fingerprint up to it.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = (u64, u64)> + ExactSizeIterator + Clone {
        self.frames[..self.depth].iter().map(|frame| (frame.pc, frame.fingerprint))
    }

    /// Gives `visit` each value that the last stack depends on, beside its innermost stack pointer and return address.
    /// Returns false, and gives nothing, if the stack depends on more than such values.
    ///
    /// A saved frame pointer is given only when a frame is reached that needs it. So the values so far always decide
    /// which one comes next, whatever the rest of the stack is.
    pub fn dependencies(
        &self,
        table: &mut impl UnwindTable<R>,
        memory: &mut impl Memory,
        mut visit: impl FnMut(Dependency),
    ) -> bool {
        let Some(innermost) = self.frames[..self.joinable].last() else { return false };
        let mut unused_fp = Some(Dependency::FramePointer { value: innermost.registers.fp });
        for [outer, frame] in self.frames[..self.joinable].array_windows().rev() {
            let rule = table.entry(frame.pc).rule;
            if rule.needs_fp(false) {
                unused_fp.take().map(&mut visit);
            }
            let mut slots = |needs_fp| {
                let (mut slots, mut count) = ([None; 3], 0);
                rule.replay(
                    frame.registers,
                    (outer.registers, outer.pc, needs_fp),
                    memory,
                    |address, value| {
                        (slots[count], count) = (Some(Dependency::Word { address, value }), count + 1);
                    },
                );
                slots
            };
            let (without_fp, with_fp) = (slots(false), slots(true));
            without_fp.into_iter().flatten().rev().for_each(&mut visit);
            if with_fp != without_fp {
                unused_fp = with_fp[0];
            }
        }
        true
    }

    /// Makes the fresh frames the whole stack.
    #[inline(never)]
    fn start_over(&mut self, end: StackEnd, fresh: usize, memory: &mut impl Memory) -> u64 {
        let seed = extend_fingerprint(1, u64::from(end as u8) << 32);
        (self.end, self.depth, self.joinable) = (end, 0, 0);
        let Some(&Fresh { registers, pc, entry }) = self.fresh[..fresh].last() else { return seed };
        let fingerprint = extend_fingerprint(seed, entry.key);
        self.frames[0] = Frame { registers, pc, fingerprint, reads: 0, needs_fp: false };
        let fingerprint = self.push_fresh(1, fresh - 1, memory);
        // Such an ending depends on more than the reads that are kept.
        if matches!(end, StackEnd::TooDeep | StackEnd::BadFrame) {
            self.forget();
        }
        fingerprint
    }

    /// Puts the first `fresh` fresh frames on top of the `kept` outermost ones, of which there are some.
    #[inline(always)]
    fn push_fresh(&mut self, kept: usize, fresh: usize, memory: &mut impl Memory) -> u64 {
        let reads = &mut *self.reads;
        let mut outer = self.frames[kept - 1];
        let places = self.frames[kept..kept + fresh].iter_mut();
        for (place, &Fresh { registers, pc, entry }) in places.zip(self.fresh[..fresh].iter().rev()) {
            let mut count = outer.reads;
            entry.rule.replay(
                registers,
                (outer.registers, outer.pc, outer.needs_fp),
                memory,
                |address, value| {
                    reads[count as usize] = Read { address, value };
                    count += 1;
                },
            );
            let fingerprint = extend_fingerprint(outer.fingerprint, entry.key);
            outer = Frame {
                registers,
                pc,
                fingerprint,
                reads: count,
                needs_fp: entry.rule.needs_fp(outer.needs_fp),
            };
            *place = outer;
        }
        (self.depth, self.joinable) = (kept + fresh, kept + fresh);
        outer.fingerprint
    }
}
