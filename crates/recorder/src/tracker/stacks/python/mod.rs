//! Captures a thread's Python stack, by reading the interpreter's frames. No trace function is set, and no lock is taken.
//!
//! A thread's frames only change while that thread runs the interpreter, so they hold still whether or not it has the GIL.

mod frame_cache;
mod freed_code;
pub mod interpreter;
mod running_call;

use memline_layout::{BlindSpot, FrameId, MAX_STACK_DEPTH, NodeId};
use memline_unwind::StackEnd;
use memline_unwind::python::{FrameWalker, RawFrame, WalkedFrame};

pub(super) use self::frame_cache::FrameCache;
use self::interpreter::Reader;
pub use self::running_call::RunningCall;
use super::SharedStacks;
use super::branches::Branches;
use crate::os::pages::Zeroable;
use crate::tracker::live::Log;

/// A thread's walker starts with room for this many frames, and is replaced by a larger one when a stack needs that.
const FIRST_DEPTH: usize = 16;

// SAFETY: the type says that all zero bytes make a valid value.
unsafe impl Zeroable for RawFrame {}
// SAFETY: the type says that all zero bytes make a valid value.
unsafe impl Zeroable for WalkedFrame {}

/// The word at `address`.
///
/// # Safety
/// The address must be aligned and readable.
#[inline(always)]
unsafe fn word(address: u64) -> u64 {
    // SAFETY: passed on to the caller.
    unsafe { (address as *const u64).read_volatile() }
}

/// One thread state's Python stacks.
#[derive(Default)]
pub struct PythonStacks {
    /// The walker, with the reader that it was made for.
    walker: Option<(FrameWalker<'static>, &'static Reader)>,
    /// [`freed_code::count`] before the last capture.
    freed_count: u64,
    branches: Branches,
}

impl PythonStacks {
    /// Captures the calling thread's Python stack, and returns its fingerprint if it has one.
    ///
    /// # Safety
    /// No signal may have interrupted the interpreter. `is_attached` may only be true if the thread may run Python code.
    #[inline(always)]
    pub unsafe fn capture(&mut self, shared: &'static SharedStacks, is_attached: bool) -> Option<u64> {
        let reader = interpreter::current()?.reader()?;
        // SAFETY: passed on to the caller.
        let innermost = unsafe { reader.innermost_frame(is_attached) }?;
        let cache = shared
            .python_frames
            .get_or_make(|| shared.resources.memory.keep(FrameCache::new(shared.resources)?));
        let mut depth = FIRST_DEPTH;
        let captured = loop {
            if let Some((walker, _)) = self.walker.as_mut().filter(|(_, known)| core::ptr::eq(*known, reader))
            {
                let freed_count = freed_code::count();
                if core::mem::replace(&mut self.freed_count, freed_count) != freed_count {
                    walker.forget();
                }
                // SAFETY: the walker only reads and names the frames of the chain, which are this thread's.
                let captured =
                    walker.capture(innermost, &|address| unsafe { word(address) }, |frame| unsafe {
                        cache.ok_or(BlindSpot::OutOfMemory)?.id(reader, frame).map(|id| id.0)
                    });
                if !walker.is_cut() || walker.capacity() == MAX_STACK_DEPTH {
                    break captured;
                }
                depth = MAX_STACK_DEPTH.min(walker.capacity() * 4);
            }
            if self.replace_walker(shared, reader, depth).is_none() {
                break Err(BlindSpot::OutOfMemory);
            }
        };
        captured.inspect_err(|&cause| shared.resources.file.mark(cause)).ok()
    }

    #[cold]
    fn replace_walker(&mut self, shared: &SharedStacks, reader: &'static Reader, depth: usize) -> Option<()> {
        let memory = shared.resources.memory;
        self.walker = Some((
            FrameWalker::new(&reader.layout, memory.kept_slice(depth)?, memory.kept_slice(depth)?),
            reader,
        ));
        Some(())
    }

    /// The frames that tracebacks show of the stack that was captured last, innermost first.
    ///
    /// # Safety
    /// That capture must have been made during the hooked call that is in progress, and the frames must not outlive that call.
    pub unsafe fn running_calls(&self) -> impl Iterator<Item = RunningCall> {
        self.walker.iter().flat_map(|(walker, reader)| {
            // SAFETY: the caller vouches that each frame is still on this thread's stack.
            walker.raw_frames().filter_map(|(id, frame)| unsafe {
                let call = reader.layout.call(frame, reader.code_type, &|address| word(address))?;
                Some(RunningCall::new(id, call, reader.layout.line_format))
            })
        })
    }

    /// Logs the stack that was captured last, and returns its innermost node. Other threads only matter if the process `is_shared`.
    pub fn log_captured(
        &mut self,
        shared: &SharedStacks,
        log: &mut Log,
        is_shared: bool,
    ) -> Result<NodeId, BlindSpot> {
        let (walker, _) = self.walker.as_ref().ok_or(BlindSpot::OutOfMemory)?;
        let end = if walker.is_cut() { StackEnd::TooDeep } else { StackEnd::Complete };
        self.branches.log(walker.frames(), end, |id| Some(FrameId(id)), shared, log, is_shared)
    }
}
