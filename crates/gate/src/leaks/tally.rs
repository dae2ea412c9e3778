//! Sums what each suppression has covered.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memline_analysis::Kind;

use super::Suppressed;
use super::patterns::Pattern;

/// A suppression, as reports name it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Label<'a> {
    rule: &'a str,
    origin: Option<&'a str>,
}

impl<'a> Label<'a> {
    /// The built-in rule for `what` a runtime keeps.
    pub(super) fn builtin(what: &'a str) -> Self {
        Self { rule: what, origin: None }
    }

    pub(super) fn of(pattern: &'a Pattern) -> Self {
        Self { rule: &pattern.text, origin: Some(&pattern.origin) }
    }
}

/// The bytes and blocks of each suppression and kind of memory.
#[derive(Default)]
pub(super) struct Tally<'a>(BTreeMap<(Label<'a>, Kind), (u64, u64)>);

impl<'a> Tally<'a> {
    pub(super) fn add(&mut self, label: Label<'a>, kind: Kind, bytes: u64, blocks: u64) {
        let sum = self.0.entry((label, kind)).or_default();
        *sum = (sum.0.saturating_add(bytes), sum.1.saturating_add(blocks));
    }

    /// The patterns' sums and then the built-in rules', each with the largest first.
    pub(super) fn finish(self) -> Vec<Suppressed> {
        let mut suppressed: Vec<_> = (self.0.into_iter())
            .map(|((Label { rule, origin }, kind), (bytes, blocks))| Suppressed {
                rule: rule.to_owned(),
                origin: origin.map(str::to_owned),
                kind,
                bytes,
                blocks,
            })
            .collect();
        suppressed.sort_by_key(|entry| (entry.origin.is_none(), Reverse(entry.bytes)));
        suppressed
    }
}
