//! Short-lived buffers, which come straight from the kernel and take none of the program's stack or heap.

use core::cell::Cell;
use core::ffi::CStr;
use core::fmt;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicU64;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

/// From this size a mapping is kept from transparent huge pages. One write would make a whole huge page resident, and
/// one read would map the huge zero page, which looks resident and is not.
const SPARSE_BYTES: usize = 512 << 10;

/// A type for which all zero bytes are a valid value.
///
/// # Safety
/// All zero bytes must be a valid value of the type.
pub unsafe trait Zeroable {}

// SAFETY: any bytes are an integer.
unsafe impl Zeroable for u8 {}
// SAFETY: any bytes are an integer.
unsafe impl Zeroable for u64 {}
// SAFETY: any bytes are an integer.
unsafe impl Zeroable for u32 {}
// SAFETY: zero is `false`.
unsafe impl Zeroable for bool {}
// SAFETY: any bytes are an integer.
unsafe impl Zeroable for AtomicU64 {}
// SAFETY: a cell has the layout of its contents.
unsafe impl<T: Zeroable> Zeroable for Cell<T> {}
// SAFETY: `None` is a null pointer in the place of the mapping's address.
unsafe impl<T> Zeroable for Option<Pages<T>> {}
// SAFETY: each element may be zero.
unsafe impl<T: Zeroable, const N: usize> Zeroable for [T; N] {}
// SAFETY: zero is the null pointer.
unsafe impl<T> Zeroable for *const T {}

// SAFETY: zero is `None`.
unsafe impl<T> Zeroable for Option<&T> {}

/// The size of a type that may be all zero bytes.
pub const fn zeroed_bytes<T: Zeroable>() -> usize {
    size_of::<T>()
}

/// Maps zeroed memory, which stays until it is unmapped.
pub fn map(bytes: usize) -> Option<NonNull<u8>> {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: a new mapping at an address of the kernel's choice affects nothing else.
    let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), bytes, access, flags) }.ok()?;
    if bytes >= SPARSE_BYTES {
        // SAFETY: the mapping is new, and the advice does not change what it holds.
        let _ = unsafe { mm::madvise(start, bytes, Advice::LinuxNoHugepage) };
    }
    NonNull::new(start.cast())
}

/// Puts new zeroed memory in the place of `bytes` from `start`.
///
/// # Safety
/// The range must be the recorder's, and whatever reads it later must cope with zeros.
pub unsafe fn renew(start: *mut u8, bytes: usize) {
    let (access, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::FIXED);
    // SAFETY: passed on to the caller.
    unsafe {
        let _ = mm::mmap_anonymous(start.cast(), bytes, access, flags);
        let _ = mm::madvise(start.cast(), bytes, Advice::LinuxNoHugepage);
    }
}

/// Drops a value that has a mapping of its own, and unmaps that.
///
/// # Safety
/// `place` must come from [`map`], hold a value, and never be used again.
pub unsafe fn unmap_value<T>(place: NonNull<T>) {
    // SAFETY: passed on to the caller.
    unsafe {
        place.drop_in_place();
        let _ = mm::munmap(place.as_ptr().cast(), size_of::<T>());
    }
}

/// Makes a forked child see zeros there, which spares `fork` from copying the page tables.
///
/// # Safety
/// The range must be ours, and code that a signal handler's `fork` interrupts must cope with it
/// turning to zeros.
pub unsafe fn wipe_on_fork(start: NonNull<u8>, bytes: usize) {
    // SAFETY: the caller vouches for the range.
    let _ = unsafe { mm::madvise(start.as_ptr().cast(), bytes, Advice::LinuxWipeOnFork) };
}

/// An array in a mapping of its own.
pub struct Pages<T> {
    start: NonNull<T>,
    length: usize,
}

// SAFETY: it owns its values, as a `Box<[T]>` does.
unsafe impl<T: Send> Send for Pages<T> {}

impl<T: Zeroable> Pages<T> {
    /// An array of `length` zeroed values, or of one if that is 0.
    pub fn new(length: usize) -> Option<Self> {
        let length = length.max(1);
        Some(Self { start: map(length.checked_mul(size_of::<T>())?)?.cast(), length })
    }
}

impl<T> Deref for Pages<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping holds that many values, which began as valid zeros.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl<T> DerefMut for Pages<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and this value is the mapping's only owner.
        unsafe { core::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

impl<T> Drop for Pages<T> {
    fn drop(&mut self) {
        // SAFETY: this value is the mapping's only owner.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.length * size_of::<T>()) };
    }
}

/// Why something could not be added to a [`Text`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextError {
    /// The text has no room for it.
    TooLong,
    /// The current directory has been removed, or the text has no room for its path.
    NoCurrentDirectory,
}

impl From<TextError> for fmt::Error {
    fn from(_: TextError) -> Self {
        Self
    }
}

/// A C string under construction, with a fixed capacity and none of the program's stack.
pub struct Text {
    bytes: Pages<u8>,
    length: usize,
}

impl Text {
    /// Room for any path.
    pub fn for_path() -> Option<Self> {
        Self::with_capacity(libc::PATH_MAX as usize - 1)
    }

    /// Room for `capacity` bytes and a terminator.
    pub fn with_capacity(capacity: usize) -> Option<Self> {
        Some(Self { bytes: Pages::new(capacity + 1)?, length: 0 })
    }

    /// Appends `pieces`, unless they do not fit.
    pub fn push(&mut self, pieces: &[&[u8]]) -> Result<(), TextError> {
        for piece in pieces {
            let room = self.bytes.get_mut(self.length..=self.length + piece.len());
            let (terminator, room) = room.and_then(<[u8]>::split_last_mut).ok_or(TextError::TooLong)?;
            room.copy_from_slice(piece);
            *terminator = 0;
            self.length += piece.len();
        }
        Ok(())
    }

    /// Replaces the text with `pieces`.
    pub fn set(&mut self, pieces: &[&[u8]]) -> Result<(), TextError> {
        (self.length, self.bytes[0]) = (0, 0);
        self.push(pieces)
    }

    /// Appends the current directory and a slash, unless `path` is absolute, and then `path`.
    pub fn push_absolute(&mut self, path: &[u8]) -> Result<(), TextError> {
        if !path.starts_with(b"/") {
            self.length += crate::os::sys::current_directory(&mut self.bytes[self.length..])
                .ok_or(TextError::NoCurrentDirectory)?;
            self.push(&[b"/"])?;
        }
        self.push(&[path])
    }

    /// Appends `word` as one word of a shell's command.
    pub fn push_quoted(&mut self, word: &[u8]) -> Result<(), TextError> {
        word.split(|&byte| byte == b'\'')
            .enumerate()
            .try_for_each(|(index, piece)| self.push(&[if index == 0 { b"'" } else { b"\\''" }, piece, b"'"]))
    }

    /// The text so far.
    pub fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }
}

impl fmt::Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        Ok(self.push(&[text.as_bytes()])?)
    }
}
