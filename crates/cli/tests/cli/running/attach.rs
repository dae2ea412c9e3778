//! `memline attach`.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Stdio};
use std::time::Duration;

use super::{MIB, Server, report_of};
use crate::support::{MEMLINE, Scratch, eventually, functions, kill, list, number, source};

/// `memline attach`, once it has said how it fared.
struct Attachment {
    memline: Child,
    errors: BufReader<ChildStderr>,
    said: String,
}

impl Attachment {
    fn to(scratch: &Scratch, pid: u32, profile: &str) -> Self {
        let mut command = scratch.command(MEMLINE);
        let mut memline =
            command.args(["attach", &pid.to_string(), "-o", profile]).stderr(Stdio::piped()).spawn().unwrap();
        let (mut errors, mut said) = (BufReader::new(memline.stderr.take().unwrap()), String::new());
        errors.read_line(&mut said).unwrap();
        Self { memline, errors, said }
    }

    /// Ends it with `signal`, asserts that it exits with 0, and returns all that it said.
    #[track_caller]
    fn leave(mut self, signal: &str) -> String {
        kill(signal, self.memline.id());
        self.errors.read_to_string(&mut self.said).unwrap();
        assert_eq!(self.memline.wait().unwrap().code(), Some(0), "{}", self.said);
        self.said
    }
}

fn served(flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile(&source("programs/running/served.c"), &[&["-o", "program", "-fno-plt"], flags].concat());
    scratch
}

#[test]
fn each_attach_counts_exactly_what_comes_after_it_and_puts_the_hooks_back() {
    let scratch = served(&[]);
    let mut server = Server::start(&scratch, "./program");
    for (profile, signal, count) in [("first", "INT", 20), ("second", "TERM", 7)] {
        server.ask("aaa");
        let attachment = Attachment::to(&scratch, server.child.id(), profile);
        server.ask(&"a".repeat(count));
        let said = attachment.leave(signal);
        assert!(said.contains("which was held for") && said.contains("from before"), "{said}");
        server.ask("hah");
        let report = report_of(&scratch, profile);
        assert_eq!(
            [report.sum("site_request", "live_bytes"), report.sum("site_cache", "live_bytes")],
            [1000 * count as u64, 5000]
        );
        assert_eq!(report.heap()["allocations"], 2 * count);
        assert_eq!(report.endings(), ["detached"]);
        assert!((4 * MIB..6 * MIB).contains(&number(&report.processes()[0]["before_attach_bytes"])));
    }
    server.finish();
}

#[test]
fn no_limit_on_a_peak_or_on_leaks_passes_on_an_attach_and_old_blocks_may_be_freed() {
    let scratch = served(&[]);
    let mut server = Server::start(&scratch, "./program");
    let attachment = Attachment::to(&scratch, server.child.id(), "profile");
    server.ask("ao");
    attachment.leave("INT");
    server.finish();
    assert_eq!(scratch.report().assert_misses("attached").heap()["live_bytes"], 6000);
    for limit in ["heap.peak=1GiB", "heap.leaked=1GiB", "heap.lost=1GiB", "rss.peak=1GiB"] {
        assert_eq!(scratch.sh(&format!("memline check profile --max {limit}")).status, 2, "{limit}");
    }
    assert_eq!(scratch.sh("memline check profile --max heap.peak=5999").status, 1);
}

#[test]
fn children_that_begin_after_the_attach_are_counted() {
    let scratch = served(&[]);
    let mut server = Server::start(&scratch, "./program");
    let attachment = Attachment::to(&scratch, server.child.id(), "profile");
    server.ask("cx");
    attachment.leave("INT");
    server.ask("cxh");
    server.finish();
    assert_eq!(scratch.report().sum("site_child", "allocated_bytes"), 6000);
}

#[test]
fn other_allocators_are_counted_in_a_library_and_in_the_executable() {
    for flags in [&["-ljemalloc"][..], &["-l:libjemalloc_pic.a", "-lm"], &["-ltcmalloc_minimal"]] {
        let scratch = served(flags);
        let mut server = Server::start(&scratch, "./program");
        let attachment = Attachment::to(&scratch, server.child.id(), "profile");
        server.ask("aaaaao");
        let said = attachment.leave("INT");
        server.ask("aah");
        server.finish();
        let report = scratch.report();
        assert_eq!(
            [report.sum("site_request", "live_bytes"), report.sum("site_cache", "live_bytes")],
            [5000; 2],
            "{flags:?} {said}"
        );
    }
}

#[test]
fn an_attach_to_python_has_its_lines() {
    let scratch = Scratch::new();
    let mut server = Server::start(
        &scratch,
        &format!("/usr/bin/python3 {}", source("programs/running/served.py").display()),
    );
    let attachment = Attachment::to(&scratch, server.child.id(), "profile");
    server.ask("aaa");
    attachment.leave("INT");
    server.ask("a");
    server.finish();
    let report = scratch.report();
    let in_line = |site: &&serde_json::Value| {
        list(&site["frames"]).iter().any(|frame| frame["function"] == "remember" && frame["line"] == 12)
    };
    let bytes: u64 =
        report.sites("heap").into_iter().filter(in_line).map(|site| number(&site["live_bytes"])).sum();
    assert!((300_000..301_000).contains(&bytes), "{bytes}");
}

#[test]
fn a_program_outlives_an_attach_that_is_killed_at_any_moment() {
    let scratch = served(&[]);
    let mut server = Server::start(&scratch, "./program");
    let pid = server.child.id().to_string();
    for delay_ms in (0..60).step_by(2) {
        let mut memline = scratch
            .command(MEMLINE)
            .args(["attach", &pid, "-o", &format!("killed-{delay_ms}")])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        std::thread::sleep(Duration::from_millis(delay_ms));
        memline.kill().unwrap();
        server.ask("ac");
        // Its child keeps the pipe until it has taken the hooks out.
        memline.wait_with_output().unwrap();
        server.ask("h");
    }
    let attachment = Attachment::to(&scratch, server.child.id(), "profile");
    server.ask("aa");
    attachment.leave("INT");
    server.ask("h");
    server.finish();
    assert_eq!(scratch.report().sum("site_request", "live_bytes"), 2000);
}

#[test]
fn a_program_that_only_allocates_and_forks_under_a_timer_comes_to_no_harm() {
    let scratch = Scratch::with("busy_forker.c");
    let script = "set -e; ./program 3 timer > rounds & program=$!; trap 'kill -KILL $program' ERR; sleep 0.2
        for round in $(seq 8); do memline attach $program --overwrite -o profile --duration 30ms; done
        kill $program; wait $program";
    let said = scratch.sh_as_root(script).succeeded().stderr;
    assert_eq!(said.matches("attached to process").count(), 8, "{said}");
    assert!(scratch.report().sum("site_filled", "allocations") > 0);
}

#[test]
fn a_process_that_may_not_be_traced_is_left_alone_and_its_rss_is_watched() {
    let scratch = served(&[]);
    let script = format!(
        "chmod a+rwx .; cp {MEMLINE} .; as='setpriv --reuid 4321 --regid 4321 --clear-groups'
        sleep 2 | $as ./program hidden & sleep 0.3
        $as ./memline attach $! -o profile --duration 300ms && wait $!"
    );
    scratch.sh_as_root(&script).said(0, "dumpable");
    let report = scratch.report();
    report.assert_misses("not_attached");
    assert!((4 * MIB..9 * MIB).contains(&number(&report.processes()[0]["rss"]["peak_bytes"])));
}

#[test]
fn a_process_whose_seccomp_filter_would_kill_it_is_left_alone() {
    let scratch = served(&[]);
    let mut server = Server::start(&scratch, "./program seccomp");
    let said = Attachment::to(&scratch, server.child.id(), "profile").leave("INT");
    assert!(said.contains("cannot attach") && said.contains("seccomp"), "{said}");
    server.ask("ah");
    server.finish();
}

#[test]
fn the_host_attaches_to_a_process_in_a_container() {
    let scratch = served(&[]);
    let script = format!(
        r#"set -e; chmod a+rwx .; mkfifo in; mv program in-container
        bash {} {MEMLINE} --interactive --user 4321:4321 -- ./in-container < in > answers & exec 3> in
        ask() {{ printf $1 >&3; until [ $(wc -l < answers) = $2 ]; do sleep 0.02; done; }}
        ask a 1
        for link in /proc/[0-9]*/exe; do if [ $link -ef in-container ]; then pid=${{link//[^0-9]}}; fi; done
        memline attach $pid -o profile 2> said 3>&- & attach=$!
        until grep -q attach said; do sleep 0.02; done
        ask aaaax 6; memline snapshot --pid $attach -o frozen
        kill $attach; wait $attach; ask h 7; exec 3>&-; wait; cat said >&2; ! grep no answers"#,
        source("programs/contain.sh").display()
    );
    scratch.sh_as_root(&script).said(0, "attached to process");
    for report in [scratch.report(), report_of(&scratch, "frozen")] {
        assert_eq!(
            [report.sum("site_request", "live_bytes"), report.sum("site_child", "allocated_bytes")],
            [4000, 3000]
        );
        assert_eq!(functions(report.sites("heap")[0])[1], "main");
    }
}

#[test]
fn the_end_of_the_process_ends_the_attach_and_a_missing_process_is_an_error() {
    let scratch = served(&[]);
    let mut server = Server::start(&scratch, "./program");
    let (pid, mut attachment) = (server.child.id(), Attachment::to(&scratch, server.child.id(), "profile"));
    server.ask("a");
    server.finish();
    eventually(|| attachment.memline.try_wait().unwrap().is_some());
    assert_eq!(attachment.memline.wait().unwrap().code(), Some(0));
    assert_eq!(scratch.report().sum("site_request", "live_bytes"), 1000);
    scratch.sh(&format!("memline attach {pid}")).said(2, "there is no process");
}

#[test]
fn a_leak_scan_of_an_attached_process_is_refused_and_the_snapshot_is_made() {
    let scratch = served(&[]);
    let mut server = Server::start(&scratch, "./program");
    let attachment = Attachment::to(&scratch, server.child.id(), "profile");
    server.ask("a");
    scratch
        .sh("memline snapshot profile -o frozen --leak-scan")
        .said(2, "was not scanned: it was attached to");
    attachment.leave("INT");
    server.finish();
    assert_eq!(report_of(&scratch, "frozen").sum("site_request", "live_bytes"), 1000);
}

#[test]
fn a_program_that_began_during_the_attach_goes_on_after_it() {
    let scratch = served(&[]);
    let mut server = Server::start(&scratch, "./program");
    let attachment = Attachment::to(&scratch, server.child.id(), "profile");
    server.ask("eaa");
    attachment.leave("INT");
    server.ask("ac");
    server.finish();
    let report = scratch.report();
    assert_eq!(
        (report.sum("site_request", "live_bytes"), report.endings()),
        (2000, vec!["exec".into(), "detached".into()])
    );
}

#[test]
fn memory_from_before_the_attach_is_not_taken_for_static_data() {
    let scratch = Scratch::new();
    let program = "import ctypes, mmap, sys\nblock = mmap.mmap(-1, 100 << 20, mmap.MAP_PRIVATE)\nblock.write(bytes([1]) * (100 << 20))\n\
                   import decimal, sqlite3, ssl\nctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)\n\
                   while sys.stdin.read(1): print('ok', flush=True)";
    std::fs::write(scratch.path("holder.py"), program).unwrap();
    let server = Server::start(&scratch, "/usr/bin/python3 holder.py");
    let attachment = Attachment::to(&scratch, server.child.id(), "profile");
    scratch.sh("memline snapshot profile -o frozen").succeeded();
    attachment.leave("INT");
    server.finish();
    let ledger = &report_of(&scratch, "frozen").0["processes"][0]["rss"]["ledger"];
    assert!(
        number(&ledger["before_attach_bytes"]) > 100 * MIB && number(&ledger["code_bytes"]) < 30 * MIB,
        "{ledger}"
    );
}
