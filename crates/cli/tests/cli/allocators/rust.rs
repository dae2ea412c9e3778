//! A Rust program's global allocator, through the crate `memline-alloc`.

use serde_json::json;

use super::program;
use crate::support::{Scratch, number, source};

#[test]
fn a_wrapped_allocator_is_exact_with_or_without_symbols_and_runs_alone() {
    let (scratch, library) = (Scratch::new(), source("../../alloc/src/lib.rs"));
    // The copy does not replace `malloc`, as that of tikv-jemallocator does not.
    let names = "malloc calloc realloc free posix_memalign aligned_alloc memalign valloc malloc_usable_size";
    let renamed =
        String::from_iter(names.split(' ').map(|name| format!(" --redefine-sym {name}=own_{name}")));
    let rustc = "rustc --edition 2024 -O -L .";
    scratch
        .sh(&format!("objcopy {renamed} $(gcc -print-file-name=libjemalloc_pic.a) libjemalloc_pic.a"))
        .succeeded();
    scratch
        .sh(&format!("{rustc} --crate-type rlib --crate-name memline_alloc {}", library.display()))
        .succeeded();
    scratch.sh(&format!("{rustc} -g --extern memline_alloc {} -o named", program("wrapped.rs"))).succeeded();
    scratch.sh("strip named -o stripped && ./stripped").succeeded();
    for name in ["named", "stripped"] {
        scratch.sh(&format!("memline run --overwrite -o profile -- ./{name}")).succeeded();
        let report = scratch.report();
        let mut sites = report.assert_complete().sites("heap");
        sites.retain(|site| site["regions"] == json!(["work"]));
        let sum = |field: &str| sites.iter().map(|site| number(&site[field])).sum::<u64>();
        assert_eq!(
            ["allocations", "allocated_bytes", "lost_bytes"].map(sum),
            [3, 1_500_000, 1_000_000],
            "{name}"
        );
        assert!(sites.iter().all(|site| site["allocator"] == "jemalloc"), "{name}");
    }
}
