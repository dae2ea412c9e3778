//! Spots, from a module's symbols and strings, allocators that are reached without passing through `malloc`.

use std::collections::BTreeSet;

use memchr::memmem;
use object::{Object, ObjectSection, ObjectSymbol};

use crate::demangle::without_clone_suffixes;
use crate::elf::{Elf, is_defined_function, without_version};
use crate::identity::ModuleIdentity;

/// What a module says about allocators that bypass `malloc`. Both lists are sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllocatorSymbols {
    /// Allocator entry points that the module calls in another module, such as `mallocx` or `__libc_malloc`.
    pub imported: Vec<String>,
    /// Signs that an allocator is linked into the module, which [`Allocator::shown_by`] reads: functions such as
    /// `_rjem_malloc`, and the names of allocators whose strings it has. Also `malloc` and `mmap`, if it exports them.
    pub defined: Vec<String>,
}

/// An allocator, or a runtime with a garbage-collected heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Allocator {
    /// jemalloc.
    Jemalloc,
    /// mimalloc.
    Mimalloc,
    /// gperftools' tcmalloc.
    Tcmalloc,
    /// oneTBB's scalable allocator.
    Tbb,
    /// rpmalloc.
    Rpmalloc,
    /// snmalloc.
    Snmalloc,
    /// The runtime of Go.
    Go,
    /// V8, as in Node.js.
    V8,
    /// HotSpot or OpenJ9.
    Jvm,
}

/// The prefixes that allocators put before the verbs below. jemalloc may also have none.
const PREFIXES: &[(&str, Allocator)] = &[
    ("je_", Allocator::Jemalloc),
    ("_rjem_", Allocator::Jemalloc),
    ("mi_", Allocator::Mimalloc),
    ("tc_", Allocator::Tcmalloc),
    ("rp", Allocator::Rpmalloc),
    ("sn_", Allocator::Snmalloc),
    ("scalable_", Allocator::Tbb),
];

/// C strings that outlast stripping, renaming and LTO, because the code that starts the allocator uses them.
/// `$` stands for the terminator, so that memline's own executable does not have them.
const STRINGS: &[(&str, Allocator)] = &[
    ("<jemalloc>: Error in munmap(): %s\n$", Allocator::Jemalloc),
    ("mimalloc: warning: $", Allocator::Mimalloc),
    ("TCMALLOC_SKIP_SBRK$", Allocator::Tcmalloc),
    ("TBB_MALLOC_USE_HUGE_PAGES$", Allocator::Tbb),
    ("v8::HandleScope::CreateHandle()$", Allocator::V8),
];

/// An allocator gets its memory through one of these. The strings of a file that imports none are not read.
const SOURCES_OF_MEMORY: &[&str] = &["mmap", "mmap64", "sbrk", "__sbrk", "syscall"];
/// Go's linker makes these, and `strip` leaves them.
const GO_SECTIONS: &[&str] = &[".go.buildinfo", ".note.go.buildid"];
/// Only the virtual machine itself exports this.
const JVM_ENTRY: &str = "JNI_CreateJavaVM";

impl Allocator {
    const ALL: [Self; 9] = [
        Self::Jemalloc,
        Self::Mimalloc,
        Self::Tcmalloc,
        Self::Tbb,
        Self::Rpmalloc,
        Self::Snmalloc,
        Self::Go,
        Self::V8,
        Self::Jvm,
    ];

    /// Its name, which profiles store as a sign of it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Jemalloc => "jemalloc",
            Self::Mimalloc => "mimalloc",
            Self::Tcmalloc => "tcmalloc",
            Self::Tbb => "oneTBB",
            Self::Rpmalloc => "rpmalloc",
            Self::Snmalloc => "snmalloc",
            Self::Go => "Go",
            Self::V8 => "V8",
            Self::Jvm => "the JVM",
        }
    }

    /// Whether it is a language's runtime.
    pub fn is_runtime(self) -> bool {
        matches!(self, Self::Go | Self::V8 | Self::Jvm)
    }

    /// Whether `file` has the strings that this allocator is known by.
    pub fn has_strings_in(self, file: &Elf) -> bool {
        let section = file.object().section_by_name(".rodata");
        let strings = section.and_then(|section| section.data().ok()).unwrap_or_default();
        let has = |text: &str| memmem::find(strings, text.replace('$', "\0").as_bytes()).is_some();
        STRINGS.iter().any(|&(text, allocator)| allocator == self && has(text))
    }

    /// The allocator that an entry of [`AllocatorSymbols::defined`] is a sign of.
    pub fn shown_by(sign: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|allocator| allocator.name() == sign).or_else(|| Self::defining(sign))
    }

    /// The allocator that an entry of [`AllocatorSymbols::imported`] belongs to, unless that is glibc.
    pub fn owning(import: &str) -> Option<Self> {
        split(import)
            .map(|(allocator, _)| allocator)
            .or(UNPREFIXED_JEMALLOC.contains(&import).then_some(Self::Jemalloc))
    }

    /// The allocator that has a function of this name. Names like `tc_new` and `sn_free` are too likely in
    /// ordinary code to count.
    fn defining(function: &str) -> Option<Self> {
        let split = split(function).filter(|(_, verb)| ALLOCATING.contains(verb) && verb.contains("alloc"));
        split.map(|(allocator, _)| allocator).or((function == "mallocx").then_some(Self::Jemalloc))
    }
}

const ALLOCATING: &[&str] = &[
    "aligned_alloc",
    "aligned_malloc",
    "calloc",
    "heap_malloc",
    "malloc",
    "malloc_aligned",
    "malloc_small",
    "mallocx",
    "memalign",
    "new",
    "new_aligned",
    "new_nothrow",
    "newarray",
    "newarray_nothrow",
    "posix_memalign",
    "rust_alloc",
    "zalloc",
    "zalloc_aligned",
];

const RESIZING_OR_FREEING: &[&str] = &[
    "dallocx",
    "delete",
    "deletearray",
    "free",
    "rallocx",
    "realloc",
    "realloc_aligned",
    "sdallocx",
    "xallocx",
];

const UNPREFIXED_JEMALLOC: &[&str] = &["mallocx", "rallocx", "xallocx", "dallocx", "sdallocx"];

const GLIBC: &[&str] =
    &["__libc_malloc", "__libc_calloc", "__libc_realloc", "__libc_free", "__libc_memalign"];

/// Reads only the module's own file. Empty if that is missing or is another build.
pub fn allocator_symbols(module: &ModuleIdentity) -> AllocatorSymbols {
    let Ok(elf) = module.open_at(&module.path) else { return AllocatorSymbols::default() };
    let file = elf.object();
    let imports = || names(file.dynamic_symbols().filter(ObjectSymbol::is_undefined));
    let exported: Vec<_> = names(file.dynamic_symbols().filter(may_show_allocator)).collect();
    let exports = || exported.iter().copied();
    let mut defined: BTreeSet<_> = exports().filter(|name| ["malloc", "mmap"].contains(name)).collect();
    let functions = names(file.symbols().filter(may_show_allocator)).chain(exports());
    defined.extend(functions.filter(|name| Allocator::defining(name).is_some()));
    defined.extend(exports().any(|name| name == JVM_ENTRY).then_some(Allocator::Jvm.name()));
    defined.extend(
        GO_SECTIONS.iter().any(|name| file.section_by_name(name).is_some()).then_some(Allocator::Go.name()),
    );
    if imports().any(|name| SOURCES_OF_MEMORY.contains(&name)) {
        defined.extend(
            Allocator::ALL
                .into_iter()
                .filter(|allocator| allocator.has_strings_in(&elf))
                .map(|allocator| allocator.name()),
        );
    }
    let imported: BTreeSet<_> = imports().filter(|name| is_entry_point(name)).collect();
    let owned = |names: BTreeSet<&str>| names.into_iter().map(str::to_owned).collect();
    AllocatorSymbols { imported: owned(imported), defined: owned(defined) }
}

/// A test on the first bytes of a name, which spares decoding nearly all of a library's symbols.
fn may_show_allocator(symbol: &object::Symbol) -> bool {
    let mut starts = PREFIXES.iter().map(|&(prefix, _)| prefix).chain(["malloc", "mmap", JVM_ENTRY]);
    is_defined_function(symbol)
        && symbol.name_bytes().is_ok_and(|name| starts.any(|start| name.starts_with(start.as_bytes())))
}

fn names<'a>(symbols: impl Iterator<Item = object::Symbol<'a, 'a>>) -> impl Iterator<Item = &'a str> {
    symbols.filter_map(|symbol| symbol.name().ok()).map(without_version).map(without_clone_suffixes)
}

fn is_entry_point(name: &str) -> bool {
    GLIBC.contains(&name)
        || UNPREFIXED_JEMALLOC.contains(&name)
        || split(name)
            .is_some_and(|(_, verb)| ALLOCATING.contains(&verb) || RESIZING_OR_FREEING.contains(&verb))
}

/// The allocator whose prefix `name` has, and the rest of the name.
fn split(name: &str) -> Option<(Allocator, &str)> {
    PREFIXES.iter().find_map(|&(prefix, allocator)| Some((allocator, name.strip_prefix(prefix)?)))
}
