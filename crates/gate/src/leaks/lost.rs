//! Applies suppressions to the blocks that no pointer leads to, which is what `heap.lost` limits.
//!
//! A pattern that covers a directly lost block also covers what hangs from it, as in LeakSanitizer and Valgrind. A built-in
//! rule covers only a runtime's own block, and only if what that hangs from is a runtime's too.

use memline_analysis::{CallTree, Census, Kind, LostBlocks, Process, StackId};
use memline_runtimes::builtin_suppressions::Extent;
use rustc_hash::FxHashMap;

use super::patterns::{Matches, Pattern};
use super::tally::{Label, Tally};
use super::{BuiltinRules, Suppressed};

/// Where the programs' own suppressions match, by their text.
pub(super) struct ProgramsMatches(FxHashMap<String, Matches>);

impl ProgramsMatches {
    pub(super) fn new(processes: &[Process], stacks: &CallTree) -> Self {
        let mut by_text = FxHashMap::default();
        for text in processes.iter().map(Process::default_suppressions).filter(|text| !text.is_empty()) {
            by_text.entry(text.to_owned()).or_insert_with(|| Matches::new(Pattern::of_program(text), stacks));
        }
        Self(by_text)
    }

    pub(super) fn of(&self, process: &Process) -> Option<&Matches> {
        self.0.get(process.default_suppressions())
    }
}

/// The stack of the blocks, and that of the directly lost ones which they hang from.
pub(super) fn stacks_of(lost: &LostBlocks) -> impl Iterator<Item = StackId> + use<> {
    [Some(lost.stack), lost.held_by].into_iter().flatten()
}

/// Marks the lost blocks that a `builtin` rule covers, or a pattern of the `users` or of the `programs`.
pub(super) fn mark(
    processes: &mut [Process],
    stacks: &CallTree,
    builtin: Option<&BuiltinRules>,
    users: Option<&Matches>,
    programs: &ProgramsMatches,
) -> Vec<Suppressed> {
    let mut tally = Tally::default();
    for (number, process) in processes.iter_mut().enumerate() {
        let own = builtin.map(|builtin| own_blocks(builtin, number, process)).unwrap_or_default();
        let matches = [users, programs.of(process)];
        for lost in &mut process.lost {
            let is_all_own = stacks_of(lost).all(|stack| own.contains_key(&stack));
            let by_rule = own.get(&lost.stack).filter(|_| is_all_own).map(|what| Label::builtin(what));
            let by_pattern = || {
                let mut each = matches.into_iter().flatten();
                each.find_map(|matches| stacks_of(lost).find_map(|stack| matches.certain(stack, stacks)))
            };
            if let Some(label) = by_rule.or_else(|| by_pattern().map(Label::of)) {
                lost.is_suppressed = true;
                tally.add(label, Kind::Heap, lost.bytes, lost.blocks);
            }
        }
    }
    tally.finish()
}

/// The stacks whose lost blocks are a runtime's or a library's own in the process with this `number`, and what they are.
fn own_blocks(builtin: &BuiltinRules, number: usize, process: &Process) -> FxHashMap<StackId, &'static str> {
    let mut sums = FxHashMap::<_, (u64, u64)>::default();
    for lost in &process.lost {
        let sum = sums.entry(lost.stack).or_default();
        *sum = (sum.0.saturating_add(lost.bytes), sum.1.saturating_add(lost.blocks));
    }
    let what = |stack, (bytes, blocks)| {
        let rule = builtin.runtimes.named_rule_for(stack);
        let rule = rule.filter(|rule| covers(rule.extent, bytes, blocks, process.census));
        rule.map(|rule| rule.what).or_else(|| Some(builtin.libraries.keeper_of(number, stack)?.what()))
    };
    sums.into_iter().filter_map(|(stack, sum)| Some((stack, what(stack, sum)?))).collect()
}

/// Whether a rule of this `extent` covers a site that has lost so many `bytes` and `blocks`.
fn covers(extent: Extent, bytes: u64, blocks: u64, census: Option<Census>) -> bool {
    match extent {
        Extent::All => true,
        Extent::Blocks(most) => blocks <= most,
        Extent::Bytes(most) => bytes <= most,
        Extent::ThreadTable => census.is_none_or(|census| census.unjoined_threads == 0),
        // While these are in use, the runtime points to them.
        Extent::PerThread | Extent::Environment | Extent::StandardBuffers => false,
    }
}
