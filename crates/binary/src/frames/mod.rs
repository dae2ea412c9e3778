//! Stack use from machine code: each function's frame, and the deepest chain of calls below it.
//!
//! A file's code is cut into pieces by its unwind table and symbols. Each function is then walked path
//! by path, which gives its frame and what it holds at each call. The functions of all files are linked
//! into one graph, assumptions fill its holes, and the longest paths are the worst cases.
//!
//! `code` does the walking. `x86_64` and `aarch64` tell it what each instruction does, on any host.
//!
//! Where the code leaves a doubt, a figure either errs upward or is marked as a lower bound.

mod aarch64;
mod address_set;
mod admission;
mod analysis;
mod assumptions;
mod body;
pub(crate) mod calls;
mod code;
mod convention;
mod error;
mod findings;
mod graph;
mod image;
mod longest;
mod module;
mod names;
mod pieces;
mod recursion;
mod report;
mod unwind_table;
mod x86_64;

pub use analysis::Analysis;
pub use assumptions::Assumptions;
pub use error::{FileProblem, FramesError};
pub use findings::{File, Function, Gate, Share, Step, Unknown, Verdict};
pub use names::Pattern;
pub use report::Report;
