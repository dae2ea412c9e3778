//! Matches whole call stacks across builds, by the names of their functions.

use memline_analysis::{Kind, StackId, Totals};
use rustc_hash::FxHashMap;

use crate::Subject;

/// The sites of two profiles that have the same kind and the same functions in their stacks.
#[derive(Clone, Copy, Debug)]
pub struct MatchedStack {
    /// The kind of memory.
    pub kind: Kind,
    /// One of their stacks in the old profile, and their sum there. Its live bytes are less suppressions.
    pub old: Option<(StackId, Totals)>,
    /// One of their stacks in the new profile, and their sum there.
    pub new: Option<(StackId, Totals)>,
}

/// Every call stack of either profile, changed or not.
pub fn matched_stacks(old: &Subject, new: &Subject) -> Vec<MatchedStack> {
    let (mut matched, mut numbers) = (Vec::new(), FxHashMap::default());
    for (subject, is_old) in [(old, true), (new, false)] {
        for site in subject.analysis.processes.iter().flat_map(|process| &process.sites) {
            let number =
                *numbers.entry((site.kind, subject.stack_hashes().of(site.stack))).or_insert_with(|| {
                    matched.push(MatchedStack { kind: site.kind, old: None, new: None });
                    matched.len() - 1
                });
            let side = if is_old { &mut matched[number].old } else { &mut matched[number].new };
            side.get_or_insert((site.stack, Totals::default())).1 += site.totals;
        }
    }
    matched
}
