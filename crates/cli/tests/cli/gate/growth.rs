//! `KIND.growth`: the most that one pass of a region leaves behind.

use super::{built, check_budget, culprit, write};
use crate::sdk::{CATCH2, FLAGS, with_sdk};
use crate::support::Scratch;

#[test]
fn the_worst_pass_decides_whatever_later_passes_free_or_reset() {
    let scratch = built("gcc", "passes.c");
    scratch.profile("./program").succeeded();
    let limit = |region, most| check_budget(&scratch, &format!("region = '{region}'\nheap.growth = {most}"));
    assert_eq!([&limit("step", 5000)["verdict"], &limit("steady", 0)["verdict"]], ["within"; 2]);
    let over = limit("step", 4999);
    assert_eq!((&over["checks"][0]["figure"], &over["verdict"]), (&5000.into(), &"over".into()));
    assert_eq!(culprit(&over)["function"], "remember");
}

#[test]
fn growth_needs_a_region() {
    let scratch = Scratch::with_sample("version-1");
    scratch.sh("memline check profile --max heap.growth=0").said(2, "needs a [[budget]] with a `region`");
    write(&scratch, "memline.toml", "[[budget]]\nheap.growth = 0");
    scratch.sh("memline check profile").said(2, "needs a [[budget]] with a `region`");
}

fn assert_tests_have_regions(source: &str, flags: &str, [leaky, clean]: [&str; 2]) {
    let scratch = with_sdk();
    write(&scratch, "tests.cpp", source);
    scratch.sh(&format!("g++ -g tests.cpp {FLAGS} {flags} -o program")).succeeded();
    scratch.profile("./program").succeeded();
    let limit = |region| check_budget(&scratch, &format!("region = '{region}'\nheap.growth = '100 kB'"));
    assert_eq!(culprit(&limit(leaky))["line"], 4);
    assert_eq!(limit(clean)["verdict"], "within");
}

#[test]
fn a_listener_gives_each_test_of_googletest_a_region() {
    let source = "#include <memline_gtest.hpp>\nMEMLINE_GTEST_REGIONS();\nchar *kept;\n\
        TEST(Cache, Keeps) { kept = new char[1 << 20]; }\nTEST(Cache, Frees) { delete[] new char[2 << 20]; }";
    assert_tests_have_regions(source, "-lgtest_main -lgtest -pthread", ["Cache.Keeps", "Cache.Frees"]);
}

#[test]
fn a_listener_gives_each_test_of_catch2_a_region() {
    let source = "#include <memline_catch2.hpp>\nMEMLINE_CATCH2_REGIONS();\nchar *kept;\n\
        TEST_CASE(\"it keeps\") { kept = new char[1 << 20]; }\nTEST_CASE(\"it frees\") { delete[] new char[2 << 20]; }";
    assert_tests_have_regions(source, CATCH2, ["it keeps", "it frees"]);
}
