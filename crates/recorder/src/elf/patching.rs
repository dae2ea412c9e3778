//! Changes loaded objects: what the loader has bound, or will bind, a function's name to, and their code.

use core::cell::RefCell;
use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::Ordering::Release;
use core::sync::atomic::{AtomicU32, AtomicU64};

use rustix::io::Errno;
use rustix::mm::{self, MprotectFlags};
use rustix::thread::futex::{self, WakeOp, WakeOpCmp};

use super::Object;
use super::symbols::{Definition, LinkMap};
use crate::os::arch::{self, page_bytes};

const DT_PLTRELSZ: i64 = 2;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_RELACOUNT: i64 = 0x6fff_fff9;

/// `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: u64,
    info: u64,
    addend: i64,
}

/// Has every later look-up of `definition` give `address`. Whether a look-up finds it does not change.
///
/// # Safety
/// Its object must stay loaded meanwhile, and `address` must be a function that can stand in for it.
pub unsafe fn redirect(definition: Definition, address: usize) -> Result<(), Errno> {
    // SAFETY: the entry is in the object's table, and the loader adds the bias to its value with wrapping.
    unsafe {
        let value = &raw const (*definition.symbol).st_value;
        overwrite(value as u64, (address as u64).wrapping_sub(definition.map.bias))
    }
}

/// Gives `replacement` each address that a reference of `map` to a symbol holds, and stores what it returns.
/// It may ask for the symbol's name.
///
/// # Safety
/// The object must stay loaded meanwhile, and each replacement must be able to stand in for the original.
pub unsafe fn rebind(
    map: &'static LinkMap,
    replacement: impl Fn(usize, &dyn Fn() -> &'static CStr) -> Option<usize>,
) -> Result<(), Errno> {
    let symbols = map.symbols();
    let [start, bytes, relative_count, lazy_start, lazy_bytes] =
        map.dynamic_values([DT_RELA, DT_RELASZ, DT_RELACOUNT, DT_JMPREL, DT_PLTRELSZ]);
    // Those that need no symbol come first, and are nearly all of a large library's.
    for (start, skipped, bytes) in [(start, relative_count, bytes), (lazy_start, 0, lazy_bytes)] {
        let table = map.loaded_address(start) as *const Relocation;
        for index in skipped as usize..bytes as usize / size_of::<Relocation>() {
            // SAFETY: the loader has read this entry of the table, and written the word that it names.
            unsafe {
                let relocation = &*table.add(index);
                let place = map.bias.wrapping_add(relocation.offset);
                let name = || symbols.name((relocation.info >> 32) as usize);
                if arch::ADDRESS_RELOCATIONS.contains(&(relocation.info as u32))
                    && place.is_multiple_of(8)
                    && let Some(address) = replacement(*(place as *const usize), &name)
                {
                    overwrite(place, address as u64)?;
                }
            }
        }
    }
    Ok(())
}

/// Gives `visit` the name of each symbol that `map` takes from other objects, and perhaps some of its own.
pub fn for_each_import(map: &'static LinkMap, mut visit: impl FnMut(&CStr)) {
    let symbols = map.symbols();
    let mut imports = symbols.imports().peekable();
    // GNU ld's hash table does not count the imports if nothing is exported, and leaves out those whose addresses a fixed
    // executable takes.
    if imports.peek().is_some() && !map.name().is_empty() {
        return imports.for_each(|(name, _)| visit(name));
    }
    let visit = RefCell::new(visit);
    let note = |_, name: &dyn Fn() -> &'static CStr| {
        visit.borrow_mut()(name());
        None
    };
    // SAFETY: nothing is replaced.
    let _ = unsafe { rebind(map, note) };
}

/// Writes each of `jumps` at its address, and leaves the pages of `sites` readable and executable. If write access is refused,
/// nothing is changed.
///
/// # Safety
/// `sites` must be readable, executable code that takes in every jump. No other thread may be in the bytes that are replaced,
/// no call may return to them, and each jump must lead to code that does what they did.
pub unsafe fn write_jumps<const BYTES: usize>(
    sites: Range<usize>,
    jumps: impl Iterator<Item = (usize, [u8; BYTES])>,
) -> Result<(), Errno> {
    let start = sites.start / page_bytes() * page_bytes();
    let (length, access) = (sites.end - start, MprotectFlags::READ | MprotectFlags::EXEC);
    // SAFETY: the code only gains write access, and the caller vouches for the jumps.
    unsafe {
        mm::mprotect(start as _, length, access | MprotectFlags::WRITE)?;
        for (site, jump) in jumps {
            (site as *mut [u8; BYTES]).write(jump);
            arch::publish_code(&*(site as *const [u8; BYTES]));
        }
        // The jumps are in force whether or not this succeeds.
        let _ = mm::mprotect(start as _, length, access);
    }
    Ok(())
}

/// Stores a word in a loaded object, and leaves its page's protection as it was.
///
/// # Safety
/// `address` must be aligned, and the change must be one that the object can bear.
pub(super) unsafe fn overwrite(address: u64, value: u64) -> Result<(), Errno> {
    // SAFETY: the caller vouches for the word.
    let (word, half) = unsafe { (AtomicU64::from_ptr(address as _), AtomicU32::from_ptr(address as _)) };
    // Whether relocated data has been made read-only yet is not written anywhere. The kernel adds 0 to the
    // word, or refuses to.
    if futex::wake_op(half, futex::Flags::PRIVATE, 0, 0, half, WakeOp::Add, WakeOpCmp::Lt, 0, 0).is_ok() {
        word.store(value, Release);
        return Ok(());
    }
    let object = Object::containing(address).or_else(|| Object::by_iteration(address));
    let segment = object.and_then(|object| object.segment_with(address));
    let mut access = MprotectFlags::READ;
    access.set(MprotectFlags::EXEC, segment.ok_or(Errno::FAULT)?.p_flags & libc::PF_X != 0);
    let page = (address as usize / page_bytes() * page_bytes()) as _;
    // SAFETY: the page only gains write access, and only while we change it.
    unsafe {
        mm::mprotect(page, page_bytes(), access | MprotectFlags::WRITE)?;
        word.store(value, Release);
        mm::mprotect(page, page_bytes(), access)
    }
}
