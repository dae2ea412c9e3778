//! Tables that only their own index type can index.

use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut, Index, IndexMut};

use crate::Id;

/// A `Vec<T>` that is indexed by `I`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdVec<I, T>(Vec<T>, PhantomData<fn(I)>);

impl<I: Id, T> IdVec<I, T> {
    /// Appends `entry`, and returns its id.
    #[inline]
    pub fn push(&mut self, entry: T) -> I {
        self.0.push(entry);
        I::from_index(self.0.len() - 1)
    }

    /// The entry with `id`, if the table is that long.
    #[inline]
    pub fn get(&self, id: I) -> Option<&T> {
        self.0.get(id.to_index())
    }

    /// The entry with `id`. A table that is too short for it first grows by default values.
    #[inline]
    pub fn entry(&mut self, id: I) -> &mut T
    where
        T: Default,
    {
        if id.to_index() >= self.0.len() {
            self.0.resize_with(id.to_index() + 1, T::default);
        }
        &mut self[id]
    }

    /// Every id, in rising order.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = I> + ExactSizeIterator + Clone + use<I, T> {
        (0..self.0.len()).map(I::from_index)
    }

    /// Every entry with its id, in rising order.
    pub fn enumerated(&self) -> impl Iterator<Item = (I, &T)> + Clone {
        self.ids().zip(&self.0)
    }

    /// A table with the same ids, of what `map` makes of each entry.
    pub fn map<'a, U>(&'a self, map: impl FnMut(&'a T) -> U) -> IdVec<I, U> {
        self.0.iter().map(map).collect()
    }

    /// The entries, in the order of their ids.
    pub fn into_vec(self) -> Vec<T> {
        self.0
    }
}

impl<I, T> Default for IdVec<I, T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<I, T> From<Vec<T>> for IdVec<I, T> {
    fn from(entries: Vec<T>) -> Self {
        Self(entries, PhantomData)
    }
}

impl<I, T> FromIterator<T> for IdVec<I, T> {
    fn from_iter<Entries: IntoIterator<Item = T>>(entries: Entries) -> Self {
        Vec::from_iter(entries).into()
    }
}

impl<I: Id, T> Index<I> for IdVec<I, T> {
    type Output = T;

    #[inline]
    fn index(&self, id: I) -> &T {
        &self.0[id.to_index()]
    }
}

impl<I: Id, T> IndexMut<I> for IdVec<I, T> {
    #[inline]
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.0[id.to_index()]
    }
}

impl<I, T> Deref for IdVec<I, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<I, T> DerefMut for IdVec<I, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}
