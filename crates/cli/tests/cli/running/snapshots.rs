//! `memline snapshot`, and what takes its profiles.

use super::{Server, report_of};
use crate::support::{Scratch, eventually};

fn serving() -> (Scratch, Server) {
    let scratch = Scratch::with("running/served.c");
    let server = Server::start(&scratch, "memline run -o profile -- ./program");
    eventually(|| !scratch.find("*.run").is_empty());
    (scratch, server)
}

#[test]
fn what_was_allocated_since_a_snapshot_is_not_the_net_growth() {
    let (scratch, mut server) = serving();
    server.ask("aa");
    scratch.sh("memline snapshot profile -o before").said(0, "Froze 1 process");
    server.ask("aaaaa");
    scratch.sh(&format!("memline snapshot --pid {} -o after", server.child.id())).succeeded();
    server.ask("a");
    server.finish();
    let live = |arguments| {
        let report = report_of(&scratch, arguments);
        ["site_request", "site_cache", "site_old"].map(|site| report.sum(site, "live_bytes"))
    };
    assert_eq!(
        [live("before"), live("after"), live("profile")],
        [2000, 7000, 8000].map(|kept| [kept, 5000, 4 << 20])
    );
    assert_eq!(
        [live("after --since before"), live("profile --since after")],
        [[5000, 5000, 0], [1000, 5000, 0]]
    );
    assert_eq!(report_of(&scratch, "after").assert_complete().assert_consistent().endings(), ["snapshot"]);
    scratch.sh("memline report before --since after").said(2, "swap the two");

    let difference = scratch.sh("memline diff before after").succeeded().stdout;
    assert!(
        difference
            .lines()
            .any(|line| line.matches("+4.88 KiB").count() == 3 && line.contains("site_request")),
        "{difference}"
    );
    scratch.sh("memline baseline before && memline check before --baseline memline.baseline").succeeded();
    assert_eq!(
        ["5MiB", "4MiB"]
            .map(|most| scratch.sh(&format!("memline check after --max heap.peak={most}")).status),
        [0, 1]
    );
}

#[test]
fn a_copy_of_a_running_profile_is_no_snapshot() {
    let (scratch, server) = serving();
    scratch.sh("cp -r profile copy").succeeded();
    assert_eq!(scratch.sh("memline check copy --max heap.peak=1GiB").status, 2);
    scratch.sh("memline report profile --since copy").said(2, "snapshot");
    server.finish();
    scratch.sh("memline snapshot profile -o late").said(2, "running");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_scan_of_a_running_server_finds_its_lost_blocks_and_who_keeps_the_rest() {
    let (scratch, mut server) = serving();
    for (name, lost_bytes) in [("first", 2100), ("second", 4200)] {
        server.ask("lalla");
        scratch.sh(&format!("memline snapshot profile -o {name} --leak-scan")).said(0, "was held for");
        let report = report_of(&scratch, name);
        assert_eq!(
            [report.sum("site_lost", "lost_bytes"), report.sum("site_request", "lost_bytes")],
            [lost_bytes, 0]
        );
        assert_eq!(report.heap()["lost_bytes"], lost_bytes);
    }
    let text = scratch.sh("memline report second --sort reachable").succeeded().stdout;
    assert!(text.contains("requests"), "{text}");
    assert_eq!(
        ["4200", "4199"]
            .map(|most| scratch.sh(&format!("memline check second --max heap.lost={most}")).status),
        [0, 1]
    );
    server.ask("a");
    server.finish();
}
