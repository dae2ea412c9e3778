//! Builds memline's shared libraries, for build scripts.
//!
//! Cargo installs only executables, and stable Cargo cannot depend on a `cdylib`. So this runs Cargo again,
//! with a target directory of its own: the outer one is locked.

#![forbid(unsafe_code)]

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

/// Packaging drops a workspace's profiles, so they are given here. Without LTO a library with no `std` would
/// refer to Rust's unwinding personality, and fail to load.
const PROFILE: [&str; 4] = ["panic=\"abort\"", "lto=true", "codegen-units=1", "debug=false"];

/// A path that Cargo gives to a build script.
pub fn variable(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("Cargo did not set {name}")).into()
}

/// Builds the crate in `source` with `feature` as a shared library, and returns the folder that has it.
/// `siblings` are the crates beside it that it is made from.
pub fn shared_library(source: &Path, feature: &str, soname: &str, siblings: &[&str]) -> PathBuf {
    let (target, target_directory) = (variable("TARGET"), variable("OUT_DIR").join("libraries"));
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["rustc", "--lib", "--crate-type", "cdylib", "--features", feature, "--release"]);
    // Only a published crate has this file.
    if source.join("Cargo.toml.orig").exists() {
        select_published(&mut cargo, source, siblings).expect("cannot copy the crate's manifest");
    } else {
        cargo.arg("--locked").arg("--manifest-path").arg(source.join("Cargo.toml"));
        for folder in siblings.iter().map(|name| source.with_file_name(name)).chain([source.to_owned()]) {
            println!("cargo::rerun-if-changed={}", folder.display());
        }
    }
    cargo.arg("--target").arg(&target).arg("--target-dir").arg(&target_directory);
    // The user's own setting would name a directory that is locked too.
    cargo.env("CARGO_BUILD_BUILD_DIR", &target_directory);
    for setting in PROFILE {
        cargo.args(["--config", &format!("profile.release.{setting}")]);
    }
    // Exceptions, cancellation and our own unwinder all pass through the hooks' frames. Exit and fork handlers
    // must outlast a `dlclose`.
    cargo.args(["--", "-C", "force-unwind-tables=yes", "-C", "link-arg=-Wl,-z,defs,-z,nodelete"]);
    // The recorder writes to its symbol table, and a system may forbid writing to a page of code.
    cargo.args(["-C", "link-arg=-Wl,-z,separate-code"]);
    cargo.args(["-C", "link-arg=-Xlinker", "-C", &format!("link-arg=-soname={soname}")]);
    // Before glibc 2.34 these are libraries of their own, and a plugin may be the first to need them. By then the
    // hooks of their functions would have been withdrawn. Later they are empty archives.
    cargo.args(["-C", "link-arg=-Wl,--push-state,--no-as-needed,-lpthread,-ldl,--pop-state"]);
    // Coverage flags and Clippy are meant for the outer build.
    for name in ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(name);
    }
    assert!(cargo.status().expect("cannot run Cargo").success(), "cannot build {soname}");
    target_directory.join(target).join("release")
}

/// Has `cargo` build the published crate in `source` with the `siblings` that were unpacked beside it. While
/// `cargo package` or `cargo publish` verifies a release, the registry does not have them yet.
///
/// That changes the lock file, and a registry's files must stay as they are. So a copy of the manifest is built.
fn select_published(cargo: &mut Command, source: &Path, siblings: &[&str]) -> io::Result<()> {
    let copy = variable("OUT_DIR").join(source.file_name().expect("the crate's folder has no name"));
    if copy.exists() {
        fs::remove_dir_all(&copy)?;
    }
    fs::create_dir(&copy)?;
    // It is no member of a workspace that holds the target directory.
    fs::write(copy.join("Cargo.toml"), fs::read_to_string(source.join("Cargo.toml"))? + "\n[workspace]\n")?;
    fs::write(copy.join("Cargo.lock"), fs::read(source.join("Cargo.lock"))?)?;
    for name in ["build.rs", "src"] {
        symlink(source.join(name), copy.join(name))?;
    }
    cargo.arg("--manifest-path").arg(copy.join("Cargo.toml"));
    for name in siblings {
        let folder = source.with_file_name(format!("memline-{name}-{}", env!("CARGO_PKG_VERSION")));
        if folder.exists() {
            cargo.args(["--config", &format!("patch.crates-io.memline-{name}.path={folder:?}")]);
        }
    }
    println!("cargo::rerun-if-changed={}", source.display());
    Ok(())
}

/// Builds the recorder, for a crate that depends on `memline-recorder`, and returns its file.
pub fn recorder(soname: &str) -> PathBuf {
    let siblings = ["compat", "ids", "layout", "process", "runtimes", "unwind"];
    shared_library(&variable("DEP_MEMLINE_RECORDER_DIR"), "hooks", soname, &siblings)
        .join("libmemline_recorder.so")
}
