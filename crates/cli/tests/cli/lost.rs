//! What reports say of lost blocks, and of who keeps the others.

use serde_json::{Value, json};

use crate::support::{Report, Scratch, list, owner, source};

/// A folder with the `./profile` of `programs/leaks/keepers.c`, run with `argument`.
pub fn keepers(argument: &str) -> Scratch {
    let scratch = Scratch::with("leaks/keepers.c");
    scratch.profile(&format!("./program {argument}"));
    scratch
}

#[track_caller]
fn site<'a>(report: &'a Report, function: &str) -> &'a Value {
    report.sites("heap").into_iter().find(|site| owner(site) == function).expect(function)
}

fn root<'a>(report: &'a Report, function: &str) -> &'a Value {
    &site(report, function)["chain"]["root"]
}

/// The figures and chains that `keepers.c` states.
fn assert_is_of_the_keepers(report: &Report) {
    let fields = ["lost_bytes", "lost_blocks", "directly_lost_bytes"];
    assert_eq!(fields.map(|field| &report.heap()[field]), [4024, 6, 1024]);
    assert_eq!(fields.map(|field| report.sum("lose_tree", field)), [24, 1, 24]);
    assert_eq!(fields.map(|field| report.sum("make_leaf", field)), [3000, 3, 0]);
    assert_eq!(owner(&site(report, "make_leaf")["lost_under"][0]), "lose_tree");
    assert_eq!(site(report, "make_leaf")["chain"], Value::Null);

    let value = site(report, "make_value");
    assert_eq!([&value["lost_bytes"], &value["reachable_bytes"]], [0, 90000]);
    let through = Vec::from_iter(list(&value["chain"]["through"]).iter().map(owner));
    assert_eq!(through, ["make_table", "make_node", "make_node", "make_node"]);
    let of = |function, fields: &[&str]| {
        Value::from_iter(fields.iter().map(|&field| root(report, function)[field].clone()))
    };
    assert_eq!(
        of("make_value", &["kind", "module", "symbol", "offset"]),
        json!(["static", "program", "cache", 8])
    );
    assert_eq!(of("make_local", &["kind", "thread"]), json!(["thread_local", "main"]));
    assert_eq!(root(report, "make_held")["thread"], "holder");
    assert_eq!(owner(root(report, "make_pooled")), "fill_pool");
}

#[test]
fn the_json_has_what_is_lost_and_a_chain_from_each_kind_of_root() {
    assert_is_of_the_keepers(&keepers("").report());
}

#[test]
fn a_stray_pointer_to_one_cell_is_not_blamed_for_the_list() {
    let report = keepers("stray").report();
    assert_eq!(root(&report, "make_cell")["symbol"], "many");
}

#[test]
fn a_stored_scan_of_format_version_1_reads_as_it_did() {
    let scratch = Scratch::with_sample("version-1-lost");
    assert_is_of_the_keepers(&scratch.report());
    let sections = |options: &str| {
        let text = scratch.sh(&format!("memline report profile {options}")).succeeded().stdout;
        text[text.find("\nlost ").unwrap() + 1..].to_owned()
    };
    insta::assert_snapshot!(sections("--sort lost") + "\n" + &sections("--sort reachable"));
}

#[test]
fn blocks_are_kept_by_every_kind_of_root_and_a_list_is_lost() {
    let scratch = Scratch::with("leaks/every_root.c");
    scratch.profile("./program").said(0, "1.95 KiB in 2 blocks indirectly, from lose_list");
    let report = scratch.report_with("--sort lost");
    assert_eq!(owner(&report.0["sites"][0]), "lose_list");
    assert_eq!(
        [report.sum("lose_list", "directly_lost_bytes"), report.sum("keep", "reachable_bytes")],
        [1000, 555]
    );
    assert_eq!(report.heap()["lost_bytes"], 3000);
}

#[test]
fn a_fortran_module_keeps_its_array_under_its_own_name() {
    let scratch = Scratch::new();
    scratch
        .sh(&format!("gfortran -g {} -o program", source("programs/leaks/module_arrays.f90").display()))
        .succeeded();
    scratch.profile("./program").said(0, "lost         800 B in 1 block");
    let text = scratch.sh("memline report profile --at end").succeeded().stdout;
    assert!(text.contains("kept by the global grid::cells in program"), "{text}");
}

#[test]
fn a_root_in_a_stripped_file_has_its_address_until_its_debug_file_is_found() {
    let scratch = Scratch::with("leaks/keepers.c");
    let address = scratch.sh("nm program | sed -n 's/ B cache$//p'").succeeded().stdout;
    let address = u64::from_str_radix(address.trim(), 16).unwrap() + 8;
    let strip = "objcopy --only-keep-debug program debug && strip program && objcopy --add-gnu-debuglink=debug program";
    scratch.sh(&format!("{strip} && mv debug hidden && memline run -o profile -- ./program")).succeeded();
    let largest =
        || scratch.report_with("--sort reachable").0["sites"][0]["chain"]["root"]["description"].clone();
    assert_eq!(largest(), format!("static data at program+{address:#x}"));
    scratch.sh("mv hidden debug && memline symbolize profile").succeeded();
    assert_eq!(largest(), "the global cache+8 in program");
}

#[test]
fn the_summary_has_the_figure_that_the_gate_judges() {
    let scratch = Scratch::new();
    let flags = ["-o", "program", "-pthread", "-rdynamic", "-DEXCUSED"];
    scratch.compile(&source("programs/leaks/keepers.c"), &flags);
    scratch
        .sh("memline run -o profile --max heap.lost=1000 -- ./program")
        .said(0, "lost         1000 B in 2 blocks; 2.95 KiB suppressed");
    let report = scratch.report();
    assert_eq!(["lost_bytes", "suppressed_lost_bytes"].map(|field| &report.heap()[field]), [1000, 3024]);
    assert_eq!(
        ["lost_bytes", "suppressed_lost_bytes"].map(|field| report.sum("make_leaf", field)),
        [0, 3000]
    );
}

#[test]
fn what_was_not_scanned_is_null_and_the_cause_is_named() {
    let scratch = Scratch::with("leaks/keepers.c");
    let assert_unknown = |report: Report, state: &str| {
        assert_eq!(report.processes()[0]["leak_scan"]["state"], state);
        let figures =
            report.sites("heap").into_iter().chain([report.heap()]).map(|entry| entry.get("lost_bytes"));
        assert!({ figures }.all(|figure| figure == Some(&Value::Null)), "{state}");
    };
    for (command, state, words) in [
        ("--leak-scan never -- ./program", "turned_off", "not known: the scan was turned off"),
        ("--sample-bytes 64 -- ./program", "sampled", "not known: the heap was sampled"),
        ("./program abort", "no_normal_exit", "live at end"),
    ] {
        let ran = scratch.sh(&format!("memline run -o profile --overwrite {command}"));
        assert!(ran.stderr.contains(words) && !ran.stderr.contains("reachable"), "{}", ran.stderr);
        assert_unknown(scratch.report(), state);
    }
    assert!(scratch.sh("memline report profile --sort lost").stdout.contains("did not exit normally"));
    scratch.sh("memline report profile --sort lost --format folded").said(2, "there was no leak scan");
    assert_unknown(Scratch::with_sample("version-1").report(), "older_profile");
}

#[test]
fn filters_and_exports_take_what_is_lost() {
    let scratch = Scratch::with_sample("version-1-lost");
    let shown = |options: &str| {
        scratch.sh(&format!("memline report profile --sort lost {options}")).succeeded().stdout
    };
    let filtered = shown("--exclude lose_tree");
    assert!(filtered.contains("1000 B  25%  lose_buffer") && !filtered.contains("make_leaf"), "{filtered}");
    let folded = shown("--format folded");
    let figures = folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    assert_eq!(figures.sum::<u64>(), 4024);
    let table = shown("--format csv --top 1");
    assert!(
        table.contains(",lost_bytes,directly_lost_bytes,") && table.ends_with(",3000,0,,,,false\n"),
        "{table}"
    );
}
