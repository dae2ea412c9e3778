//! Groups lost blocks under the directly lost ones that they hang from, since freeing those is the fix.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::{Analysis, LostBlocks, Site, StackId, Totals};

/// Directly lost blocks of one owner, and those that hang from them.
#[derive(Clone, Debug)]
pub struct LostOwner {
    /// The owner's site that accounts for most, with the lost figures of all its directly lost blocks.
    pub direct: Site,
    /// The bytes that came by the path of `direct`, with what hangs from them.
    pub main_bytes: u64,
    /// For each owner of blocks that hang from them, its largest site with the figures of all. The largest is first.
    pub indirect: Vec<Site>,
}

impl LostOwner {
    /// The direct and the indirect blocks together.
    pub fn totals(&self) -> Totals {
        self.indirect.iter().chain([&self.direct]).map(|site| site.totals).sum()
    }

    /// The owners of `lost`, the largest first. `path_of` gives a key that is equal for the stacks of one owner, and a
    /// number that is equal for those with the same callers too.
    pub fn group<'a, Key: Copy + Eq + Hash>(
        lost: impl IntoIterator<Item = &'a LostBlocks>,
        path_of: impl Fn(StackId) -> (Key, u64),
    ) -> Vec<Self> {
        let (mut owners, mut by_path) = (FxHashMap::<Key, Self>::default(), FxHashMap::<_, u64>::default());
        let mut indirect = FxHashMap::<_, (Site, Totals)>::default();
        for lost in lost {
            let holder =
                lost.held_by.map_or_else(|| lost.site(), |stack| Site::bare(lost.site().kind, stack));
            let path @ (key, _) = path_of(holder.stack);
            let path_bytes = *by_path
                .entry(path)
                .and_modify(|sum| *sum = sum.saturating_add(lost.bytes))
                .or_insert(lost.bytes);
            let owner = owners.entry(key).or_insert_with(|| Self {
                direct: Site { totals: Totals::default(), ..holder },
                main_bytes: 0,
                indirect: Vec::new(),
            });
            if path_bytes > owner.main_bytes {
                owner.main_bytes = path_bytes;
                owner.direct.stack = holder.stack;
            }
            if lost.held_by.is_none() {
                owner.direct.totals += holder.totals;
                if owner.direct.stack == holder.stack {
                    owner.direct.regions = holder.regions;
                }
                continue;
            }
            let (largest, sum) =
                indirect.entry((key, path_of(lost.stack).0)).or_insert((lost.site(), Totals::default()));
            *sum += lost.totals();
            if lost.bytes > largest.totals.lost_bytes {
                *largest = lost.site();
            }
        }
        for ((key, _), (site, totals)) in indirect {
            owners.entry(key).and_modify(|owner| owner.indirect.push(Site { totals, ..site }));
        }
        let mut owners: Vec<_> = owners.into_values().collect();
        for owner in &mut owners {
            owner.indirect.sort_unstable_by_key(|site| (Reverse(site.totals.lost_bytes), site.stack));
        }
        owners.sort_by_cached_key(|owner| (Reverse(owner.totals().lost_bytes), owner.direct.stack));
        owners
    }
}

impl Analysis {
    /// The lost blocks of its processes that pass the filters.
    pub fn selected_lost(&self) -> impl Iterator<Item = &LostBlocks> + Clone {
        self.processes.iter().flat_map(|process| &process.lost).filter(|lost| lost.is_selected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lost(stack: u32, held_by: Option<u32>, bytes: u64) -> LostBlocks {
        LostBlocks {
            stack: StackId(stack),
            regions: Default::default(),
            held_by: held_by.map(StackId),
            blocks: 1,
            bytes,
            is_suppressed: false,
            is_selected: true,
        }
    }

    #[test]
    fn a_small_block_that_holds_much_comes_before_a_larger_one() {
        // The stacks 10 to 19 have one owner, and so on.
        let all = [
            lost(30, Some(11), 400),
            lost(20, None, 500),
            lost(10, None, 16),
            lost(11, None, 8),
            lost(31, Some(10), 100),
            lost(40, Some(11), 7),
        ];
        let figures = |site: &Site| (site.stack.0, site.totals.lost_blocks, site.totals.lost_bytes);
        let owners = LostOwner::group(&all, |stack| (stack.0 / 10, stack.0.into()));
        assert_eq!(
            Vec::from_iter(owners.iter().map(|owner| figures(&owner.direct))),
            [(11, 2, 24), (20, 1, 500)]
        );
        assert_eq!(Vec::from_iter(owners[0].indirect.iter().map(figures)), [(30, 2, 500), (40, 1, 7)]);
        assert_eq!((owners[0].totals().lost_bytes, owners[0].main_bytes), (531, 415));
    }
}
