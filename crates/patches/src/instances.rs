//! Finds each copy of an allocator in a file, by the names of its functions.

use std::collections::BTreeSet;
use std::ops::Range;

use memchr::memmem;
use memline_layout::HeapAllocator;
use memline_layout::patches::{Action, Signature};
use memline_symbols::Allocator;

use crate::apis;
use crate::code::{Code, Function};
use crate::obstacle::Obstacle;

/// How one allocator is recognised.
struct Family {
    allocator: HeapAllocator,
    /// The allocator whose strings the file must have too.
    strings: Allocator,
    /// How the names end that show a copy and its prefix, and how many bytes of such an end are not the prefix's.
    anchors: &'static [(&'static str, usize)],
    /// Without these among the exports of a stripped file, others may be hidden in it.
    usual: &'static [&'static str],
    /// How the names end of the inner functions that an inlined entry calls, if the compiler may inline one.
    slow_paths: &'static [&'static str],
    /// Parts of the names of the inner functions that map memory or start the allocator.
    mapping_code: &'static [&'static str],
}

const FAMILIES: [Family; 4] = [
    Family {
        allocator: HeapAllocator::Jemalloc,
        strings: Allocator::Jemalloc,
        anchors: &[("mallocx", 7), ("sdallocx", 8), ("mallctl", 7)],
        usual: &["malloc", "realloc", "free", "mallocx", "rallocx", "dallocx", "sdallocx"],
        slow_paths: &["malloc_default", "free_default", "sdallocx_default", "calloc_internal"],
        mapping_code: &[
            "je_pages_",
            "os_pages_",
            "pages_commit_impl",
            "extent_alloc_dss",
            "malloc_init_hard",
            "jemalloc_constructor",
        ],
    },
    Family {
        allocator: HeapAllocator::Mimalloc,
        strings: Allocator::Mimalloc,
        anchors: &[("mi_free", 4)],
        usual: &["malloc", "realloc", "malloc_aligned", "heap_malloc", "new"],
        slow_paths: &[
            "_mi_malloc_generic",
            "_mi_free_generic",
            "_malloc_zero",
            "_malloc_zero_ex",
            "_realloc_zero",
            "_mi_page_malloc",
        ],
        mapping_code: &["unix_mmap", "_mi_prim_", "mi_os_", "mi_process_", "mi_auto_process_"],
    },
    Family {
        allocator: HeapAllocator::Tcmalloc,
        strings: Allocator::Tcmalloc,
        anchors: &[("tc_free", 4), ("tc_delete", 6)],
        usual: &["malloc", "realloc", "new", "delete"],
        slow_paths: &[],
        mapping_code: &["SysAllocator5Alloc", "TCMalloc_System"],
    },
    Family {
        allocator: HeapAllocator::Tbb,
        strings: Allocator::Tbb,
        anchors: &[("scalable_free", 4)],
        usual: &["malloc", "realloc", "aligned_malloc"],
        slow_paths: &[],
        mapping_code: &["3rml8internal9MapMemory", "3rml8internal11UnmapMemory", "mmapTHP"],
    },
];

/// What a compiler adds to a function's name for a copy or a piece of it, which callers may enter instead of the function.
const CLONE_SUFFIXES: [&str; 4] = [".constprop", ".isra", ".specialized", ".part"];

/// One copy of an allocator.
pub(crate) struct Instance<'a> {
    pub(crate) allocator: HeapAllocator,
    pub(crate) entries: Vec<(Function<'a>, Signature)>,
    /// The code whose mappings are the allocator's, whatever has called that code.
    pub(crate) mapping_code: Vec<Range<u64>>,
    /// Where `mi_heap_visit_blocks` is, or 0.
    pub(crate) heap_visitor_svma: u64,
    /// Whether the file is the allocator's own library, and has nothing else.
    pub(crate) is_whole_file: bool,
    family: &'static Family,
    prefix: &'a str,
}

fn contains(name: &[u8], part: &str) -> bool {
    name.len() >= part.len() && memmem::find(name, part.as_bytes()).is_some()
}

/// The name of `function` without the suffix of a clone or a part.
fn stem<'a>(function: &Function<'a>) -> &'a [u8] {
    function.name.split(|&byte| byte == b'.').next().unwrap_or_default()
}

/// The copies in `code`.
pub(crate) fn find<'a>(code: &Code<'a>) -> Vec<Instance<'a>> {
    let own_library = code.soname().and_then(HeapAllocator::of_library);
    let mut instances = Vec::new();
    for family in &FAMILIES {
        let prefix_of = |function: &Function<'a>| {
            let (_, kept) = family.anchors.iter().find(|(end, _)| function.name.ends_with(end.as_bytes()))?;
            str::from_utf8(&function.name[..function.name.len() - kept]).ok()
        };
        let prefixes: BTreeSet<_> = code.plain_functions.iter().filter_map(prefix_of).collect();
        // CPython inlines its mimalloc, and its objects are counted by its own hooks.
        let is_pythons = || family.allocator == HeapAllocator::Mimalloc && code.defines("PyObject_Malloc");
        if prefixes.is_empty() || is_pythons() || !family.strings.has_strings_in(code.binary) {
            continue;
        }
        let copies = prefixes.into_iter().map(|prefix| Instance::new(code, family, prefix));
        let mut copies = Vec::from_iter(copies.filter(Instance::is_allocator));
        // Beside the usual prefix, a longer one that has only a few functions is a wrapper's, whose arguments are not known.
        let (anchor, kept) = family.anchors[0];
        let usual = &anchor[..anchor.len() - kept];
        if !usual.is_empty() && copies.iter().any(|copy| copy.prefix == usual) {
            copies.retain(|copy| copy.prefix == usual || copy.has_usual());
        }
        // A copy that is not recognised still has its slow path, and must not pass for seen.
        let stems = code.plain_functions.iter().map(stem);
        let slow_paths =
            stems.filter(|stem| family.slow_paths.first().is_some_and(|end| stem.ends_with(end.as_bytes())));
        if BTreeSet::from_iter(slow_paths).len() <= copies.len() {
            instances.extend(copies);
        }
    }
    // The standard names belong to the allocator only where it replaces them. A static C++ runtime has them too.
    let replaces =
        || code.defines("malloc") || code.plain_functions.iter().any(|it| contains(it.name, "handleOOM"));
    if let [only] = &mut instances[..] {
        if own_library.is_some() || replaces() {
            let standard = |function: &Function<'a>| {
                Some((*function, apis::standard(str::from_utf8(function.name).ok()?)?))
            };
            only.entries.extend(code.plain_functions.iter().filter_map(standard));
        }
        if own_library.is_some() {
            only.is_whole_file = true;
            only.mapping_code = code.sections().map(|it| it.svma..it.svma + it.bytes.len() as u64).collect();
        }
    }
    instances
}

impl<'a> Instance<'a> {
    fn new(code: &Code<'a>, family: &'static Family, prefix: &'a str) -> Self {
        let (allocator, mut entries, mut heap_visitor_svma) = (family.allocator, Vec::new(), 0);
        for function in &code.plain_functions {
            let Some(name) = Self::unprefixed(prefix, function) else { continue };
            // Link-time optimisation renames a function that it has made private.
            let name = [".lto_priv.", ".llvm."]
                .iter()
                .find_map(|mark| name.split_once(mark))
                .map_or(name, |(name, _)| name);
            entries.extend(apis::of(allocator, name).map(|signature| (*function, signature)));
            if name == "heap_visit_blocks" {
                heap_visitor_svma = function.svma;
            }
        }
        if prefix == apis::DUCKDB_PREFIX {
            entries.extend(
                code.functions.iter().filter_map(|function| Some((*function, apis::duckdb(function.name)?))),
            );
        }
        let finders = Vec::from_iter(family.mapping_code.iter().map(memmem::Finder::new));
        let maps = |function: &&Function| finders.iter().any(|finder| finder.find(function.name).is_some());
        let is_c = matches!(allocator, HeapAllocator::Jemalloc | HeapAllocator::Mimalloc);
        let candidates = if is_c { &code.plain_functions } else { &code.functions };
        let mapping_code = candidates.iter().filter(maps).map(Function::range).collect();
        Self { allocator, entries, mapping_code, heap_visitor_svma, is_whole_file: false, family, prefix }
    }

    fn unprefixed(prefix: &str, function: &Function<'a>) -> Option<&'a str> {
        str::from_utf8(function.name.strip_prefix(prefix.as_bytes())?).ok()
    }

    fn has(&self, name: &str) -> bool {
        self.entries.iter().any(|(function, _)| Self::unprefixed(self.prefix, function) == Some(name))
    }

    fn has_usual(&self) -> bool {
        self.family.usual.iter().all(|name| self.has(name))
    }

    /// Whether the prefix is an allocator's, and not that of an inner function or of a wrapper with a similar name.
    fn is_allocator(&self) -> bool {
        let does = |action| self.entries.iter().any(|(_, signature)| signature.action == action);
        let own_names = ["mallocx", "rallocx", "xallocx", "dallocx", "sdallocx", "nallocx", "mallctl"];
        let is_named = self.allocator != HeapAllocator::Jemalloc
            || ["", "je_", "_rjem_"].contains(&self.prefix)
            || own_names.iter().filter(|name| self.has(name)).count() >= 3;
        is_named && does(Action::Free) && (does(Action::Allocate) || does(Action::AllocateOrThrow))
    }

    /// Fails if the program may allocate or free without passing one of the entries.
    pub(crate) fn check_whole(&self, code: &Code<'a>) -> Result<(), Obstacle> {
        if !code.has_symtab && !self.has_usual() {
            return Err(Obstacle::Incomplete);
        }
        if code.has_internalised(&Vec::from_iter(self.entries.iter().map(|(function, _)| *function))) {
            return Err(Obstacle::Inlined);
        }
        if self.is_whole_file {
            return Ok(());
        }
        // The compiler may go past an entry, to a clone or to the part behind a test that it has inlined.
        let is_bypass = |function: &&Function<'a>| {
            let parts =
                Self::unprefixed(self.prefix, function).and_then(|name| Some(name.split_at(name.find('.')?)));
            parts.is_some_and(|(name, suffix)| {
                CLONE_SUFFIXES.iter().any(|mark| suffix.starts_with(mark))
                    && apis::of(self.allocator, name).is_some()
            })
        };
        let is_slow_path = |function: &&Function| {
            self.family.slow_paths.iter().any(|end| stem(function).ends_with(end.as_bytes()))
                && !contains(function.name, ".cold")
        };
        let inner =
            code.plain_functions.iter().filter(|function| is_bypass(function) || is_slow_path(function));
        let targets = Vec::from_iter(inner.copied());
        // Without the slow paths' symbols, nothing would show an inlined copy.
        if !code.has_symtab && targets.is_empty() && !self.family.slow_paths.is_empty() {
            return Err(Obstacle::Incomplete);
        }
        // The allocators' inner functions have one of two words in their names, after any prefix.
        let is_own = |function: &Function| {
            self.entries.iter().any(|(entry, _)| entry.svma == function.svma)
                || function.name.split(|&byte| byte == b'_').any(|word| matches!(word, b"mi" | b"je"))
                || is_slow_path(&function)
                || contains(function.name, "fallback_impl")
        };
        if code.has_foreign_caller(&targets, is_own) { Err(Obstacle::Inlined) } else { Ok(()) }
    }
}
