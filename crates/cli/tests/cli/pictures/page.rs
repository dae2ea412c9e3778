//! Makes pages of real runs for the scripts of `tests/page`, which drive them in a browser.

use super::story;
use crate::accelerators::lab::{Lab, StandIn};
use crate::accelerators::tensors::with_torch;
use crate::gate::builds;
use crate::jobs::{OPEN_MPI, launch};
use crate::lost::keepers;
use crate::support::{Scratch, run, source};

/// Runs a script of `tests/page` on `page.html`.
#[track_caller]
fn drive(scratch: &Scratch, script: &str) {
    let ran = scratch.sh(&format!("node {}", source("page").join(script).display()));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
}

/// Makes the page of `./profile` with `options`, and its JSON report, and runs `script`.
#[track_caller]
fn drive_report(scratch: &Scratch, options: &str, script: &str) {
    scratch.sh(&format!("memline report profile --format html {options} -o page.html")).succeeded();
    scratch.sh("memline report profile --format json -o report.json").succeeded();
    drive(scratch, script);
}

/// A folder with the pages and the JSON report that `report.js` needs.
fn story_pages() -> Scratch {
    let scratch = story();
    let script = "set -e
        memline report profile --format html --function '=*' -o filtered.html
        memline report profile --format html --source -o page.html
        memline report profile --format json -o report.json";
    scratch.sh(script).succeeded();
    scratch
}

#[test]
fn the_page_of_a_program_answers_clicks_and_keys_with_the_figures_of_the_json() {
    drive(&story_pages(), "report.js");
}

#[test]
fn the_page_does_the_same_in_firefox() {
    let scratch = story_pages();
    let ran = run(scratch
        .command("timeout")
        .args(["400", "node"])
        .arg(source("page/report.js"))
        .env("BROWSER", "firefox")
        .env("HOME", scratch.path("")));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
}

#[test]
fn the_page_of_many_sites_says_what_it_folded_and_keeps_the_totals() {
    let scratch = Scratch::with("many_sites.c");
    scratch.profile("./program 12 3").succeeded();
    drive_report(&scratch, "--top 100", "folding.js");
}

#[test]
fn the_page_shows_no_change_in_what_its_moments_folded() {
    let scratch = Scratch::with("running/moments.c");
    scratch.profile("./program slow").succeeded();
    drive_report(&scratch, "", "moments.js");
}

#[test]
fn the_page_opens_on_what_is_lost_and_says_who_keeps_the_rest() {
    let scratch = keepers("");
    let unscanned = "memline run -o unscanned --leak-scan never -- ./program";
    scratch
        .sh(&format!("{unscanned} && memline report unscanned --format html -o unscanned.html"))
        .succeeded();
    drive_report(&scratch, "", "leaks.js");
}

#[test]
fn the_page_of_a_job_shows_each_rank() {
    let scratch = OPEN_MPI.build("mpi_job.c");
    launch(&scratch, &format!("{} -n 4 memline run -o profile -- ./program", OPEN_MPI.local)).succeeded();
    drive_report(&scratch, "", "job.js");
}

#[test]
fn the_page_of_an_opencl_program_shows_its_device() {
    let lab = Lab::with(&[StandIn::Cuda]);
    lab.ok("build cuda_stories.c -lcuda && profile ./program out-of-memory");
    lab.ok("memline report profile --format html -o refused.html && rm libcuda.so*");
    lab.ok("build ../../programs/pictures/buffers.c -lOpenCL && profile ./program");
    drive_report(&lab, "", "devices.js");
}

#[test]
fn the_page_sets_tensors_against_their_cache() {
    let lab = with_torch();
    lab.ok("profile ./program churn");
    drive_report(&lab, "", "tensors.js");
}

#[test]
fn the_page_of_a_python_program_leads_with_its_line() {
    let scratch = Scratch::new();
    let program =
        "import json\ndef parse(text): return json.loads(text)\nrows = parse('[' + '{},' * 200_000 + '1]')\n";
    std::fs::write(scratch.path("program.py"), program).unwrap();
    scratch.profile("/usr/bin/python3 program.py").succeeded();
    drive_report(&scratch, "", "python.js");
}

#[test]
fn the_page_opens_on_a_kill_and_on_what_was_not_seen() {
    let scratch = Scratch::with_sample("version-1-job");
    scratch.compile(&source("cases/static_program.c"), &["-static", "-o", "program"]);
    scratch
        .sh("memline run -o unseen -- ./program; memline report unseen --format html -o unseen.html")
        .succeeded();
    scratch
        .sh("memline run -o helped -- sh -c '/bin/false; true' && memline report helped --format html -o helped.html")
        .succeeded();
    drive_report(&scratch, "", "troubles.js");
}

#[test]
fn the_page_of_a_diff_shows_what_grew_and_only_that() {
    let scratch = builds(&[("old", "-g -DMOVED"), ("new", "-g -DGROWN")]);
    let script = "set -e
        memline diff old.profile new.profile --format html -o page.html
        memline diff old.profile new.profile --format json -o diff.json
        memline baseline old.profile
        memline diff memline.baseline new.profile --format html -o baseline.html
        memline diff old/program new/program --format html > files.html";
    scratch.sh(script).succeeded();
    drive(&scratch, "diff.js");
}
