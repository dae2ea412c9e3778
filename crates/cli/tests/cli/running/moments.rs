//! Who held memory at each moment, and what grew.

use serde_json::Value;

use super::{MIB, moments_of};
use crate::support::{Report, functions, list, number};

/// The bytes at the moment of the sites and the branches that have `function` in their stacks.
fn under(report: &Report, function: &str) -> u64 {
    let sum = |all: &Value, field: &str| -> u64 {
        list(all)
            .iter()
            .filter(|it| functions(it).contains(&function))
            .filter_map(|it| it[field].as_u64())
            .sum()
    };
    sum(&report.0["sites"], "at_moment_bytes") + sum(&report.0["folded_branches"], "bytes")
}

#[test]
fn a_moment_folds_its_light_sites_and_keeps_every_total_and_a_slow_leak() {
    let (scratch, _) = moments_of("slow");
    let report = scratch.report_with("--top all --at 1.5");
    assert_eq!([under(&report, "many"), under(&report, "tables")], [1024 * 1000, 120 * MIB]);
    let leaves =
        Vec::from_iter(report.sites("heap").into_iter().filter(|site| functions(site)[0] == "site_leaf"));
    let figures = || leaves.iter().map(|site| &site["at_moment_bytes"]);
    assert!(figures().all(|bytes| bytes.is_null() || bytes == 1000) && figures().any(Value::is_null));
    assert!((4096..=500 * 4096).contains(&report.sum("site_leak", "at_moment_bytes")));
    let growing = Vec::from_iter(list(&report.0["growing_sites"]).iter().map(|site| functions(site)[0]));
    assert_eq!(growing, ["site_leak"]);

    let text = scratch.sh("memline report profile --at 1.5 --function site_leaf").succeeded().stdout;
    assert!(text.contains("were folded into their callers") && !text.contains("no site matches"), "{text}");
    let folded = scratch.sh("memline report profile --at 1.5 --format folded").succeeded().stdout;
    let bytes = folded
        .lines()
        .filter(|line| line.contains(";many"))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    assert_eq!(bytes.sum::<u64>(), 1024 * 1000);
}

#[test]
fn growth_is_found_where_no_one_site_grows() {
    for (mode, all_bytes) in [("diffuse", 1024 * 20_000), ("owner", 64 * 20_000)] {
        let report = moments_of(mode).0.report();
        let growing = list(&report.0["growing_sites"]);
        assert!(
            growing.iter().all(|site| functions(site)[0] == "site_leaf" && functions(site).contains(&"many")),
            "{growing:?}"
        );
        let grown_bytes: u64 = growing.iter().map(|site| number(&site["grown_bytes"])).sum();
        assert!((all_bytes / 2..=all_bytes).contains(&grown_bytes), "{mode}: {grown_bytes}");
    }
}

#[test]
fn a_stretch_has_what_grew_and_who_held_its_highest_moment() {
    let (scratch, _) = moments_of("stretch");
    let report = scratch.report_with("--from 0.4");
    let figures = |field| ["site_table", "site_spike", "site_leak"].map(|site| report.sum(site, field) / MIB);
    assert_eq!([figures("grown_bytes"), figures("at_moment_bytes")], [[0, 0, 2], [3, 50, 0]]);
    assert_eq!(scratch.report_with("--to 0.4").sum("site_table", "grown_bytes"), 3 * MIB);
    let text = scratch.sh("memline report profile --from 0.4").succeeded().stdout;
    let (grown, highest) = text.split_once("the highest moment of the stretch").unwrap();
    assert!(
        grown.contains("net change is +2.00 MiB")
            && grown.contains("site_leak")
            && highest.contains("site_spike"),
        "{text}"
    );
    scratch.sh("memline report profile --from 2 --to 1").said(2, "--from must be before --to");
    scratch.sh("memline report profile --from 900").said(2, "no process was sampled");
}
