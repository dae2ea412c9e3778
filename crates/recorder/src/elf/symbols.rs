//! Looks symbols up in the dynamic tables of loaded objects.
//!
//! `dlsym` cannot do this for an allocator's hooks: it allocates, takes the loader's lock and changes
//! what `dlerror` tells the program.

use core::ffi::{CStr, c_char, c_int};
use core::ptr;
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

use libc::Elf64_Sym;

use crate::os::once::OnceRef;

const DT_NEEDED: i64 = 1;
const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_VERSYM: i64 = 0x6fff_fff0;
const STB_GLOBAL: u8 = 1;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
/// Marks a version that only programs linked against it get.
const VERSYM_HIDDEN: u16 = 0x8000;

#[repr(C)]
struct DynamicEntry {
    tag: i64,
    value: u64,
}

/// The public part of `struct link_map` in `<link.h>`.
#[repr(C)]
pub struct LinkMap {
    /// What was added to the addresses in the object's file.
    pub(super) bias: u64,
    name: *const c_char,
    dynamic: *const DynamicEntry,
    next: *const LinkMap,
}

// SAFETY: only `next` ever changes, and the list is walked under the loader's locks.
unsafe impl Sync for LinkMap {}

/// The start of `struct r_debug` in `<link.h>`.
#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: *const LinkMap,
    breakpoint: u64,
    state: AtomicI32,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
    static _DYNAMIC: DynamicEntry;
}

/// The loaded objects, in the order in which the loader searches those that came with the program.
pub fn link_maps() -> impl Iterator<Item = &'static LinkMap> + Clone {
    // SAFETY: the loader links the list before any of our code runs. We walk it only at the first hooked
    // call, which precedes any `dlopen` since that allocates, or under one of the loader's locks.
    unsafe { core::iter::successors(_r_debug.first.as_ref(), |map| map.next.as_ref()) }
}

static OWN: OnceRef<LinkMap> = OnceRef::new();

/// Notes the entry of this library, which is never unloaded.
pub(super) fn remember_own(map: &'static LinkMap) {
    OWN.get_or_make(|| Some(map));
}

/// This library's entry, which is also its handle for `dlsym`.
pub fn own_map() -> Option<&'static LinkMap> {
    super::runtime();
    OWN.get()
}

/// The address of this library's own `name`.
pub fn hook_address(name: &CStr) -> Option<usize> {
    Some(own_map()?.symbols().find(name)?.address())
}

/// An address in the dynamic loader's code.
pub fn address_in_loader() -> u64 {
    // SAFETY: the loader sets this once, before any of our code runs.
    unsafe { _r_debug.breakpoint }
}

/// What the loader tells debuggers that it is doing.
pub fn loader_state() -> c_int {
    // SAFETY: the loader defines the structure, and stores this word whole.
    unsafe { _r_debug.state.load(Relaxed) }
}

/// The hash of `name` in a GNU hash table.
pub const fn symbol_hash(name: &CStr) -> u32 {
    let (mut hash, mut bytes) = (5381u32, name.to_bytes());
    while let [byte, rest @ ..] = bytes {
        (hash, bytes) = (hash.wrapping_mul(33).wrapping_add(*byte as u32), rest);
    }
    hash
}

/// A symbol that an object defines.
#[derive(Clone, Copy)]
pub struct Definition {
    /// The object that defines it.
    pub(super) map: &'static LinkMap,
    /// The entry in its symbol table.
    pub(super) symbol: *const Elf64_Sym,
}

impl Definition {
    /// Whether its address comes from running a function of the object.
    pub fn is_indirect(&self) -> bool {
        // SAFETY: the entry is in a loaded table.
        unsafe { (*self.symbol).st_info & 0xf == STT_GNU_IFUNC }
    }

    /// The address that a reference to the symbol would be bound to.
    pub fn address(&self) -> usize {
        // SAFETY: the entry is in a loaded table. An indirect function's value is its resolver.
        unsafe {
            let address = self.map.bias.wrapping_add((*self.symbol).st_value) as usize;
            if self.is_indirect() { crate::os::arch::resolve_indirect(address) } else { address }
        }
    }
}

impl LinkMap {
    /// The path that it was loaded by.
    pub fn name(&self) -> &CStr {
        // SAFETY: the loader gives every object a name, if only an empty one.
        unsafe { CStr::from_ptr(self.name) }
    }

    /// Whether it is this library.
    pub fn is_recorder(&self) -> bool {
        ptr::eq(self.dynamic, &raw const _DYNAMIC)
    }

    /// Some address inside the object.
    pub fn inner_address(&self) -> u64 {
        self.dynamic as u64
    }

    fn entries(&self) -> impl Iterator<Item = &DynamicEntry> {
        // SAFETY: the dynamic section is mapped, and ends with a tag of 0.
        let entries =
            (0..).map_while(|index| unsafe { self.dynamic.as_ref().map(|_| &*self.dynamic.add(index)) });
        entries.take_while(|entry| entry.tag != 0)
    }

    /// Whether it is linked with `library`.
    pub fn needs(&'static self, library: &CStr) -> bool {
        let strings = self.symbols().strings;
        // SAFETY: the value of such an entry is a string's place in the table.
        let name = |entry: &DynamicEntry| unsafe { CStr::from_ptr(strings.add(entry.value as usize)) };
        self.entries().any(|entry| entry.tag == DT_NEEDED && name(entry) == library)
    }

    /// The values of these tags in its dynamic section, with 0 for those that it lacks.
    pub fn dynamic_values<const N: usize>(&self, tags: [i64; N]) -> [u64; N] {
        let mut values = [0; N];
        for entry in self.entries() {
            if let Some(index) = tags.iter().position(|&tag| tag == entry.tag) {
                values[index] = entry.value;
            }
        }
        values
    }

    /// Where a table is, given its value there. The loader has added the bias, unless the section is read-only as
    /// the vDSO's is.
    pub fn loaded_address(&self, value: u64) -> u64 {
        // An object that was linked for a high address has a bias that wraps, so size alone does not tell.
        let is_near = value.abs_diff(self.dynamic as u64) < 1 << 40;
        let has_bias = is_near && value.cast_signed() >= self.bias.cast_signed();
        if value == 0 || has_bias { value } else { value.wrapping_add(self.bias) }
    }

    /// Its dynamic symbol table.
    pub fn symbols(&'static self) -> SymbolTable {
        let values = self.dynamic_values([DT_SYMTAB, DT_STRTAB, DT_VERSYM, DT_GNU_HASH, DT_HASH]);
        let [symbols, strings, versions, gnu_hash, hash] = values.map(|value| self.loaded_address(value));
        let (symbols, strings, versions) = (symbols as _, strings as _, versions as _);
        SymbolTable { map: self, symbols, strings, versions, gnu_hash: gnu_hash as _, hash: hash as _ }
    }
}

/// The dynamic symbols of a loaded object. Tables that it lacks are null.
#[derive(Clone, Copy)]
pub struct SymbolTable {
    map: &'static LinkMap,
    symbols: *const Elf64_Sym,
    strings: *const c_char,
    versions: *const u16,
    gnu_hash: *const u32,
    hash: *const u32,
}

impl SymbolTable {
    /// The default version of `name`, or else any version.
    pub fn find(&self, name: &CStr) -> Option<Definition> {
        let mut best = None;
        self.for_each_version(name, |definition| {
            // SAFETY: the table of versions has an entry for each symbol.
            let version = || unsafe { *self.versions.offset(definition.symbol.offset_from(self.symbols)) };
            if best.is_none() || self.versions.is_null() || version() & VERSYM_HIDDEN == 0 {
                best = Some(definition);
            }
        });
        best
    }

    /// Gives `visit` each definition of `name`.
    pub fn for_each_version(&self, name: &CStr, mut visit: impl FnMut(Definition)) {
        // SAFETY: these are the tables that the loader itself searches, read as the ELF ABI lays them out.
        unsafe {
            self.for_each_candidate(name, |index| {
                let symbol = self.symbols.add(index);
                if (*symbol).st_shndx != 0 && (*symbol).st_value != 0 && self.name(index) == name {
                    visit(Definition { map: self.map, symbol });
                }
            });
        }
    }

    /// The name and address of each plain function that the object exports, if it has a GNU hash table.
    pub fn functions(self) -> impl Iterator<Item = (&'static CStr, usize)> + Clone {
        // SAFETY: the exports run from the table's first symbol to the end of the last bucket's chain.
        let indices = unsafe {
            self.gnu_hash.cast::<[u32; 3]>().as_ref().map_or(0..0, |&[bucket_count, first, filter_words]| {
                let buckets = self.gnu_hash.add(4 + 2 * filter_words as usize);
                let last = (0..bucket_count)
                    .map(|bucket| *buckets.add(bucket as usize))
                    .max()
                    .filter(|&last| last != 0);
                let is_end = |index: &u32| *buckets.add((bucket_count + index - first) as usize) & 1 != 0;
                first..last.and_then(|last| (last..).find(is_end)).map_or(first, |end| end + 1)
            })
        };
        // SAFETY: the table has these symbols.
        let symbols = indices
            .map(move |index| unsafe { (self.name(index as usize), &*self.symbols.add(index as usize)) });
        symbols
            .filter(|(_, symbol)| {
                symbol.st_info & 0xf == STT_FUNC && symbol.st_shndx != 0 && symbol.st_value != 0
            })
            .map(move |(name, symbol)| (name, self.map.bias.wrapping_add(symbol.st_value) as usize))
    }

    /// As [`SymbolTable::find`], unless that is data. A library that opens a driver itself often keeps each
    /// function's address in a variable of the same name.
    pub fn find_function(&self, name: &CStr) -> Option<Definition> {
        // SAFETY: the entry is in a loaded table.
        self.find(name)
            .filter(|found| matches!(unsafe { (*found.symbol).st_info } & 0xf, STT_FUNC | STT_GNU_IFUNC))
    }

    /// The name of symbol number `index`.
    ///
    /// # Safety
    /// The table must have that symbol.
    pub unsafe fn name(&self, index: usize) -> &'static CStr {
        // SAFETY: passed on to the caller.
        unsafe { CStr::from_ptr(self.strings.add((*self.symbols.add(index)).st_name as usize)) }
    }

    /// False if the table's Bloom filter rules out a name with this [hash](symbol_hash).
    pub fn may_define(&self, hash: u32) -> bool {
        // SAFETY: the filter follows four words, which say how long it is.
        unsafe {
            let Some(&[_, _, words @ (1..), shift]) = self.gnu_hash.cast::<[u32; 4]>().as_ref() else {
                return true;
            };
            let word = *self.gnu_hash.add(4).cast::<u64>().add(((hash / 64) & (words - 1)) as usize);
            word >> (hash % 64) & word >> (hash.wrapping_shr(shift) % 64) & 1 != 0
        }
    }

    /// Whether the object cannot run unless another defines `name`.
    pub fn requires(&self, name: &CStr) -> bool {
        self.imports().any(|import| import == (name, true))
    }

    /// The name of each undefined symbol, and whether it must be defined.
    pub fn imports(&self) -> impl Iterator<Item = (&'static CStr, bool)> {
        let table = if self.gnu_hash.is_null() { self.hash } else { self.gnu_hash };
        // SAFETY: the second word of either hash table is a count of symbols that takes in the undefined ones.
        let count = if table.is_null() { 0 } else { unsafe { *table.add(1) as usize } };
        // SAFETY: the table has these symbols.
        let symbols = (1..count).map(|index| unsafe { (self.name(index), &*self.symbols.add(index)) });
        symbols
            .filter(|(_, symbol)| symbol.st_shndx == 0)
            .map(|(name, symbol)| (name, symbol.st_info >> 4 == STB_GLOBAL))
    }

    /// Visits the symbols in the hash bucket of `name`.
    ///
    /// # Safety
    /// The object must still be loaded.
    unsafe fn for_each_candidate(&self, name: &CStr, mut visit: impl FnMut(usize)) {
        let bytes = name.to_bytes().iter().map(|&byte| u32::from(byte));
        // SAFETY: each index comes from the table's own counts and links.
        unsafe {
            if !self.gnu_hash.is_null() && *self.gnu_hash != 0 {
                let hash = symbol_hash(name);
                let [bucket_count, first_symbol, filter_words] = *self.gnu_hash.cast::<[u32; 3]>();
                let buckets = self.gnu_hash.add(4 + 2 * filter_words as usize);
                let mut index = *buckets.add((hash % bucket_count) as usize);
                while index != 0 {
                    let link = *buckets.add((bucket_count + index - first_symbol) as usize);
                    if link | 1 == hash | 1 {
                        visit(index as usize);
                    }
                    index = if link & 1 == 0 { index + 1 } else { 0 };
                }
            } else if !self.hash.is_null() && *self.hash != 0 {
                let hash = bytes.fold(0u32, |hash, byte| {
                    let shifted = (hash << 4).wrapping_add(byte);
                    (shifted ^ (shifted >> 24 & 0xf0)) & 0x0fff_ffff
                });
                let (bucket_count, buckets) = (*self.hash, self.hash.add(2));
                let mut index = *buckets.add((hash % bucket_count) as usize);
                while index != 0 {
                    visit(index as usize);
                    index = *buckets.add((bucket_count + index) as usize);
                }
            }
        }
    }
}
