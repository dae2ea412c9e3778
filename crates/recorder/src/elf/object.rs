//! Finds the loaded ELF object that holds an address.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::{mem, slice};

use libc::{Elf64_Ehdr, Elf64_Phdr};

use super::symbols::LinkMap;
use super::{Real, directory};
use crate::os::arch::MIN_PAGE_BYTES;
use crate::os::pages::Zeroable;
use crate::os::sys;

const NT_GNU_BUILD_ID: u32 = 3;

/// The addresses from `start` up to `end`.
#[derive(Clone, Copy)]
pub struct AddressRange {
    /// The first address.
    pub start: u64,
    /// One past the last address.
    pub end: u64,
}

// SAFETY: integers.
unsafe impl Zeroable for AddressRange {}

impl From<Range<u64>> for AddressRange {
    fn from(Range { start, end }: Range<u64>) -> Self {
        Self { start, end: end.max(start) }
    }
}

impl AddressRange {
    /// No addresses.
    pub const EMPTY: Self = Self { start: 0, end: 0 };

    /// Whether `address` is one of them.
    #[inline(always)]
    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.end - self.start
    }
}

/// A loaded object. Use it only while it must stay loaded, as while its code is on the caller's stack.
///
/// Only this layer can make one, since [`Object::bytes_from`] trusts its fields.
#[derive(Clone, Copy)]
pub struct Object {
    pub(super) bias: u64,
    pub(super) name: &'static CStr,
    pub(super) segments: &'static [Elf64_Phdr],
}

/// `struct dl_find_object` of `<dlfcn.h>`.
#[repr(C)]
struct Found {
    flags: u64,
    map_start: *const Elf64_Ehdr,
    map_end: *const c_void,
    link_map: *const LinkMap,
    rest: [u64; 8],
}

impl Object {
    /// What was added to the addresses in its file.
    pub fn bias(&self) -> u64 {
        self.bias
    }

    /// The loader's name for it, which is empty for the main program.
    pub fn name(&self) -> &'static CStr {
        self.name
    }

    /// Its program headers.
    pub fn segments(&self) -> &'static [Elf64_Phdr] {
        self.segments
    }

    /// The object that holds `address`. This takes no lock, unless glibc is older than 2.35 and another
    /// allocator comes before our hooks.
    pub fn containing(address: u64) -> Option<Self> {
        // SAFETY: that is the address of `_dl_find_object`, or 0.
        unsafe { Self::containing_with(Real::FindObject.address(), address) }
    }

    /// The object that holds `address`, found through `find_object`.
    ///
    /// # Safety
    /// `find_object` must be the address of `_dl_find_object`, or 0.
    pub(super) unsafe fn containing_with(find_object: usize, address: u64) -> Option<Self> {
        if find_object == 0 {
            return if directory::is_complete() {
                directory::containing(address)
            } else {
                Self::by_iteration(address)
            };
        }
        // SAFETY: that is the function's type. It fills in `found`, for which zeros are valid, with
        // the link map and the first mapped address of a loaded object.
        unsafe {
            let find: unsafe extern "C" fn(u64, &mut Found) -> c_int = mem::transmute(find_object);
            let mut found: Found = mem::zeroed();
            if find(address, &mut found) != 0 {
                return None;
            }
            let map = &*found.link_map;
            let segments = if map.name().is_empty() {
                Some(executable_segments())
            } else {
                segments_at(found.map_start)
            };
            match segments {
                Some(segments) => Some(Self { bias: map.bias, name: map.name(), segments }),
                None => Self::by_iteration(address),
            }
        }
    }

    /// The object that holds `address`, found under the loader's lock. This also finds an object that is still being loaded.
    pub fn by_iteration(address: u64) -> Option<Self> {
        Self::find(|object| object.segment_with(address).is_some())
    }

    /// The first loaded object that `is_wanted`, which is asked under the loader's lock.
    pub(super) fn find(mut is_wanted: impl FnMut(&Self) -> bool) -> Option<Self> {
        type Search<'a> = (&'a mut dyn FnMut(&Object) -> bool, Option<Object>);
        unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader describes a loaded object, and `search` is the pair below.
            let (object, (is_wanted, found)) =
                unsafe { (Object::described_by(&*info), &mut *search.cast::<Search>()) };
            *found = is_wanted(&object).then_some(object);
            found.is_some().into()
        }
        let mut search: Search = (&mut is_wanted, None);
        // SAFETY: `visit` expects this argument.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    /// # Safety
    /// `info` must come from `dl_iterate_phdr`.
    pub(super) unsafe fn described_by(info: &libc::dl_phdr_info) -> Self {
        // SAFETY: the loader keeps the headers and the name for as long as the object.
        unsafe {
            let segments = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            Self { bias: info.dlpi_addr, name: CStr::from_ptr(info.dlpi_name), segments }
        }
    }

    /// Whether it is the kernel's vDSO, which has no file.
    pub fn is_vdso(&self) -> bool {
        // SAFETY: any type may be asked for.
        let header = sys::keeping_errno(|| unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) });
        self.segment_with(header).is_some()
    }

    fn of_type(&self, kind: u32) -> impl Iterator<Item = &'static Elf64_Phdr> + use<> {
        self.segments.iter().filter(move |segment| segment.p_type == kind)
    }

    /// The last part of its name.
    pub fn file_name(&self) -> &'static [u8] {
        file_name(self.name)
    }

    /// Where `segment` starts in memory.
    pub fn start_of(&self, segment: &Elf64_Phdr) -> u64 {
        self.bias.wrapping_add(segment.p_vaddr)
    }

    /// The loaded segment that holds `address`.
    pub fn segment_with(&self, address: u64) -> Option<&'static Elf64_Phdr> {
        self.of_type(libc::PT_LOAD)
            .find(|segment| address.wrapping_sub(self.start_of(segment)) < segment.p_memsz)
    }

    /// From its first loaded byte to its last.
    pub fn range(&self) -> AddressRange {
        self.span(0)
    }

    /// From the first byte of its code to the last. Another object may lie between the loader's code and its data.
    pub fn code_range(&self) -> AddressRange {
        self.span(libc::PF_X)
    }

    fn span(&self, flags: u32) -> AddressRange {
        let segments = || self.of_type(libc::PT_LOAD).filter(|segment| segment.p_flags & flags == flags);
        let start = segments().map(|segment| self.start_of(segment)).min();
        let end = segments().map(|segment| self.start_of(segment) + segment.p_memsz).max();
        AddressRange { start: start.unwrap_or(0), end: end.unwrap_or(0) }
    }

    /// Its bytes from `address` to the end of that segment.
    pub fn bytes_from(&self, address: u64) -> Option<&'static [u8]> {
        let segment = self.segment_with(address).filter(|segment| segment.p_flags & libc::PF_R != 0)?;
        let length = self.start_of(segment) + segment.p_memsz - address;
        // SAFETY: the segment is mapped and readable while the object is loaded.
        Some(unsafe { slice::from_raw_parts(address as *const u8, length as usize) })
    }

    /// The address of its `.eh_frame_hdr`.
    pub fn unwind_index(&self) -> Option<u64> {
        self.of_type(libc::PT_GNU_EH_FRAME).next().map(|segment| self.start_of(segment))
    }

    /// Its build-id, or nothing.
    pub fn build_id(&self) -> &'static [u8] {
        let in_segment = |segment: &Elf64_Phdr| {
            let mut notes = self.bytes_from(self.start_of(segment))?.get(..segment.p_memsz as usize)?;
            let alignment = if segment.p_align == 8 { 8 } else { 4 };
            loop {
                let [name_bytes, value_bytes, kind] =
                    notes.as_chunks().0.first_chunk()?.map(u32::from_ne_bytes);
                let value_start = (12 + name_bytes as usize).next_multiple_of(alignment);
                let value_end = value_start + value_bytes as usize;
                if kind == NT_GNU_BUILD_ID && notes.get(12..12 + name_bytes as usize)? == b"GNU\0" {
                    return notes.get(value_start..value_end);
                }
                notes = notes.get(value_end.next_multiple_of(alignment)..)?;
            }
        };
        self.of_type(libc::PT_NOTE).find_map(in_segment).unwrap_or_default()
    }
}

pub(super) fn file_name(path: &CStr) -> &[u8] {
    path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// The path that was given to `execve`.
pub fn executed_path() -> &'static CStr {
    // SAFETY: Linux always supplies this entry, a string that stays on the initial stack.
    unsafe { CStr::from_ptr(libc::getauxval(libc::AT_EXECFN) as *const c_char) }
}

/// The stack pointer that the program began with, at which the count of its arguments lies.
pub fn initial_stack_pointer() -> u64 {
    unsafe extern "C" {
        safe static __libc_stack_end: u64;
    }
    __libc_stack_end
}

/// Whether the C library has at least this `version`.
pub fn is_glibc_at_least(version: [u32; 2]) -> bool {
    // SAFETY: it returns a constant string.
    let text = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_str().unwrap_or_default();
    text.split('.').map_while(|part| part.parse::<u32>().ok()).ge(version)
}

fn executable_segments() -> &'static [Elf64_Phdr] {
    // SAFETY: the kernel, or the loader when it is run by name, states the program's mapped headers.
    unsafe {
        slice::from_raw_parts(libc::getauxval(libc::AT_PHDR) as _, libc::getauxval(libc::AT_PHNUM) as usize)
    }
}

/// The program headers of the library mapped at `header`, unless a tool such as `patchelf` has moved
/// them out of its first page.
///
/// # Safety
/// `header` must be the first address of a loaded object.
unsafe fn segments_at(header: *const Elf64_Ehdr) -> Option<&'static [Elf64_Phdr]> {
    if !sys::is_readable(header as usize) {
        return None;
    }
    // SAFETY: the page is readable, and the table is only used if it lies within it.
    unsafe {
        let (offset, count) = ((*header).e_phoff as usize, usize::from((*header).e_phnum));
        let in_first_page = offset.saturating_add(count * size_of::<Elf64_Phdr>()) <= MIN_PAGE_BYTES;
        ((*header).e_ident.starts_with(b"\x7fELF") && in_first_page)
            .then(|| slice::from_raw_parts(header.byte_add(offset).cast(), count))
    }
}
