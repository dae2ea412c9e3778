//! The kind `mapped`.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Scratch, source};

const PAGES: usize = 48;
const SITES: usize = 4;
const FIELDS: [&str; 5] = ["allocations", "allocated_bytes", "live_blocks", "live_bytes", "at_peak_bytes"];

/// Every page's mapping, and each mapping's site.
struct Model {
    pages: [Option<usize>; PAGES + 16],
    mappings: Vec<(usize, u64)>,
    at_peak: [u64; SITES],
}

impl Model {
    fn live_bytes(&self) -> [u64; SITES] {
        std::array::from_fn(|site| {
            self.pages.iter().flatten().filter(|&&mapping| self.mappings[mapping].0 == site).count() as u64
                * 4096
        })
    }

    fn map(&mut self, site: usize, page: usize, count: usize) {
        self.pages[page..page + count].fill(Some(self.mappings.len()));
        self.mappings.push((site, count as u64 * 4096));
        if self.live_bytes().iter().sum::<u64>() > self.at_peak.iter().sum() {
            self.at_peak = self.live_bytes();
        }
    }

    /// Applies a step, and returns its line of the script, unless the kernel would refuse it.
    fn apply(&mut self, [call, site, page, count, to_page, to_count]: [usize; 6]) -> Option<String> {
        let range = page..page + count;
        match call {
            0 => self.map(site, page, count),
            1 => self.pages[range].fill(None),
            _ => {
                let is_one_mapping = self.pages[page].is_some()
                    && self.pages[range.clone()].iter().all(|&other| other == self.pages[page]);
                (is_one_mapping && (range.end <= to_page || to_page + to_count <= page)).then_some(())?;
                self.pages[range].fill(None);
                self.map(site, to_page, to_count);
            }
        }
        Some(format!("{call} {site} {page} {count} {to_page} {to_count}\n"))
    }

    fn figures(&self, site: usize) -> [u64; 5] {
        let own = || self.mappings.iter().enumerate().filter(|(_, mapping)| mapping.0 == site);
        let live = own().filter(|&(index, _)| self.pages.contains(&Some(index))).count();
        [
            own().count() as u64,
            own().map(|(_, mapping)| mapping.1).sum(),
            live as u64,
            self.live_bytes()[site],
            self.at_peak[site],
        ]
    }
}

#[test]
fn partial_unmaps_overlaps_and_moves_equal_a_page_by_page_model() {
    let scratch = Scratch::with("mapper.c");
    let step = [0..3, 0..SITES, 0..PAGES, 1..16, 0..PAGES, 1..16];
    let small = [0..3, 0..SITES, 0..PAGES, 1..3, 0..PAGES, 1..3];
    let config = Config {
        cases: 40,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let outcome =
        TestRunner::new(config).run(&prop::collection::vec(prop_oneof![step, small], 1..300), |steps| {
            let mut model = Model { pages: [None; _], mappings: Vec::new(), at_peak: [0; _] };
            std::fs::write(
                scratch.path("script"),
                steps.into_iter().filter_map(|step| model.apply(step)).collect::<String>(),
            )
            .unwrap();
            scratch.sh("memline run -o profile --overwrite -- ./program < script").succeeded();
            let report = scratch.report();
            report.assert_complete().assert_consistent();
            for site in 0..SITES {
                prop_assert_eq!(
                    FIELDS.map(|field| report.sum_of("mapped", &format!("site_{site}"), field)),
                    model.figures(site)
                );
            }
            Ok(())
        });
    outcome.unwrap();
}

#[test]
fn anonymous_file_shared_and_reserved_mappings_are_told_apart() {
    let scratch = Scratch::with("footprint.c");
    scratch.profile("./program").succeeded();
    let report = scratch.report_with("--kind mapped");
    let sorts = &report.processes()[0]["memory"]["mapped"]["by_backing"];
    let sizes = ["anonymous", "file", "shared", "reserved"]
        .map(|sort| sorts[sort]["at_peak_bytes"].as_u64().unwrap() >> 20);
    assert_eq!(sizes, [100, 8, 12, 1000]);
    let backings: Vec<_> =
        report.sites("mapped").iter().map(|site| site["backing"].as_str().unwrap()).collect();
    assert_eq!((backings, report.sites("heap").len()), (vec!["reserved", "anonymous", "shared", "file"], 0));
}

#[test]
fn mappings_through_syscall_are_counted_and_its_other_calls_are_left_alone() {
    let scratch = Scratch::with("by_syscall.c");
    scratch.profile("./program").succeeded();
    let report = scratch.report();
    let units =
        |site| ["allocated_bytes", "live_bytes"].map(|field| report.sum_of("mapped", site, field) >> 16);
    assert_eq!(
        ["site_anonymous", "site_moved", "site_file", "site_segment"].map(units),
        [[10, 0], [20, 15], [1, 1], [3, 0]]
    );
}

/// Runs two ranks in a network namespace of their own, since launchers listen on every address.
fn ranks_keep_their_mappings(compiler: &str, launcher: &str) {
    let scratch = Scratch::new();
    scratch
        .sh(&format!("{compiler} -O2 -g {} -o program", source("programs/mpi_mapper.c").display()))
        .succeeded();
    let job = format!(
        "ip link set lo up; export HWLOC_COMPONENTS=-gl,-opencl UCX_TLS=self,sm; memline run -o profile -- {launcher} -n 2 ./program"
    );
    let ran = scratch.sh(&format!("unshare -rn sh -c '{job}'")).succeeded();
    assert_eq!(ran.stdout, "size 2\nsize 2\n");
    assert!(!ran.stderr.contains("corruption"), "{}", ran.stderr);
    let report = scratch.report_with("--top all --kind mapped");
    assert_eq!(
        FIELDS.map(|field| report.assert_complete().sum_of("mapped", "site_pair", field))[..4],
        [20, 20 * 40_960, 0, 0]
    );
}

const OPEN_MPI: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --host localhost:2 \
                        --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1";

#[test]
fn mappings_are_seen_under_mpich_over_ucx() {
    ranks_keep_their_mappings(
        "mpicc.mpich",
        "mpirun.mpich -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1",
    );
}

#[test]
fn mappings_are_seen_under_open_mpi() {
    ranks_keep_their_mappings(
        "mpicc.openmpi",
        &format!("{OPEN_MPI} --mca pml ob1 --mca btl self,vader --mca btl_vader_single_copy_mechanism none"),
    );
}

#[test]
fn mappings_are_seen_under_open_mpi_over_ucx() {
    ranks_keep_their_mappings(
        "mpicc.openmpi",
        &format!("{OPEN_MPI} --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"),
    );
}
