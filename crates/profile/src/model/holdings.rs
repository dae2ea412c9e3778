//! How some bytes were divided among the sites at one moment, with the light branches of the call tree folded.

use prost::bytes::Bytes;

use super::{Kind, NodeId, SiteId, varints};

/// The bytes of each site, or of the branch that a light site was folded into.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Holdings {
    /// Two numbers for each site that is listed: its id less that of the one before, and its bytes.
    #[prost(bytes = "bytes", tag = "1")]
    sites: Bytes,
    /// Three numbers for each [`Branch`]: its example, twice its node plus 1 if it is mixed, and its bytes.
    #[prost(bytes = "bytes", tag = "2")]
    branches: Bytes,
    /// For each kind of which anything was folded, a figure that no site or branch which is not listed exceeds. Otherwise 0.
    #[prost(uint64, repeated, tag = "3")]
    pub(crate) fold_bytes: Vec<u64>,
    /// No site from this id on existed yet.
    #[prost(uint32, tag = "4")]
    pub(crate) site_end: u32,
    /// When they were measured, if they have every site and are yet to be folded. Otherwise 0.
    #[prost(uint64, tag = "5")]
    pub(crate) unfolded_ns: u64,
}

/// The light sites under one call, apart from those under its heavier callees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    /// One of the sites. The branch is of its kind, and has its outer frames.
    pub example: SiteId,
    /// The call: a node with an outer part of the example's interpreted stack if it has one, and otherwise of its native stack.
    pub node: NodeId,
    /// Whether its sites may differ in their allocators, devices, regions or labels.
    pub is_mixed: bool,
    /// The bytes of all of them.
    pub bytes: u64,
}

impl Holdings {
    /// All the `sites` that held anything at `at_ns`, in the order of their ids, which are below `site_end`.
    pub fn measured(sites: impl Iterator<Item = (SiteId, u64)>, site_end: SiteId, at_ns: u64) -> Self {
        Self { unfolded_ns: at_ns, ..Self::new(sites, [], Vec::new(), site_end) }
    }

    pub(crate) fn new(
        sites: impl IntoIterator<Item = (SiteId, u64)>,
        branches: impl IntoIterator<Item = Branch>,
        fold_bytes: Vec<u64>,
        site_end: SiteId,
    ) -> Self {
        let pack = |numbers: &mut dyn Iterator<Item = u64>| {
            let mut bytes = Vec::new();
            numbers.for_each(|number| varints::push(&mut bytes, number));
            Bytes::from(bytes.into_boxed_slice())
        };
        let mut last = 0;
        let mut sites = sites
            .into_iter()
            .flat_map(|(id, bytes)| [u64::from(id.0 - std::mem::replace(&mut last, id.0)), bytes]);
        let mut branches = branches.into_iter().flat_map(|Branch { example, node, is_mixed, bytes }| {
            [example.0.into(), u64::from(node.0) * 2 + u64::from(is_mixed), bytes]
        });
        Self {
            sites: pack(&mut sites),
            branches: pack(&mut branches),
            fold_bytes,
            site_end: site_end.0,
            unfolded_ns: 0,
        }
    }

    /// Each site that is listed, with its bytes, in the order of their ids.
    pub fn sites(&self) -> impl Iterator<Item = (SiteId, u64)> {
        let (mut numbers, mut id) = (varints::unpack(&self.sites), 0u32);
        std::iter::from_fn(move || {
            id = id.saturating_add(numbers.next()? as u32);
            Some((SiteId(id), numbers.next()?))
        })
    }

    /// The branches that have the other sites.
    pub fn branches(&self) -> impl Iterator<Item = Branch> {
        let mut numbers = varints::unpack(&self.branches);
        std::iter::from_fn(move || {
            let (example, node, bytes) = (SiteId(numbers.next()? as u32), numbers.next()?, numbers.next()?);
            Some(Branch { example, node: NodeId((node / 2) as u32), is_mixed: node % 2 == 1, bytes })
        })
    }

    /// The most that a site or a branch of `kind` can have held if it is not listed.
    pub fn fold_bytes(&self, kind: Kind) -> u64 {
        self.fold_bytes.get(kind as usize).copied().unwrap_or(0)
    }

    /// Whether the site `id` existed yet.
    pub fn knows(&self, id: SiteId) -> bool {
        id.0 < self.site_end
    }

    /// The most that the site `id`, which is of `kind`, can have held if it is not listed.
    pub fn most_unlisted_bytes(&self, id: SiteId, kind: Kind) -> u64 {
        if self.knows(id) { self.fold_bytes(kind) } else { 0 }
    }

    /// The room that they take.
    pub(crate) fn size_bytes(&self) -> usize {
        self.sites.len() + self.branches.len()
    }
}
