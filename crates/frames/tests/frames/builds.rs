//! Builds the test programs and analyses them.

use std::collections::HashMap;

use memline_frames::{Assumptions, FramesError, Function, StackAnalysis};

use crate::workshop::Workshop;

/// Needs no C library for the target, and so works on any host.
pub const CLANG_AARCH64: &str =
    "clang --target=aarch64-linux-gnu -fuse-ld=lld -nostdlib -fPIC -Qunused-arguments";

impl Workshop {
    /// Builds `lib.so` from one source file, binding at load time so that no path holds the loader.
    pub fn with_library(compiler: &str, source: &str) -> Self {
        let workshop = Self::new();
        workshop.sh(&format!(
            r#"{compiler} -fstack-usage -c "$S/{source}" -o lib.o
            {compiler} -shared -Wl,-z,now,--build-id lib.o -o lib.so"#
        ));
        workshop
    }

    pub fn try_analyse(
        &self,
        files: &[&str],
        assumptions: &Assumptions,
    ) -> Result<StackAnalysis, FramesError> {
        StackAnalysis::new(
            &files.iter().map(|file| self.path(file)).collect::<Vec<_>>(),
            assumptions,
            &self.locator(),
        )
    }

    #[track_caller]
    pub fn analyse(&self, files: &[&str]) -> StackAnalysis {
        self.try_analyse(files, &Assumptions::default()).unwrap()
    }

    /// The compiler's own figures for `lib.so`.
    pub fn stack_usage(&self) -> HashMap<String, u64> {
        let row = |line: &str| {
            let fields: Vec<_> = line.split('\t').collect();
            (fields[0].rsplit(':').next().unwrap().to_owned(), fields[1].parse().unwrap())
        };
        self.sh("cat lib.su").lines().map(row).collect()
    }
}

#[track_caller]
pub fn function<'a>(analysis: &'a StackAnalysis, name: &str) -> &'a Function {
    let found = analysis.functions().iter().find(|function| function.name == name);
    found.unwrap_or_else(|| panic!("no function {name}"))
}

#[track_caller]
pub fn path(analysis: &StackAnalysis, entry: &str) -> Vec<String> {
    analysis.path(function(analysis, entry)).iter().map(|step| step.name.to_owned()).collect()
}
