//! Finds the blocks that a built-in rule matches, and that are more than its runtime keeps once.

use std::cmp::Reverse;

use memline_analysis::{CallTree, Census, Site};
use memline_runtimes::builtin_suppressions::{self, Extent, Rule};
use memline_runtimes::libraries::Family;
use rustc_hash::FxHashMap;

use super::patterns::Pattern;

/// A site that is left at exit.
pub(super) struct LiveSite<'a> {
    pub(super) site: &'a mut Site,
    pub(super) rule: Option<Rule>,
    /// The library that keeps its blocks for itself.
    pub(super) keeper: Option<Family>,
    /// The user's pattern that covers it.
    pub(super) pattern: Option<&'a Pattern>,
    /// How many of its blocks the rule does not cover.
    pub(super) excess_blocks: u64,
}

impl LiveSite<'_> {
    fn blocks(&self) -> u64 {
        self.site.totals.live_blocks
    }

    fn has_extent(&self, extent: Extent) -> bool {
        self.rule.is_some_and(|rule| rule.extent == extent)
    }

    /// Whether the C library's innermost frames have a function that `is_named` accepts.
    fn is_in(&self, stacks: &CallTree, is_named: fn(&str) -> bool) -> bool {
        let frames = stacks.frames(self.site.stack).take_while(|frame| frame.is_in_runtime_module());
        frames.filter_map(|frame| frame.function).any(is_named)
    }
}

/// Sets the excess of each of the sites of one process. Without a `census`, as in old profiles, little can be told.
pub(super) fn find(sites: &mut [LiveSite], census: Option<Census>, stacks: &CallTree) {
    for live in sites.iter_mut() {
        let is_repeated = match live.rule.map(|rule| rule.extent) {
            Some(Extent::Blocks(most)) => live.blocks() > most,
            Some(Extent::Bytes(most)) => live.site.totals.live_bytes > most,
            Some(_) => false,
            None => true,
        };
        live.excess_blocks = if is_repeated { live.blocks() } else { 0 };
    }
    let Some(census) = census else { return };
    // A count says how many blocks were lost, and not at which site. What the user has suppressed is the likeliest, and
    // a library's site must not take the blame off the program's.
    sites.sort_by_key(|live| {
        (live.keeper.is_some(), live.pattern.is_none(), Reverse(live.blocks()), live.site.stack)
    });
    unjoined_threads(sites, census.unjoined_threads);
    old_values(sites, census.environment_strings, stacks);
    stream_buffers(sites, census.standard_buffer_bytes, stacks);
}

fn unjoined_threads(sites: &mut [LiveSite], count: u64) {
    let mut unplaced = count;
    for live in sites {
        if live.has_extent(Extent::ThreadTable) {
            live.excess_blocks = live.blocks().min(unplaced);
            unplaced -= live.excess_blocks;
        } else if live.has_extent(Extent::PerThread) {
            live.excess_blocks = live.blocks().min(count);
        }
    }
}

/// `setenv` keeps each value that it has ever been given, with a node of a search tree.
fn old_values(sites: &mut [LiveSite], current: u64, stacks: &CallTree) {
    let call_of = |live: &LiveSite| {
        let mut outward = std::iter::successors(Some(live.site.stack), |&stack| Some(stacks.split(stack)?.1));
        outward.find(|&stack| !stacks.frames(stack).next().is_some_and(|frame| frame.is_in_runtime_module()))
    };
    let environment = sites.iter_mut().filter(|live| live.has_extent(Extent::Environment));
    // The array of the environment is reallocated for each new name.
    let (arrays, rest): (Vec<_>, Vec<_>) =
        environment.partition(|live| live.site.totals.allocations > live.blocks());
    let new_names: FxHashMap<_, _> =
        arrays.iter().map(|live| (call_of(live), live.site.totals.allocations)).collect();
    let (nodes, values): (Vec<_>, Vec<_>) =
        rest.into_iter().partition(|live| live.is_in(stacks, builtin_suppressions::adds_tree_node));
    let old = nodes.iter().map(|live| live.blocks()).fold(0, u64::saturating_add).saturating_sub(current);
    for mut sites in [nodes, values] {
        sites.sort_by_cached_key(|live| {
            let replacements =
                live.blocks().saturating_sub(new_names.get(&call_of(live)).copied().unwrap_or(0));
            (Reverse(replacements), live.site.totals.live_bytes)
        });
        let mut unplaced = old;
        for live in sites {
            live.excess_blocks = live.blocks().min(unplaced);
            unplaced -= live.excess_blocks;
        }
    }
}

/// A buffer is lost with its stream. Those of the standard streams, and of suppressed ones, are kept.
fn stream_buffers(sites: &mut [LiveSite], standard_bytes: u64, stacks: &CallTree) {
    let is_lost = |live: &&LiveSite| {
        live.rule.is_none()
            && live.keeper.is_none()
            && live.pattern.is_none()
            && live.is_in(stacks, builtin_suppressions::opens_stream)
    };
    let mut streams = sites.iter().filter(is_lost).map(LiveSite::blocks).fold(0, u64::saturating_add);
    let mut buffers: Vec<_> =
        sites.iter_mut().filter(|live| live.has_extent(Extent::StandardBuffers)).collect();
    let all_bytes = buffers.iter().map(|live| live.site.totals.live_bytes).fold(0, u64::saturating_add);
    let mut bytes = all_bytes.saturating_sub(standard_bytes);
    for live in buffers.iter_mut().filter(|live| live.pattern.is_none()) {
        let each = live.site.totals.live_bytes.div_ceil(live.blocks().max(1));
        live.excess_blocks = live.blocks().min(streams).min(bytes / each.max(1));
        streams -= live.excess_blocks;
        bytes -= live.excess_blocks * each;
    }
}
