//! Stack use from machine code: each function's frame, and the deepest chain of calls below it.
//!
//! A file's code is cut into pieces by its call-frame information (CFI) and symbols. Each function is then walked path
//! by path, which gives its frame and what it holds at each call. The functions of all files are linked
//! into one graph, assumptions fill its holes, and the longest paths are the worst cases.
//!
//! `code` does the walking. `x86_64` and `aarch64` tell it what each instruction does, on any host.
//! [`Calls`] uses the same decoders to tell where one function's calls and tail calls lead.
//!
//! Where the code leaves a doubt, a figure either errs upward or is marked as a lower bound.

#![forbid(unsafe_code)]

mod aarch64;
mod address_set;
mod analysis;
mod assumptions;
mod body;
mod calls;
mod cfi;
mod code;
mod convention;
mod error;
mod findings;
mod graph;
mod ids;
mod image;
mod longest;
mod module;
mod names;
mod open;
mod pieces;
mod recursion;
mod report;
mod x86_64;

pub use analysis::StackAnalysis;
pub use assumptions::Assumptions;
pub use calls::{Callee, Calls, DynamicSymbols, Exits, Jump};
pub use error::{FileProblem, FramesError};
pub use findings::{File, Function, LimitCheck, Share, Step, Unknown, Verdict};
pub use ids::{FileId, FunctionId};
pub use names::Pattern;
pub use report::Report;
