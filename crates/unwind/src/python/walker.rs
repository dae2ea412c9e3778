//! Follows a thread's chain of frames until that joins the previous one, and then only confirms the rest.
//!
//! Following the chain is a series of loads that each wait for the one before, and confirming it is not. The words are
//! compared from the innermost frame outward, so none is read that following the chain would not read.

use super::{Layout, LineFormat, Words};
use crate::extend_fingerprint;

/// A frame is compared with so many of the previous stack's, to find where the two join.
const JOIN_WINDOW: usize = 8;

/// The words of a frame that decide what it is running. All zero bytes make a valid value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RawFrame {
    address: u64,
    /// The reference to its code object.
    reference: u64,
    pub(super) instruction: u64,
    /// The word with its owner, whether it is an entry, and the number of its copy of the bytecode. All else is zero.
    pub(super) flags: u64,
}

impl RawFrame {
    /// The address of its code object. From version 3.14 a reference has a tag in its lowest bits.
    #[inline(always)]
    pub fn code(&self) -> u64 {
        self.reference & !7
    }

    /// A hash that is equal for frames that are at the same instruction in the same way, while their code lives.
    #[inline(always)]
    pub fn hash(&self, seed: u64) -> u64 {
        [self.code(), self.instruction, self.flags].into_iter().fold(seed, extend_fingerprint)
    }

    /// Its byte at `offset`, which is among the flags.
    pub(super) fn flag(&self, offset: u64) -> u8 {
        (self.flags >> (offset % 8 * 8)) as u8
    }
}

/// A frame of the last stack captured. All zero bytes make a valid value.
#[derive(Clone, Copy, Default)]
pub struct WalkedFrame {
    raw: RawFrame,
    /// The hash of the stack from its outermost frame to this one.
    fingerprint: u64,
    /// What the frame was named as.
    id: u32,
}

/// Where the words of a [`RawFrame`] are.
#[derive(Clone, Copy)]
struct Fields {
    previous: u64,
    reference: u64,
    instruction: u64,
    instruction_mask: u64,
    flags: u64,
    flags_mask: u64,
}

impl Fields {
    fn of(layout: &Layout) -> Self {
        let byte = |offset: Option<u64>| offset.map_or(0, |offset| 0xff << (offset % 8 * 8));
        let low_half = u64::from(u32::MAX);
        Self {
            previous: layout.frame_previous,
            reference: layout.frame_code,
            instruction: layout.frame_instruction,
            instruction_mask: if layout.line_format == LineFormat::Locations { u64::MAX } else { low_half },
            flags: layout.frame_owner.map_or(layout.frame_code, |offset| offset & !7),
            flags_mask: byte(layout.frame_owner)
                | byte(layout.frame_is_entry)
                | layout.copies.map_or(0, |_| low_half),
        }
    }

    #[inline(always)]
    fn read(&self, address: u64, memory: &impl Words) -> RawFrame {
        RawFrame {
            address,
            reference: memory(address + self.reference),
            instruction: memory(address + self.instruction) & self.instruction_mask,
            flags: memory(address + self.flags) & self.flags_mask,
        }
    }

    /// The innermost of `frames` that has changed or has another caller. The last of them is on the stack.
    #[inline(always)]
    fn first_changed(&self, frames: &[WalkedFrame], memory: &impl Words) -> Option<usize> {
        (0..frames.len()).rfind(|&index| {
            let (old, caller) = (frames[index].raw, frames.get(index.wrapping_sub(1)));
            let new = self.read(old.address, memory);
            let moved = memory(old.address + self.previous) ^ caller.map_or(0, |caller| caller.raw.address);
            (new.reference ^ old.reference)
                | (new.instruction ^ old.instruction)
                | (new.flags ^ old.flags)
                | moved
                != 0
        })
    }
}

/// One thread's reader of Python stacks. Its caller lends it the room for a stack.
pub struct FrameWalker<'a> {
    fields: Fields,
    depth: usize,
    /// `depth`, or 0 if the next stack must not be joined to this one.
    joinable: usize,
    is_cut: bool,
    /// Outermost first.
    frames: &'a mut [WalkedFrame],
    /// Innermost first.
    fresh: &'a mut [RawFrame],
}

impl<'a> FrameWalker<'a> {
    /// A walker for stacks of as many frames as each of these has entries.
    pub fn new(layout: &Layout, frames: &'a mut [WalkedFrame], fresh: &'a mut [RawFrame]) -> Self {
        assert!(frames.len() == fresh.len());
        Self { fields: Fields::of(layout), depth: 0, joinable: 0, is_cut: false, frames, fresh }
    }

    /// The most frames that a stack can have. Of a deeper one, the innermost are kept.
    pub fn capacity(&self) -> usize {
        self.frames.len()
    }

    /// Whether the last stack had more frames than that.
    pub fn is_cut(&self) -> bool {
        self.is_cut
    }

    /// Keeps the next capture from relying on the last, as it must once a code object has been freed.
    #[inline(always)]
    pub fn forget(&mut self) {
        self.joinable = 0;
    }

    /// Captures the stack from the frame at `address` outward, and returns its fingerprint. `name` gives each frame that
    /// is new a number, which the fingerprint is made from.
    #[inline(always)]
    pub fn capture<E>(
        &mut self,
        mut address: u64,
        memory: &impl Words,
        mut name: impl FnMut(&RawFrame) -> Result<u32, E>,
    ) -> Result<u64, E> {
        let (fields, mut candidates, mut fresh) = (self.fields, self.joinable, 0);
        let kept = loop {
            if address == 0 || fresh == self.fresh.len() {
                break 0;
            }
            let mut window = candidates.saturating_sub(JOIN_WINDOW)..candidates;
            if let Some(index) = window.rfind(|&index| self.frames[index].raw.address == address)
                && index + fresh < self.frames.len()
            {
                match fields.first_changed(&self.frames[..=index], memory) {
                    None => break index + 1,
                    Some(changed) => candidates = changed,
                }
            }
            self.fresh[fresh] = fields.read(address, memory);
            (address, fresh) = (memory(address + fields.previous), fresh + 1);
        };
        (self.is_cut, self.depth, self.joinable) = (kept == 0 && address != 0, 0, 0);
        let seed = 1 + u64::from(self.is_cut);
        let mut fingerprint =
            self.frames.get(kept.wrapping_sub(1)).map_or(seed << 32, |outer| outer.fingerprint);
        for (place, raw) in self.frames[kept..].iter_mut().zip(self.fresh[..fresh].iter().rev()) {
            let id = name(raw)?;
            fingerprint = extend_fingerprint(fingerprint, id.into());
            *place = WalkedFrame { raw: *raw, fingerprint, id };
        }
        self.depth = kept + fresh;
        self.joinable = if self.is_cut { 0 } else { self.depth };
        Ok(fingerprint)
    }

    /// The last stack, innermost first: each frame's number, and its words.
    pub fn raw_frames(&self) -> impl Iterator<Item = (u32, &RawFrame)> {
        self.frames[..self.depth].iter().rev().map(|frame| (frame.id, &frame.raw))
    }

    /// The last stack, outermost first: each frame's number, and the fingerprint up to it.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = (u32, u64)> + ExactSizeIterator + Clone {
        self.frames[..self.depth].iter().map(|frame| (frame.id, frame.fingerprint))
    }
}
