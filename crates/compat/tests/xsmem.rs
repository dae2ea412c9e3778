//! The reader of a pool's summary, on summaries that were changed at random.

use memline_compat::xsmem::sizes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn noise() -> impl Strategy<Value = Vec<u8>> {
    let byte = prop_oneof![prop::sample::select(&b"()_: \t\r\n09-G"[..]), any::<u8>()];
    prop::collection::vec(byte, 0..60)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn other_lines_never_change_a_groups_sizes(before in noise(), after in noise(), real: u64, peak: u64) {
        let line = format!("\n3(GROUP_7) 1 {real} {peak}\n");
        prop_assert_eq!(sizes(&[&before, line.as_bytes(), &after].concat(), b"GROUP"), Ok((real, peak)));
    }

    #[test]
    fn a_size_is_always_a_whole_word_of_the_summary(rest in noise()) {
        let summary = [&b"3(G_7) 1 "[..], &rest].concat();
        if let Ok((real, _)) = sizes(&summary, b"G") {
            let mut words = rest.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            prop_assert_eq!(str::from_utf8(words.next().unwrap()).unwrap().parse(), Ok(real));
        }
    }
}
