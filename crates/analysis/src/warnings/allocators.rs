//! Tells of allocators and runtimes whose blocks do not pass through `malloc`.
//!
//! A file shows that it has one, and the mappings that were made from that file show whether it was used. Its blocks
//! lie in those mappings, which therefore bound them.

use memline_profile::{Backing, HeapAllocator, Image, Kind, ModuleNames, Site};
use memline_symbols::Allocator;

use super::Warning;
use super::causes::{self, Cause};
use crate::owners::is_runtime_module;
use crate::text::{file_name, text};

/// Allocators that a program with no C++ runtime may load later, whose `operator new` is then not hooked.
const ALLOCATOR_MODULES: [&str; 3] = ["libjemalloc", "libmimalloc", "libtcmalloc"];
/// mimalloc maps whole segments, of at least this size. From 3.13, CPython has a mimalloc that it does not use
/// unless it is free-threaded, and maps arenas of 1 MiB for its own allocator from the same file.
const MIMALLOC_SEGMENT_BYTES: u64 = 4 << 20;

/// The anonymous memory that one file's code mapped, and which of its allocators are seen.
#[derive(Clone, Copy, Default)]
pub(super) struct Mapped {
    /// No less than was mapped at any one time.
    pub(super) most_bytes: u64,
    /// The highest mean size of any site's mappings.
    largest_bytes: u64,
    /// The bits of the allocators whose entries were patched.
    patched: u64,
}

impl Mapped {
    /// What each module of `image` mapped.
    pub(super) fn by_module(image: &Image) -> Vec<Self> {
        let mut modules = vec![Self::default(); image.stacks.modules().len()];
        for (&module, &allocators) in &image.patched_allocators {
            modules.get_mut(module as usize).into_iter().for_each(|module| module.patched = allocators);
        }
        for table in image.memory.iter().filter(|table| table.kind() == Kind::Mapped) {
            let peaks = table.sites().map(|site| site.totals.at_peak_bytes);
            let peak_bytes = peaks.fold(table.peak_error_bytes, u64::saturating_add);
            for Site { key, totals, .. } in table.sites() {
                let caller = image
                    .stacks
                    .frame_ids(key.native_stack)
                    .next()
                    .and_then(|frame| image.stacks.address(frame));
                let Some((module, _)) = caller.filter(|_| key.allocator.mapping != Some(Backing::File))
                else {
                    continue;
                };
                let mapped = &mut modules[module.index()];
                mapped.most_bytes = mapped.most_bytes.saturating_add(totals.allocated_bytes).min(peak_bytes);
                mapped.largest_bytes =
                    mapped.largest_bytes.max(totals.allocated_bytes / totals.allocations.max(1));
            }
        }
        modules
    }

    /// Adds what a forked child inherits.
    pub(super) fn inherit(&mut self, parent: Self) {
        self.most_bytes = self.most_bytes.saturating_add(parent.most_bytes);
        self.largest_bytes = self.largest_bytes.max(parent.largest_bytes);
        self.patched |= parent.patched;
    }

    fn is_patched(self, allocator: Allocator) -> bool {
        let patched = match allocator {
            Allocator::Jemalloc => HeapAllocator::Jemalloc,
            Allocator::Mimalloc => HeapAllocator::Mimalloc,
            Allocator::Tcmalloc => HeapAllocator::Tcmalloc,
            Allocator::Tbb => HeapAllocator::Tbb,
            _ => return false,
        };
        self.patched & patched.bit() != 0
    }
}

/// The causes among the `files` that one process had loaded. If `is_malloc_replaced`, a library supplied its `malloc`.
pub(super) fn causes(
    files: &[(&ModuleNames, Mapped)],
    is_malloc_replaced: bool,
    counts_libc_names: bool,
) -> Vec<Cause> {
    let defines =
        |names: &ModuleNames, name: &str| names.allocator_definitions.iter().any(|known| known == name);
    // oneTBB's proxy is a `malloc` over the functions of another library.
    let has_tbb_proxy = is_malloc_replaced
        && files
            .iter()
            .any(|(names, _)| file_name(&text(&names.module.path)).starts_with("libtbbmalloc_proxy"));
    let mut causes = Vec::new();
    for &(names, mapped) in files.iter().filter(|(names, _)| !names.module.is_recorder) {
        let (is_executable, path) = (names.module.is_executable, text(&names.module.path));
        let name = file_name(&path);
        if is_runtime_module(name) {
            continue;
        }
        if is_executable && defines(names, "mmap") {
            causes.push(causes::OWN_MMAP);
        }
        let is_known_allocator = ALLOCATOR_MODULES.iter().any(|start| name.starts_with(start));
        if is_known_allocator && !is_malloc_replaced && mapped.patched == 0 {
            causes.push(causes::LATE_ALLOCATOR);
            continue;
        }
        // The calls of a library that stands behind the hooks have been counted on their way in.
        let is_behind_hooks =
            is_malloc_replaced && !is_executable && (is_known_allocator || defines(names, "malloc"));
        // Libraries refer weakly to jemalloc's functions in case it is there.
        let is_bound = |import: &String| import.starts_with("__libc_") || is_malloc_replaced;
        let is_seen = |import: &String| {
            Allocator::owning(import)
                .map_or(counts_libc_names, |owner| files.iter().any(|(_, file)| file.is_patched(owner)))
        };
        if !is_behind_hooks
            && names.allocator_imports.iter().any(|import| is_bound(import) && !is_seen(import))
        {
            causes.push(causes::ALLOCATOR_API);
        }
        let mut found: Vec<_> =
            names.allocator_definitions.iter().filter_map(|sign| Allocator::shown_by(sign)).collect();
        found.sort();
        found.dedup();
        found.retain(|&allocator| {
            !mapped.is_patched(allocator)
                && is_in_use(allocator, mapped)
                && !(has_tbb_proxy && allocator == Allocator::Tbb)
        });
        // Its mappings are not recorded, so only an allocator that needs none to be in use is left.
        found.retain(|&allocator| !(is_behind_hooks && allocator == Allocator::Tcmalloc));
        let (runtimes, allocators): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|found| found.is_runtime());
        causes.extend(runtimes.into_iter().map(|runtime| of_runtime(runtime, &path)));
        causes.extend(
            (!allocators.is_empty()).then(|| of_allocators(&allocators, &path, is_executable, mapped)),
        );
    }
    causes
}

/// Whether the mappings that memline sees are all the memory that `allocator` has.
fn is_bounded(allocator: Allocator) -> bool {
    // tcmalloc prefers `sbrk`, and Go makes its own system calls.
    !matches!(allocator, Allocator::Tcmalloc | Allocator::Go)
}

fn is_in_use(allocator: Allocator, mapped: Mapped) -> bool {
    match allocator {
        Allocator::Mimalloc => mapped.largest_bytes >= MIMALLOC_SEGMENT_BYTES,
        _ => !is_bounded(allocator) || mapped.most_bytes != 0,
    }
}

fn of_runtime(runtime: Allocator, path: &str) -> Cause {
    let (warning, unseen) = match runtime {
        Allocator::Go => (Warning::GoRuntime, "the heap's or the mappings' figures"),
        _ => (Warning::ManagedRuntime, "the heap's figures"),
    };
    let text = format!(
        "{{}}: the objects of {} are not in {unseen}; limit rss.peak in place of the heap, or scope the limit to a native library with `module`",
        runtime.name()
    );
    Cause { warning, text: text.into(), file: Some(path.to_owned()), hidden_bytes: None }
}

fn of_allocators(allocators: &[Allocator], path: &str, is_executable: bool, mapped: Mapped) -> Cause {
    let names = Vec::from_iter(allocators.iter().map(|allocator| allocator.name())).join(" and ");
    let (warning, place, remedy) = match file_name(path) {
        _ if is_executable => (
            Warning::AllocatorInExecutable,
            "the executable",
            ", or keep its symbols and build it without link-time optimisation",
        ),
        name if name.starts_with("libarrow.so") => {
            (Warning::AllocatorInLibrary, name, ", or set ARROW_DEFAULT_MEMORY_POOL=system")
        }
        name => (Warning::AllocatorInLibrary, name, ""),
    };
    let text = format!(
        "{{}}: the blocks of {names} in {place} are not seen; limit rss.peak in place of the heap{remedy}"
    );
    let hidden_bytes = allocators.iter().all(|&allocator| is_bounded(allocator)).then_some(mapped.most_bytes);
    Cause { warning, text: text.into(), file: Some(path.to_owned()), hidden_bytes }
}
