//! Stacks and verdicts in fibers, in code without `.eh_frame`, and through generated code.

use serde_json::{Value, json};

use super::{assert_doubts, check_budget, program};
use crate::support::{Scratch, list, owner};

const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

fn build(compiler: &str, name: &str, flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("{compiler} -O1 -g -fno-builtin {} {flags} -o program", program(name))).succeeded();
    scratch
}

/// The one site that `function` allocates at.
fn site_of(scratch: &Scratch, function: &str) -> Value {
    let report = scratch.report();
    let sites: Vec<_> = report.sites("heap").into_iter().filter(|site| owner(site) == function).collect();
    assert_eq!(sites.len(), 1, "{sites:#?}");
    sites[0].clone()
}

/// The `field` of the innermost `count` frames of `site`.
fn column(site: &Value, field: &str, count: usize) -> Value {
    list(&site["frames"]).iter().take(count).map(|frame| frame[field].clone()).collect()
}

fn scoped(scratch: &Scratch, function: &str, limit: u64) -> Value {
    check_budget(scratch, &format!("function = '{function}'\nheap.allocated = {limit}"))
}

#[cfg(target_arch = "x86_64")]
fn suppressing(scratch: &Scratch, function: &str, limit: u64) -> Value {
    check_budget(scratch, &format!("heap.leaked = {limit}\n[leaks]\nsuppress = ['^{function}$']"))
}

/// The profile of `undescribed.c`, with debug information and no `.debug_frame`.
#[cfg(target_arch = "x86_64")]
fn by_frame_pointers(flags: &str) -> Scratch {
    let scratch = build("gcc", "undescribed.c", &format!("{NO_TABLES} -fno-omit-frame-pointer {flags}"));
    scratch.sh("objcopy --remove-section .debug_frame program").succeeded();
    scratch.profile("./program").succeeded();
    scratch
}

#[test]
fn a_fibers_stack_is_whole() {
    let scratch = build("g++", "fiber.cpp", "-lboost_context");
    scratch.profile("./program").succeeded();
    assert_eq!(site_of(&scratch, "on_fiber")["stack_end"], "complete");
    assert_eq!(scoped(&scratch, "set_up", 1000)["verdict"], "within");
}

#[test]
fn debug_frame_gives_certain_stacks() {
    let scratch = build("gcc", "undescribed.c", &format!("{NO_TABLES} -fomit-frame-pointer"));
    scratch.profile("./program").succeeded();
    let site = site_of(&scratch, "leaf");
    assert_eq!(column(&site, "function", 4), json!(["leaf", "middle", "outer", "main"]));
    assert_eq!(
        column(&site, "found_by", 6),
        json!([null, "debug_frame", "debug_frame", "debug_frame", "debug_frame", null])
    );
    assert_eq!(
        [4199, 4200].map(|limit| scoped(&scratch, "outer", limit)["verdict"].clone()),
        ["over", "within"]
    );
}

#[test]
fn a_damaged_debug_frame_harms_nothing() {
    let scratch = build("gcc", "undescribed.c", &format!("{NO_TABLES} -fno-omit-frame-pointer"));
    scratch.sh("objcopy --dump-section .debug_frame=whole program").succeeded();
    let whole = std::fs::read(scratch.path("whole")).unwrap();
    for (step, byte) in [(5, 0xff), (7, 0x7f), (13, 0), (29, 0x0f), (43, 0x80)] {
        let mut damaged = whole.clone();
        damaged.iter_mut().skip(24).step_by(step).for_each(|place| *place = byte);
        std::fs::write(scratch.path("section"), damaged).unwrap();
        scratch
            .sh("rm -rf profile && objcopy --update-section .debug_frame=section program damaged")
            .succeeded();
        scratch.profile("./damaged").succeeded();
        assert_eq!(scratch.report().heap()["allocated_bytes"], 4210);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn frame_pointers_that_the_code_is_seen_to_keep_give_certain_stacks() {
    let scratch = by_frame_pointers("");
    let site = site_of(&scratch, "leaf");
    assert_eq!(column(&site, "function", 4), json!(["leaf", "middle", "outer", "main"]));
    assert_eq!(column(&site, "found_by", 2), json!([null, "frame_pointer"]));
    assert_eq!(site["stack_end"], "complete");
    let text = scratch.sh("memline report profile --full").succeeded().stdout;
    assert!(
        text.lines().any(|line| line.contains("middle") && line.ends_with("(by frame pointer)")),
        "{text}"
    );
    assert_eq!(
        [3999, 4000].map(|limit| scoped(&scratch, "middle", limit)["verdict"].clone()),
        ["over", "within"]
    );
    assert_eq!(
        [209, 210].map(|limit| suppressing(&scratch, "middle", limit)["verdict"].clone()),
        ["over", "within"]
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_frame_that_was_skipped_decides_no_verdict() {
    let scratch = by_frame_pointers("-DSKIPS");
    assert_eq!(column(&site_of(&scratch, "leaf"), "function", 3), json!(["leaf", "outer", "main"]));
    // `middle` has 4,000 bytes, and `outer` 4,200.
    assert_eq!(scoped(&scratch, "middle", 3999)["verdict"], "unknown");
    assert_doubts(&scoped(&scratch, "outer", 4199), "uncertain_frames", "up to 4000 more bytes");
    assert_eq!(
        [199, 4200].map(|limit| scoped(&scratch, "outer", limit)["verdict"].clone()),
        ["over", "within"]
    );
    assert_doubts(&suppressing(&scratch, "middle", 210), "uncertain_frames", "up to 4000 of these bytes");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_frame_that_had_returned_decides_no_verdict() {
    let scratch = by_frame_pointers("-DSTALE");
    assert_eq!(column(&site_of(&scratch, "leaf"), "function", 2), json!(["leaf", "earlier"]));
    // `earlier` has 10 bytes.
    assert_doubts(&scoped(&scratch, "earlier", 10), "uncertain_frames", "up to 4000 more bytes");
    assert_doubts(&suppressing(&scratch, "earlier", 200), "uncertain_frames", "up to 4000 of these bytes");
}

#[track_caller]
fn assert_generated(scratch: &Scratch, are_named: bool) {
    let site = site_of(scratch, "native");
    let [trampoline, method] = ["py::load", "Script.run \x1b[31m"].map(|name| are_named.then_some(name));
    assert_eq!(column(&site, "function", 5), json!(["native", trampoline, null, method, "main"]));
    assert_eq!(
        column(&site, "language", 5),
        json!(["native", "generated", "generated", "generated", "native"])
    );
    assert_eq!(
        column(&site, "found_by", 5),
        json!([null, null, "epilogue", "frame_pointer", "frame_pointer"])
    );
    assert_eq!(json!([site["stack_end"], site["allocations"]]), json!(["complete", 300]));
}

#[test]
fn generated_code_is_passed_and_named() {
    let scratch = build("gcc", "generated.c", "");
    scratch.sh("memline run -o profile -- ./program >out && rm $(cat out)").succeeded();
    assert_generated(&scratch, true);
    let text = scratch.sh("memline report profile --full").succeeded().stdout;
    assert!(text.contains("Script.run") && !text.contains('\x1b'), "{text}");
    assert_eq!(scoped(&scratch, "py::load", 14_999_999)["verdict"], "over");
    assert_doubts(&scoped(&scratch, "unrelated", 7), "uncertain_frames", "up to 15000000 more bytes");
}

#[test]
fn generated_code_is_named_in_a_sandbox_with_its_own_pids_and_tmp() {
    let scratch = build("gcc", "generated.c", "");
    let library = scratch.sh("memline run -o first -- printenv LD_PRELOAD").succeeded().stdout;
    let sandbox = format!(
        "bwrap --dev-bind / / --unshare-pid --proc /proc --tmpfs /tmp --bind $PWD $PWD --bind {0} {0}",
        library.rsplit_once('/').unwrap().0
    );
    scratch.profile(&format!("{sandbox} ./program")).succeeded();
    assert_generated(&scratch, true);
    // A report of the running program reaches into its mounts.
    let running = format!(
        "memline run --overwrite -o profile -- {sandbox} --die-with-parent ./program wait >out &
        until [ -s out ]; do sleep 0.05; done
        memline report profile --full; kill $!; wait"
    );
    assert!(scratch.sh(&running).stdout.contains("py::load"));
}

#[test]
fn a_map_file_that_is_not_the_processes_own_names_nothing() {
    let scratch = build("gcc", "generated.c", "");
    for spoil in [
        "touch -d yesterday $map",
        "chown 4321 $map",
        "mv $map real; ln -s $PWD/real $map",
        "rm $map; mkfifo $map",
    ] {
        scratch
            .sh_as_root(&format!(
                r#"rm -f out; memline run --overwrite -o profile -- ./program wait >out &
                until [ -s out ]; do sleep 0.05; done
                map=$(cat out); {spoil}; kill ${{map//[^0-9]/}}; wait; rm $map"#
            ))
            .succeeded();
        assert_generated(&scratch, false);
    }
}
