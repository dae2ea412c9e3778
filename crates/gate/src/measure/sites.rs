//! Selects the sites that are in a scope, and sums them.

use memline_analysis::{Analysis, Frame, Kind, Process, RegionPath, Site, StackEnd};
use rustc_hash::FxHashMap;

use super::{Doubt, Holder, Reading};
use crate::{Aspect, Name, Scope, Subject};

const FUNCTION: u8 = 1;
const MODULE: u8 = 2;

/// Tells which sites are in a scope.
pub(crate) struct SiteFilter<'s> {
    analysis: &'s Analysis,
    /// For each stack, which of the scope's function and module are in it. Empty if the scope has neither.
    marks: Vec<u8>,
    wanted: u8,
    region: Option<&'s Name>,
    is_inside: FxHashMap<RegionPath, bool>,
}

impl<'s> SiteFilter<'s> {
    pub(crate) fn new(analysis: &'s Analysis, scope: &'s Scope) -> Self {
        let stacks = &analysis.stacks;
        let mark = |frame: Frame| {
            u8::from(scope.function.as_ref().is_some_and(|name| name.matches_function(&frame))) * FUNCTION
                + u8::from(scope.module.as_ref().is_some_and(|name| name.matches_module(frame.module_path)))
                    * MODULE
        };
        let wanted =
            u8::from(scope.function.is_some()) * FUNCTION + u8::from(scope.module.is_some()) * MODULE;
        let mut marks = Vec::new();
        if wanted != 0 {
            let of_code = |code| stacks.frames_at(code).map(mark).fold(0, |a, b| a | b);
            let by_code: Vec<_> = (0..stacks.code_count()).map(of_code).collect();
            marks = stacks.fold(0, |outer, code| outer | by_code[code as usize]);
        }
        Self { analysis, marks, wanted, region: scope.region.as_ref(), is_inside: FxHashMap::default() }
    }

    /// Whether every site passes.
    pub(super) fn is_whole(&self) -> bool {
        self.wanted == 0 && self.region.is_none()
    }

    /// The sum over the sites of `process` that are in the scope, with room for those that may be.
    pub(super) fn sum<'a>(
        &mut self,
        subject: &Subject,
        process: &'a Process,
        kind: Kind,
        aspect: Aspect,
    ) -> Reading<'a> {
        let sum = |is_counted: &mut dyn FnMut(&Site) -> bool| {
            (process.sites.iter())
                .filter(|site| kind.includes(site.kind) && is_counted(site))
                .fold(0u64, |sum, site| sum.saturating_add(aspect.cost().of(&site.totals)))
        };
        let (figure, unplaced) = (sum(&mut |site| self.passes(site)), sum(&mut |site| self.may_pass(site)));
        let cut_stacks = || {
            let unit = if aspect == Aspect::Allocations { "blocks" } else { "bytes" };
            let message = format!(
                "up to {unplaced} more {unit} may be in this scope, from call stacks that have lost their outer frames; \
                 `memline report PROFILE` says why"
            );
            Doubt::new("cut_stacks", message)
        };
        // Suppressions go by names.
        let lacks_names = aspect == Aspect::Leaked && subject.lacks_names();
        Reading::exact(Holder::Process(process), figure)
            .or_lower(lacks_names.then(nameless))
            .or_higher_by(unplaced, cut_stacks)
    }

    fn has_stack(&self, site: &Site) -> bool {
        self.wanted == 0 || self.marks[site.stack.index()] == self.wanted
    }

    pub(crate) fn passes(&mut self, site: &Site) -> bool {
        self.has_stack(site) && self.is_in_region(site)
    }

    /// Whether the scope's function or module may be among the outer frames that the stack of `site` has lost.
    fn may_pass(&mut self, site: &Site) -> bool {
        !self.has_stack(site)
            && self.analysis.stacks.end(site.stack) != StackEnd::Complete
            && self.is_in_region(site)
    }

    fn is_in_region(&mut self, site: &Site) -> bool {
        self.region.is_none_or(|name| {
            let is_inside =
                || self.analysis.region_paths.labels(site.regions).iter().any(|label| name.matches(label));
            *self.is_inside.entry(site.regions).or_insert_with(is_inside)
        })
    }

    /// Refuses a function or module that is in no stack of `processes`.
    pub(super) fn require_match(
        &self,
        subject: &Subject,
        processes: &[&Process],
        scope: &Scope,
    ) -> Result<(), Doubt> {
        let sites = || processes.iter().flat_map(|process| &process.sites);
        if self.wanted == 0 || sites().any(|site| self.has_stack(site)) {
            return Ok(());
        }
        let stacks = &self.analysis.stacks;
        let frames = (0..stacks.code_count()).flat_map(|code| stacks.frames_at(code));
        let found = sites().fold(0, |found, site| found | self.marks[site.stack.index()]);
        Err(match (&scope.function, &scope.module) {
            (Some(_), _) if subject.lacks_names() => nameless(),
            (Some(name), _) if found & FUNCTION == 0 => Doubt::no_match(
                name,
                "function that allocated",
                frames.filter_map(|frame| frame.bare_function()),
            ),
            (_, Some(name)) if found & MODULE == 0 => {
                Doubt::no_match(name, "module that allocated", frames.map(|frame| frame.module()))
            }
            _ => Doubt::new("no_match", "no call stack has both that function and that module".into()),
        })
    }
}

fn nameless() -> Doubt {
    Doubt::new("not_symbolized", "this needs function names; `memline symbolize PROFILE` adds them".into())
}
