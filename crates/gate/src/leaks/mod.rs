//! Decides which of the blocks that were left at exit, or lost, are leaks.

mod excess;
mod left;
mod libraries;
mod lost;
mod patterns;
mod runtimes;
mod tally;

use std::ops::Range;

use memline_analysis::{Analysis, CallTree, Kind, LostBlocks, Presence, Process, Site};
use memline_input::{Document, Mistake};

use self::libraries::LibraryRules;
use self::lost::ProgramsMatches;
use self::patterns::{Matches, Pattern};
use self::runtimes::RuntimeRules;

/// What is no leak, though it is left at exit.
#[derive(Clone, Default)]
pub struct Suppressions {
    /// Whether what the runtimes keep counts as leaked too.
    pub(crate) without_builtin: bool,
    patterns: Vec<Pattern>,
}

/// What one suppression kept from counting, over all processes.
#[derive(Clone, Debug)]
pub struct Suppressed {
    /// The user's pattern, or what a runtime keeps.
    pub rule: String,
    /// The pattern's `FILE:LINE`, or the program's function that gave it. A built-in rule has none.
    pub origin: Option<String>,
    /// The kind of memory.
    pub kind: Kind,
    /// The bytes that it suppressed.
    pub bytes: u64,
    /// The blocks that it suppressed.
    pub blocks: u64,
}

/// What became of the suppressions in one profile.
pub(crate) struct AppliedSuppressions {
    /// What each suppression covered of the blocks that were left, the largest first.
    pub(crate) suppressed: Vec<Suppressed>,
    /// What each suppression covered of the lost blocks, the largest first.
    pub(crate) suppressed_lost: Vec<Suppressed>,
    /// The `FILE:LINE` of the user's patterns that covered nothing.
    pub(crate) unused: Vec<String>,
    /// The `FILE:LINE` of the user's patterns that covered no lost block.
    pub(crate) unused_for_lost: Vec<String>,
    has_builtin: bool,
    matches: Matches,
    programs_matches: ProgramsMatches,
}

impl AppliedSuppressions {
    /// Why a suppression may cover what is left at `site`, though its stack does not prove that.
    pub(crate) fn possible_suppression(&self, site: &Site, stacks: &CallTree) -> Option<Presence> {
        let by_rule =
            || (self.has_builtin && runtimes::may_be_rusts(stacks, site)).then_some(Presence::MaybeInlined);
        Some(self.matches.presence(site.stack))
            .filter(|&presence| presence != Presence::Absent)
            .or_else(by_rule)
    }

    /// Why a pattern may cover blocks that `process` has `lost`, though neither their stack nor their holder's proves that.
    pub(crate) fn possible_lost_suppression(&self, process: &Process, lost: &LostBlocks) -> Option<Presence> {
        let matches = [Some(&self.matches), self.programs_matches.of(process)].into_iter().flatten();
        let presences =
            matches.flat_map(|matches| lost::stacks_of(lost).map(|stack| matches.presence(stack)));
        presences.max().filter(|&presence| presence != Presence::Absent)
    }
}

/// The built-in suppressions, for the stacks of one profile.
struct BuiltinRules<'a> {
    runtimes: RuntimeRules<'a>,
    libraries: LibraryRules<'a>,
}

impl<'a> BuiltinRules<'a> {
    fn new(stacks: &'a CallTree, processes: &[Process]) -> Self {
        Self { runtimes: RuntimeRules::new(stacks), libraries: LibraryRules::new(stacks, processes) }
    }
}

/// Marks the lost blocks that the built-in suppressions and the programs' own cover, for a report that has no budget.
pub fn suppress_lost(analysis: &mut Analysis) {
    let Analysis { processes, stacks, .. } = analysis;
    if processes.iter().any(|process| !process.lost.is_empty()) {
        let (builtin, programs) =
            (BuiltinRules::new(stacks, processes), ProgramsMatches::new(processes, stacks));
        lost::mark(processes, stacks, Some(&builtin), None, &programs);
    }
}

impl Suppressions {
    /// Adds the `leak:` lines of a LeakSanitizer suppression file.
    pub fn read(&mut self, file: &Document) -> Result<(), Mistake> {
        let mut start = 0;
        for whole in file.text().split_inclusive(['\n', '\r']) {
            let (line, span) = (whole.trim(), start..start + whole.trim_end().len());
            start += whole.len();
            match line {
                _ if line.is_empty() || line.starts_with('#') => {}
                _ if line.starts_with("leak:") => self.add(line, file, span)?,
                _ => {
                    return Err(
                        file.mistake(span, "expected `leak:PATTERN`, or a comment that starts with #")
                    );
                }
            }
        }
        Ok(())
    }

    /// Adds the pattern that `file` has in `span`, with or without its `leak:`.
    pub(crate) fn add(&mut self, text: &str, file: &Document, span: Range<usize>) -> Result<(), Mistake> {
        match text.strip_prefix("leak:").unwrap_or(text).trim() {
            "" => {
                return Err(
                    file.mistake(span, "expected part of the name of a function, source file or library")
                );
            }
            text if text.contains(" #") => {
                return Err(file.mistake(span, "a comment needs a line of its own"));
            }
            text => self.patterns.push(Pattern::new(text, file.file_and_line(span))),
        }
        Ok(())
    }

    /// Marks the lost blocks that are suppressed. Clears the live bytes of the processes' sites that are suppressed, and
    /// of images that ended in an exec.
    pub(crate) fn apply(&self, analysis: &mut Analysis) -> AppliedSuppressions {
        let Analysis { processes, stacks, .. } = analysis;
        let matches = Matches::new(self.patterns.clone(), stacks);
        let programs_matches = ProgramsMatches::new(processes, stacks);
        let mut builtin = (!self.without_builtin).then(|| BuiltinRules::new(stacks, processes));
        let suppressed_lost =
            lost::mark(processes, stacks, builtin.as_ref(), Some(&matches), &programs_matches);
        let suppressed = left::clear(processes, stacks, builtin.as_mut(), &matches);
        AppliedSuppressions {
            unused: self.unused(suppressed.iter().chain(&suppressed_lost)),
            unused_for_lost: self.unused(suppressed_lost.iter()),
            suppressed,
            suppressed_lost,
            has_builtin: !self.without_builtin,
            matches,
            programs_matches,
        }
    }

    /// The `FILE:LINE` of the patterns that are not among those which `suppressed` something.
    fn unused<'a>(&self, suppressed: impl Iterator<Item = &'a Suppressed> + Clone) -> Vec<String> {
        let is_unused = |pattern: &&Pattern| !suppressed.clone().any(|entry| entry.rule == pattern.text);
        self.patterns.iter().filter(is_unused).map(|pattern| pattern.origin.clone()).collect()
    }
}
