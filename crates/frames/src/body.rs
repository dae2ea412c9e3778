//! What reading one function's instructions finds, in terms that fit any processor.

use std::ops::Range;

use crate::image::Slot;

#[derive(Default)]
pub(crate) struct Body<'a> {
    /// The furthest that the stack pointer moves, the return address included.
    pub frame_bytes: u64,
    /// The furthest that the function reaches, which in the red zone is beyond its frame.
    pub reach_bytes: u64,
    pub is_dynamic: bool,
    /// Some of it is not instructions that the decoder knows.
    pub is_undecodable: bool,
    pub calls: Vec<Call<'a>>,
    /// The code that was read.
    pub ranges: Vec<Range<u64>>,
    /// For an IFUNC resolver, all that it may return. Empty if that is not known.
    pub choices: Vec<Slot<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Call<'a> {
    /// `None` for an indirect call.
    pub target: Option<Slot<'a>>,
    /// What the caller keeps on the stack meanwhile: 0 for a tail call.
    pub held_bytes: u64,
}
