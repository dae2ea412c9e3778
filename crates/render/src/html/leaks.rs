//! What the page is given of the leak scan.

use std::collections::BTreeMap;

use memline_analysis::{Analysis, Cost, Kind, LostOwner, OwnerFinder, Root, Site, Totals};
use serde::Serialize;

use crate::pruned_tree::{Builder, LeafId};

/// How many owners of lost blocks are listed, and how many beneath each.
const MAX_LISTED: usize = 5;
/// How many of the leaves that have the most reachable bytes say who keeps those.
const MAX_CHAINS: usize = 200;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Leaks {
    /// The largest owners of directly lost blocks.
    lost: Vec<Lost>,
    /// The largest owners of reachable blocks.
    reachable: Vec<Reachable>,
    /// How many more owners each of those two lists has, and their bytes.
    rest: [(usize, u64); 2],
    chains: BTreeMap<LeafId, Chain>,
}

#[derive(Serialize)]
struct Lost {
    bytes: u64,
    direct: Part,
    indirect: Vec<Part>,
}

#[derive(Serialize)]
struct Part {
    leaf: LeafId,
    bytes: u64,
    blocks: u64,
}

#[derive(Serialize)]
struct Reachable {
    leaf: LeafId,
    bytes: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Chain {
    root: String,
    /// If the root is a mapping, its leaf.
    mapping: Option<LeafId>,
    /// Leaves, each with a count of blocks in a row.
    through: Vec<(LeafId, u32)>,
    omitted_blocks: u32,
}

impl Leaks {
    /// What is known, if any process was scanned. `builder` must have all sites.
    pub(super) fn new(analysis: &Analysis, builder: &mut Builder) -> Option<Self> {
        if !analysis.has_leak_scan() || analysis.query.kind.is_some_and(|kind| kind != Kind::Heap) {
            return None;
        }
        let finder = OwnerFinder::new(&analysis.stacks);
        let mut kept = builder.most_reachable(MAX_CHAINS);
        let mut leaves = BTreeMap::new();
        let mut leaf = |site: Site| {
            *leaves.entry((site.kind, site.stack, site.regions)).or_insert_with(|| builder.add_stack(&site))
        };

        let mut lost =
            LostOwner::group(analysis.selected_lost(), |stack| (finder.line(stack), stack.0.into()));
        let smaller = lost.split_off(MAX_LISTED.min(lost.len()));
        let lost_rest = (smaller.len(), smaller.iter().map(LostOwner::totals).sum::<Totals>().lost_bytes);
        let mut part = |site: Site| Part {
            leaf: leaf(site),
            bytes: site.totals.lost_bytes,
            blocks: site.totals.lost_blocks,
        };
        let lost = Vec::from_iter(lost.iter().map(|owner| Lost {
            bytes: owner.totals().lost_bytes,
            direct: part(owner.direct),
            indirect: owner.indirect.iter().take(MAX_LISTED).copied().map(&mut part).collect(),
        }));

        let (owners, more, rest) = analysis.owners(Kind::Heap, Cost::Reachable, MAX_LISTED);
        let reachable = Vec::from_iter(owners.iter().map(|owner| {
            let leaf = leaf(owner.main_site);
            kept.push((leaf, owner.main_site));
            Reachable { leaf, bytes: owner.totals.reachable_bytes }
        }));
        let chain_of = |(id, site): (LeafId, Site)| {
            let chain = analysis.chain_of(&site)?;
            let (steps, omitted_blocks) = chain.steps(&finder, usize::MAX);
            let mapping = if let Root::Mapping(stack) = chain.root {
                Some(leaf(Site::bare(Kind::Mapped, stack)))
            } else {
                None
            };
            let through =
                steps.into_iter().map(|(stack, blocks)| (leaf(Site::bare(Kind::Heap, stack)), blocks));
            Some((
                id,
                Chain { root: chain.root.to_string(), mapping, through: through.collect(), omitted_blocks },
            ))
        };
        let chains = kept.into_iter().filter_map(chain_of).collect();
        Some(Self { lost, reachable, rest: [lost_rest, (more, rest.reachable_bytes)], chains })
    }
}
