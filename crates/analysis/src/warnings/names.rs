//! Says which modules lack names, first those that own the most.

use std::cell::LazyCell;
use std::cmp::Ordering;

use memline_profile::Detail;
use rustc_hash::FxHashMap;

use super::list;
use crate::frames::NamedModule;
use crate::owners::is_runtime_module;
use crate::text::file_name;
use crate::{CallTree, Cost, IdVec, Kind, Language, NamedFrame, Notice, Sites, Totals, Warning};

/// A module that is in the stacks of less than this part of every figure is not worth a note.
const MIN_SHARE: f32 = 0.01;
const COSTS: [Cost; 4] = [Cost::AtPeak, Cost::Live, Cost::Lost, Cost::Allocations];

/// By the paths of the modules: the share of the sites that each allocates itself, and about the share that has it in its stack.
///
/// A site's share is the sum of its parts of its kind's figures.
fn shares<'a>(stacks: &'a CallTree, sites: &Sites) -> FxHashMap<&'a str, [f32; 2]> {
    let mut wholes = [Totals::default(); Kind::ALL.len()];
    sites.iter().for_each(|site| wholes[site.kind as usize] += site.totals);
    // Where Python's lines are known, nobody misses the names of the interpreter's own functions.
    let has_python = stacks
        .all_frames()
        .flat_map(|frame| stacks.frames_at(frame))
        .any(|frame| frame.language == Language::Python);
    let is_plumbing = |frame: NamedFrame| if has_python { frame.is_plumbing() } else { frame.is_runtime() };
    let is_runtime = stacks.map_frames(|frame| stacks.frames_at(frame).all(is_plumbing));
    let (mut by_stack, mut by_frame) =
        (IdVec::from(vec![0f32; stacks.all().len()]), stacks.map_frames(|_| [0f32; 2]));
    for site in sites.iter() {
        let part =
            |cost: Cost| cost.of(&site.totals) as f32 / cost.of(&wholes[site.kind as usize]).max(1) as f32;
        let share: f32 = COSTS.map(part).iter().sum();
        by_stack[site.stack] += share;
        stacks
            .frame_ids(site.stack)
            .find(|&frame| !is_runtime[frame])
            .inspect(|&frame| by_frame[frame][0] += share);
    }
    for (stack, (frame, caller)) in stacks.all().rev().filter_map(|stack| Some((stack, stacks.split(stack)?)))
    {
        by_stack[caller] += by_stack[stack];
        by_frame[frame][1] += by_stack[stack];
    }
    let mut shares = FxHashMap::<_, [f32; 2]>::default();
    for frame in stacks.all_frames().filter(|&frame| !is_runtime[frame]) {
        let Some(named) = stacks.frames_at(frame).next() else { continue };
        let [own, under] = shares.entry(named.module_path).or_default();
        (*own, *under) = (*own + by_frame[frame][0], *under + by_frame[frame][1]);
    }
    shares
}

/// The notes about modules that lack names. They go by what the modules hold of `sites`.
pub(super) fn about_names(stacks: &CallTree, sites: &Sites) -> Vec<Notice> {
    let shares = LazyCell::new(|| shares(stacks, sites));
    let share_of = |module: &NamedModule| shares.get(module.path.as_str()).copied().unwrap_or_default();
    let ranked = |is_wanted: &dyn Fn(&NamedModule) -> bool| {
        let mut modules = Vec::from_iter(stacks.modules_with_frames().filter(|module| is_wanted(module)));
        modules.sort_by(|one, other| {
            share_of(other)
                .partial_cmp(&share_of(one))
                .unwrap_or(Ordering::Equal)
                .then(one.path.cmp(&other.path))
        });
        modules.dedup_by_key(|module| file_name(&module.path));
        modules
    };
    let with = |detail: Detail| -> Vec<String> {
        let modules =
            ranked(&|module| module.detail == detail && !is_runtime_module(file_name(&module.path)));
        let weighty =
            modules.into_iter().filter(|module| sites.is_empty() || share_of(module)[1] >= MIN_SHARE);
        weighty.map(|module| file_name(&module.path).to_owned()).collect()
    };
    let noted = |wanted: fn(Detail) -> bool| -> Vec<String> {
        let modules = ranked(&|module| wanted(module.detail) && !module.notes.is_empty());
        modules.into_iter().map(|module| format!("{} ({})", module.path, module.notes.join("; "))).collect()
    };
    let (gone, troubled) =
        (noted(|detail| detail == Detail::Unavailable), noted(|detail| detail > Detail::Unavailable));
    let mut warnings = Vec::new();
    if !gone.is_empty() {
        let remedy = "give `memline symbolize --debug-dir` a copy of that build";
        warnings.push(Warning::MissingModule.notice(format!("no names for {}; {remedy}", list(&gone))));
    }
    if !troubled.is_empty() {
        warnings.push(
            Warning::DebugInfo.notice(format!("trouble with the debug information of {}", list(&troubled))),
        );
    }
    if stacks
        .modules_with_frames()
        .any(|module| module.detail == Detail::NotLookedUp && !is_runtime_module(file_name(&module.path)))
    {
        warnings.push(
            Warning::NotSymbolized.notice("frames have no names yet; `memline symbolize PROFILE` adds them"),
        );
    }
    let remedy = "build with -g, install debug packages or set DEBUGINFOD_URLS, then run `memline symbolize`";
    let lacking =
        [(with(Detail::ExportsOnly), "no symbols in"), (with(Detail::Functions), "no source lines in")];
    let parts: Vec<_> = lacking
        .iter()
        .filter(|(names, _)| !names.is_empty())
        .map(|(names, lack)| format!("{lack} {}", list(names)))
        .collect();
    if !parts.is_empty() {
        warnings.push(Warning::MissingSymbols.notice(format!("{}; {remedy}", parts.join("; "))));
    }
    warnings
}
