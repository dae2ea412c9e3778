//! What the page is given. `page/types.d.ts` declares the same, and neither is a promise to other readers.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;

use memline_analysis::{Analysis, Cost, Failure, Kind, RegionPath, Site, Warning, When};
use memline_gate::Subject;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::value::RawValue;

use super::Options;
use super::comparison::{self, Comparison};
use super::leaks::Leaks;
use super::processes::{self, ProcessExtra};
use super::sources::{self, Sources};
use crate::endings;
use crate::json::seconds;
use crate::pruned_tree::{Builder, Call, CallId, Leaf, LeafId, PrunedCallTree, PrunedNodeId, RegionLabelsId};
use crate::terminal::command_line;

/// The figures of a site, by their names in the page.
pub(super) const COSTS: [(&str, Cost); 9] = [
    ("peak", Cost::AtPeak),
    ("live", Cost::Live),
    ("lost", Cost::Lost),
    ("reachable", Cost::Reachable),
    ("resident", Cost::Resident),
    ("pinned", Cost::Pinned),
    ("allocations", Cost::Allocations),
    ("bytes", Cost::Bytes),
    ("temporaries", Cost::Temporaries),
];
/// How many growing sites, failures, and owners of each kind's peak have their whole stacks in it.
const MAX_FINDINGS: usize = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Data {
    title: String,
    kind: &'static str,
    cost: &'static str,
    /// The names of the figures that were measured. The leaves have no others.
    costs: Vec<&'static str>,
    calls: Vec<Call>,
    parents: Vec<PrunedNodeId>,
    node_calls: Vec<CallId>,
    leaves: Leaves,
    tags: Vec<String>,
    region_paths: Vec<Vec<String>>,
    folded_sites: u64,
    /// In a comparison, how many of the first leaves are the old profile's.
    old_leaves: usize,
    sources: Option<Sources>,
    run: Option<Run>,
    comparison: Option<Comparison>,
}

/// [`Leaf`]s in columns.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Leaves {
    node: Vec<PrunedNodeId>,
    owner: Vec<CallId>,
    kind: Vec<&'static str>,
    /// Places in [`Data::tags`].
    tag: Vec<usize>,
    regions: Vec<RegionLabelsId>,
    site_count: Vec<u64>,
    /// 1 for the smaller sites under a call.
    branch: Vec<u8>,
    #[serde(flatten)]
    figures: BTreeMap<&'static str, Vec<u64>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Run {
    /// The JSON report, without its sites.
    report: Box<RawValue>,
    is_filtered: bool,
    /// The kind that was asked for.
    only_kind: Option<&'static str>,
    main_process: usize,
    /// The first and the last moment that the page opens on, in seconds.
    opening: (Option<f64>, Option<f64>),
    kill: Option<Killing>,
    /// The kinds of which most was never touched.
    untouched: Vec<&'static str>,
    is_fragmented: bool,
    processes: Vec<ProcessExtra>,
    /// The leaves of the report's first growing sites, with their processes.
    growth: Vec<(LeafId, usize)>,
    /// The main sites of the largest owners of each kind's peak, with what those owners called.
    vias: Vec<(LeafId, String)>,
    /// The report's first failures.
    failures: Vec<Refusal>,
    leaks: Option<Leaks>,
}

#[derive(Serialize)]
struct Refusal {
    leaf: LeafId,
    /// The leaves that held an accelerator's memory then, and their bytes.
    holders: Vec<(LeafId, u64)>,
}

#[derive(Serialize)]
struct Killing {
    headline: String,
    process: usize,
    /// The leaves that held most in that process at its end, and their bytes.
    holders: Vec<(LeafId, u64)>,
}

impl Data {
    fn new(title: String, kind: Kind, pruned: PrunedCallTree, is_measured: impl Fn(Cost) -> bool) -> Self {
        fn column<T>(leaves: &[Leaf], cell: impl FnMut(&Leaf) -> T) -> Vec<T> {
            leaves.iter().map(cell).collect()
        }
        let PrunedCallTree { calls, parents, node_calls, leaves, region_paths, folded_sites, .. } = pruned;
        let (mut tags, mut places) = (Vec::new(), FxHashMap::default());
        let tag_place = |leaf: &Leaf| {
            *places.entry(leaf.tag).or_insert_with(|| {
                tags.push(leaf.tag.text());
                tags.len() - 1
            })
        };
        let costs = COSTS.into_iter().filter(|&(_, cost)| is_measured(cost));
        let leaves = Leaves {
            node: column(&leaves, |leaf| leaf.node),
            owner: column(&leaves, |leaf| leaf.owner),
            kind: column(&leaves, |leaf| leaf.kind.name()),
            tag: column(&leaves, tag_place),
            regions: column(&leaves, |leaf| leaf.regions),
            site_count: column(&leaves, |leaf| leaf.site_count),
            branch: column(&leaves, |leaf| leaf.is_branch.into()),
            figures: costs
                .clone()
                .map(|(name, cost)| (name, column(&leaves, |leaf| cost.of(&leaf.totals))))
                .collect(),
        };
        Self {
            title,
            kind: kind.name(),
            cost: COSTS[0].0,
            costs: costs.map(|(name, _)| name).collect(),
            calls: calls.into_vec(),
            parents: parents.into_vec(),
            node_calls: node_calls.into_vec(),
            leaves,
            tags,
            region_paths: region_paths.into_vec(),
            folded_sites,
            old_leaves: 0,
            sources: None,
            run: None,
            comparison: None,
        }
    }

    pub(super) fn of_profile(analysis: &Analysis, options: Options) -> io::Result<Self> {
        let mut pruned = PrunedCallTree::new();
        let run = {
            let mut builder = Builder::new(analysis, &mut pruned);
            let heavy_parts = builder.add_all_sites(&COSTS.map(|(_, cost)| cost), options.budget);
            let processes = processes::extras(analysis, &mut builder, &heavy_parts);
            Run::new(analysis, &mut builder, processes)?
        };
        let title = command_line(analysis.command.iter().map(String::as_str));
        let sources = options.read_source.map(|read| sources::gather(&pruned.calls, read));
        let of_scan =
            matches!(options.cost, Cost::Lost | Cost::Reachable | Cost::Pinned).then_some(Kind::Heap);
        let kind = analysis.query.kind.or(of_scan).unwrap_or_else(|| analysis.largest_kind());
        let data = Self::new(title, kind, pruned, |cost| match cost {
            Cost::Lost | Cost::Reachable => run.leaks.is_some(),
            Cost::Resident | Cost::Pinned => analysis.has_measured(Kind::Heap, cost),
            _ => true,
        });
        let first = COSTS.iter().find(|&&(name, cost)| cost == options.cost && data.costs.contains(&name));
        Ok(Self { cost: first.unwrap_or(&COSTS[0]).0, sources, run: Some(run), ..data })
    }

    pub(super) fn of_comparison(
        names: [Cow<str>; 2],
        comparison: Comparison,
        profiles: Option<[&Subject; 2]>,
    ) -> Self {
        let mut pruned = PrunedCallTree::new();
        let old_leaves = profiles.map_or(0, |[old, new]| comparison::add_sites(old, new, &mut pruned));
        let kind = profiles.map_or(Kind::Heap, |[_, new]| new.analysis.largest_kind());
        let are_scanned =
            profiles.is_some_and(|both| both.iter().all(|one| one.analysis.all_lost_bytes().is_some()));
        Self {
            old_leaves,
            comparison: Some(comparison),
            ..Self::new(names.join(" → "), kind, pruned, |cost| {
                !cost.is_folded() && (are_scanned || !matches!(cost, Cost::Lost | Cost::Reachable))
            })
        }
    }
}

impl Run {
    fn new(analysis: &Analysis, builder: &mut Builder, extras: Vec<ProcessExtra>) -> io::Result<Self> {
        let mut report = Vec::new();
        crate::json::write(analysis, Cost::AtPeak, 0, true, &mut report)?;
        let processes = &analysis.processes;
        let main = analysis.main_process().and_then(|main| processes.element_offset(main));
        let main_process = analysis.kill.map(|kill| kill.suspect).or(main).unwrap_or(0);
        let growth = || analysis.growth.iter().take(MAX_FINDINGS);

        let kill = analysis.kill.map(|kill| {
            let suspect = &processes[kill.suspect];
            // The program's sites may not be the cause.
            let is_to_blame = suspect.caveats.iter().all(|caveat| caveat.warning != Warning::MemlineShare);
            let largest = suspect.largest_sites.iter().filter(|_| is_to_blame);
            let holders = largest.map(|site| (builder.add_stack(site), site.totals.live_bytes)).collect();
            Killing { headline: endings::headline(analysis, kill), process: kill.suspect, holders }
        });
        let failures = analysis.failures.iter().take(MAX_FINDINGS).map(|failure| {
            let &Failure { kind, device, stack, regions, holders, .. } = failure;
            let site = Site { device, regions, ..Site::bare(kind, stack) };
            let holders = holders.iter().flat_map(|holders| holders.largest());
            let holder = |(stack, bytes)| {
                (builder.add_stack(&Site { stack, regions: RegionPath::default(), ..site }), bytes)
            };
            let holders = holders.map(holder).collect();
            Refusal { leaf: builder.add_stack(&site), holders }
        });
        let failures = failures.collect();
        let kinds =
            Kind::ALL.into_iter().filter(|kind| processes.iter().any(|it| it.memory.contains_key(kind)));
        let vias = kinds
            .flat_map(|kind| analysis.owners(kind, Cost::AtPeak, MAX_FINDINGS).0)
            .filter_map(|owner| owner.via_text().map(|text| (builder.add_stack(&owner.main_site), text)))
            .collect();
        Ok(Self {
            report: serde_json::from_slice(&report)?,
            is_filtered: analysis.query.filters_stacks(),
            only_kind: analysis.query.kind.map(Kind::name),
            main_process,
            opening: match analysis.query.when {
                Some(When::At(at_ns)) => (None, Some(seconds(at_ns))),
                Some(When::Between(from_ns, to_ns)) => (Some(seconds(from_ns)), Some(seconds(to_ns))),
                None => (None, None),
            },
            kill,
            is_fragmented: analysis.is_fragmented(),
            untouched: Kind::ALL
                .into_iter()
                .filter(|&kind| analysis.is_mostly_untouched(kind))
                .map(Kind::name)
                .collect(),
            processes: extras,
            failures,
            vias,
            growth: growth().map(|growth| (builder.add_stack(&growth.site), growth.process)).collect(),
            leaks: Leaks::new(analysis, builder),
        })
    }
}
