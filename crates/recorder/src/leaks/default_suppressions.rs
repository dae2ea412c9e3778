//! Asks the program for the suppressions that it has built in for LeakSanitizer.

use core::ffi::{CStr, c_char};

use libc::{Elf64_Ehdr, Elf64_Shdr, Elf64_Sym};
use memline_layout::Record;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::elf::{self, Object};
use crate::os::sys;
use crate::tracker::process::Process;
use crate::tracker::thread_state;

const NAME: &CStr = c"__lsan_default_suppressions";
const SHT_SYMTAB: u32 = 2;
const STT_FUNC: u8 = 2;
/// A longer text is cut at the end of a line.
const MAX_TEXT_BYTES: usize = 60 << 10;

/// Logs the suppressions, if the program has any. This runs the program's code.
pub fn log(process: &Process) {
    // In a forked child the loader's lock may be held for good.
    let exported = || process.ancestor.is_none().then(|| elf::first_definition(NAME)).flatten();
    let Some(function) = in_executable().or_else(exported) else { return };
    // SAFETY: that is the function's type, and it returns a string or null.
    let text = sys::keeping_errno(|| unsafe {
        let text = core::mem::transmute::<usize, extern "C" fn() -> *const c_char>(function)();
        if text.is_null() { &[][..] } else { CStr::from_ptr(text).to_bytes() }
    });
    let cut = || text[..MAX_TEXT_BYTES].iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
    let length = if text.len() <= MAX_TEXT_BYTES { text.len() } else { cut() };
    thread_state::log(&Record::DefaultSuppressions { text: &text[..length] });
}

/// The function in the executable. Without the sanitizer nothing refers to it, so it is seldom among the dynamic symbols.
fn in_executable() -> Option<usize> {
    let map = elf::link_maps().next()?;
    if let Some(definition) = map.symbols().find_function(NAME) {
        return Some(definition.address());
    }
    let (executable, file) =
        (Object::containing(map.inner_address())?, sys::open_to_read(c"/proc/self/exe")?);
    let bytes = rustix::fs::fstat(&file).ok()?.st_size as usize;
    // SAFETY: a new mapping of a file that cannot be written while it runs. It is unmapped after its last use.
    let value = unsafe {
        let start =
            mm::mmap(core::ptr::null_mut(), bytes, ProtFlags::READ, MapFlags::PRIVATE, &file, 0).ok()?;
        let value = symbol_value(core::slice::from_raw_parts(start.cast(), bytes));
        let _ = mm::munmap(start, bytes);
        value?
    };
    let address = executable.bias().wrapping_add(value);
    executable.code_range().contains(address).then_some(address as usize)
}

/// Entry number `index` of the table at `offset` in `file`.
///
/// # Safety
/// Any bytes must be a valid `T`.
unsafe fn entry<T>(file: &[u8], offset: u64, index: u64) -> Option<T> {
    let bytes =
        file.get(offset.checked_add(index * size_of::<T>() as u64)? as usize..)?.get(..size_of::<T>())?;
    // SAFETY: there are that many bytes, and the caller vouches for the type.
    Some(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

/// The function's value in the `.symtab` of the ELF `file`.
fn symbol_value(file: &[u8]) -> Option<u64> {
    // SAFETY: the three structures are integers.
    unsafe {
        let header = entry::<Elf64_Ehdr>(file, 0, 0)?;
        let section = |index: u64| entry::<Elf64_Shdr>(file, header.e_shoff, index);
        let table = (0..header.e_shnum.into()).map_while(section).find(|it| it.sh_type == SHT_SYMTAB)?;
        let names = file.get(section(table.sh_link.into())?.sh_offset as usize..)?;
        let is_wanted = |symbol: &Elf64_Sym| {
            let name = names.get(symbol.st_name as usize..).unwrap_or_default();
            symbol.st_info & 0xf == STT_FUNC
                && symbol.st_shndx != 0
                && name.starts_with(NAME.to_bytes_with_nul())
        };
        let indices = 0..table.sh_size / size_of::<Elf64_Sym>() as u64;
        Some(indices.map_while(|index| entry(file, table.sh_offset, index)).find(is_wanted)?.st_value)
    }
}
