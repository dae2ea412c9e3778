//! Names return addresses for a failed assertion, through binutils' `addr2line`.

use core::ffi::{c_char, c_int};
use core::fmt::{self, Write};

use rustix::fd::BorrowedFd;

use crate::elf::{Object, Real};
use crate::os::pages::{Pages, Text};
use crate::os::sys;
use crate::tracker::stacks;

const MAX_ANSWER_BYTES: usize = 4 << 20;
const MAX_COMMAND_BYTES: usize = 32 << 10;
/// `addr2line` prints this before the frames of each address.
const RECORD_START: &[u8] = b"0x";

/// What is known of some return addresses.
pub(super) struct Names<'a> {
    addresses: &'a [u64],
    /// For each address, where its lines start and end in `answers`.
    spans: Pages<[u64; 2]>,
    answers: Pages<u8>,
}

impl<'a> Names<'a> {
    /// Asks once for each module. Without `addr2line`, nothing is found.
    pub(super) fn find(addresses: &'a [u64]) -> Option<Self> {
        let (mut spans, mut answers) = (Pages::new(addresses.len())?, Pages::<u8>::new(MAX_ANSWER_BYTES)?);
        let (bias, mut used) = (|pc: u64| Object::containing(pc).map(|object| object.bias()), 0);
        for (first, &pc) in addresses.iter().enumerate() {
            let is_new = addresses[..first].iter().all(|&earlier| bias(earlier) != bias(pc));
            let Some(object) = Object::containing(pc).filter(|_| is_new) else { continue };
            let own = || (first..addresses.len()).filter(|&index| bias(addresses[index]) == bias(pc));
            let length = ask(&object, own().map(|index| addresses[index]), &mut answers[used..]).unwrap_or(0);

            let (mut indices, mut current) = (own(), None);
            for line in answers[used..][..length].split_inclusive(|&byte| byte == b'\n') {
                used += line.len();
                if line.starts_with(RECORD_START) {
                    current = indices.next().inspect(|&index| spans[index] = [used as u64; 2]);
                } else if let Some(index) = current {
                    spans[index][1] = used as u64;
                }
            }
        }
        Some(Self { addresses, spans, answers })
    }

    /// The function and the `file:line` of each frame at address number `index`, innermost first, as far as known.
    pub(super) fn frames(&self, index: usize) -> impl Iterator<Item = [Option<&[u8]>; 2]> {
        let [start, end] = self.spans[index].map(|offset| offset as usize);
        let mut lines = self.answers[start..end].split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
        let known =
            |line: &[u8]| !line.starts_with(b"??") && !line.ends_with(b":?") && !line.ends_with(b":0");
        let frames = core::iter::from_fn(move || {
            Some([lines.next()?, lines.next()?].map(|line| known(line).then_some(line)))
        });
        frames.chain((start == end).then_some([None; 2]))
    }

    /// Writes the module and offset of address number `index`.
    pub(super) fn write_address(&self, index: usize, text: &mut Text) -> fmt::Result {
        let pc = self.addresses[index];
        let Some(object) = Object::containing(pc) else { return write!(text, "{pc:#x}") };
        text.push(&[stacks::file_of(
            &object,
            pc,
            &mut Pages::new(libc::PATH_MAX as usize).ok_or(fmt::Error)?,
        )
        .to_bytes()])?;
        write!(text, "+{:#x}", (pc - 1).wrapping_sub(object.bias()))
    }
}

/// Puts the answer for `addresses` of `object` in `buffer`, and returns its length.
fn ask(object: &Object, addresses: impl Iterator<Item = u64> + Clone, buffer: &mut [u8]) -> Option<usize> {
    type Open = unsafe extern "C" fn(*const c_char, *const c_char) -> *mut libc::FILE;
    type Use = unsafe extern "C" fn(*mut libc::FILE) -> c_int;
    let (mut command, mut path) =
        (Text::with_capacity(MAX_COMMAND_BYTES)?, Pages::new(libc::PATH_MAX as usize)?);
    command.push(&[b"exec 2> /dev/null addr2line -aCfi -e "]).ok()?;
    command.push_quoted(stacks::file_of(object, addresses.clone().next()?, &mut path).to_bytes()).ok()?;
    addresses
        .into_iter()
        .try_for_each(|pc| write!(command, " {:#x}", (pc - 1).wrapping_sub(object.bias())))
        .ok()?;
    // SAFETY: those are their types, and the stream's descriptor is open until the stream is closed.
    sys::keeping_errno(|| unsafe {
        let stream = Real::Popen.get::<Open>()(command.as_c_str().as_ptr(), c"re".as_ptr()).as_mut()?;
        let answer =
            sys::read_all(BorrowedFd::borrow_raw(Real::Fileno.get::<Use>()(stream)), buffer).map(<[u8]>::len);
        Real::Pclose.get::<Use>()(stream);
        answer
    })
}
