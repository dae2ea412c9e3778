//! Captures a thread's call stacks, and writes each new one to its log.
//!
//! A [hot](hot) stack is recognised without unwinding. Any other is walked with the rules of the [`rule_cache`] until it
//! joins the thread's previous stack. The few that no rule describes take the [`general`] unwinder.
//! [`rules`] says where a rule comes from. A stack that passes through an interpreter has a [`python`] stack too.

mod branches;
mod debug_frames;
mod general;
mod generated;
mod hot;
mod loaded;
mod outer;
mod own_stack;
mod python;
mod readable;
mod rule_cache;
mod rules;

use core::num::NonZeroU32;
use core::sync::atomic::{AtomicU64, AtomicUsize};

use memline_layout::{BlindSpot, FIRST_NODE, MAX_STACK_DEPTH, NodeId};
use memline_unwind::predictor::{Prediction, Start};
use memline_unwind::{Frame, Fresh, Origin, Read, StackEnd, Walker, extend_fingerprint};

use self::branches::Branches;
pub use self::general::caller_of;
pub use self::generated::{hand_over_perf_map, note_protection};
use self::hot::HotStacks;
pub use self::loaded::{file_of, find_or_add, forget_loaded, identity, log_loaded, module_of, notice_loads};
pub use self::own_stack::OwnStacks;
pub use self::python::RunningCall;
pub use self::python::interpreter::{
    forget as forget_interpreter, is_in_interpreter, notice as notice_interpreter,
};
use self::python::{FrameCache, PythonStacks, interpreter};
use self::readable::ReadablePages;
pub use self::readable::forget_pages;
use self::rule_cache::{Resolver, RuleCache};
use super::Resources;
use super::live::{Log, RowId};
use super::memory::Memory;
use crate::elf;
use crate::os::arch::Caller;
use crate::os::once::OnceRef;
use crate::os::pages::Zeroable;

/// What the unwinders of a process share.
pub struct SharedStacks {
    rules: RuleCache,
    python_frames: OnceRef<FrameCache>,
    resources: Resources,
    own_stacks: &'static OwnStacks,
    next_node: AtomicU64,
    /// What predictors may still take.
    predictor_budget_bytes: AtomicUsize,
}

impl SharedStacks {
    /// The state of a process that has unwound nothing.
    pub fn new(resources: Resources, own_stacks: &'static OwnStacks) -> Option<Self> {
        let (next_node, predictor_budget_bytes) = (u64::from(FIRST_NODE).into(), hot::BUDGET_BYTES.into());
        Some(Self {
            rules: RuleCache::new(resources.memory)?,
            python_frames: OnceRef::new(),
            resources,
            own_stacks,
            next_node,
            predictor_budget_bytes,
        })
    }
}

// SAFETY: the type says that all zero bytes make a valid value.
unsafe impl Zeroable for Frame {}
// SAFETY: the type says that all zero bytes make a valid value.
unsafe impl Zeroable for Fresh {}
// SAFETY: the type says that all zero bytes make a valid value.
unsafe impl Zeroable for Read {}

/// A thread's walker starts with room for this many frames, and is replaced by a larger one when a stack needs that.
const FIRST_DEPTH: usize = 32;

fn new_walker(memory: &Memory, depth: usize) -> Option<Walker<'static>> {
    Some(Walker::new(memory.kept_slice(depth)?, memory.kept_slice(depth)?, memory.kept_slice(depth)?))
}

/// One thread state's unwinder.
#[repr(C)]
pub struct Unwinder {
    /// [`epoch`] when what is remembered here was last known to hold.
    epoch: u64,
    hot: HotStacks,
    shared: &'static SharedStacks,
    walker: Walker<'static>,
    branches: Branches,
    python: PythonStacks,
    /// Whether the last capture took the [`general`] unwinder.
    was_general: bool,
    readable: ReadablePages,
}

/// What a hot stack is remembered as.
#[derive(Clone, Copy)]
pub enum HotStack {
    /// The row of its site.
    Row(RowId),
    /// A stack whose site depends on Python's frames too.
    InPython(InPython),
}

/// A native stack of the call in progress that may have Python's frames, and whose thread may read them.
#[derive(Clone, Copy)]
pub struct InPython {
    fingerprint: u64,
}

/// A number that changes whenever code is unloaded, or a page of a stack may have been unmapped.
#[inline(always)]
fn epoch() -> u64 {
    elf::unload_count().wrapping_add(readable::revocation_count())
}

#[inline(always)]
fn start(caller: Caller, context: u64) -> Start {
    Start { registers: caller.registers(), pc: caller.return_address(), context }
}

impl Unwinder {
    /// An unwinder that has seen nothing.
    pub fn new(shared: &'static SharedStacks) -> Option<Self> {
        // The first capture finds the epoch changed, and so makes sure of the shared rules.
        let epoch = epoch().wrapping_sub(1);
        let (walker, readable) = (new_walker(shared.resources.memory, FIRST_DEPTH)?, ReadablePages::new());
        Some(Self {
            epoch,
            hot: HotStacks::default(),
            shared,
            walker,
            branches: Branches::default(),
            python: PythonStacks::default(),
            was_general: false,
            readable,
        })
    }

    /// Forgets every stack and page, as when the state passes to another thread.
    pub fn forget_stacks(&mut self) {
        self.walker.forget();
        self.readable.forget();
        self.hot.forget();
    }

    /// What the stack of `caller` was [remembered](Unwinder::remember) as in this `context`, if it was.
    #[inline(always)]
    pub fn predict(&self, caller: Caller, context: u64) -> Option<HotStack> {
        (self.epoch == epoch()).then_some(())?;
        // SAFETY: the call is in progress, and the epoch says that nothing has been unloaded or revoked.
        match unsafe { self.hot.predict(start(caller, context), &self.readable) }? {
            Prediction::Narrow(row) => RowId::new(row.get()).map(HotStack::Row),
            Prediction::Wide(fingerprint) => Some(HotStack::InPython(InPython { fingerprint })),
        }
    }

    /// Captures the stack from `caller` outward and returns its fingerprint.
    #[inline(always)]
    pub fn capture(&mut self, caller: Caller) -> u64 {
        if self.epoch != epoch() {
            self.begin_epoch();
        }
        loop {
            let Self { walker, readable, shared, .. } = self;
            readable.begin(caller.sp());
            let resolver = &mut Resolver::new(shared);
            // SAFETY: the walker has forgotten each capture whose pages were revoked, or could be without notice.
            let captured =
                unsafe { walker.capture(caller.registers(), caller.return_address(), resolver, readable) };
            if readable.has_strayed() {
                walker.forget();
            }
            self.was_general = captured.is_err();
            let fingerprint = captured.unwrap_or_else(|_| general::capture(shared, walker, readable, caller));
            if walker.end() != StackEnd::TooDeep || !self.deepen() {
                return fingerprint;
            }
        }
    }

    /// The stack that was captured last, which has this `fingerprint`, if it may have Python's frames.
    ///
    /// A thread's state in the interpreter is only trusted while the interpreter may be on its stack. A signal may have
    /// interrupted a change of the frames.
    #[inline(always)]
    pub fn in_python(&self, fingerprint: u64) -> Option<InPython> {
        let interpreter = interpreter::current()?;
        let addresses = || self.walker.frames().rev().map(|(pc, _)| Origin::split(pc).1);
        let is_inside = addresses().any(|pc| interpreter.range.contains(pc));
        if is_inside && !interpreter.has_run() {
            self.shared
                .resources
                .registry
                .with(|tables| interpreter.note_run().map(|note| tables.append(&note)));
        }
        let is_interrupted = self.was_general && addresses().any(|pc| pc == general::signal_stand_in());
        let may_be_inside = is_inside || self.walker.end() != StackEnd::Complete;
        (may_be_inside && !is_interrupted && interpreter.reader().is_some())
            .then_some(InPython { fingerprint })
    }

    /// Captures the Python stack that goes with `native`. Returns the fingerprint of both, and whether there is such a stack.
    /// `is_object` says that the call in progress is one of the interpreter's for an object.
    #[inline(always)]
    pub fn capture_python(&mut self, native: InPython, is_object: bool) -> (u64, bool) {
        // SAFETY: `native` shows that there is no signal, and only a thread that may run Python code asks for objects.
        let python = unsafe { self.python.capture(self.shared, is_object) };
        (
            python.map_or(native.fingerprint, |python| extend_fingerprint(native.fingerprint, python)),
            python.is_some(),
        )
    }

    /// The frames of the Python stack that was captured last, innermost first.
    ///
    /// # Safety
    /// [`Unwinder::capture_python`] must have found that stack during the hooked call that is in progress, and the frames must not
    /// outlive that call.
    pub unsafe fn python_calls(&self) -> impl Iterator<Item = RunningCall> {
        // SAFETY: passed on to the caller.
        unsafe { self.python.running_calls() }
    }

    /// Gives the walker room for more frames, and returns whether it could.
    #[cold]
    fn deepen(&mut self) -> bool {
        let (Resources { file, memory, .. }, depth) = (self.shared.resources, self.walker.capacity());
        if depth == MAX_STACK_DEPTH {
            return false;
        }
        let deeper = new_walker(memory, MAX_STACK_DEPTH.min(depth * 4));
        deeper.map(|deeper| self.walker = deeper).ok_or_else(|| file.mark(BlindSpot::OutOfMemory)).is_ok()
    }

    /// Has the stack of `caller`, which was captured last, [predicted](Unwinder::predict) as `stack` in this `context`.
    #[inline(always)]
    pub fn remember(&mut self, caller: Caller, context: u64, stack: HotStack) {
        if self.hot.wants_more() {
            self.learn(start(caller, context), stack);
        }
    }

    #[inline(never)]
    fn learn(&mut self, start: Start, stack: HotStack) {
        let prediction = match stack {
            HotStack::Row(row) => NonZeroU32::new(row.get()).map(Prediction::Narrow),
            HotStack::InPython(native) => Some(Prediction::Wide(native.fingerprint)),
        };
        let (walker, readable, Some(prediction)) = (&self.walker, &mut self.readable, prediction) else {
            return;
        };
        let resolver = &mut Resolver::new(self.shared);
        self.hot.remember(self.shared, start, walker.frames().len(), prediction, |visit| {
            walker.dependencies(resolver, readable, visit)
        });
    }

    /// Each frame of the stack that was captured last, innermost first, up to any that a frame pointer has led to: its return
    /// address, and the fingerprint of the stack from its outer end to that frame.
    pub fn frames(&self) -> impl Iterator<Item = (u64, u64)> {
        let frames = self.walker.frames().map(|(pc, fingerprint)| (Origin::split(pc), fingerprint));
        let is_guess = |origin| matches!(origin, Origin::FramePointer { .. });
        let certain = frames.rev().take_while(move |&((origin, _), _)| !is_guess(origin));
        certain.map(|((_, pc), fingerprint)| (pc, fingerprint))
    }

    /// Starts bringing into the cache what logging the stack that was captured last would need.
    #[inline(always)]
    pub fn prefetch_nodes(&self) {
        self.branches.prefetch(&self.walker);
    }

    /// Logs the stack that was captured last, and returns its innermost node. Other threads only matter if the process `is_shared`.
    pub fn log_captured(&mut self, log: &mut Log, is_shared: bool) -> Result<NodeId, BlindSpot> {
        let (frames, mut resolver) = (self.walker.frames(), Resolver::new(self.shared));
        self.branches.log(frames, self.walker.end(), |pc| resolver.frame(pc), self.shared, log, is_shared)
    }

    /// Logs the Python stack that was captured last, and returns its innermost node.
    pub fn log_captured_python(&mut self, log: &mut Log, is_shared: bool) -> Result<NodeId, BlindSpot> {
        self.python.log_captured(self.shared, log, is_shared)
    }

    #[cold]
    #[inline(never)]
    fn begin_epoch(&mut self) {
        let (now, SharedStacks { rules, resources, own_stacks, .. }) = (epoch(), self.shared);
        let notice = || {
            interpreter::notice_unloads();
            resources.registry.with_signals(|tables| rules.notice_unloads(tables))
        };
        match rules.is_current().then_some(()).map_or_else(|| own_stacks.run(notice), Ok) {
            Ok(()) => self.epoch = now,
            Err(cause) => resources.file.mark(cause),
        }
        self.forget_stacks();
    }
}
