//! Selects the sites that are in a scope, and sums them.

use memline_analysis::{
    Analysis, Finder, Kind, NamedFrame, Presence, Presences, Process, RegionPath, Site, Sought, StackEnd,
};
use rustc_hash::FxHashMap;

use super::{Holder, Reading};
use crate::{Aspect, Doubt, Name, Reason, Scope, Subject};

/// Tells which sites are in a scope.
pub(crate) struct SiteFilter<'s> {
    analysis: &'s Analysis,
    /// Where the scope's function is, if it has one.
    function: Option<Presences>,
    /// Where the scope's module is, if it has one.
    module: Option<Presences>,
    region: Option<&'s Name>,
    is_inside: FxHashMap<RegionPath, bool>,
}

/// Amounts that may or may not belong to a figure.
#[derive(Default)]
struct Unplaced {
    total: u64,
    /// The largest site's amount, and the reason for it. `None` stands for a stack that has lost its outer frames.
    largest: (u64, Option<Presence>),
}

impl Unplaced {
    fn add(&mut self, amount: u64, reason: Option<Presence>) {
        self.total = self.total.saturating_add(amount);
        self.largest = self.largest.max((amount, reason));
    }

    /// The doubt that starts with `claim`.
    fn doubt(&self, claim: String) -> Doubt {
        let (reason, cause) = match self.largest.1 {
            Some(Presence::MaybeTailCalled) => (
                Reason::TailCalls,
                "from call stacks that a function may have left by a tail call; build with -fno-optimize-sibling-calls",
            ),
            Some(Presence::MaybeSkipped | Presence::MaybeStale) => (
                Reason::UncertainFrames,
                "from call stacks that pass through generated code, or through code without unwind tables that may keep no \
                 frame pointer; build that with -fasynchronous-unwind-tables",
            ),
            Some(Presence::MaybeFolded) => (
                Reason::FoldedFunctions,
                "from code that identical functions share; build with -fno-ipa-icf, and link without --icf",
            ),
            Some(Presence::MaybeInlined) => (
                Reason::NoDebugInfo,
                "from code without debug information, into which a function may have been inlined; build with -g, \
                 or install the debug files and run `memline symbolize PROFILE`",
            ),
            Some(_) => (
                Reason::NoCode,
                "from an ELF file that could not be read for its tail calls; `memline symbolize PROFILE` reads it again",
            ),
            None => (
                Reason::CutStacks,
                "from call stacks that have lost their outer frames; `memline report PROFILE` says why",
            ),
        };
        Doubt::new(reason, format!("{claim}, {cause}"))
    }
}

impl<'s> SiteFilter<'s> {
    pub(crate) fn new(analysis: &'s Analysis, scope: &'s Scope) -> Self {
        let search = |sought, matches: &dyn Fn(&NamedFrame) -> bool| {
            let mut finder = Finder::new(&analysis.stacks);
            finder.expect(sought, matches);
            finder.search(matches)
        };
        let function = scope.function.as_ref().map(|name| {
            let sought = if name.is_glob() { Sought::Pattern } else { Sought::Function };
            search(sought, &|frame| name.matches_function(frame))
        });
        let module = (scope.module.as_ref())
            .map(|name| search(Sought::Module, &|frame| name.matches_module(frame.module_path)));
        Self { analysis, function, module, region: scope.region.as_ref(), is_inside: FxHashMap::default() }
    }

    /// Whether every site passes.
    pub(super) fn is_whole(&self) -> bool {
        !self.selects_by_stack() && self.region.is_none()
    }

    /// The sum over the sites of `process` that are in the scope, with room for those that may be.
    pub(super) fn sum<'a>(
        &mut self,
        subject: &Subject,
        process: &'a Process,
        kind: Kind,
        aspect: Aspect,
    ) -> Reading<'a> {
        let (mut figure, mut more, mut less) = (0u64, Unplaced::default(), Unplaced::default());
        // A suppression of lost blocks also covers those that hang from them, so they are taken part by part.
        let (sites, lost) =
            if aspect == Aspect::Lost { (&[][..], &process.lost[..]) } else { (&process.sites[..], &[][..]) };
        let sites = sites.iter().filter(|site| kind.includes(site.kind)).map(|&site| (site, None));
        for (ref site, lost) in sites.chain(lost.iter().map(|lost| (lost.site(), Some(lost)))) {
            let amount = aspect.cost().of(&site.totals);
            if amount == 0 || !self.is_in_region(site) || (!aspect.is_leak() && subject.is_of_backtrace(site))
            {
                continue;
            }
            match self.presence(site) {
                Presence::Present => {
                    figure = figure.saturating_add(amount);
                    let suppression = match lost {
                        Some(lost) => subject.leaks.possible_lost_suppression(process, lost),
                        None => (aspect == Aspect::Leaked)
                            .then(|| subject.leaks.possible_suppression(site, &self.analysis.stacks))
                            .flatten(),
                    };
                    // Any suppression may cover a block whose stack was not taken, a built-in one too.
                    if aspect.is_leak() && self.analysis.stacks.end(site.stack) == StackEnd::NotTaken {
                        less.add(amount, None);
                    } else if let Some(reason) = suppression {
                        less.add(amount, Some(reason));
                    }
                }
                _ if self.may_be_beyond(self.analysis.stacks.end(site.stack)) => more.add(amount, None),
                Presence::Absent => {}
                reason => more.add(amount, Some(reason)),
            }
        }
        let unit = if aspect == Aspect::Allocations { "blocks" } else { "bytes" };
        let may_be_more = || more.doubt(format!("up to {} more {unit} may be in this scope", more.total));
        let may_be_less =
            || less.doubt(format!("a suppression may cover up to {} of these bytes", less.total));
        // Suppressions go by names.
        let lacks_names = aspect.is_leak() && subject.lacks_names();
        Reading {
            least: figure.saturating_sub(less.total),
            doubt: (less.total > more.total).then(may_be_less),
            ..Reading::exact(Holder::Process(process), figure)
        }
        .or_lower(lacks_names.then(nameless))
        .or_higher_by(more.total, may_be_more)
    }

    fn may_be_beyond(&self, end: StackEnd) -> bool {
        [&self.function, &self.module].into_iter().flatten().any(|presences| presences.may_be_beyond(end))
    }

    fn selects_by_stack(&self) -> bool {
        self.function.is_some() || self.module.is_some()
    }

    /// Whether the stack of `site` has both the function and the module.
    fn presence(&self, site: &Site) -> Presence {
        let each = [&self.function, &self.module].into_iter().flatten();
        each.map(|presences| presences.of(site.stack)).min().unwrap_or(Presence::Present)
    }

    /// Whether `site` is certainly in the scope.
    pub(crate) fn passes(&mut self, site: &Site) -> bool {
        self.presence(site) == Presence::Present && self.is_in_region(site)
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
        // A misspelt name may have been inlined anywhere, too.
        let is_named = |presence| presence >= Presence::MaybeFolded;
        if !self.selects_by_stack() || sites().any(|site| is_named(self.presence(site))) {
            return Ok(());
        }
        let stacks = &self.analysis.stacks;
        let frames = stacks.all_frames().flat_map(|code| stacks.frames_at(code));
        let is_missing = |presences: &Option<Presences>| {
            presences
                .as_ref()
                .is_some_and(|presences| !sites().any(|site| is_named(presences.of(site.stack))))
        };
        Err(match (&scope.function, &scope.module) {
            (Some(_), _) if subject.lacks_names() => nameless(),
            (Some(name), _) if is_missing(&self.function) => Doubt::no_match(
                name,
                "function that allocated",
                frames.filter_map(|frame| frame.bare_function()),
            ),
            (_, Some(name)) if is_missing(&self.module) => {
                Doubt::no_match(name, "module that allocated", frames.map(|frame| frame.module()))
            }
            _ => Doubt::new(Reason::NoMatch, "no call stack has both that function and that module".into()),
        })
    }
}

fn nameless() -> Doubt {
    Doubt::new(
        Reason::NotSymbolized,
        "this needs function names; `memline symbolize PROFILE` adds them".into(),
    )
}
