//! Identifies a call stack across builds, by the names of its functions.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use memline_analysis::{CallTree, IdVec, StackId};

use crate::location::stable_name;

/// For each stack, a hash of its functions' names. The runtimes' frames and direct recursion are left out.
pub(crate) struct StackHashes(IdVec<StackId, u64>);

impl StackHashes {
    pub(crate) fn new(stacks: &CallTree) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let names = |frame_id| -> Vec<_> {
            let frames = stacks.frames_at(frame_id).filter(|frame| !frame.is_plumbing());
            frames.map(|frame| hasher.hash_one(stable_name(&frame))).collect()
        };
        let by_frame = stacks.map_frames(names);
        // The low half of a hash is that of the innermost name, by which a repeat is known.
        let push = |hash: u64, &name: &u64| match hash as u32 == name as u32 {
            true => hash,
            false => {
                (hash.rotate_left(29) ^ name).wrapping_mul(0x9e37_79b9_7f4a_7c15) & !u64::from(u32::MAX)
                    | u64::from(name as u32)
            }
        };
        Self(stacks.fold(0, |outer, frame_id| by_frame[frame_id].iter().rev().fold(outer, push)))
    }

    pub(crate) fn of(&self, stack: StackId) -> u64 {
        self.0[stack]
    }
}
