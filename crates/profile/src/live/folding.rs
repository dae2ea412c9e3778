//! Folds the light branches of a call tree into their callers, so that holdings take bounded room and every total stays true.
//!
//! A site with an interpreted stack is folded along that, since its lines are the ones that a user knows.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::log::Replay;
use super::sites::ClassId;
use crate::{Branch, Holdings, Kind, PathId, Paths, SiteId, StackPair};

/// Holdings with no more sites than this are kept whole.
const MAX_WHOLE_SITES: usize = 128;
/// A site or a call is heavy if it has this part of its kind's bytes.
const HEAVY_DIVISOR: u64 = 256;
/// The bar is raised while there would be more branches than this.
const MAX_BRANCHES: usize = 384;
/// So many of the largest sites are listed whatever they weigh, and so many of those that have risen most.
const LARGEST_SITES: usize = 48;
const RISING_SITES: usize = 24;
const MIN_RISE_BYTES: u64 = 1 << 10;

/// Folds the holdings of one image, in the order in which they were measured.
#[derive(Clone, Default)]
pub(super) struct Folder {
    /// Every site's live bytes at two earlier times. The later is replaced when the image's age has doubled.
    references: [Holdings; 2],
    paths: Paths,
}

/// A site that holds something.
struct Holder {
    id: SiteId,
    class: ClassId,
    kind: Kind,
    stacks: StackPair,
    /// The path along which it is folded.
    path: PathId,
    bytes: u64,
}

/// A node of one of the trees that are folded: a kind's, or a heavy class's, and the interpreted or the native one.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Place {
    path: PathId,
    kind: Kind,
    class: Option<ClassId>,
    is_interpreted: bool,
}

/// What lies under a [`Place`].
#[derive(Clone, Copy)]
struct Load {
    all_bytes: u64,
    /// The part that is neither listed nor in a branch yet, and the first of its sites.
    loose_bytes: u64,
    example: SiteId,
}

impl Folder {
    /// The folded form of `measured`. If they `are_live_bytes`, a site that is growing stays listed however light it is.
    pub(super) fn fold(&mut self, measured: &Holdings, are_live_bytes: bool, replay: &Replay) -> Holdings {
        let rising = if are_live_bytes { self.rising(measured, replay.image.started_ns) } else { Vec::new() };
        if measured.sites().nth(MAX_WHOLE_SITES).is_none() {
            let mut whole = measured.clone();
            whole.unfolded_ns = 0;
            return whole;
        }
        let holder = |(id, bytes)| {
            let class = replay.sites.class(id)?;
            let kind = replay.allocators[replay.sites.classes[class].allocator].kind;
            let (stacks, tree) = (replay.sites.stacks(id)?, &replay.image.stacks);
            let node =
                Some(stacks.interpreted.unwrap_or(stacks.native)).filter(|&node| node < tree.next_node())?;
            Some(Holder { id, class, kind, stacks, path: self.paths.of(tree, node), bytes })
        };
        let holders = Vec::from_iter(measured.sites().filter_map(holder));
        let mut bars = [0u64; Kind::ALL.len()];
        holders
            .iter()
            .for_each(|it| bars[it.kind as usize] = bars[it.kind as usize].saturating_add(it.bytes));
        bars = bars.map(|bytes| bytes.div_ceil(HEAVY_DIVISOR));
        let largest = most(holders.iter().map(|holder| (holder.bytes, holder.id)), LARGEST_SITES);
        let wanted: FxHashSet<_> = largest.into_iter().chain(rising).collect();
        loop {
            // A stack has a site for each epoch, and a report adds those up.
            let is_heavy =
                |holder: &&Holder| holder.bytes >= bars[holder.kind as usize] || wanted.contains(&holder.id);
            let key = |holder: &Holder| (holder.class, holder.stacks.native, holder.stacks.interpreted);
            let listed_keys: FxHashSet<_> = holders.iter().filter(is_heavy).map(key).collect();
            let is_listed = |holder: &Holder| listed_keys.contains(&key(holder));
            let branches = branches(&holders, is_listed, &bars, &self.paths);
            if branches.len() <= MAX_BRANCHES {
                let is_folded = |kind| branches.iter().any(|&(of, _)| of == kind);
                let fold_bytes = Kind::ALL.map(|kind| if is_folded(kind) { bars[kind as usize] } else { 0 });
                let listed =
                    holders.iter().filter(|holder| is_listed(holder)).map(|holder| (holder.id, holder.bytes));
                let branches = branches.iter().map(|&(_, branch)| branch);
                return Holdings::new(listed, branches, fold_bytes.into(), SiteId(measured.site_end));
            }
            bars = bars.map(|bar| bar.saturating_mul(2));
        }
    }

    /// The sites that have risen most over the last half or more of the life of an image that began at `started_ns`.
    fn rising(&mut self, now: &Holdings, started_ns: u64) -> Vec<SiteId> {
        let age_ns = |holdings: &Holdings| holdings.unfolded_ns.saturating_sub(started_ns);
        if age_ns(now) / 2 >= age_ns(&self.references[1]) {
            self.references.swap(0, 1);
            self.references[1] = now.clone();
        }
        let mut earlier = self.references[0].sites().peekable();
        let rises = now.sites().map(|(id, bytes)| {
            while earlier.next_if(|&(other, _)| other < id).is_some() {}
            (
                bytes
                    .saturating_sub(earlier.next_if(|&(other, _)| other == id).map_or(0, |(_, bytes)| bytes)),
                id,
            )
        });
        // A site that was new since then may only have been filled once, so those that rose lately have places of their own.
        let mut found = most(rises.filter(|&(rise, _)| rise >= MIN_RISE_BYTES), RISING_SITES);
        let mut later = self.references[1].sites().peekable();
        let recent = now.sites().filter_map(|(id, bytes)| {
            while later.next_if(|&(other, _)| other < id).is_some() {}
            Some((
                bytes.checked_sub(later.next_if(|&(other, _)| other == id)?.1).filter(|&rise| rise != 0)?,
                id,
            ))
        });
        found.extend(most(recent, RISING_SITES));
        found
    }
}

/// The `count` sites with the highest figures.
fn most(figures: impl Iterator<Item = (u64, SiteId)>, count: usize) -> Vec<SiteId> {
    let mut kept = BinaryHeap::new();
    for (figure, id) in figures {
        if kept.len() < count {
            kept.push((Reverse(figure), id));
        } else if let Some(mut lowest) = kept.peek_mut().filter(|lowest| figure > lowest.0.0) {
            *lowest = (Reverse(figure), id);
        }
    }
    kept.into_iter().map(|(_, id)| id).collect()
}

/// The branches, with their kinds, that have the `holders` which are not listed. Each is at a call that reaches its kind's bar.
fn branches(
    holders: &[Holder],
    is_listed: impl Fn(&Holder) -> bool,
    bars: &[u64],
    paths: &Paths,
) -> Vec<(Kind, Branch)> {
    let mut class_bytes = FxHashMap::<ClassId, u64>::default();
    holders.iter().for_each(|holder| *class_bytes.entry(holder.class).or_default() += holder.bytes);
    let (mut loads, mut pending) = (FxHashMap::<Place, Load>::default(), BinaryHeap::new());
    let add = |loads: &mut FxHashMap<Place, Load>, pending: &mut BinaryHeap<Place>, place, new: Load| {
        let load = loads.entry(place).or_insert_with(|| {
            pending.push(place);
            Load { all_bytes: 0, loose_bytes: 0, example: SiteId(u32::MAX) }
        });
        load.all_bytes = load.all_bytes.saturating_add(new.all_bytes);
        load.loose_bytes = load.loose_bytes.saturating_add(new.loose_bytes);
        load.example = if new.loose_bytes == 0 { load.example } else { load.example.min(new.example) };
    };
    for holder @ &Holder { id, class, kind, stacks, path, bytes } in holders {
        let class = (class_bytes[&class] >= bars[kind as usize]).then_some(class);
        let is_interpreted = stacks.interpreted.is_some();
        let load =
            Load { all_bytes: bytes, loose_bytes: if is_listed(holder) { 0 } else { bytes }, example: id };
        add(&mut loads, &mut pending, Place { path, kind, class, is_interpreted }, load);
    }
    let mut branches = Vec::new();
    // A callee has a higher id than its caller, so all that lies under a place has been added when its turn comes.
    while let Some((place, mut load)) = pending.pop().and_then(|place| loads.remove_entry(&place)) {
        let caller = paths.caller(place.path);
        if load.loose_bytes != 0 && (caller.is_none() || load.all_bytes >= bars[place.kind as usize]) {
            let bytes = std::mem::take(&mut load.loose_bytes);
            branches.push((
                place.kind,
                Branch {
                    example: load.example,
                    node: paths.node(place.path),
                    is_mixed: place.class.is_none(),
                    bytes,
                },
            ));
        }
        caller.into_iter().for_each(|path| add(&mut loads, &mut pending, Place { path, ..place }, load));
    }
    branches
}
