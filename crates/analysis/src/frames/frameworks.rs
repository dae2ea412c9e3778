//! Tells from a call stack which test of a test framework was running.

use crate::text::file_name;
use crate::{CallTree, Language, NamedFrame, StackId};

/// The name of the test whose body is `frame`, if it is one. The frames that lie `outside` it show the framework.
fn test_name(frame: &NamedFrame, outside: &[NamedFrame]) -> Option<String> {
    let name = frame.bare_function()?;
    let is_under = |is_runner: fn(&NamedFrame) -> bool| outside.iter().any(is_runner);
    if let Some(class) = name.strip_suffix("_Test::TestBody") {
        // GoogleTest joins the suite and the test with the character that their own names may have too.
        Some(class.trim_start_matches("(anonymous namespace)::").to_owned())
    } else if name.starts_with("CATCH2_INTERNAL_TEST_") || name.starts_with("DOCTEST_ANON_FUNC_") {
        Some(format!("at {}:{}", file_name(frame.file?), frame.line?))
    } else if frame.language == Language::Python {
        let is_runner = |frame: &NamedFrame| {
            ["/_pytest/", "/unittest/"].iter().any(|part| frame.module_path.contains(part))
        };
        let is_test =
            name.rsplit('.').next()?.starts_with("test") && !is_runner(frame) && is_under(is_runner);
        is_test.then(|| format!("{}::{name}", frame.module()))
    } else {
        let is_harness = |frame: &NamedFrame| {
            frame.function.is_some_and(|name| name.starts_with("test::__rust_begin_short_backtrace"))
        };
        let is_test = !frame.is_plumbing() && !name.starts_with("test::") && is_under(is_harness);
        is_test.then(|| name.trim_end_matches("::{{closure}}").trim_end_matches("::{closure#0}").to_owned())
    }
}

impl CallTree {
    /// The outermost test in `stack`, of GoogleTest, Catch2, doctest, Rust's harness, pytest or unittest.
    pub fn test_in(&self, stack: StackId) -> Option<String> {
        let frames = Vec::from_iter(self.frames(stack));
        (0..frames.len()).rev().find_map(|place| test_name(&frames[place], &frames[place + 1..]))
    }
}
