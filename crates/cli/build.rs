//! Builds the shared libraries that the executable carries inside it.

fn main() {
    // By this name, the preloaded library stands in for one that the program is linked with.
    println!("cargo::rustc-env=MEMLINE_RECORDER={}", memline_build::recorder("libmemline.so").display());

    let source = memline_build::variable("DEP_MEMLINE_TESTKIT_DIR");
    let built = memline_build::shared_library(
        &source,
        "",
        "libmemline-testkit.so",
        &["accelerator", "ids", "layout"],
    );
    println!("cargo::rustc-env=MEMLINE_TESTKIT={}", built.join("libmemline_testkit.so").display());
}
