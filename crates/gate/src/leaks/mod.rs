//! Decides which of the blocks that were left at exit are leaks.

mod excess;
mod patterns;
mod runtimes;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use memline_analysis::{Analysis, Ending, Kind, Presence, Site};
use memline_input::{Document, Mistake};
use memline_runtimes::builtin_suppressions;

use self::excess::LiveSite;
use self::patterns::{Matches, Pattern};
use self::runtimes::BuiltinSuppressions;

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
    /// The pattern's `FILE:LINE`. A built-in rule has none.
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
    /// What each suppression covered, the largest first.
    pub(crate) suppressed: Vec<Suppressed>,
    /// The `FILE:LINE` of the user's patterns that matched nothing.
    pub(crate) unused: Vec<String>,
    matches: Matches,
}

impl AppliedSuppressions {
    /// Why a pattern of the user's may cover `site`, though its stack does not prove that.
    pub(crate) fn possible_suppression(&self, site: &Site) -> Option<Presence> {
        Some(self.matches.presence(site.stack)).filter(|&presence| presence != Presence::Absent)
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

    /// Clears the live bytes of the processes' sites that are suppressed, and of images that ended in an exec.
    pub(crate) fn apply(&self, analysis: &mut Analysis) -> AppliedSuppressions {
        let Analysis { processes, stacks, .. } = analysis;
        let matches = Matches::new(&self.patterns, stacks);
        let mut runtimes = BuiltinSuppressions::new(stacks);
        let mut sums = BTreeMap::<_, (u64, u64)>::new();
        for process in processes {
            let live = process.sites.iter_mut().filter(|site| site.totals.live_bytes != 0);
            if process.ending == Ending::Exec {
                live.for_each(|site| (site.totals.live_bytes, site.totals.live_blocks) = (0, 0));
                continue;
            }
            let live: Vec<_> = live.collect();
            runtimes.survey(live.iter().map(|site| site.stack));
            let mut sites: Vec<_> = (live.into_iter())
                .map(|site| LiveSite {
                    rule: runtimes.rule_for(site.stack).filter(|_| !self.without_builtin),
                    pattern: matches.certain(site.stack, stacks),
                    excess_blocks: 0,
                    site,
                })
                .collect();
            excess::find(&mut sites, process.census, stacks);
            for LiveSite { site, rule, pattern, excess_blocks } in sites {
                // Credits `rule` with all but `blocks` of the site's blocks.
                let mut suppress = |rule, blocks: u64| {
                    let totals = &mut site.totals;
                    let bytes = if blocks == 0 {
                        0
                    } else {
                        builtin_suppressions::share(totals.live_bytes, blocks, totals.live_blocks)
                    };
                    if bytes != totals.live_bytes {
                        let sum = sums.entry((rule, site.kind)).or_default();
                        sum.0 = sum.0.saturating_add(totals.live_bytes - bytes);
                        sum.1 = sum.1.saturating_add(totals.live_blocks.saturating_sub(blocks));
                        (totals.live_bytes, totals.live_blocks) = (bytes, blocks);
                    }
                };
                if let Some(rule) = rule {
                    suppress((rule.what, None), excess_blocks);
                }
                if let Some(pattern) = pattern.map(|number| &self.patterns[number]) {
                    suppress((pattern.text.as_str(), Some(&pattern.origin)), 0);
                }
            }
        }
        let mut suppressed: Vec<_> = (sums.into_iter())
            .map(|(((rule, origin), kind), (bytes, blocks))| Suppressed {
                rule: rule.to_owned(),
                origin: origin.cloned(),
                kind,
                bytes,
                blocks,
            })
            .collect();
        suppressed.sort_by_key(|entry| (entry.origin.is_none(), Reverse(entry.bytes)));
        let is_unused = |pattern: &&Pattern| !suppressed.iter().any(|entry| entry.rule == pattern.text);
        let unused = self.patterns.iter().filter(is_unused).map(|pattern| pattern.origin.clone()).collect();
        AppliedSuppressions { suppressed, unused, matches }
    }
}
