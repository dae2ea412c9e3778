//! The nestings of regions that sites refer to.

use memline_profile::{IdVec, RegionPathId, Regions};
use rustc_hash::FxHashMap;

use crate::text::text;

/// A nesting of regions in [`RegionPaths`]. The default is outside them all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RegionPath(u32);

/// Nestings of regions, in which equal ones are one.
#[derive(Default)]
pub struct RegionPaths {
    /// The parent and label of each, from number 1.
    paths: Vec<(RegionPath, String)>,
    numbers: FxHashMap<(RegionPath, String), RegionPath>,
}

impl RegionPaths {
    /// Adds the paths of one image, and returns the merged path for each of its ids.
    pub(crate) fn add(&mut self, regions: &Regions) -> IdVec<RegionPathId, RegionPath> {
        let mut merged = IdVec::from(vec![RegionPath::default()]);
        for path in &regions.paths {
            let number = self.numbers.entry((merged[path.parent()], text(&path.label)));
            merged.push(*number.or_insert_with_key(|key| {
                self.paths.push(key.clone());
                RegionPath(self.paths.len() as u32)
            }));
        }
        merged
    }

    /// The labels of `path`, outermost first.
    pub fn labels(&self, path: RegionPath) -> Vec<&str> {
        let entry = |path: RegionPath| self.paths.get((path.0 as usize).checked_sub(1)?);
        let chain = std::iter::successors(entry(path), |(parent, _)| entry(*parent));
        let mut labels: Vec<_> = chain.map(|(_, label)| label.as_str()).collect();
        labels.reverse();
        labels
    }
}
