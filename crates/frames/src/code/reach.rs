//! Measures how far one function moves the stack pointer, and where that rests.

use super::{Processor, Registers};

#[derive(Default)]
pub(super) struct Reach {
    pub frame: i64,
    shallowest_call: Option<i64>,
    deepest_call_without_pushes: i64,
}

impl Reach {
    pub fn note_depth(&mut self, depth: i64) {
        self.frame = self.frame.max(depth);
    }

    /// `has_frame_pointer` is whether the unwind rule at the call leaves the depth unsaid.
    pub fn note_call(&mut self, registers: &Registers<impl Processor>, has_frame_pointer: bool) {
        if has_frame_pointer {
            let depth = registers.depth;
            self.shallowest_call = Some(self.shallowest_call.map_or(depth, |other| other.min(depth)));
            if !registers.has_pushed {
                self.deepest_call_without_pushes = self.deepest_call_without_pushes.max(depth);
            }
        }
    }

    /// The depth between statements, at which an exception handler starts.
    pub fn resting_depth(&self) -> i64 {
        self.shallowest_call.map_or(self.frame, |depth| depth.max(self.deepest_call_without_pushes))
    }
}
