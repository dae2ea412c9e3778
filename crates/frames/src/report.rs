//! An analysis together with what was asked of it: the entries and the gates.

use crate::analysis::StackAnalysis;
use crate::error::FramesError;
use crate::findings::{Function, LimitCheck, Verdict};
use crate::names::Pattern;

/// All that an output needs.
pub struct Report<'a> {
    /// The frames and worst cases of all functions.
    pub analysis: &'a StackAnalysis,
    /// The functions whose paths were asked for, the deepest first.
    pub entries: Vec<&'a Function>,
    /// The gate on every frame.
    pub limit: Option<LimitCheck<'a>>,
    /// The gate on the worst case of each entry, or of every function if there are no entries.
    pub max: Option<LimitCheck<'a>>,
}

impl<'a> Report<'a> {
    /// Selects the entries and applies the gates.
    ///
    /// # Errors
    /// When one of `entries` selects no function.
    pub fn new(
        analysis: &'a StackAnalysis,
        entries: &[Pattern],
        limit_bytes: Option<u64>,
        max_bytes: Option<u64>,
    ) -> Result<Self, FramesError> {
        let entries = analysis.entries(entries)?;
        let limit = limit_bytes.map(|bytes| analysis.limit_frames(bytes));
        let max = max_bytes.map(|bytes| analysis.limit_worst_cases(bytes, &entries));
        Ok(Self { analysis, entries, limit, max })
    }

    /// The worse answer of the two gates; `None` without a gate.
    pub fn verdict(&self) -> Option<Verdict> {
        self.limit.iter().chain(&self.max).map(LimitCheck::verdict).max()
    }

    /// Every function, the highest `figure` first.
    pub fn ranked_by(&self, figure: fn(&Function) -> u64) -> Vec<&'a Function> {
        let mut functions: Vec<_> = self.analysis.functions().iter().collect();
        functions.sort_by_key(|function| std::cmp::Reverse(figure(function)));
        functions
    }
}
