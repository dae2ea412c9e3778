//! The recorder that the executable carries.

use crate::support::{MEMLINE, Scratch};

#[test]
fn the_executable_works_alone_in_an_awkward_folder() {
    let scratch = Scratch::with("many_sites.c");
    let script = format!(
        "mkdir 'a b:c'; cp {MEMLINE} 'a b:c/'
         env -i HOME=\"$PWD/a b:c\" TMPDIR=\"$PWD/a b:c\" './a b:c/memline' run -o profile -- ./program 2 1"
    );
    scratch.sh(&script).succeeded();
    assert_eq!(scratch.report().assert_complete().sum("site_leaf", "allocations"), 4);
}

#[test]
fn the_library_needs_only_the_c_library_and_never_its_allocator() {
    let scratch = Scratch::new();
    let library = scratch.profile("printenv LD_PRELOAD").succeeded().stdout;
    let needed =
        scratch.sh(&format!("objdump -p {} | awk '/NEEDED/ {{ print $2 }}' | sort", library.trim())).stdout;
    let loader = if cfg!(target_arch = "aarch64") { "ld-linux-aarch64.so.1" } else { "ld-linux-x86-64.so.2" };
    assert_eq!(needed, format!("{loader}\nlibc.so.6\n"));
    let imports = scratch
        .sh(&format!("nm -Du {} | awk '$1 == \"U\" {{ sub(/@.*/, \"\", $2); print $2 }}'", library.trim()))
        .stdout;
    let harmless = "__libc_stack_end __register_atfork _r_debug abort bcmp dl_iterate_phdr environ getauxval memcmp memcpy \
                    _IO_2_1_stdin_ _IO_2_1_stdout_ _IO_2_1_stderr_ \
                    gnu_get_libc_version memmove memset on_exit strlen __errno_location pthread_self pthread_attr_destroy";
    assert!(imports.contains("getauxval"));
    for import in imports.lines() {
        assert!(harmless.split_whitespace().any(|name| name == import), "it imports {import}");
    }
}

#[test]
fn preloaded_without_memline_run_it_changes_nothing() {
    let scratch = Scratch::with("many_sites.c");
    let library = scratch.profile("printenv LD_PRELOAD").succeeded().stdout;
    let ran = scratch.sh(&format!("LD_PRELOAD={} sh -c './program 3 1; env -i env'", library.trim()));
    assert_eq!((ran.status, ran.stdout.as_str(), ran.stderr.as_str()), (0, "done\n", ""));
}
