//! Compares the stack frames of two builds of an ELF file.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memline_frames::StackAnalysis;

use super::Change;

/// What compilers put after a dot in the name of a function's clone. The numbers that follow differ between builds.
const CLONE_WORDS: [&str; 7] = ["part", "isra", "constprop", "lto_priv", "llvm", "cold", "localalias"];

/// A function whose frame changed.
#[derive(Clone, Debug)]
pub struct FrameChange {
    /// Its name. Clones and functions of the same name count as one, with the largest frame.
    pub function: String,
    /// Its frame before, if it was there.
    pub old_bytes: Option<u64>,
    /// Its frame after, if it is there.
    pub new_bytes: Option<u64>,
    /// Whether its frame grew at run time, before and after.
    pub is_dynamic: [bool; 2],
}

impl FrameChange {
    /// What became of it. A frame that became dynamic grew.
    pub fn change(&self) -> Change {
        match (Change::between(self.old_bytes, self.new_bytes), self.is_dynamic) {
            (Change::Shrank, [false, true]) => Change::Grew,
            (change, _) => change,
        }
    }
}

/// What changed between two ELF files.
pub struct FrameDiff {
    /// What came and grew, the most first; then what shrank and went.
    pub functions: Vec<FrameChange>,
    /// How many lesser changes are left out.
    pub omitted_functions: usize,
    /// The largest frame before and after, named or not.
    pub largest_bytes: [u64; 2],
    /// How many functions have no name to be matched by, before and after.
    pub nameless: [usize; 2],
}

impl FrameDiff {
    /// Compares the files, and keeps the `top` largest changes.
    pub fn new(old: &StackAnalysis, new: &StackAnalysis, top: usize) -> Self {
        let mut frames = BTreeMap::<_, [Option<(u64, bool)>; 2]>::new();
        let mut nameless = [0; 2];
        for (side, analysis) in [old, new].into_iter().enumerate() {
            for function in analysis.functions().iter() {
                if function.name.ends_with(&format!("+{:#x}", function.address)) {
                    nameless[side] += 1;
                    continue;
                }
                let (bytes, is_dynamic) =
                    frames.entry(original(&function.name)).or_default()[side].get_or_insert_default();
                (*bytes, *is_dynamic) =
                    (function.frame_bytes.max(*bytes), function.is_dynamic || *is_dynamic);
            }
        }
        let changed =
            frames.into_iter().filter(|(_, [old, new])| old != new).map(|(name, sides)| FrameChange {
                function: name.to_owned(),
                old_bytes: sides[0].map(|(bytes, _)| bytes),
                new_bytes: sides[1].map(|(bytes, _)| bytes),
                is_dynamic: sides.map(|side| side.is_some_and(|(_, is_dynamic)| is_dynamic)),
            });
        let mut functions: Vec<_> = changed.collect();
        functions.sort_by_key(|function| {
            let is_unbounded = function.is_dynamic == [false, true];
            Reverse((is_unbounded, function.old_bytes.unwrap_or(0).abs_diff(function.new_bytes.unwrap_or(0))))
        });
        let omitted_functions = functions.split_off(top.min(functions.len())).len();
        functions.sort_by_key(|function| matches!(function.change(), Change::Shrank | Change::Went));
        let largest = |analysis: &StackAnalysis| {
            analysis.functions().iter().map(|function| function.frame_bytes).max().unwrap_or(0)
        };
        Self { functions, omitted_functions, largest_bytes: [old, new].map(largest), nameless }
    }
}

/// `name` without the suffixes of a clone.
fn original(name: &str) -> &str {
    let is_suffix = |&(dot, _): &(usize, &str)| {
        name[dot + 1..].split('.').next().is_some_and(|word| CLONE_WORDS.contains(&word))
    };
    name.match_indices('.').find(is_suffix).map_or(name, |(dot, _)| &name[..dot])
}
