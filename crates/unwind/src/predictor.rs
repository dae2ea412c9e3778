//! Recognises hot stacks without unwinding them.
//!
//! Unwinding is a chain of loads that each wait for the one before. But a stack is decided by its innermost stack
//! pointer and return address, and by the words that unwinding reads. So the predictor keeps those words for each hot
//! stack, and only compares them. These loads are independent, and cost about a cycle each.
//!
//! The remembered stacks form a decision tree. A run of [`Step`]s is compared in the order of the unwind. At the first
//! word that differs, an [`Edge`] for the value that was found leads to another run. So no word is read that an unwind
//! of the same stack would not read.

use core::num::NonZeroU32;
use core::ops::DerefMut;

use crate::{Memory, UnwindRegs};

/// An edge that starts here comes from the stack's innermost frame, and not from a step.
const ROOT: u32 = u32::MAX;
/// The [`Step::result`] of a step that branches on the frame pointer's register.
const BRANCH_ON_REGISTER: u32 = u32::MAX;
/// The [`Step::result`] of a stack that was remembered with a [`Prediction::Wide`], which is the next step's value.
const WIDE: u32 = u32::MAX - 1;

/// What a stack is remembered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prediction {
    /// A number below `u32::MAX - 1`.
    Narrow(NonZeroU32),
    /// Any number, at the cost of one more step.
    Wide(u64),
}

/// A value that decides how a stack unwinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dependency {
    /// The frame pointer's register, as the innermost frame has it.
    FramePointer {
        /// What the register holds.
        value: u64,
    },
    /// A word of the stack.
    Word {
        /// Where the word is.
        address: u64,
        /// What the word holds.
        value: u64,
    },
}

/// Says where to go on when step `from` finds `value`. All zero bytes make an unused edge.
#[derive(Clone, Copy, Default)]
pub struct Edge {
    value: u64,
    from: u32,
    /// The next step, plus 1.
    to: u32,
}

/// One comparison. All zero bytes make a valid step.
///
/// A step with a `result` ends its run. It compares the innermost return address with 0, which no known stack has.
#[derive(Clone, Copy, Default)]
pub struct Step {
    value: u64,
    /// From the slot of the innermost return address to the word.
    offset: u32,
    /// 0 for an ordinary step, [`BRANCH_ON_REGISTER`], [`WIDE`], or the [`Prediction::Narrow`] of the stack that ends here.
    result: u32,
}

/// The start of a stack, together with whatever else the caller wants a result to depend on.
#[derive(Clone, Copy)]
pub struct Start {
    /// The innermost frame's registers.
    pub registers: UnwindRegs,
    /// The innermost frame's return address.
    pub pc: u64,
    /// A hash of the rest.
    pub context: u64,
}

impl Start {
    #[inline(always)]
    fn hash(self) -> u64 {
        self.pc ^ self.registers.sp.wrapping_mul(0xd6e8_feb8_6659_fd93) ^ self.context
    }
}

/// A table of the predictor has no room for another stack.
#[derive(Debug, PartialEq, Eq)]
pub enum Full {
    /// The table of edges is half full.
    Edges,
    /// The table of steps is full.
    Steps,
}

/// The hot stacks of one thread.
pub struct Predictor<E, S> {
    /// A hash table with linear probing, at most half full.
    edges: E,
    steps: S,
    edge_count: usize,
    step_count: usize,
}

impl<E: DerefMut<Target = [Edge]>, S: DerefMut<Target = [Step]>> Predictor<E, S> {
    /// A predictor that knows no stack. The `edges` must be unused, and their number a power of two.
    pub fn new(edges: E, steps: S) -> Self {
        debug_assert!(edges.len().is_power_of_two() && edges.iter().all(|edge| edge.to == 0));
        Self { edges, steps, edge_count: 0, step_count: 0 }
    }

    /// How many edges and steps there is room for.
    pub fn capacity(&self) -> (usize, usize) {
        (self.edges.len(), self.steps.len())
    }

    /// Forgets every stack.
    pub fn clear(&mut self) {
        if self.edge_count != 0 {
            self.edges.fill(Edge::default());
        }
        (self.edge_count, self.step_count) = (0, 0);
    }

    /// The result that this stack was remembered with, if it was.
    ///
    /// # Safety
    /// The slot of the innermost return address must be readable, and not hold 0. Each word of a remembered stack must still be readable
    /// in `memory`, if unwinding this stack leads to it. The code of remembered stacks must not have changed.
    #[inline(always)]
    pub unsafe fn predict(&self, start: Start, memory: &impl Memory) -> Option<Prediction> {
        let (steps, base) = (&*self.steps, start.registers.return_address_slot());
        let (mut from, mut value) = (ROOT, start.hash());
        loop {
            let first = self.edges[self.edge_index(from, value)].to.checked_sub(1)? as usize;
            let mut next = steps.as_ptr().wrapping_add(first);
            // SAFETY: an edge leads to a run of steps, whose last finds a return address that is not 0. All that led to
            // each word is as it was when the stack was remembered.
            let (step, at) = unsafe {
                loop {
                    value = memory.reread(base.wrapping_add((*next).offset.into()));
                    if value != (*next).value {
                        break (&*next, next.offset_from_unsigned(steps.as_ptr()));
                    }
                    next = next.add(1);
                }
            };
            match step.result {
                0 => {}
                BRANCH_ON_REGISTER => value = start.registers.fp,
                WIDE => return Some(Prediction::Wide(steps.get(at + 1)?.value)),
                result => return NonZeroU32::new(result).map(Prediction::Narrow),
            }
            from = at as u32;
        }
    }

    /// Remembers `result` for a stack of at most `depth` frames. `dependencies` gives its
    /// argument the stack's dependencies in order, as [`Walker::dependencies`](crate::Walker::dependencies) does.
    pub fn learn(
        &mut self,
        start: Start,
        depth: usize,
        result: Prediction,
        dependencies: impl FnOnce(&mut dyn FnMut(Dependency)) -> bool,
    ) -> Result<(), Full> {
        // A stack leaves the tree once, and may branch on the register after that.
        if self.edge_count + 2 > self.edges.len() / 2 {
            return Err(Full::Edges);
        }
        if self.step_count + 3 * depth + 2 > self.steps.len() {
            return Err(Full::Steps);
        }
        let (base, old_step_count) = (start.registers.return_address_slot(), self.step_count);
        // Edges are added last, so that a stack which cannot be remembered leaves no trace.
        let mut new_edges = [None; 2];
        let mut at = Some(self.follow(ROOT, start.hash(), &mut new_edges));
        let is_whole = dependencies(&mut |dependency| {
            at = at.and_then(|at| {
                let (wanted, value) = match dependency {
                    Dependency::FramePointer { value } => {
                        (Step { result: BRANCH_ON_REGISTER, ..Step::default() }, value)
                    }
                    Dependency::Word { address, value } => (
                        Step { value, offset: address.checked_sub(base)?.try_into().ok()?, result: 0 },
                        value,
                    ),
                };
                let step = self
                    .step_at(at, wanted)
                    .filter(|step| (step.offset, step.result) == (wanted.offset, wanted.result))?;
                let goes_on = step.result == 0 && step.value == value;
                Some(if goes_on { at + 1 } else { self.follow(at as u32, value, &mut new_edges) })
            });
        });
        if !is_whole || start.pc == 0 || at != Some(self.step_count) {
            self.step_count = old_step_count;
            return Ok(());
        }
        let (result, value) = match result {
            Prediction::Narrow(number) => (number.get(), None),
            Prediction::Wide(value) => (WIDE, Some(value)),
        };
        debug_assert!(result < WIDE || value.is_some());
        self.step_at(self.step_count, Step { result, ..Step::default() });
        value.map(|value| self.step_at(self.step_count, Step { value, ..Step::default() }));
        for edge in new_edges.into_iter().flatten() {
            let index = self.edge_index(edge.from, edge.value);
            (self.edges[index], self.edge_count) = (edge, self.edge_count + 1);
        }
        Ok(())
    }

    /// Where the edge from step `from` for `value` is, or belongs.
    #[inline(always)]
    fn edge_index(&self, from: u32, value: u64) -> usize {
        let (edges, hash) =
            (&*self.edges, (value ^ u64::from(from) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let mut index = (hash >> 40) as usize & (edges.len() - 1);
        while (edges[index].value, edges[index].from) != (value, from) && edges[index].to != 0 {
            index = (index + 1) & (edges.len() - 1);
        }
        index
    }

    /// The step that an edge leads to. A missing edge is put in `new_edges`, and leads to the first unused step.
    fn follow(&self, from: u32, value: u64, new_edges: &mut [Option<Edge>; 2]) -> usize {
        if let Some(known) = self.edges[self.edge_index(from, value)].to.checked_sub(1) {
            return known as usize;
        }
        new_edges.rotate_right(1);
        debug_assert!(new_edges[0].is_none());
        new_edges[0] = Some(Edge { value, from, to: self.step_count as u32 + 1 });
        self.step_count
    }

    /// Step number `at`. If that is the first unused one, it becomes `new`.
    fn step_at(&mut self, at: usize, new: Step) -> Option<Step> {
        if at == self.step_count {
            *self.steps.get_mut(at)? = new;
            self.step_count += 1;
        }
        self.steps.get(at).copied()
    }
}

const _: () = assert!(size_of::<Edge>() == 16 && size_of::<Step>() == 16);
