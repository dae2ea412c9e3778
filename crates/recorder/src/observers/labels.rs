//! The labels of regions and the names of arenas, as a program gives them.

use core::ffi::{CStr, c_char};

use memline_layout::{MAX_LABEL_BYTES, Misuse, Record};
use memline_unwind::extend_fingerprint;

use crate::tracker::process::Process;
use crate::tracker::thread_state::ThreadState;

/// Some text, and the hash by which it is known.
#[derive(Clone, Copy)]
pub struct Label<'a> {
    pub text: &'a [u8],
    pub fingerprint: u64,
}

impl<'a> Label<'a> {
    #[inline]
    pub fn new(text: &'a [u8]) -> Self {
        let (words, rest) = text.as_chunks();
        let last = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let words = words.iter().map(|&word| u64::from_ne_bytes(word)).chain([last]);
        // Mixing twice keeps a change in one word from being undone by a change in the next.
        let mix = |hash, word| extend_fingerprint(extend_fingerprint(hash, word), 0);
        Self { text, fingerprint: words.fold(mix(1, text.len() as u64), mix) }
    }

    /// The label at `pointer`, cut to the limit, unless it is null or empty.
    ///
    /// # Safety
    /// `pointer` must be null or a C string.
    #[inline]
    pub unsafe fn given(process: &Process, pointer: *const c_char) -> Option<Self> {
        // SAFETY: passed on to the caller.
        let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?.to_bytes();
        if text.len() > MAX_LABEL_BYTES {
            super::warn(process, Misuse::LongLabel, text);
        }
        (!text.is_empty()).then(|| Self::new(cut(text, MAX_LABEL_BYTES)))
    }

    /// Logs it, and returns a copy that lasts.
    pub fn keep(self, state: &mut ThreadState) -> Option<Label<'static>> {
        let Self { text, fingerprint } = self;
        state.log.append(&Record::Name { fingerprint, text }).ok()?;
        Some(Label { text: state.process.memory.keep_bytes(text)?, fingerprint })
    }

    /// Warns if it is not UTF-8.
    pub fn check(self, process: &Process) {
        if str::from_utf8(self.text).is_err() {
            super::warn(process, Misuse::OddLabel, self.text);
        }
    }
}

/// At most `bytes` of `text`, without a part of a UTF-8 character.
#[inline]
pub(super) fn cut(text: &[u8], bytes: usize) -> &[u8] {
    if text.len() <= bytes {
        return text;
    }
    &text[..(bytes - 3..=bytes).rfind(|&end| text[end] & 0xc0 != 0x80).unwrap_or(bytes)]
}
