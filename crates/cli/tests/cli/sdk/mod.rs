//! Programs that use `memline.h`, with and without `memline run`.

mod annotations;
mod arenas;
mod assertions;
mod building;
mod events;
mod regions;
mod sample;
mod sampling;
mod traces;

use crate::support::{Scratch, source};

/// The flags that build against the SDK in `./sdk`.
pub const FLAGS: &str = "$(PKG_CONFIG_PATH=$PWD/sdk/lib/pkgconfig pkg-config --cflags --libs memline)";
/// The two ways to run `./program`.
const ALONE_AND_PROFILED: [&str; 2] = ["./program", "memline run -o profile --overwrite -- ./program"];

/// The flags that build against Catch2 3, which `scripts/test` installs.
pub const CATCH2: &str = concat!(
    "-I",
    env!("CARGO_TARGET_TMPDIR"),
    "/catch2/include -L",
    env!("CARGO_TARGET_TMPDIR"),
    "/catch2/lib -lCatch2Main -lCatch2"
);

/// A folder with the SDK in `./sdk`.
pub fn with_sdk() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh("memline sdk sdk").succeeded();
    scratch
}

/// The same, in which `compiler` has built `./program` from a file of `tests/programs/sdk`.
pub fn built(compiler: &str, program: &str) -> Scratch {
    let (scratch, path) = (with_sdk(), source("programs/sdk").join(program));
    scratch
        .sh(&format!("{compiler} -O1 -g -fno-builtin -pthread {} {FLAGS} -o program", path.display()))
        .succeeded();
    scratch
}
