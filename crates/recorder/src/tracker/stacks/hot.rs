//! Decides how much memory and time a thread's [`Predictor`] gets.

use core::sync::atomic::Ordering::Relaxed;

use memline_unwind::predictor::{Dependency, Edge, Full, Prediction, Predictor, Start, Step};

use super::SharedStacks;
use super::readable::ReadablePages;
use crate::os::pages::Zeroable;
use crate::tracker::tables::Table;

/// A thread that has unwound fewer hot stacks than this gets no predictor.
const WARM_UP_STACKS: u32 = 64;
const FIRST_CAPACITY: (usize, usize) = (64, 256);
const MAX_CAPACITY: (usize, usize) = (2 << 10, 16 << 10);
/// The most that the predictors of a process take together, beyond their first tables.
pub(super) const BUDGET_BYTES: usize = 4 << 20;
/// A deeper stack would take the room of too many others.
const MAX_DEPTH: usize = 512;
/// A full predictor is emptied after this many misses for each edge that it has room for. It relearns what is hot by then,
/// at a cost that is small beside that of the misses.
const MISSES_PER_EDGE: u32 = 32;

// SAFETY: the type says that all zero bytes make an unused edge.
unsafe impl Zeroable for Edge {}
// SAFETY: the type says that all zero bytes make a valid step.
unsafe impl Zeroable for Step {}

/// One thread state's hot stacks.
#[derive(Default)]
pub struct HotStacks {
    predictor: Option<Predictor<Table<Edge>, Table<Step>>>,
    /// How many hot stacks have been unwound since the predictor was full, or before there was one.
    misses: u32,
    is_full: bool,
}

impl HotStacks {
    /// What this stack was remembered with, if it was.
    ///
    /// # Safety
    /// `start` must be that of a call in progress. [`HotStacks::forget`] must have been called if code has been unloaded or
    /// a page's confirmation revoked.
    #[inline(always)]
    pub unsafe fn predict(&self, start: Start, memory: &ReadablePages) -> Option<Prediction> {
        // SAFETY: passed on to the caller.
        unsafe { self.predictor.as_ref()?.predict(start, memory) }
    }

    /// Forgets every stack.
    pub fn forget(&mut self) {
        self.predictor.iter_mut().for_each(Predictor::clear);
        (self.misses, self.is_full) = (0, false);
    }

    /// Counts a hot stack that was not predicted, and returns whether it should be remembered.
    #[inline(always)]
    pub fn wants_more(&mut self) -> bool {
        self.misses = self.misses.saturating_add(1);
        match &self.predictor {
            None => self.misses >= WARM_UP_STACKS,
            Some(predictor) => {
                !self.is_full || self.misses >= MISSES_PER_EDGE * predictor.capacity().0 as u32
            }
        }
    }

    /// Remembers `result` for a stack of `depth` frames, if there is room. See [`Predictor::learn`].
    pub fn remember(
        &mut self,
        shared: &SharedStacks,
        start: Start,
        depth: usize,
        result: Prediction,
        dependencies: impl FnOnce(&mut dyn FnMut(Dependency)) -> bool,
    ) {
        if self.is_full {
            self.forget();
        }
        let Some(predictor) = &mut self.predictor else { return self.replace(shared, FIRST_CAPACITY) };
        let Some(Err(full)) =
            (depth <= MAX_DEPTH).then(|| predictor.learn(start, depth, result, dependencies))
        else {
            return;
        };
        let (edges, steps) = predictor.capacity();
        let (larger, more_bytes) = match full {
            Full::Edges => ((edges * 2, steps), edges * size_of::<Edge>()),
            Full::Steps => ((edges, steps * 2), steps * size_of::<Step>()),
        };
        let spend = |left: usize| left.checked_sub(more_bytes);
        let may_grow = larger.0 <= MAX_CAPACITY.0
            && larger.1 <= MAX_CAPACITY.1
            && shared.predictor_budget_bytes.fetch_update(Relaxed, Relaxed, spend).is_ok();
        (self.misses, self.is_full) = (0, true);
        if may_grow {
            self.replace(shared, larger);
        }
    }

    /// Starts again with empty tables of this capacity, if there is memory for them.
    fn replace(&mut self, shared: &SharedStacks, (edges, steps): (usize, usize)) {
        let memory = shared.resources.memory;
        self.misses = 0;
        if let Some((edges, steps)) = Table::new(memory, edges).zip(Table::new(memory, steps)) {
            (self.predictor, self.is_full) = (Some(Predictor::new(edges, steps)), false);
        }
    }
}
