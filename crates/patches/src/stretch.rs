//! The pieces of machine code that the decoders are given.

/// Some machine code, and its address.
#[derive(Clone, Copy)]
pub(crate) struct Stretch<'a> {
    pub(crate) svma: u64,
    pub(crate) bytes: &'a [u8],
}

/// All that decides whether a function can be patched.
pub(crate) struct Entry<'a> {
    pub(crate) body: Stretch<'a>,
    /// What follows the body and belongs to no function.
    pub(crate) padding: &'a [u8],
    /// The parts that the compiler has split off, which jump back into the body.
    pub(crate) cold_parts: Vec<Stretch<'a>>,
}
