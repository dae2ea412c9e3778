//! What the instructions around a return address say of its frame.

/// The machine code on both sides of a return address. Bytes that could not be read are zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReturnSite {
    /// The bytes up to the address.
    pub before: [u8; 8],
    /// The bytes from the address on.
    pub after: [u8; 16],
}

impl ReturnSite {
    /// The code around `pc`, given the aligned words that `read` yields.
    pub fn read(pc: u64, mut read: impl FnMut(u64) -> Option<u64>) -> Self {
        let (first, skipped) = (pc.wrapping_sub(8) & !7, pc as usize % 8);
        let words = [0, 8, 16, 24].map(|offset| read(first.wrapping_add(offset)).unwrap_or(0).to_le_bytes());
        let byte = |index: usize| words.as_flattened().get(skipped + index).copied().unwrap_or(0);
        Self { before: core::array::from_fn(byte), after: core::array::from_fn(|index| byte(8 + index)) }
    }
}

/// Reads the [`ReturnSite`]s of the architecture that has these rules.
pub trait SiteReader: Sized {
    /// Whether the bytes before the address end in a call. Bytes of other instructions may look like one.
    fn follows_call(site: &ReturnSite) -> bool;

    /// Whether a library of fibers plants such an address at the base of a stack: no call of a function leads there, and the
    /// code there never returns.
    fn is_fiber_base(site: &ReturnSite) -> bool;

    /// The rule of a trampoline, which does nothing after its call but give up its frame and return.
    fn of_trampoline(site: &ReturnSite) -> Option<Self>;
}
