//! Assumptions turn lower bounds into worst cases. The expected sums use GCC's own frame sizes.

use std::collections::HashMap;

use memline_frames::{Assumptions, FramesError, Pattern, Unknown};

use crate::builds::function;
use crate::workshop::Workshop;

/// `on_large` calls nothing and takes its array's address, so the whole red zone counts below it.
const RED_ZONE: u64 = 128;

fn build() -> (Workshop, HashMap<String, u64>) {
    let workshop = Workshop::with_library("gcc -O2 -fPIC", "unknowns.c");
    let frames = workshop.stack_usage();
    (workshop, frames)
}

fn named(text: &str) -> Pattern {
    Pattern::new(text, None)
}

#[track_caller]
fn known_worst_case(workshop: &Workshop, entry: &str, assumptions: Assumptions) -> u64 {
    let analysis = workshop.try_analyse(&["lib.so"], &assumptions).unwrap();
    let entry = function(&analysis, entry);
    assert_eq!(entry.unknown, []);
    assert_eq!(analysis.path(entry).iter().map(|step| step.bytes).sum::<u64>(), entry.worst_case_bytes);
    entry.worst_case_bytes
}

fn depths(depths: &[(&str, u64)]) -> Assumptions {
    let recursion = depths.iter().map(|&(name, depth)| (named(name), depth.try_into().unwrap())).collect();
    Assumptions { recursion, ..Assumptions::default() }
}

#[test]
fn a_depth_multiplies_the_whole_cycle() {
    let (workshop, frame) = build();
    let worst = |entry, assumed| known_worst_case(&workshop, entry, depths(assumed));
    assert_eq!(
        worst("recursive", &[("recursive", 10)]),
        10 * frame["recursive"] + frame["on_large"] + RED_ZONE
    );
    let round = frame["ping"] + frame["pong"];
    assert_eq!(worst("mutual", &[("ping", 5)]), frame["mutual"] + 5 * round);
    // After its last `pong`, the chain can still enter `ping`.
    assert_eq!(worst("mutual", &[("pong", 5)]), frame["mutual"] + 5 * round + frame["ping"]);
    assert!(worst("mutual", &[("p?ng", 5)]) >= frame["mutual"] + 5 * round);
    assert_eq!(worst("recursive", &[("recursive", u64::MAX)]), u64::MAX);
}

#[test]
fn an_indirect_call_costs_its_dearest_target() {
    let (workshop, frame) = build();
    let indirect = vec![(named("indirect*"), vec![named("on_*")])];
    let assumptions = Assumptions { indirect, ..Assumptions::default() };
    assert_eq!(
        known_worst_case(&workshop, "indirect", assumptions.clone()),
        frame["indirect"] + frame["on_large"] + RED_ZONE
    );
    assert_eq!(known_worst_case(&workshop, "indirect_tail", assumptions), frame["on_large"] + RED_ZONE);
}

#[test]
fn an_assumed_target_brings_its_own_unknowns() {
    let indirect = vec![(named("indirect"), vec![named("indirect"), named("outside")])];
    let analysis =
        build().0.try_analyse(&["lib.so"], &Assumptions { indirect, ..Assumptions::default() }).unwrap();
    assert_eq!(function(&analysis, "indirect").unknown, [Unknown::Recursion, Unknown::External]);
}

#[test]
fn a_callback_in_no_file_can_be_given_a_size() {
    let (workshop, frame) = build();
    let assumptions = Assumptions {
        indirect: vec![(named("indirect"), vec![named("plugin_hook")])],
        external: vec![(named("plugin_hook"), 7000)],
        ..Assumptions::default()
    };
    assert_eq!(known_worst_case(&workshop, "indirect", assumptions), frame["indirect"] + 7000);
}

#[test]
fn a_name_outranks_a_glob_and_a_glob_spares_functions_in_the_files() {
    let (workshop, frame) = build();
    let assumptions =
        Assumptions { external: vec![(named("*"), 9000), (named("outside"), 50)], ..Assumptions::default() };
    assert_eq!(known_worst_case(&workshop, "external", assumptions.clone()), frame["external"] + 50);
    assert_eq!(
        known_worst_case(&workshop, "tail_cycle", assumptions),
        frame["tail_cycle"] + frame["on_large"] + RED_ZONE
    );
}

#[test]
fn dynamic_bytes_lie_under_the_callees() {
    let (workshop, frame) = build();
    let assumptions =
        Assumptions { dynamic: vec![(named("variable_array"), 1200)], ..Assumptions::default() };
    let worst = known_worst_case(&workshop, "variable_array", assumptions);
    assert!(worst >= frame["variable_array"] + 1200 + frame["on_small"]);
}

#[test]
fn an_assumption_that_names_nothing_is_an_error_and_a_needless_one_a_note() {
    let workshop = build().0;
    let Err(error) = workshop.try_analyse(&["lib.so"], &depths(&[("recursve", 3)])) else {
        panic!("accepted")
    };
    assert!(matches!(error, FramesError::NoMatch { .. }));
    assert_eq!(error.to_string(), "no function matches `recursve`; did you mean `recursive`?");

    let analysis = workshop.try_analyse(&["lib.so"], &depths(&[("on_small", 3)])).unwrap();
    assert_eq!(
        analysis.notes(),
        ["the assumption about `on_small` is not used: it names no function that is recursive"]
    );
}
