//! The functions of each allocator, by their names without the prefix that a build may give them.

use memline_layout::HeapAllocator;
use memline_layout::patches::{Action, Signature};

const ABSENT: u8 = Signature::ABSENT;

/// The signature of a function none of whose arguments matter.
pub(crate) const fn plain(action: Action) -> Signature {
    Signature { action, subject: ABSENT, count: ABSENT, size: ABSENT }
}

/// The signature of a function whose first arguments are `roles`: `p` for the subject, `n` for a count of elements, `s` for a
/// size, and `_` for any other.
fn taking(action: Action, roles: &str) -> Option<Signature> {
    let place = |role| roles.find(role).map_or(ABSENT, |place| place as u8);
    Some(Signature { action, subject: place('p'), count: place('n'), size: place('s') })
}

/// The function of the C library or of C++ that is called `name`.
pub(crate) fn standard(name: &str) -> Option<Signature> {
    match name.strip_prefix("__libc_").unwrap_or(name) {
        "malloc" | "valloc" | "pvalloc" => taking(Action::Allocate, "s"),
        "calloc" => taking(Action::Allocate, "ns"),
        "aligned_alloc" | "memalign" => taking(Action::Allocate, "_s"),
        "posix_memalign" | "__posix_memalign" => taking(Action::AllocateInto, "p_s"),
        "realloc" => taking(Action::Resize, "ps"),
        "reallocarray" => taking(Action::Resize, "pns"),
        "reallocf" => taking(Action::ResizeOrFree, "ps"),
        "reallocarr" => Some(plain(Action::Unfollowed)),
        "strdup" | "strndup" => Some(plain(Action::AllocateString)),
        "free" | "cfree" | "vfree" | "free_sized" | "free_aligned_sized" => taking(Action::Free, "p"),
        "malloc_usable_size" | "malloc_size" | "malloc_good_size" | "nallocx" => {
            Some(plain(Action::TellUsableSize))
        }
        _ => operator(name),
    }
}

/// A global `operator new` or `operator delete` that is no placement form.
fn operator(name: &str) -> Option<Signature> {
    let (kind, rest) = name.split_at_checked(4)?;
    let (rest, is_nothrow) = rest.strip_suffix("RKSt9nothrow_t").map_or((rest, false), |rest| (rest, true));
    match (kind, rest.strip_suffix("St11align_val_t").unwrap_or(rest)) {
        ("_Znw" | "_Zna", "m") => {
            taking(if is_nothrow { Action::Allocate } else { Action::AllocateOrThrow }, "s")
        }
        ("_Zdl" | "_Zda", "Pv" | "Pvm") => taking(Action::Free, "p"),
        _ => None,
    }
}

/// The function of `allocator` that is called `name` after its prefix.
pub(crate) fn of(allocator: HeapAllocator, name: &str) -> Option<Signature> {
    let own = match allocator {
        HeapAllocator::Jemalloc => jemalloc(name),
        HeapAllocator::Mimalloc => mimalloc(name),
        HeapAllocator::Tcmalloc => tcmalloc(name),
        HeapAllocator::Tbb => tbb(name),
        HeapAllocator::Glibc | HeapAllocator::Python | HeapAllocator::Rust => None,
    };
    own.or_else(|| standard(name))
}

fn jemalloc(name: &str) -> Option<Signature> {
    match name {
        "mallocx" => taking(Action::Allocate, "s"),
        "rallocx" => taking(Action::Resize, "ps"),
        "xallocx" => taking(Action::ResizeWithExtra, "ps"),
        "dallocx" | "sdallocx" => taking(Action::Free, "p"),
        "sallocx" => Some(plain(Action::TellUsableSize)),
        "mallctl" | "mallctlnametomib" => taking(Action::Control, "p"),
        // Redis and Valkey add these, which also tell the usable size.
        "malloc_with_usize" => taking(Action::Allocate, "s"),
        "calloc_with_usize" => taking(Action::Allocate, "ns"),
        "realloc_with_usize" => taking(Action::Resize, "ps"),
        "free_with_usize" => taking(Action::Free, "p"),
        _ => None,
    }
}

/// The prefix of DuckDB's jemalloc.
pub(crate) const DUCKDB_PREFIX: &str = "duckdb_je_";

/// The function with this mangled `name` among those into which DuckDB's builds inline jemalloc's.
pub(crate) fn duckdb(name: &[u8]) -> Option<Signature> {
    match name.strip_prefix(b"_ZN6duckdb9Allocator")? {
        b"15DefaultAllocateEPNS_20PrivateAllocatorDataEm" => taking(Action::AllocateOrThrow, "_s"),
        b"11DefaultFreeEPNS_20PrivateAllocatorDataEPhm" => taking(Action::Free, "_p"),
        _ => None,
    }
}

fn mimalloc(name: &str) -> Option<Signature> {
    if name == "heap_destroy" {
        return taking(Action::DestroyHeap, "p");
    }
    // A function for one heap takes that first, and is otherwise like its namesake.
    if let Some(rest) = name.strip_prefix("heap_").or_else(|| name.strip_prefix("theap_")) {
        // `heap_new` makes a heap, and `heap_alloc_new` a block.
        let rest = rest.strip_prefix("alloc_").or((!rest.starts_with("new")).then_some(rest))?;
        let signature = mimalloc(rest).filter(|signature| signature.action != Action::Free)?;
        let [subject, count, size] =
            [signature.subject, signature.count, signature.size].map(|place| place.saturating_add(1));
        return Some(Signature { subject, count, size, ..signature });
    }
    let stem = ["_aligned_at", "_aligned", "_small"].iter().find_map(|end| name.strip_suffix(end));
    match stem.unwrap_or(name) {
        "malloc" | "zalloc" | "umalloc" | "uzalloc" | "new_nothrow" | "new_aligned_nothrow" => {
            taking(Action::Allocate, "s")
        }
        "calloc" | "mallocn" | "ucalloc" => taking(Action::Allocate, "ns"),
        "new" => taking(Action::AllocateOrThrow, "s"),
        "new_n" => taking(Action::AllocateOrThrow, "ns"),
        "realloc" | "rezalloc" | "urealloc" => taking(Action::Resize, "ps"),
        "reallocn" | "recalloc" | "aligned_recalloc" | "aligned_offset_recalloc" => {
            taking(Action::Resize, "pns")
        }
        "reallocf" => taking(Action::ResizeOrFree, "ps"),
        "strdup" | "strndup" | "mbsdup" => Some(plain(Action::AllocateString)),
        "realpath" => taking(Action::AllocateString, "_p"),
        "free" | "free_size" | "ufree" => taking(Action::Free, "p"),
        "usable_size" | "good_size" | "expand" | "_expand" => Some(plain(Action::TellUsableSize)),
        "new_realloc" | "new_reallocn" | "wcsdup" | "dupenv_s" | "wdupenv_s" => {
            Some(plain(Action::Unfollowed))
        }
        _ => None,
    }
}

fn tcmalloc(name: &str) -> Option<Signature> {
    let mut words = name.split('_');
    let (verb, is_form) = (words.next()?, words.all(|word| ["sized", "aligned", "nothrow"].contains(&word)));
    match verb {
        _ if name == "malloc_skip_new_handler" => taking(Action::Allocate, "s"),
        "new" | "newarray" if is_form => {
            taking(if name.ends_with("nothrow") { Action::Allocate } else { Action::AllocateOrThrow }, "s")
        }
        "delete" | "deletearray" if is_form => taking(Action::Free, "p"),
        _ => None,
    }
}

fn tbb(name: &str) -> Option<Signature> {
    match name {
        "aligned_malloc" => taking(Action::Allocate, "s"),
        "aligned_realloc" => taking(Action::Resize, "ps"),
        "aligned_free" => taking(Action::Free, "p"),
        "msize" => Some(plain(Action::TellUsableSize)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_where_the_headers_have_them() {
        let places = |name| {
            let Signature { subject, count, size, .. } = of(HeapAllocator::Mimalloc, name).unwrap();
            [subject, count, size]
        };
        // (heap, p, newcount, size, alignment, offset), (heap, count, size), and (alignment, size).
        assert_eq!(places("heap_recalloc_aligned_at"), [1, 2, 3]);
        assert_eq!(places("heap_alloc_new_n"), [ABSENT, 1, 2]);
        assert_eq!(places("memalign"), [ABSENT, ABSENT, 1]);
    }

    #[test]
    fn inner_functions_and_placement_forms_are_no_entries() {
        let names = ["heap_free", "heap_new", "page_free", "heap_malloc_zero", "_ZnwmPv", "_ZdlPvS_"];
        assert_eq!(names.map(|name| of(HeapAllocator::Mimalloc, name)), [None; 6]);
    }
}
