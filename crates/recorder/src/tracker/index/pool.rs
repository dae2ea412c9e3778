//! The memory of an index's hash tables, which goes back to the kernel as they are freed.
//!
//! Regions are divided into slabs, and each slab in use into tables of one class. New slabs come from the lowest region
//! with room, so that the higher ones drain. An empty slab loses its pages, and an empty region is unmapped.

use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use memline_layout::BlindSpot;
use memline_layout::index::{CAPACITIES, MAX_REGION_BYTES, MAX_REGIONS, TableId};

use super::direct;
use crate::os::arch::page_bytes;
use crate::os::pages::Zeroable;
use crate::tracker::memory::{Mapping, Memory};

const SLAB_BYTES: usize = 32 << 10;
const MAX_TABLES_PER_SLAB: usize = SLAB_BYTES / (CAPACITIES[1] as usize * 8);
const MIN_REGION_BYTES: usize = 512 << 10;
/// From this many slabs on, a new one gets its pages in one call. A small index leaves most of each slab untouched.
const POPULATED_FROM_SLABS: usize = 16;

/// The size of each region: an eighth of those before it, so that little is mapped ahead of need.
static REGION_BYTES: [usize; MAX_REGIONS] = {
    let (mut sizes, mut total, mut number) = ([0; _], 0usize, 0);
    while number < MAX_REGIONS {
        let wanted = (total / 8 + 1).next_multiple_of(MIN_REGION_BYTES);
        sizes[number] = if wanted < MAX_REGION_BYTES { wanted } else { MAX_REGION_BYTES };
        (total, number) = (total + sizes[number], number + 1);
    }
    sizes
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SlabId {
    region: u16,
    number: u16,
}

#[derive(Clone, Copy)]
struct Slab {
    /// The class of its tables, or 0 if it is unused.
    class: u8,
    used: u16,
    /// Its neighbours in the list of its class's slabs that have room. These mean nothing outside that list.
    links: [SlabId; 2],
    /// A bit for each table that is in use.
    occupied: [u64; MAX_TABLES_PER_SLAB / 64],
}

// SAFETY: integers.
unsafe impl Zeroable for Slab {}

struct Region {
    mapping: Option<Mapping>,
    /// Made when the region is first mapped, and kept when it is unmapped.
    slabs: Option<&'static mut [Slab]>,
    used: usize,
    /// No slab before this one is unused.
    first_unused: usize,
}

// SAFETY: integers, and options whose `None` is a null pointer.
unsafe impl Zeroable for Region {}

/// Hands out tables.
pub struct Pool {
    memory: &'static Memory,
    regions: &'static mut [Region],
    /// Where each region is, for those who read tables.
    addresses: &'static [AtomicPtr<u8>; MAX_REGIONS],
    /// For each class, a slab in the ring of those that have both used tables and room.
    partial: [Option<SlabId>; CAPACITIES.len()],
    /// For each class, an empty slab that keeps its pages, so that one table's coming and going costs no system call.
    spare: [Option<SlabId>; CAPACITIES.len()],
    slab_count: usize,
    mapped_bytes: usize,
    is_closed: bool,
}

fn table_bytes(class: usize) -> usize {
    usize::from(CAPACITIES[class]) * 8
}

impl Pool {
    /// A pool that has mapped nothing, and will show its regions in `addresses`.
    pub fn new(memory: &'static Memory, addresses: &'static [AtomicPtr<u8>; MAX_REGIONS]) -> Option<Self> {
        let (regions, partial, spare) = (memory.kept_slice(direct::REGION)?, [None; _], [None; _]);
        Some(Self {
            memory,
            regions,
            addresses,
            partial,
            spare,
            slab_count: 0,
            mapped_bytes: 0,
            is_closed: false,
        })
    }

    /// The size of the regions that are mapped.
    pub fn mapped_bytes(&self) -> u64 {
        self.mapped_bytes as u64
    }

    /// A table of `class` with any contents, and whether it needed a new slab.
    pub fn take(&mut self, class: usize) -> Result<(TableId, bool), BlindSpot> {
        if self.is_closed {
            return Err(BlindSpot::HeapAbandoned);
        }
        let known =
            self.partial[class].or_else(|| self.spare[class].take().inspect(|&spare| self.link(spare)));
        let id = known.map_or_else(|| self.new_slab(class), Ok)?;
        let slab = self.slab(id);
        let word = slab.occupied.iter().position(|&word| word != u64::MAX).unwrap_or(0);
        let number = word * 64 + slab.occupied[word].trailing_ones() as usize;
        debug_assert!((number + 1) * table_bytes(class) <= SLAB_BYTES && usize::from(slab.class) == class);
        (slab.occupied[word], slab.used) = (slab.occupied[word] | 1 << (number % 64), slab.used + 1);
        if (usize::from(slab.used) + 1) * table_bytes(class) > SLAB_BYTES {
            self.unlink(id);
        }
        let offset = usize::from(id.number) * SLAB_BYTES + number * table_bytes(class);
        Ok((TableId::new(id.region.into(), offset), known.is_none()))
    }

    /// Takes back a table that [`Pool::take`] gave, and that nobody will read again.
    pub fn give(&mut self, table: TableId) {
        if self.is_closed {
            return;
        }
        let id = SlabId { region: table.region() as u16, number: (table.offset() / SLAB_BYTES) as u16 };
        let slab = self.slab(id);
        let class = usize::from(slab.class);
        let number = table.offset() % SLAB_BYTES / table_bytes(class);
        debug_assert!(slab.occupied[number / 64] & 1 << (number % 64) != 0, "a table was given back twice");
        let was_full = (usize::from(slab.used) + 1) * table_bytes(class) > SLAB_BYTES;
        (slab.occupied[number / 64], slab.used) =
            (slab.occupied[number / 64] & !(1 << (number % 64)), slab.used - 1);
        if was_full {
            self.link(id);
        } else if slab.used == 0 {
            self.unlink(id);
            self.retire(id, class);
        }
    }

    /// Has every later [`Pool::take`] fail.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// Gives all pages of a closed pool back, and if nobody can be reading a table `may_unmap` the regions too.
    pub fn release_all(&mut self, may_unmap: bool) {
        debug_assert!(self.is_closed);
        for (number, &region_bytes) in (0..self.regions.len()).zip(&REGION_BYTES) {
            let region = &mut self.regions[number];
            let Some(mapping) = &region.mapping else { continue };
            // SAFETY: a visitor takes a table of zeros for an empty one.
            unsafe {
                self.memory.discard(
                    mapping.start(),
                    region_bytes,
                    core::mem::take(&mut region.used) * SLAB_BYTES,
                )
            };
            if may_unmap {
                self.unmap(number);
            }
        }
    }

    /// Closes a forked ancestor's pool and unmaps its regions, which `heir` has listed.
    pub fn unmap_inherited(&mut self, heir: &'static Memory) {
        (self.is_closed, self.memory) = (true, heir);
        (0..self.regions.len()).for_each(|number| self.unmap(number));
    }

    fn slab(&mut self, id: SlabId) -> &mut Slab {
        &mut self.regions[usize::from(id.region)].slabs.as_deref_mut().unwrap_or_default()
            [usize::from(id.number)]
    }

    fn link(&mut self, id: SlabId) {
        let class = usize::from(self.slab(id).class);
        let next = *self.partial[class].get_or_insert(id);
        let previous = if next == id { id } else { self.slab(next).links[0] };
        self.slab(id).links = [previous, next];
        self.slab(previous).links[1] = id;
        self.slab(next).links[0] = id;
    }

    fn unlink(&mut self, id: SlabId) {
        let Slab { class, links: [previous, next], .. } = *self.slab(id);
        self.slab(previous).links[1] = next;
        self.slab(next).links[0] = previous;
        if self.partial[usize::from(class)] == Some(id) {
            self.partial[usize::from(class)] = Some(next).filter(|&next| next != id);
        }
    }

    fn first_region_with_room(&self) -> Option<usize> {
        self.regions.iter().zip(&REGION_BYTES).position(|(region, bytes)| region.used < bytes / SLAB_BYTES)
    }

    fn new_slab(&mut self, class: usize) -> Result<SlabId, BlindSpot> {
        let number = self.first_region_with_room().ok_or(BlindSpot::OutOfMemory)?;
        let (region, bytes) = (&mut self.regions[number], REGION_BYTES[number]);
        let slabs = match &mut region.slabs {
            Some(slabs) => slabs,
            none => none.insert(self.memory.kept_slice(bytes / SLAB_BYTES).ok_or(BlindSpot::OutOfMemory)?),
        };
        let mapping = match &mut region.mapping {
            Some(mapping) => mapping,
            none => {
                let mapping = none.insert(self.memory.map_wiped(bytes).ok_or(BlindSpot::OutOfMemory)?);
                self.addresses[number].store(mapping.start().as_ptr(), Relaxed);
                self.mapped_bytes += bytes;
                mapping
            }
        };
        let unused = (region.first_unused..slabs.len()).find(|&index| slabs[index].class == 0);
        let index = unused.ok_or(BlindSpot::OutOfMemory)?;
        slabs[index].class = class as u8;
        (region.used, region.first_unused, self.slab_count) =
            (region.used + 1, index + 1, self.slab_count + 1);
        // SAFETY: the slab lies in the region.
        self.memory.reuse(
            unsafe { mapping.start().add(index * SLAB_BYTES) },
            SLAB_BYTES,
            self.slab_count >= POPULATED_FROM_SLABS,
        );
        let id = SlabId { region: number as u16, number: index as u16 };
        self.link(id);
        Ok(id)
    }

    /// Deals with a slab that has become empty. No spare may keep a region mapped while a lower one has room.
    fn retire(&mut self, id: SlabId, class: usize) {
        let spare = self.spare[class].replace(id);
        if let Some(spare) = spare {
            self.spare[class] = Some(spare.min(id));
            self.release(spare.max(id));
        }
        for class in 0..self.spare.len() {
            let is_high =
                |spare: &SlabId| self.first_region_with_room().is_some_and(|low| low < spare.region.into());
            if let Some(spare) = self.spare[class].filter(is_high) {
                self.spare[class] = None;
                self.release(spare);
            }
        }
    }

    fn release(&mut self, id: SlabId) {
        self.slab(id).class = 0;
        let (region, index) = (&mut self.regions[usize::from(id.region)], usize::from(id.number));
        (region.used, region.first_unused) = (region.used - 1, region.first_unused.min(index));
        self.slab_count -= 1;
        // A large page holds several slabs.
        let per_page = page_bytes().div_ceil(SLAB_BYTES);
        let (first, bytes) = (index / per_page * per_page, per_page * SLAB_BYTES);
        if let Some((mapping, slabs)) = region.mapping.as_ref().zip(region.slabs.as_deref())
            && slabs[first..first + per_page].iter().all(|slab| slab.class == 0)
        {
            // SAFETY: whole pages of the region, which have no table in use.
            unsafe { self.memory.discard(mapping.start().add(first * SLAB_BYTES), bytes, bytes) };
        }
        if region.used == 0 {
            self.unmap(id.region.into());
        }
    }

    /// Unmaps a region in which nobody can be reading a table.
    fn unmap(&mut self, number: usize) {
        self.addresses[number].store(ptr::null_mut(), Relaxed);
        if let Some(mapping) = self.regions[number].mapping.take() {
            self.mapped_bytes -= REGION_BYTES[number];
            // SAFETY: no span that can be visited has a table there.
            unsafe { self.memory.unmap(mapping) };
        }
    }
}
