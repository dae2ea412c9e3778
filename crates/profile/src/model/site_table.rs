//! The sites of one kind of memory, in columns of varints.

use prost::bytes::Bytes;

use super::varints::{self, Trimmed};
use super::{
    AllocatorInfo, Backing, Framework, HeapAllocator, Kind, LabelId, NodeId, Outcome, RegionPathId, Regions,
    Site, SiteId, SiteKey, Stacks, Totals,
};

/// The sites of one kind, in the order of their ids.
///
/// Each column is a packed repeated field with a number for each site, which stays in its wire form.
#[derive(Clone, PartialEq, prost::Message)]
pub struct SiteTable {
    /// The kind of memory.
    #[prost(enumeration = "Kind", tag = "1")]
    pub kind: i32,
    /// How much higher the true peak may be than the sum of the sites' bytes at the peak.
    #[prost(uint64, tag = "2")]
    pub peak_error_bytes: u64,
    /// The [`NodeId`] of each native stack less that of the site before, as `sint32`.
    #[prost(bytes = "bytes", tag = "3")]
    native_steps: Bytes,
    /// Each [`Totals::allocations`].
    #[prost(bytes = "bytes", tag = "4")]
    allocations: Bytes,
    /// Each [`Totals::allocated_bytes`].
    #[prost(bytes = "bytes", tag = "5")]
    allocated_bytes: Bytes,
    /// Each [`Totals::live_blocks`].
    #[prost(bytes = "bytes", tag = "6")]
    live_blocks: Bytes,
    /// Each [`Totals::live_bytes`].
    #[prost(bytes = "bytes", tag = "7")]
    live_bytes: Bytes,
    /// Each [`Totals::at_peak_bytes`].
    #[prost(bytes = "bytes", tag = "8")]
    at_peak_bytes: Bytes,
    /// Each [`Totals::temporaries`].
    #[prost(bytes = "bytes", tag = "9")]
    temporaries: Bytes,
    /// Each [`Backing`], if the sites are mappings.
    #[prost(bytes = "bytes", tag = "10")]
    backings: Bytes,
    /// Each [`RegionPathId`]. Zeros at the end are left out.
    #[prost(bytes = "bytes", tag = "11")]
    region_paths: Bytes,
    /// Each [`DeviceNumber`](super::DeviceNumber), if the sites are an accelerator's.
    #[prost(bytes = "bytes", tag = "12")]
    devices: Bytes,
    /// The [`SiteId`] of the first site. Profiles of version 0.1.0 have none.
    #[prost(uint32, optional, tag = "13")]
    first_id: Option<u32>,
    /// How many ids lie between each site and the one before. Zeros at the end are left out.
    #[prost(bytes = "bytes", tag = "14")]
    skipped_ids: Bytes,
    /// The [`NodeId`] of each interpreted stack, or 0. Zeros at the end are left out.
    #[prost(bytes = "bytes", tag = "15")]
    interpreted_stacks: Bytes,
    /// The number of the first site's [`HeapAllocator`], or for tensors of its [`Framework`], or 0.
    #[prost(uint32, tag = "16")]
    first_allocator: u32,
    /// Each site's number of an allocator, exclusive-or the first's. Zeros at the end are left out.
    #[prost(bytes = "bytes", tag = "17")]
    allocator_changes: Bytes,
    /// Each [`LabelId`]. Zeros at the end are left out.
    #[prost(bytes = "bytes", tag = "18")]
    labels: Bytes,
    /// Each [`Totals::resizes`]. Zeros at the end are left out.
    #[prost(bytes = "bytes", tag = "19")]
    resizes: Bytes,
    /// Each [`Totals::kept_bytes`]. Zeros at the end are left out.
    #[prost(bytes = "bytes", tag = "20")]
    kept_bytes: Bytes,
}

impl SiteTable {
    /// The sites, in the order of their ids.
    pub fn sites(&self) -> impl Iterator<Item = Site> {
        self.sites_where(|_, _| true)
    }

    /// The sites that `is_wanted` accepts, in the order of their ids. It is given each site's id, and whether the site
    /// held memory at the peak or at the end. The others are passed over in bulk.
    pub fn sites_where(&self, mut is_wanted: impl FnMut(SiteId, bool) -> bool) -> impl Iterator<Item = Site> {
        let (kind, mut next_id, mut native) = (self.kind(), self.first_id.unwrap_or(0), 0u32);
        let [mut steps, mut skipped, mut live, mut at_peak] =
            [&self.native_steps, &self.skipped_ids, &self.live_bytes, &self.at_peak_bytes]
                .map(|column| &column[..]);
        let mut others = [
            &self.allocations,
            &self.allocated_bytes,
            &self.live_blocks,
            &self.temporaries,
            &self.backings,
            &self.region_paths,
            &self.devices,
            &self.interpreted_stacks,
            &self.allocator_changes,
            &self.labels,
            &self.resizes,
            &self.kept_bytes,
        ]
        .map(|column| &column[..]);
        std::iter::from_fn(move || {
            let mut passed = 0;
            let (id, live_bytes, at_peak_bytes) = loop {
                if steps.is_empty() {
                    return None;
                }
                let id = SiteId(next_id.wrapping_add(varints::take(&mut skipped) as u32));
                next_id = id.0.wrapping_add(1);
                native = native.wrapping_add_signed(varints::unzigzag(varints::take(&mut steps)));
                let (live_bytes, at_peak_bytes) = (varints::take(&mut live), varints::take(&mut at_peak));
                if is_wanted(id, live_bytes | at_peak_bytes != 0) {
                    break (id, live_bytes, at_peak_bytes);
                }
                passed += 1;
            };
            if passed != 0 {
                others.iter_mut().for_each(|column| varints::skip(column, passed));
            }
            let [
                allocations,
                allocated_bytes,
                live_blocks,
                temporaries,
                backings,
                regions,
                devices,
                interpreted,
                allocators,
                labels,
                resizes,
                kept_bytes,
            ] = &mut others;
            let backing = (!backings.is_empty()).then(|| varints::take(backings) as usize);
            let mapping = backing.and_then(|number| Backing::ALL.get(number).copied());
            let (heap, framework) = self.allocator(varints::take(allocators));
            let key = SiteKey {
                allocator: AllocatorInfo {
                    kind,
                    mapping,
                    device: varints::take(devices) as u32,
                    heap,
                    framework,
                },
                outcome: Outcome::Allocated,
                native_stack: NodeId(native),
                interpreted_stack: Some(NodeId(varints::take(interpreted) as u32))
                    .filter(|stack| stack.0 != 0),
                regions: RegionPathId(varints::take(regions) as u32),
                label: LabelId(varints::take(labels) as u32),
            };
            let totals = Totals {
                allocations: varints::take(allocations),
                allocated_bytes: varints::take(allocated_bytes),
                live_blocks: varints::take(live_blocks),
                live_bytes,
                at_peak_bytes,
                temporaries: varints::take(temporaries),
                resizes: varints::take(resizes),
                kept_bytes: varints::take(kept_bytes),
                ..Totals::default()
            };
            Some(Site { id, key, totals })
        })
    }

    #[inline]
    fn allocator(&self, change: u64) -> (Option<HeapAllocator>, Option<Framework>) {
        match change ^ u64::from(self.first_allocator) {
            number if self.kind == Kind::Tensor as i32 => (None, Framework::from_number(number)),
            number => (HeapAllocator::from_number(number), None),
        }
    }

    /// The [bit](HeapAllocator::bit) of each site's allocator.
    pub fn allocators(&self) -> u64 {
        let changes = self.allocator_changes.iter().map(|&change| change.into()).chain([0]);
        changes.filter_map(|change| self.allocator(change).0).fold(0, |set, allocator| set | allocator.bit())
    }

    /// A quick upper bound on how many sites held memory at the peak or at the end.
    pub(crate) fn most_holders(&self) -> usize {
        let nonzero_bytes = |column: &Bytes| column.iter().filter(|&&byte| byte != 0).count();
        nonzero_bytes(&self.at_peak_bytes) + nonzero_bytes(&self.live_bytes)
    }

    /// The id after that of its last site.
    pub(super) fn id_end(&self) -> SiteId {
        let span = varints::sum(&self.skipped_ids).saturating_add(varints::count(&self.native_steps) as u64);
        SiteId(span.saturating_add(self.first_id.unwrap_or(0).into()).try_into().unwrap_or(u32::MAX))
    }

    /// The sum of the sites' figures.
    pub fn totals(&self) -> Totals {
        let (resizes, kept_bytes) = (varints::sum(&self.resizes), varints::sum(&self.kept_bytes));
        Totals {
            resizes,
            kept_bytes,
            ..Totals::from_stored(self.figures().map(|column| varints::sum(column)))
        }
    }

    /// The native stack and the count of allocations of each site.
    pub(super) fn allocations_by_stack(&self) -> impl Iterator<Item = (NodeId, u64)> {
        let stacks = varints::unpack(&self.native_steps).scan(0u32, |node, step| {
            *node = node.wrapping_add_signed(varints::unzigzag(step));
            Some(NodeId(*node))
        });
        stacks.zip(varints::unpack(&self.allocations))
    }

    /// The columns of figures, in the order of [`Totals::stored`].
    fn figures(&self) -> [&Bytes; 6] {
        let Self {
            allocations, allocated_bytes, live_blocks, live_bytes, at_peak_bytes, temporaries, ..
        } = self;
        [allocations, allocated_bytes, live_blocks, live_bytes, at_peak_bytes, temporaries]
    }

    /// Tables that each have a part of its fields, so that their encodings together are its own. They copy no column.
    pub(crate) fn parts(&self) -> Vec<Self> {
        let (mut rest, mut parts) = (self.clone(), Vec::new());
        for index in 0..self.figures().len() {
            let mut part = Self::default();
            std::mem::swap(part.figures_mut()[index], rest.figures_mut()[index]);
            parts.push(part);
        }
        parts.insert(0, rest);
        parts
    }

    fn figures_mut(&mut self) -> [&mut Bytes; 6] {
        let Self {
            allocations, allocated_bytes, live_blocks, live_bytes, at_peak_bytes, temporaries, ..
        } = self;
        [allocations, allocated_bytes, live_blocks, live_bytes, at_peak_bytes, temporaries]
    }

    pub(super) fn lacks_ids(&self) -> bool {
        self.first_id.is_none()
    }

    /// Numbers the sites of `tables` from 0, and returns the first id of each kind.
    pub(super) fn number_all(tables: &mut [Self]) -> [SiteId; Kind::ALL.len()] {
        let (mut first_ids, mut next_id) = ([SiteId::default(); Kind::ALL.len()], 0u32);
        for table in tables {
            (first_ids[table.kind() as usize], table.first_id) = (SiteId(next_id), Some(next_id));
            next_id = next_id.wrapping_add(varints::count(&table.native_steps) as u32);
        }
        first_ids
    }

    pub(super) fn is_sound(&self, stacks: &Stacks, regions: &Regions) -> bool {
        let count = varints::count(&self.native_steps);
        let exists = |stack| stack < stacks.next_node();
        Kind::try_from(self.kind).is_ok()
            && self.native_steps.last().is_none_or(|&byte| byte < 0x80)
            && self.figures().iter().all(|column| varints::count(column) == count)
            && self.allocations_by_stack().all(|(stack, _)| exists(stack))
            && varints::unpack(&self.interpreted_stacks).all(|stack| exists(NodeId(stack as u32)))
            && varints::unpack(&self.region_paths).all(|path| regions.has(RegionPathId(path as u32)))
    }
}

/// Makes a [`SiteTable`], a site at a time.
#[derive(Default)]
pub struct SiteTableBuilder {
    count: usize,
    first: Option<Site>,
    last_id: SiteId,
    last_native: NodeId,
    native_steps: Vec<u8>,
    figures: [Vec<u8>; 6],
    backings: Vec<u8>,
    devices: Vec<u8>,
    region_paths: Trimmed,
    skipped_ids: Trimmed,
    interpreted_stacks: Trimmed,
    allocator_changes: Trimmed,
    labels: Trimmed,
    resizes: Trimmed,
    kept_bytes: Trimmed,
}

fn allocator_number(site: &Site) -> u32 {
    let AllocatorInfo { heap, framework, .. } = site.key.allocator;
    heap.map(|heap| heap as u32).or(framework.map(|framework| framework as u32)).unwrap_or(0)
}

impl SiteTableBuilder {
    /// Adds `site`, which has the kind of the sites before it and a higher id. Returns its place in the table.
    #[inline]
    pub fn push(&mut self, site: &Site) -> usize {
        let (Site { id, key, totals }, place) = (site, self.count);
        match &self.first {
            Some(first) => {
                debug_assert!(first.key.allocator.kind == key.allocator.kind && *id > self.last_id);
                self.allocator_changes.set(place, (allocator_number(first) ^ allocator_number(site)).into());
                self.skipped_ids.set(place, (id.0 - self.last_id.0 - 1).into());
            }
            None => self.first = Some(*site),
        }
        let step = key.native_stack.0.wrapping_sub(self.last_native.0) as i32;
        (self.count, self.last_id, self.last_native) = (place + 1, *id, key.native_stack);
        varints::push(&mut self.native_steps, varints::zigzag(step));
        for (column, figure) in self.figures.iter_mut().zip(totals.stored()) {
            varints::push(column, figure);
        }
        let AllocatorInfo { kind, mapping, device, .. } = key.allocator;
        if kind == Kind::Mapped {
            varints::push(&mut self.backings, mapping.unwrap_or(Backing::Anonymous) as u64);
        }
        if kind.is_of_accelerator() {
            varints::push(&mut self.devices, device.into());
        }
        self.region_paths.set(place, key.regions.0.into());
        self.labels.set(place, key.label.0.into());
        self.resizes.set(place, totals.resizes);
        self.kept_bytes.set(place, totals.kept_bytes);
        self.interpreted_stacks.set(place, key.interpreted_stack.map_or(0, |stack| stack.0.into()));
        place
    }

    /// The table, unless it has no sites.
    pub fn finish(self) -> Option<SiteTable> {
        let first = self.first?;
        let [allocations, allocated_bytes, live_blocks, live_bytes, at_peak_bytes, temporaries] =
            self.figures.map(Bytes::from);
        Some(SiteTable {
            kind: first.key.allocator.kind.into(),
            peak_error_bytes: 0,
            native_steps: self.native_steps.into(),
            allocations,
            allocated_bytes,
            live_blocks,
            live_bytes,
            at_peak_bytes,
            temporaries,
            backings: self.backings.into(),
            region_paths: self.region_paths.bytes.into(),
            devices: self.devices.into(),
            first_id: Some(first.id.0),
            skipped_ids: self.skipped_ids.bytes.into(),
            interpreted_stacks: self.interpreted_stacks.bytes.into(),
            first_allocator: allocator_number(&first),
            allocator_changes: self.allocator_changes.bytes.into(),
            labels: self.labels.bytes.into(),
            resizes: self.resizes.bytes.into(),
            kept_bytes: self.kept_bytes.bytes.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    #[test]
    fn sites_read_back_with_their_ids_keys_and_figures() {
        let site = |id, native, interpreted, regions, bytes| Site {
            id: SiteId(id),
            key: SiteKey {
                allocator: AllocatorInfo {
                    kind: Kind::Mapped,
                    mapping: Some(if bytes > 100 { Backing::Shared } else { Backing::Anonymous }),
                    device: 0,
                    heap: HeapAllocator::from_number(bytes % 4),
                    framework: None,
                },
                outcome: Outcome::Allocated,
                native_stack: NodeId(native),
                interpreted_stack: (interpreted != 0).then_some(NodeId(interpreted)),
                regions: RegionPathId(regions),
                label: LabelId(interpreted / 2),
            },
            totals: Totals::from_stored([1, bytes, 2, 3, 4, 5]),
        };
        let sites = [
            site(3, 900, 0, 0, 7),
            site(4, 12, 0, 2, 1 << 40),
            site(700, 13, 300, 0, 9),
            site(701, 0, 0, 0, 1),
        ];
        let mut builder = SiteTableBuilder::default();
        assert_eq!(sites.each_ref().map(|site| builder.push(site)), [0, 1, 2, 3]);
        let table = SiteTable::decode(&builder.finish().unwrap().encode_to_vec()[..]).unwrap();
        assert_eq!(Vec::from_iter(table.sites()), sites);
        assert_eq!(Vec::from_iter(table.sites_where(|id, _| id.0 == 700)), [sites[2]]);
        assert_eq!(table.totals().stored(), [4, (1 << 40) + 17, 8, 12, 16, 20]);
    }
}
