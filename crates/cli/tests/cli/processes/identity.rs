//! What each process is known to run: its command, its executable and its libraries.

use serde_json::json;

use crate::support::{Scratch, source};

#[test]
fn a_forked_child_has_the_command_and_executable_that_its_program_began_with() {
    let (scratch, program) = (Scratch::new(), source("programs/retitled.c"));
    scratch.compile(&program, &["-shared", "-fPIC", "-DLIBRARY", "-o", "libtitle.so"]);
    scratch.compile(&program, &["-o", "server", "-L.", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-ltitle"]);
    let loader = scratch.sh("ln -s server alias; patchelf --print-interpreter server").succeeded().stdout;
    let executable = json!(scratch.path("server").canonicalize().unwrap());
    for command in
        [&["./alias", "--room-for-the-title"][..], &[loader.trim(), "./server", "--room-for-the-title"]]
    {
        scratch.sh(&format!("memline run --overwrite -o profile -- {}", command.join(" "))).succeeded();
        let report = scratch.report();
        assert_eq!(report.assert_complete().processes().len(), 2);
        for process in report.processes() {
            assert_eq!((&process["command"], &process["executable"]), (&json!(command), &executable));
        }
    }
}

#[test]
fn an_image_lists_the_libraries_that_are_on_no_stack_and_none_is_missed_for_its_names() {
    let (scratch, program) = (Scratch::new(), source("programs/quiet_libraries.c"));
    let libraries = ["liblinked.so", "libopened.so", "libchilds.so"];
    for library in libraries {
        scratch.compile(&program, &["-shared", "-fPIC", "-s", "-DLIBRARY", "-o", library]);
    }
    scratch.compile(&program, &["-o", "program", "-L.", "-Wl,--no-as-needed", "-llinked"]);
    for options in ["", "--sample-bytes 1MiB"] {
        scratch
            .sh(&format!("LD_LIBRARY_PATH=. memline run --overwrite -o profile {options} ./program"))
            .succeeded();
        let mut loaded = Vec::new();
        let store = memline_profile::Store::open(&scratch.path("profile")).unwrap();
        memline_profile::read(&store, &|_| {}, &mut |image| {
            let has = |name| {
                let path = scratch.path(name).canonicalize().unwrap().into_os_string().into_encoded_bytes();
                image.stacks.modules().iter().any(|module| module.path == path)
            };
            loaded.push((image.forked, libraries.map(has)));
        })
        .unwrap();
        loaded.sort();
        assert_eq!(loaded, [(false, [true, true, false]), (true, [true; 3])]);
        let warnings = scratch.report().assert_complete().0["warnings"].to_string();
        assert!(libraries.iter().all(|library| !warnings.contains(library)), "{warnings}");
    }
}
