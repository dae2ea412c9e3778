//! The profile as a thing that is kept, copied and damaged.

mod secrets;

use crate::support::{Scratch, list, number, owner};

#[test]
fn a_profile_of_format_version_1_reads_as_it_did() {
    assert_is_of_the_shop("version-1");
}

#[test]
fn a_profile_from_aarch64_reads_the_same() {
    assert_is_of_the_shop("version-1-aarch64");
}

fn assert_is_of_the_shop(sample: &str) {
    let report = Scratch::with_sample(sample).report();
    assert_eq!(report.assert_complete().assert_consistent().endings(), ["exit 0"]);
    // From programs/shop.cpp: 2^17 doubles, 1000 tree nodes of 40 bytes, a label, and 5000 receipts.
    assert_eq!(report.sum("shop::Stock::index", "at_peak_bytes"), 40_000);
    assert_eq!(
        ["allocations", "live_bytes", "temporaries"].map(|field| report.sum("xmalloc", field)),
        [5001, 3000, 5000]
    );
    assert_eq!(report.0["sites"][0]["at_peak_bytes"], 8 << 17);
    assert_eq!(report.0["failed_allocations"][0]["largest_bytes"], 1u64 << 60);
}

#[test]
fn the_footprint_in_a_profile_of_format_version_1_reads_as_it_did() {
    let report = Scratch::with_sample("version-1-footprint").report();
    // From `sh -c './phases; exec ./footprint'`, with a pool of 200 bytes that once had 400.
    assert_eq!(report.assert_complete().assert_consistent().endings(), ["exec", "exit 0", "exit 0"]);
    assert_eq!(report.sum_of("mapped", "site_late", "live_bytes"), 20_480_000);
    assert_eq!(list(&report.0["growing_sites"]).iter().map(owner).collect::<Vec<_>>(), ["site_leak"]);
    let footprint = &report.processes()[2];
    assert_eq!(footprint["rss"]["ledger"]["shared_bytes"], 12 << 20);
    assert_eq!(number(&footprint["threads"][1]["stack_peak_bytes"]) >> 20, 5);
    assert_eq!(footprint["shared_pool"]["peak_bytes"], 400);
}

#[test]
fn a_copy_reads_the_same_after_the_program_is_gone() {
    let scratch = Scratch::with("shop.cpp");
    scratch.profile("./program").succeeded();
    let before = scratch.report().0;
    scratch.sh("cp -r profile copy; rm -r program profile; mv copy profile; touch profile/.DS_Store profile/._a-1.image").succeeded();
    assert_eq!(scratch.report().0, before);
}

#[test]
fn a_spare_copy_of_a_file_counts_for_nothing() {
    let scratch = Scratch::with("shop.cpp");
    scratch.profile("./program").succeeded();
    let before = scratch.report().0;
    scratch
        .sh(r#"cd profile; for f in *; do cp "$f" "Copy of $f"; cp "$f" "${f%.*} copy.${f##*.}"; done"#)
        .succeeded();
    assert_eq!(scratch.report().0, before);
}

#[test]
fn ten_times_the_allocations_make_no_larger_profile() {
    let scratch = Scratch::with("many_sites.c");
    // The timeline has a bound of its own, which its tests check.
    let [once, tenfold] = [20, 200].map(|rounds| {
        let script = format!("memline run -o p{rounds} --interval 1h -- ./program 10 {rounds} > /dev/null && cat p{rounds}/* | wc -c"
        );
        scratch.sh(&script).succeeded().stdout.trim().parse::<u64>().unwrap()
    });
    assert!(tenfold <= once + 500, "{once} bytes became {tenfold}");
}

#[test]
fn a_second_run_is_refused_before_its_program_starts() {
    let scratch = Scratch::new();
    scratch.profile("true").succeeded();
    assert_eq!(scratch.profile("echo started").said(125, "--overwrite").stdout, "");
    assert_eq!(scratch.sh("memline run -o profile --overwrite -- false").status, 1);
    assert_eq!(scratch.report().endings(), ["exit 1"]);
    assert_eq!(scratch.find("memline-live-*"), [""; 0]);
}

#[test]
fn overwriting_spares_what_is_no_profile() {
    let scratch = Scratch::new();
    scratch
        .sh("mkdir work; touch work/thesis.tex work/old.run notes; memline run -o work --overwrite true")
        .said(125, "not overwritten");
    scratch.sh("memline run -o notes --overwrite true").said(125, "not overwritten");
    scratch.sh("test -e work/thesis.tex -a -e work/old.run -a -f notes").succeeded();
}

#[test]
fn what_is_no_profile_gets_a_clear_error() {
    let scratch = Scratch::new();
    scratch.sh("memline report nothing").said(2, "there is no profile at nothing");
    scratch.sh("mkdir empty; memline symbolize empty").said(2, "empty is not a memline profile");
    scratch.sh("touch file; memline report file").said(2, "file is not a memline profile");
}

#[test]
fn each_damaged_file_is_named_and_each_missing_one_is_noticed() {
    let scratch = Scratch::with("shop.cpp");
    scratch.sh("memline run -o whole ./program").succeeded();
    for (extension, code) in [("image", "missing_file"), ("run", "missing_file"), ("names", "not_symbolized")]
    {
        let after = |damage: &str| {
            scratch.sh(&format!("rm -rf profile; cp -r whole profile; f=$(ls profile/*.{extension}); {damage}; memline report profile"))
        };
        after("truncate -s -1 $f").said(2, &format!(".{extension} is damaged"));
        after("printf '\\377\\376' | dd of=$f bs=1 seek=40 conv=notrunc status=none").said(2, "checksum");
        after("rm $f; mkfifo $f").said(2, "not a regular file");
        after("rm $f").succeeded();
        assert!(scratch.report().warns(code));
    }
}
