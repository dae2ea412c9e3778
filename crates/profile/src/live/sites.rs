//! The keys of an image's sites, as its logs give them.

use memline_layout::{AllocatorId, Outcome, SiteKey};
use rustc_hash::FxHashMap;

use crate::{Column, IdVec, NodeId, SiteId, StackPair};

memline_ids::index_types! {
    /// A [`SiteClass`] in [`SiteKeys`].
    pub(super) ClassId;
}

/// A site's key without its stacks. An image has only a few.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SiteClass {
    pub(super) allocator: AllocatorId,
    pub(super) outcome: Outcome,
    /// The fingerprint of the open regions, or 0.
    pub(super) regions: u64,
    /// The fingerprint of the label, or 0.
    pub(super) label: u64,
}

/// The key of each site that has been logged, in about five bytes.
#[derive(Default)]
pub(super) struct SiteKeys {
    pub(super) classes: IdVec<ClassId, SiteClass>,
    class_ids: FxHashMap<SiteClass, ClassId>,
    /// Most sites have the class of the one before.
    last_class: ClassId,
    /// For each site its class plus one, or 0 if it has not been logged.
    site_classes: Column,
    native_stacks: IdVec<SiteId, NodeId>,
    /// For each site its interpreted stack, or 0.
    interpreted_stacks: Column,
}

impl SiteKeys {
    /// Notes that the site `id` has `key`.
    #[inline]
    pub(super) fn insert(&mut self, id: SiteId, key: SiteKey) {
        let SiteKey { allocator, outcome, native_stack, interpreted_stack, regions, label } = key;
        let class = SiteClass { allocator, outcome, regions, label };
        if self.classes.get(self.last_class) != Some(&class) {
            self.last_class = *self.class_ids.entry(class).or_insert_with(|| self.classes.push(class));
        }
        self.site_classes.set(id.index(), u64::from(self.last_class.0) + 1);
        *self.native_stacks.entry(id) = native_stack;
        if let Some(stack) = interpreted_stack {
            self.interpreted_stacks.set(id.index(), stack.0.into());
        }
    }

    /// The class of the site `id`, if that has been logged.
    #[inline]
    pub(super) fn class(&self, id: SiteId) -> Option<ClassId> {
        Some(ClassId(self.site_classes.get(id.index()).checked_sub(1)? as u32))
    }

    /// The stacks of the site `id`, if that has been logged.
    pub(super) fn stacks(&self, id: SiteId) -> Option<StackPair> {
        self.class(id)
            .map(|_| StackPair { native: self.native_stacks[id], interpreted: self.interpreted_stack(id) })
    }

    #[inline]
    fn interpreted_stack(&self, id: SiteId) -> Option<NodeId> {
        Some(NodeId(self.interpreted_stacks.get(id.index()) as u32)).filter(|stack| stack.0 != 0)
    }

    /// Each site that has been logged, with its class, its native stack and its interpreted stack.
    pub(super) fn iter(&self) -> impl Iterator<Item = (SiteId, ClassId, NodeId, Option<NodeId>)> {
        self.native_stacks
            .enumerated()
            .filter_map(|(id, &native)| Some((id, self.class(id)?, native, self.interpreted_stack(id))))
    }
}
