//! Index types, so that an index into one table cannot be used in another.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;

#[cfg(feature = "alloc")]
mod id_vec;

#[cfg(feature = "alloc")]
pub use id_vec::IdVec;

/// The index type of a table. [`index_types!`] declares one.
pub trait Id: Copy {
    /// The id of the entry at `index`.
    fn from_index(index: usize) -> Self;
    /// The index of the entry with this id.
    fn to_index(self) -> usize;
}

/// Declares index types: 32-bit indices into a table, each table with a type of its own.
#[macro_export]
macro_rules! index_types {
    ($($(#[$meta:meta])* $visibility:vis $name:ident;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(transparent)]
        $visibility struct $name(pub u32);

        impl $name {
            /// The index into the table.
            #[inline(always)]
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl $crate::Id for $name {
            #[inline]
            fn from_index(index: usize) -> Self {
                Self(index as u32)
            }

            #[inline]
            fn to_index(self) -> usize {
                self.index()
            }
        }
    )*};
}
