//! Folds the light branches of a call tree into their callers, so that holdings take bounded room and every total stays true.
//!
//! A site with an interpreted stack is folded along that, since its lines are the ones that a user knows.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::log::Replay;
use super::sites::ClassId;
use crate::{Branch, Holdings, IdVec, Kind, Node, NodeId, PathId, Paths, SiteId, StackPair, Stacks};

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
/// With more sites than this that have no interpreted stack, paths that are surely light are cut off first, which takes a pass over all nodes and little room.
const MAX_PLAIN_SITES: usize = 32 << 10;
const HASHED_SUMS: usize = 1 << 18;
/// Such a moment is left out once those folds have taken this part of the image's life, and a ledger's owners at the second.
const MOMENT_TIME_DIVISOR: u32 = 10;
const LEDGER_TIME_DIVISOR: u32 = 5;
/// About how long such a fold takes for each site.
const TIME_PER_SITE: Duration = Duration::from_nanos(400);
/// Paths are kept from one fold to the next until there are this many.
const MAX_KEPT_PATHS: usize = 1 << 18;

/// Folds the holdings of one image, in the order in which they were measured.
#[derive(Clone, Default)]
pub(super) struct Folder {
    /// Every site's live bytes at two earlier times. The later is replaced when the image's age has doubled.
    references: [Holdings; 2],
    paths: Paths,
    /// The time that large folds have taken.
    spent: Duration,
}

/// A site that holds something.
#[derive(Clone, Copy)]
struct Holder {
    id: SiteId,
    class: ClassId,
    kind: Kind,
    stacks: StackPair,
    /// The stack along which it is folded.
    node: NodeId,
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
    ///
    /// Folding a large call tree takes long, so that is refused if it would take more than its share of the image's life
    /// up to `at_ns`, the last time at which it was sampled.
    pub(super) fn fold(
        &mut self,
        measured: &Holdings,
        are_live_bytes: bool,
        at_ns: u64,
        replay: &Replay,
    ) -> Option<Holdings> {
        let is_native = |&(id, _): &(SiteId, u64)| {
            replay.sites.stacks(id).is_some_and(|stacks| stacks.interpreted.is_none())
        };
        let native_sites = measured.sites().filter(is_native).count();
        let (is_large, expected) = (native_sites > MAX_PLAIN_SITES, TIME_PER_SITE * native_sites as u32);
        let age = Duration::from_nanos(at_ns.saturating_sub(replay.image.started_ns));
        if is_large
            && self.spent + expected
                > age / if are_live_bytes { MOMENT_TIME_DIVISOR } else { LEDGER_TIME_DIVISOR }
        {
            return None;
        }
        let began = Instant::now();
        let folded = self.fold_now(measured, are_live_bytes, is_large, replay);
        self.spent += if is_large { began.elapsed() } else { Duration::ZERO };
        Some(folded)
    }

    fn fold_now(
        &mut self,
        measured: &Holdings,
        are_live_bytes: bool,
        is_large: bool,
        replay: &Replay,
    ) -> Holdings {
        let rising = if are_live_bytes { self.rising(measured, replay.image.started_ns) } else { Vec::new() };
        if measured.sites().nth(MAX_WHOLE_SITES).is_none() {
            let mut whole = measured.clone();
            whole.unfolded_ns = 0;
            return whole;
        }
        let tree = &replay.image.stacks;
        let holder = |(id, bytes)| {
            let (class, stacks) = (replay.sites.class(id)?, replay.sites.stacks(id)?);
            let kind = replay.allocators[replay.sites.classes[class].allocator].kind;
            let node =
                Some(stacks.interpreted.unwrap_or(stacks.native)).filter(|&node| node < tree.next_node())?;
            Some(Holder { id, class, kind, stacks, node, bytes })
        };
        // There may be millions, so they are looked up anew for each pass.
        let holders = || measured.sites().filter_map(holder);
        let (mut bars, mut class_bytes) = ([0u64; Kind::ALL.len()], FxHashMap::<_, u64>::default());
        for Holder { class, kind, bytes, .. } in holders() {
            bars[kind as usize] = bars[kind as usize].saturating_add(bytes);
            class_bytes.entry(class).and_modify(|sum| *sum = sum.saturating_add(bytes)).or_insert(bytes);
        }
        bars = bars.map(|bytes| bytes.div_ceil(HEAVY_DIVISOR));
        let weights = holders().map(|it| (it.node, it.bytes as f64 / bars[it.kind as usize].max(1) as f64));
        let outer_parts = is_large.then(|| possibly_heavy_parts(tree, weights));
        let largest = most(measured.sites().map(|(id, bytes)| (bytes, id)), LARGEST_SITES);
        let wanted: FxHashSet<_> = largest.into_iter().chain(rising).collect();
        if self.paths.count() > MAX_KEPT_PATHS {
            self.paths = Paths::default();
        }
        loop {
            // A stack has a site for each epoch, and a report adds those up.
            let is_heavy =
                |holder: &Holder| holder.bytes >= bars[holder.kind as usize] || wanted.contains(&holder.id);
            let key = |holder: &Holder| (holder.class, holder.stacks.native, holder.stacks.interpreted);
            let listed_keys: FxHashSet<_> = holders().filter(is_heavy).map(|holder| key(&holder)).collect();
            let (mut listed, mut loads) = (Vec::new(), Loads::default());
            for holder @ Holder { id, class, kind, stacks, node, bytes } in holders() {
                let is_listed = listed_keys.contains(&key(&holder));
                listed.extend(is_listed.then_some((id, bytes)));
                let path = self.paths.of(tree, outer_parts.as_ref().map_or(node, |parts| parts[node]));
                let class = (class_bytes[&class] >= bars[kind as usize]).then_some(class);
                let load =
                    Load { all_bytes: bytes, loose_bytes: if is_listed { 0 } else { bytes }, example: id };
                loads.add(Place { path, kind, class, is_interpreted: stacks.interpreted.is_some() }, load);
            }
            let branches = loads.branches(&bars, &self.paths);
            if branches.len() <= MAX_BRANCHES {
                let is_folded = |kind| branches.iter().any(|&(of, _)| of == kind);
                let fold_bytes = Kind::ALL.map(|kind| if is_folded(kind) { bars[kind as usize] } else { 0 });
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

/// For each node of `tree`, its longest outer part that may be heavy. A heavy path has `weights` of at least 1 under it.
///
/// Equal paths may have several nodes. Their sums meet in a table by hash, where a collision only makes a light path seem heavy.
fn possibly_heavy_parts(
    tree: &Stacks,
    weights: impl Iterator<Item = (NodeId, f64)>,
) -> IdVec<NodeId, NodeId> {
    // Each entry is the hash of the node's path until it becomes the node's part.
    let (mut parts, mut sums) =
        (IdVec::from_iter((0..tree.next_node().0).map(NodeId)), vec![0f64; HASHED_SUMS]);
    for (node, frame, caller) in tree.calls() {
        parts[node] = NodeId(FxBuildHasher.hash_one((parts[caller], frame)) as u32);
    }
    for (mut node, weight) in weights {
        while let Node::Call { caller, .. } = tree.node(node) {
            sums[parts[node].index() % HASHED_SUMS] += weight;
            node = caller;
        }
    }
    for (node, _, caller) in tree.calls() {
        // The sums are rounded.
        let may_be_heavy = parts[caller] == caller && sums[parts[node].index() % HASHED_SUMS] >= 0.99;
        parts[node] = if may_be_heavy { node } else { parts[caller] };
    }
    parts
}

/// What lies at each place, before any has been folded into its caller.
#[derive(Default)]
struct Loads {
    loads: FxHashMap<Place, Load>,
    pending: BinaryHeap<Place>,
}

impl Loads {
    fn add(&mut self, place: Place, new: Load) {
        let load = self.loads.entry(place).or_insert_with(|| {
            self.pending.push(place);
            Load { all_bytes: 0, loose_bytes: 0, example: SiteId(u32::MAX) }
        });
        load.all_bytes = load.all_bytes.saturating_add(new.all_bytes);
        load.loose_bytes = load.loose_bytes.saturating_add(new.loose_bytes);
        load.example = if new.loose_bytes == 0 { load.example } else { load.example.min(new.example) };
    }

    /// The branches, with their kinds, that have the loose bytes. Each is at a call that reaches its kind's bar.
    fn branches(mut self, bars: &[u64], paths: &Paths) -> Vec<(Kind, Branch)> {
        let mut branches = Vec::new();
        // A callee has a higher id than its caller, so all that lies under a place has been added when its turn comes.
        while let Some((place, mut load)) =
            self.pending.pop().and_then(|place| self.loads.remove_entry(&place))
        {
            let caller = paths.caller(place.path);
            if load.loose_bytes != 0 && (caller.is_none() || load.all_bytes >= bars[place.kind as usize]) {
                let (node, bytes) = (paths.node(place.path), std::mem::take(&mut load.loose_bytes));
                branches.push((
                    place.kind,
                    Branch { example: load.example, node, is_mixed: place.class.is_none(), bytes },
                ));
            }
            caller.into_iter().for_each(|path| self.add(Place { path, ..place }, load));
        }
        branches
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Frame, Module};

    #[test]
    fn a_path_may_be_heavy_although_each_of_its_nodes_is_light() {
        let mut tree = Stacks::default();
        let module = tree.add_module(Module::default());
        let [main, often, seldom] = [1, 2, 3].map(|svma| tree.add_frame(Frame::Native { module, svma }));
        let outer = tree.push(main, Stacks::EMPTY);
        let (copies, light) =
            (Vec::from_iter((0..10).map(|_| tree.push(often, outer))), tree.push(seldom, outer));
        let parts = possibly_heavy_parts(&tree, copies.iter().chain([&light]).map(|&node| (node, 0.1)));
        assert!(copies.iter().all(|&node| parts[node] == node));
        assert_eq!([parts[light], parts[outer]], [outer; 2]);
    }
}
