//! References that threads set and follow without a lock.

use core::marker::PhantomData;
use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::pages::Zeroable;

/// A `&'static T` that is set once, when it is first needed.
#[repr(transparent)]
pub struct OnceRef<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

// SAFETY: zero is the null pointer, which means that nothing is set.
unsafe impl<T> Zeroable for OnceRef<T> {}

impl<T> Default for OnceRef<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> OnceRef<T> {
    /// A reference that is not set.
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    /// The value, if it has been set.
    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: only `&'static T`s are stored.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// The value, which `make` is asked for if none is set. Threads that race may each make one, and all get the first.
    #[inline(always)]
    pub fn get_or_make(&self, make: impl FnOnce() -> Option<&'static T>) -> Option<&'static T> {
        self.get().or_else(|| self.set(make))
    }

    #[cold]
    #[inline(never)]
    fn set(&self, make: impl FnOnce() -> Option<&'static T>) -> Option<&'static T> {
        let _ = self.0.compare_exchange(ptr::null_mut(), ptr::from_ref(make()?).cast_mut(), AcqRel, Acquire);
        self.get()
    }
}

/// An item of a [`List`].
pub trait Linked: Sized + 'static {
    /// The item's link to the one that was added before it.
    fn older(&self) -> &List<Self>;
}

/// A list that only grows, at its head. Any thread or signal handler may add to it while others go through it.
#[repr(transparent)]
pub struct List<T: 'static>(OnceRef<T>);

// SAFETY: zero is the empty list.
unsafe impl<T> Zeroable for List<T> {}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> List<T> {
    /// An empty list.
    pub const fn new() -> Self {
        Self(OnceRef::new())
    }
}

impl<T: Linked> List<T> {
    /// Adds `item`, which is in no list.
    pub fn push(&self, item: &'static T) {
        let _ = self.0.0.fetch_update(Release, Acquire, |newest| {
            item.older().0.0.store(newest, Relaxed);
            Some(ptr::from_ref(item).cast_mut())
        });
    }

    /// Makes this list the same as `other` is now.
    pub fn copy_from(&self, other: &Self) {
        self.0.0.store(other.0.0.load(Acquire), Release);
    }

    /// The items, newest first.
    pub fn iter(&self) -> impl Iterator<Item = &'static T> + use<T> {
        core::iter::successors(self.0.get(), |item| item.older().0.get())
    }
}
