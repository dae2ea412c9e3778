//! What an analysis says about files, functions and paths.

use std::path::PathBuf;

use crate::{FileId, FunctionId};

/// One of the files analysed.
#[derive(Clone, Debug)]
pub struct File {
    /// Its path, as it was given.
    pub path: PathBuf,
    /// Whether only its exported functions have names. The others are called `FILE+0xADDRESS`.
    pub lacks_names: bool,
}

/// One function, with the cold part that the compiler split off it.
#[derive(Clone, Debug)]
pub struct Function {
    /// Its demangled name. A clone keeps its suffix, such as `.part.0`.
    pub name: String,
    /// Its index in [`StackAnalysis::functions`](crate::StackAnalysis::functions).
    pub id: FunctionId,
    /// Its file's index in [`StackAnalysis::files`](crate::StackAnalysis::files).
    pub file: FileId,
    /// Its entry, as an address of the file.
    pub address: u64,
    /// Its frame, with the return address and pushed arguments, and without the red zone, as `-fstack-usage` counts.
    pub frame_bytes: u64,
    /// The frame may be larger than `frame_bytes`, and no assumption says by how much.
    pub is_dynamic: bool,
    /// Whether call-frame information covers it. If not, the figures come from the instructions alone.
    pub has_unwind_info: bool,
    /// The most stack that a call of this function uses, with its callees and the red zone.
    pub worst_case_bytes: u64,
    /// Why `worst_case_bytes` is only a lower bound. Empty if it is an upper bound.
    pub unknown: Vec<Unknown>,
}

/// A reason why a worst case is only a lower bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unknown {
    /// Functions call each other to a depth that is not known.
    Recursion,
    /// A call or a jump goes through a pointer.
    Indirect,
    /// A frame grows at run time, or its code cannot be decoded.
    Dynamic,
    /// A callee is in none of the files.
    External,
}

impl Unknown {
    /// Every kind, in the order of reports.
    pub const ALL: [Self; 4] = [Self::Recursion, Self::Indirect, Self::Dynamic, Self::External];

    /// The word for it in JSON, which is also its table in an assume file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Recursion => "recursion",
            Self::Indirect => "indirect",
            Self::Dynamic => "dynamic",
            Self::External => "external",
        }
    }
}

/// One function on a worst-case path.
#[derive(Clone, Debug)]
pub struct Step<'a> {
    /// The function's demangled name.
    pub name: &'a str,
    /// The function's figures. There are none for an outside function, whose size is assumed.
    pub function: Option<&'a Function>,
    /// Its share of the path. The shares add up to the worst case.
    pub bytes: u64,
    /// What its share consists of.
    pub share: Share,
}

/// What a [`Step`] keeps on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// Its frame, as far as that is in place at the call.
    Frame,
    /// Its frame and the red zone below it, at the end of the path.
    FrameAndRedZone,
    /// Nothing: it jumps to the next function.
    TailCall,
    /// All rounds but the last of a recursion whose depth is assumed.
    Recursion,
    /// A size that was assumed.
    Assumed,
}

/// The answer of a gate, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Every figure is known and within the limit.
    Within,
    /// No figure is over the limit, but some are only lower bounds.
    Unknown,
    /// A figure is over the limit.
    Over,
}

/// Functions held to a limit.
#[derive(Clone, Debug)]
pub struct LimitCheck<'a> {
    /// The limit. A figure equal to it passes.
    pub limit_bytes: u64,
    /// How many functions were held to the limit.
    pub checked: usize,
    /// The functions above the limit, the largest first.
    pub over: Vec<&'a Function>,
    /// The functions that are within the limit by a figure that is only a lower bound, the largest first.
    pub unknown: Vec<&'a Function>,
}

impl<'a> LimitCheck<'a> {
    /// `figure` gives a function's bytes, and whether they are only a lower bound.
    pub(crate) fn new(
        limit_bytes: u64,
        mut functions: Vec<&'a Function>,
        figure: impl Fn(&Function) -> (u64, bool),
    ) -> Self {
        functions.sort_by_key(|function| std::cmp::Reverse(figure(function).0));
        let checked = functions.len();
        let mut unknown =
            functions.split_off(functions.partition_point(|function| figure(function).0 > limit_bytes));
        unknown.retain(|function| figure(function).1);
        Self { limit_bytes, checked, over: functions, unknown }
    }

    /// Being over outranks being unknown, because no assumption can cure it.
    pub fn verdict(&self) -> Verdict {
        match (self.over.is_empty(), self.unknown.is_empty()) {
            (false, _) => Verdict::Over,
            (true, false) => Verdict::Unknown,
            (true, true) => Verdict::Within,
        }
    }
}
