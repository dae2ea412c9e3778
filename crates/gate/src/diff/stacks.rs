//! Matches whole call stacks across builds, by the names of their functions.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use memline_analysis::{CallTree, IdVec, Kind, StackId, Totals};
use rustc_hash::FxHashMap;

use crate::Subject;
use crate::snapshot::lasting_name;

/// For each stack, a hash of its functions' names. The runtimes' frames and direct recursion are left out.
pub(crate) struct Paths(IdVec<StackId, u64>);

impl Paths {
    pub(crate) fn new(stacks: &CallTree) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let names = |code| -> Vec<_> {
            let frames = stacks.frames_at(code).filter(|frame| !frame.is_runtime());
            frames.map(|frame| hasher.hash_one(lasting_name(&frame))).collect()
        };
        let by_code = stacks.map_frames(names);
        // The low half of a hash is that of the innermost name, by which a repeat is known.
        let push = |path: u64, &name: &u64| match path as u32 == name as u32 {
            true => path,
            false => {
                (path.rotate_left(29) ^ name).wrapping_mul(0x9e37_79b9_7f4a_7c15) & !u64::from(u32::MAX)
                    | u64::from(name as u32)
            }
        };
        Self(stacks.fold(0, |outer, code| by_code[code].iter().rev().fold(outer, push)))
    }

    pub(crate) fn of(&self, stack: StackId) -> u64 {
        self.0[stack]
    }
}

/// The sites of two profiles that have the same kind and the same functions in their stacks.
#[derive(Clone, Copy, Debug)]
pub struct MatchedStack {
    /// The kind of memory.
    pub kind: Kind,
    /// One of their stacks in the old profile, and their sum there. Its live bytes are less suppressions.
    pub old: Option<(StackId, Totals)>,
    /// The same in the new profile.
    pub new: Option<(StackId, Totals)>,
}

/// Every call stack of either profile, changed or not.
pub fn matched_stacks(old: &Subject, new: &Subject) -> Vec<MatchedStack> {
    let (mut matched, mut numbers) = (Vec::new(), FxHashMap::default());
    for (subject, is_old) in [(old, true), (new, false)] {
        for site in subject.analysis.processes.iter().flat_map(|process| &process.sites) {
            let number = *numbers.entry((site.kind, subject.paths().of(site.stack))).or_insert_with(|| {
                matched.push(MatchedStack { kind: site.kind, old: None, new: None });
                matched.len() - 1
            });
            let side = if is_old { &mut matched[number].old } else { &mut matched[number].new };
            side.get_or_insert((site.stack, Totals::default())).1 += site.totals;
        }
    }
    matched
}
