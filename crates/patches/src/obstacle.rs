//! What keeps an allocator from being patched.

/// Why an allocator cannot be patched.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("a function is too short for a jump")]
    TooShort,
    #[error("a function begins with an instruction that cannot be moved")]
    Immovable,
    #[error("a branch leads into the bytes that a jump would replace")]
    BranchIntoEntry,
    #[error("a function has been inlined or specialised")]
    Inlined,
    #[error("some of the functions have no symbol")]
    Incomplete,
}
