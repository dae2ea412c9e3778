//! What people read, and the filters.

use crate::support::{Scratch, functions, list};

/// A folder whose profile is the committed one of `programs/shop.cpp`.
fn shop() -> Scratch {
    Scratch::with_sample("version-1")
}

#[test]
fn the_text_report_draws_the_timeline_and_names_what_grows() {
    let scratch = Scratch::with_sample("version-1-footprint");
    insta::assert_snapshot!(scratch.sh("memline report profile --command phases").succeeded().stdout);
}

#[test]
fn the_text_report_divides_rss_and_lists_stacks() {
    let scratch = Scratch::with_sample("version-1-footprint");
    insta::assert_snapshot!(scratch.sh("memline report profile --top 3").succeeded().stdout);
}

#[test]
fn the_text_report_groups_by_the_programs_own_lines() {
    insta::assert_snapshot!(shop().sh("memline report profile").succeeded().stdout);
}

#[test]
fn a_full_listing_has_whole_stacks() {
    insta::assert_snapshot!(
        shop().sh("memline report profile --at end --full --module program --top 1").succeeded().stdout
    );
}

#[test]
fn a_large_profile_fits_one_screen_and_is_not_cut_for_a_pipe() {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("job"), "for i in 1 2 3 4 5 6 7; do /usr/bin/python3 -c 'import json'; done")
        .unwrap();
    let on_terminal = |command| {
        let shown = scratch
            .sh(&format!("NO_COLOR=1 script -qec 'stty cols 100 rows 50; {command}' /dev/null"))
            .succeeded()
            .stdout;
        // Only what is left of each line counts, after any note on progress.
        Vec::from_iter(shown.lines().filter_map(|line| line.rsplit(['\r', '\u{1b}']).next())).join("\n")
    };
    let [summary, report] = ["memline run -o profile -- sh job", "memline report profile"].map(on_terminal);
    for (text, most) in [(&summary, 36), (&report, 50)] {
        assert!(text.contains("smaller owners") && text.lines().count() <= most, "{text}");
        assert!(text.lines().all(|line| line.chars().count() <= 104), "{text}");
    }
    let piped = scratch.sh("memline report profile").stdout;
    assert!(
        piped.lines().count() > report.lines().count()
            && !piped.contains('…')
            && !piped.contains("did not fit"),
        "{piped}"
    );
}

#[test]
fn sites_are_ranked_by_the_figure_that_is_asked_for() {
    let scratch = shop();
    for (options, bytes) in [
        ("", 8 << 17),
        ("--at end --module program", 3000),
        ("--sort temporaries", 80_000),
        ("--sort allocations", 80_000),
    ] {
        let report = scratch.report_with(&format!("--top 1 {options}"));
        assert_eq!(list(&report.0["sites"]).len(), 1);
        assert_eq!(report.0["sites"][0]["allocated_bytes"], bytes, "{options}");
    }
    assert_eq!(
        scratch.report_with("--top 2").0["omitted_sites"],
        list(&scratch.report().0["sites"]).len() - 2
    );
}

#[test]
fn filters_select_by_anything_in_the_stack() {
    let scratch = shop();
    let sizes = |options: &str| -> Vec<u64> {
        scratch
            .report_with(options)
            .sites("heap")
            .iter()
            .map(|site| site["allocated_bytes"].as_u64().unwrap())
            .collect()
    };
    assert_eq!(sizes("--function xmalloc"), [3000, 80_000]);
    assert_eq!(sizes("--function shop::label"), [3000]);
    assert_eq!(sizes("--function 'shop::Stock::*' --function 'shop::receipt()'"), [8 << 17, 40_000, 80_000]);
    assert_eq!(sizes("--module program --exclude xmalloc --exclude '*::load' --kind heap"), [40_000]);
    assert_eq!(sizes("--function nobody"), [0; 0]);
    assert!(scratch.sh("memline report profile --function nobody").stdout.contains("no site matches"));
    assert!(scratch.sh("memline report profile --kind gpu").stdout.contains("No gpu memory was seen."));
    scratch.sh("memline report profile --pid 1").said(2, "no process matches");
    scratch.sh("memline report profile --top many").said(2, "a whole number, or `all`");
    assert!(
        scratch.report().sites("heap").iter().all(|site| !functions(site)[0].starts_with("operator new"))
    );
}

#[test]
fn a_programs_text_cannot_drive_the_terminal() {
    let scratch = Scratch::with("many_sites.c");
    let summary = scratch
        .sh(r"mv program $'\e[2Jx'; memline run -o profile -- ./$'\e[2Jx' 1 1 $'a\nb\xff'")
        .succeeded()
        .stderr;
    for text in [summary, scratch.sh("memline report profile --full").stdout] {
        assert!(!text.contains('\x1b') && text.contains("[2Jx") && !text.contains("\nb"), "{text:?}");
    }
    assert_eq!(scratch.report().processes()[0]["command"][3], "a\nb\u{fffd}");
}

#[test]
fn output_goes_to_a_file_or_a_closed_pipe_or_says_why_not() {
    let scratch = shop();
    scratch.sh("memline report profile -o text && memline report profile | cmp - text").succeeded();
    scratch.sh("set -o pipefail; { sleep 0.2; memline report profile --format json; } | true").succeeded();
    scratch.sh("memline report profile > /dev/full").said(2, "No space left on device");
    scratch.sh("memline report profile -o no/such/file").said(2, "cannot write no/such/file");
}

#[test]
fn long_work_shows_progress_on_a_terminal_and_only_there() {
    let scratch = Scratch::with("many_sites.c");
    scratch.profile("./program 10 1").succeeded();
    // The report is larger than a pipe, so writing it lasts until the reader wakes.
    std::fs::write(
        scratch.path("slow"),
        "memline report profile --format json | { sleep 1.5; cat > /dev/null; }",
    )
    .unwrap();
    assert!(scratch.sh("TERM=xterm script -qec 'sh slow' /dev/null").stdout.contains("writing the report"));
    assert_eq!(scratch.sh("sh slow").stderr, "");
}
