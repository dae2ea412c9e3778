//! Assertions on memory, for tests that run in parallel under `cargo test` or nextest.
//!
//! ```
//! let mut numbers = Vec::with_capacity(100);
//! memline_assert::no_allocations(|| numbers.extend(0..100));
//! memline_assert::no_leaks(|| drop(numbers.clone()));
//! memline_assert::peak_at_most(400, || numbers.clone().len());
//! memline_assert::stack_at_most(64 << 10, || numbers.sort_unstable());
//! ```
//!
//! Each counts the calling thread, in Rust and in any C or C++ that it calls. [`Limit`] has the other choices. A
//! failure panics with the offending call stacks, and so does an assertion that could not measure.
//!
//! Use the crate as a dev-dependency. It links the tests with memline's library, which sees `malloc`. A global
//! allocator that does not call `malloc` cannot be measured.

mod library;

use std::fmt;
use std::hint::black_box;
use std::sync::LazyLock;

pub use self::library::Verdict;
use self::library::{Assertion, RawLimit};

/// What a [`Limit`] bounds. Only blocks that were allocated inside the assertion count, and any thread may free them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// Blocks allocated. A `realloc` is one.
    Allocations = 0,
    /// The bytes of all blocks allocated.
    AllocatedBytes = 1,
    /// The most bytes that were live at once.
    PeakBytes = 2,
    /// The bytes that are live at the end, with any that the code returns.
    LeakedBytes = 3,
    /// How far the code went down the calling thread's stack.
    StackBytes = 4,
    /// The bytes of heap that are live at the end, and that no pointer leads to. Other threads are held still to find out.
    LostBytes = 5,
    /// How far the whole process's live bytes rose from the start to the end. Frees of earlier blocks count too.
    GrowthBytes = 6,
}

/// A kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// The malloc family, and so Rust's default allocator.
    Heap = 0,
    /// What the program maps itself, in whole pages.
    Mapped = 1,
    /// Owned by an accelerator.
    Device = 2,
    /// Host memory from an accelerator's API.
    Pinned = 3,
    /// Shared between the host and an accelerator.
    Managed = 4,
    /// The program's own memory, registered with an accelerator.
    Registered = 5,
    /// Device, pinned, managed and registered memory together.
    Gpu = 6,
    /// Blocks that C or C++ code reports from an allocator of its own.
    Arena = 7,
    /// Blocks that PyTorch's or JAX's cache hands out on a device.
    Tensor = 8,
}

/// The most that some code may use.
///
/// ```
/// use memline_assert::{Limit, Metric};
///
/// let limit = Limit::at_most(Metric::PeakBytes, 1 << 20).all_threads();
/// limit.assert(|| std::thread::spawn(|| vec![0_u8; 1000].len()).join().unwrap());
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Limit {
    metric: Metric,
    kind: Kind,
    all_threads: bool,
    most: u64,
}

/// What came of running some code under a limit. It displays as a message with the offending call stacks.
#[derive(Clone, Debug)]
#[must_use]
pub struct Measured {
    verdict: Verdict,
    figure: u64,
    /// It is only kept for a failure, so that an assertion around this one sees no allocation.
    message: Option<String>,
}

impl Measured {
    /// Whether the code kept to the limit.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// What was measured. If the verdict is [`Verdict::CouldNotTell`], it is only a lower bound.
    pub fn figure(&self) -> u64 {
        self.figure
    }
}

impl fmt::Display for Measured {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.message {
            Some(message) => out.write_str(message),
            None => write!(out, "{} is within the limit", self.figure),
        }
    }
}

impl Limit {
    fn raw(self) -> RawLimit {
        let Self { metric, kind, all_threads, most } = self;
        RawLimit { metric: metric as _, kind: kind as _, all_threads: all_threads.into(), most }
    }

    /// A limit on the calling thread's heap or stack.
    pub const fn at_most(metric: Metric, most: u64) -> Self {
        Self { metric, kind: Kind::Heap, all_threads: false, most }
    }

    /// The same limit on what the whole process allocates. Under `cargo test` that includes the other tests.
    pub const fn all_threads(self) -> Self {
        Self { all_threads: true, ..self }
    }

    /// The same limit on another kind of memory.
    pub const fn of_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// Runs `code`, and returns its result with what was measured.
    pub fn measure<T>(self, code: impl FnOnce() -> T) -> (T, Measured) {
        let is_blind = self.kind == Kind::Heap && self.metric != Metric::StackBytes && !*ALLOCATOR_IS_SEEN;
        let (result, mut measured) = self.run(code);
        if is_blind && measured.verdict == Verdict::Within {
            measured.verdict = Verdict::CouldNotTell;
            measured.message = Some("could not tell: the global allocator does not call malloc".into());
        }
        (result, measured)
    }

    /// Runs `code`, and returns its result.
    ///
    /// # Panics
    /// If it goes over the limit, or that could not be measured.
    #[track_caller]
    pub fn assert<T>(self, code: impl FnOnce() -> T) -> T {
        let (result, measured) = self.measure(code);
        assert!(measured.verdict == Verdict::Within, "memline: {measured}");
        result
    }

    fn run<T>(self, code: impl FnOnce() -> T) -> (T, Measured) {
        /// Gives the code a frame of its own, below the point that stack use counts from.
        #[inline(never)]
        fn call<T>(code: impl FnOnce() -> T) -> T {
            black_box(code())
        }
        let assertion = Assertion::begin(self.raw());
        let result = call(code);
        let verdict = assertion.end();
        let message = (verdict != Verdict::Within).then(|| assertion.message());
        (result, Measured { verdict, figure: assertion.figure(), message })
    }
}

/// This is first asked before any assertion on the heap has begun, so none counts the block. Its size is a rare one: a stale
/// pointer to the block would keep the next one at that address from being lost.
static ALLOCATOR_IS_SEEN: LazyLock<bool> = LazyLock::new(|| {
    Limit::at_most(Metric::Allocations, u64::MAX)
        .run(|| drop(black_box(Vec::<u8>::with_capacity(1031))))
        .1
        .figure
        != 0
});

/// Runs `code`, and panics if the calling thread allocates from the heap in it.
#[track_caller]
pub fn no_allocations<T>(code: impl FnOnce() -> T) -> T {
    Limit::at_most(Metric::Allocations, 0).assert(code)
}

/// Runs `code`, and panics if anything that the calling thread allocates in it is live at its end.
#[track_caller]
pub fn no_leaks<T>(code: impl FnOnce() -> T) -> T {
    Limit::at_most(Metric::LeakedBytes, 0).assert(code)
}

/// Runs `code`, and panics if no pointer leads to some block that the calling thread has allocated in it. Unlike
/// [`no_leaks`], this allows caches, and what the code returns.
#[track_caller]
pub fn loses_nothing<T>(code: impl FnOnce() -> T) -> T {
    Limit::at_most(Metric::LostBytes, 0).assert(code)
}

/// Runs `code`, and panics if more than `bytes` of what the calling thread allocates in it are ever live at once.
#[track_caller]
pub fn peak_at_most<T>(bytes: u64, code: impl FnOnce() -> T) -> T {
    Limit::at_most(Metric::PeakBytes, bytes).assert(code)
}

/// Runs `code`, and panics if it uses more than `bytes` of the calling thread's stack.
#[track_caller]
pub fn stack_at_most<T>(bytes: u64, code: impl FnOnce() -> T) -> T {
    Limit::at_most(Metric::StackBytes, bytes).assert(code)
}
