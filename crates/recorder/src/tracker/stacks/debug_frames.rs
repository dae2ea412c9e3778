//! Reads a module's `.debug_frame` from its file, the first time that a frame there has no `.eh_frame`.
//!
//! The file is read and never mapped, since a mapping faults if the file is cut short.

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Shdr};
use memline_unwind::{DebugFrame, Rule};
use rustix::fd::OwnedFd;

use super::loaded;
use crate::elf::Object;
use crate::os::once::{Linked, List};
use crate::os::pages::Pages;
use crate::os::{seccomp, sys};
use crate::tracker::memory::Memory;

const NAME: &[u8; 13] = b".debug_frame\0";
const SHF_ALLOC: u64 = 2;
const SHF_COMPRESSED: u64 = 0x800;
/// Enough for about a million functions.
const MAX_SECTION_BYTES: u64 = 64 << 20;

struct Entry {
    /// The module's [identity](loaded::identity).
    identity: u64,
    section: Option<DebugFrame<'static, Rule>>,
    older: List<Entry>,
}

impl Linked for Entry {
    fn older(&self) -> &List<Self> {
        &self.older
    }
}

static ENTRIES: List<Entry> = List::new();

/// The rule that the `.debug_frame` of `object` has for `address`. Only for the recorder's own stack.
pub(super) fn rule(object: &Object, address: u64, memory: &Memory) -> Option<Rule> {
    let identity = loaded::identity(object);
    let entry = ENTRIES.iter().find(|entry| entry.identity == identity).or_else(|| {
        let section = read_section(object, address, memory)
            .and_then(|section| DebugFrame::new(section, |count| memory.kept_slice(count)));
        memory.pin();
        memory.keep(Entry { identity, section, older: List::new() }).inspect(|entry| ENTRIES.push(entry))
    })?;
    entry.section.as_ref()?.rule(address.wrapping_sub(object.bias()))
}

fn read_section(object: &Object, address: u64, memory: &Memory) -> Option<&'static [u8]> {
    (!seccomp::has_filter()).then_some(())?;
    let file = File(sys::open_to_read(loaded::file_of(object, address, &mut [0; libc::PATH_MAX as usize]))?);
    let header: Elf64_Ehdr = file.value_at(0)?;
    let section = |index: u16| {
        file.value_at::<Elf64_Shdr>(
            header.e_shoff.checked_add(u64::from(index) * size_of::<Elf64_Shdr>() as u64)?,
        )
    };
    let names = section(header.e_shstrndx)?.sh_offset;
    let is_wanted = |section: &Elf64_Shdr| {
        section.sh_flags & (SHF_ALLOC | SHF_COMPRESSED) == 0
            && section.sh_size <= MAX_SECTION_BYTES
            && file.value_at(names.wrapping_add(section.sh_name.into())) == Some(*NAME)
    };
    let found =
        (0..header.e_shnum).map_while(section).find(is_wanted).filter(|_| file.is_of(&header, object))?;
    let bytes = memory.kept_slice(found.sh_size as usize)?;
    file.read_at(found.sh_offset, bytes).map(|()| &*bytes)
}

/// A type for which any bytes are a valid value, and which has no padding.
///
/// # Safety
/// That must be so.
unsafe trait Plain: Sized {}

// SAFETY: integers, each at its own alignment.
unsafe impl Plain for Elf64_Ehdr {}
// SAFETY: integers, each at its own alignment.
unsafe impl Plain for Elf64_Phdr {}
// SAFETY: integers, each at its own alignment.
unsafe impl Plain for Elf64_Shdr {}
// SAFETY: bytes.
unsafe impl<const N: usize> Plain for [u8; N] {}

struct File(OwnedFd);

impl File {
    fn read_at(&self, mut offset: u64, mut buffer: &mut [u8]) -> Option<()> {
        while !buffer.is_empty() {
            let length =
                rustix::io::pread(&self.0, &mut *buffer, offset).ok().filter(|&length| length != 0)?;
            (offset, buffer) = (offset + length as u64, buffer.get_mut(length..)?);
        }
        Some(())
    }

    fn value_at<T: Plain>(&self, offset: u64) -> Option<T> {
        // SAFETY: any bytes are a `T`, and all of a `T` is bytes.
        unsafe {
            let mut value: T = core::mem::zeroed();
            self.read_at(offset, core::slice::from_raw_parts_mut((&raw mut value).cast(), size_of::<T>()))?;
            Some(value)
        }
    }

    /// Whether it is the build that `object` was loaded from: its segments are the same, and its notes with the build-id.
    fn is_of(&self, header: &Elf64_Ehdr, object: &Object) -> bool {
        let has_notes_of = |segment: &Elf64_Phdr| {
            let loaded = object.bytes_from(object.start_of(segment))?.get(..segment.p_filesz as usize)?;
            let mut stored = Pages::new(loaded.len())?;
            self.read_at(segment.p_offset, &mut stored)?;
            Some(stored.starts_with(loaded))
        };
        let shape =
            |segment: &Elf64_Phdr| [segment.p_offset, segment.p_vaddr, segment.p_filesz, segment.p_memsz];
        object.segments().iter().enumerate().all(|(index, segment)| {
            let stored = self.value_at(header.e_phoff.wrapping_add((index * size_of::<Elf64_Phdr>()) as u64));
            stored.is_some_and(|stored| shape(&stored) == shape(segment))
                && (segment.p_type != libc::PT_NOTE || has_notes_of(segment) == Some(true))
        })
    }
}
