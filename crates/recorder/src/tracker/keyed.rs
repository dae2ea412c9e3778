//! An ordered map in the recorder's own memory, for blocks that are known by a handle or an odd address.

use core::cell::Cell;
use core::ops::RangeInclusive;

use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeLink, intrusive_adapter};
use memline_layout::BlindSpot;

use crate::tracker::memory::Memory;

/// An owner, such as an arena or an API, and something that it owns.
pub type Key = (u64, u64);

struct Node<V: 'static> {
    link: RBTreeLink,
    key: Cell<Key>,
    value: Cell<V>,
    next_unused: Cell<Option<&'static Node<V>>>,
}

intrusive_adapter!(ByKey<V> = &'static Node<V>: Node<V> { link => RBTreeLink } where V: 'static);

impl<V: 'static> KeyAdapter<'_> for ByKey<V> {
    type Key = Key;

    fn get_key(&self, node: &Node<V>) -> Key {
        node.key.get()
    }
}

/// The map. Its nodes are reused, and never given back.
pub struct Keyed<V: 'static> {
    tree: RBTree<ByKey<V>>,
    unused: Option<&'static Node<V>>,
    memory: &'static Memory,
}

// SAFETY: the map owns its nodes, and lends their cells out only while it is borrowed.
unsafe impl<V: Send> Send for Keyed<V> {}

impl<V: Copy> Keyed<V> {
    /// An empty map.
    pub fn new(memory: &'static Memory) -> Self {
        Self { tree: RBTree::new(ByKey::new()), unused: None, memory }
    }

    /// The value of `key`, which can be changed in place.
    pub fn get(&self, key: Key) -> Option<&Cell<V>> {
        self.tree.find(&key).get().map(|node| &node.value)
    }

    /// The first entry from `key` on.
    pub fn at_or_above(&self, key: Key) -> Option<(Key, V)> {
        self.tree.lower_bound(Bound::Included(&key)).get().map(|node| (node.key.get(), node.value.get()))
    }

    /// The last entry up to `key`.
    pub fn at_or_below(&self, key: Key) -> Option<(Key, V)> {
        self.tree.upper_bound(Bound::Included(&key)).get().map(|node| (node.key.get(), node.value.get()))
    }

    /// Adds a `key` that is not there.
    pub fn insert(&mut self, key: Key, value: V) -> Result<(), BlindSpot> {
        let new = || Node {
            link: RBTreeLink::new(),
            key: key.into(),
            value: value.into(),
            next_unused: None.into(),
        };
        let node = self.unused.or_else(|| self.memory.keep(new())).ok_or(BlindSpot::OutOfMemory)?;
        self.unused = node.next_unused.take();
        node.key.set(key);
        node.value.set(value);
        self.tree.insert(node);
        Ok(())
    }

    /// Every value, in order.
    pub fn values(&self) -> impl Iterator<Item = V> + Clone {
        self.tree.iter().map(|node| node.value.get())
    }

    /// How many entries are in `keys`.
    pub fn count(&self, keys: RangeInclusive<Key>) -> usize {
        self.tree.range(Bound::Included(keys.start()), Bound::Included(keys.end())).count()
    }

    /// Takes `key` out.
    pub fn remove(&mut self, key: Key) -> Option<V> {
        let mut found = None;
        self.remove_where(key..=key, |_, value| found.replace(value).is_none());
        found
    }

    /// Takes out each entry in `keys` that `is_gone`, which is asked in order.
    pub fn remove_where(&mut self, keys: RangeInclusive<Key>, mut is_gone: impl FnMut(Key, V) -> bool) {
        let mut cursor = self.tree.lower_bound_mut(Bound::Included(keys.start()));
        while let Some(node) = cursor.as_cursor().clone_pointer().filter(|node| node.key.get() <= *keys.end())
        {
            if is_gone(node.key.get(), node.value.get()) {
                cursor.remove();
                node.next_unused.set(self.unused.replace(node));
            } else {
                cursor.move_next();
            }
        }
    }
}
