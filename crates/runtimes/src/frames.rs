//! How to tell a frame of a language's runtime, which reports and assertions both fold away.

/// Parts of the paths of the runtimes' source files.
pub const SOURCES: [&str; 5] = ["/usr/include/", "/include/c++/", "/rustc/", "/rust/deps/", "/rustlib/src/"];
/// How the names of the runtimes' functions begin.
const FUNCTIONS: [&str; 6] = ["std::", "__gnu_cxx::", "__rust", "__rdl_", "__cxa_", "operator new"];
/// The crates below Rust's `std`. These are also likely names for a program's own namespaces and modules.
const RUST_CRATES: [&str; 3] = ["core::", "alloc::", "hashbrown::"];

/// The crates that run others' tasks, and the names of their folders in Cargo's registry.
const EXECUTORS: [(&str, &str); 7] = [
    ("tokio::", "/tokio-1."),
    ("futures_core::", "/futures-core-0."),
    ("futures_executor::", "/futures-executor-0."),
    ("futures_util::", "/futures-util-0."),
    ("rayon::", "/rayon-1."),
    ("rayon_core::", "/rayon-core-1."),
    ("tracing::instrument::", "/tracing-0."),
];
/// The types of Rust that belong to no crate.
const RUST_PRIMITIVES: [&str; 4] = ["str", "u8", "char", "usize"];

/// How the names of the runtimes' libraries start.
const MODULES: [&str; 13] = [
    "libquadmath.so",
    "ld-linux",
    "libc.so",
    "libm.so",
    "libdl.so",
    "libpthread.so",
    "libgcc_s.so",
    "libstdc++.so",
    "libc++.so",
    "libc++abi.so",
    "libgfortran.so",
    "libgomp.so",
    "libomp.so",
];
/// How the paths of a distribution's programs and libraries start.
const INSTALLED: [&str; 4] = ["/usr/lib", "/usr/bin/", "/usr/sbin/", "/lib"];
/// How perf's map files begin the names of the code that HotSpot and V8 generate for themselves.
const STUB_STARTS: [&str; 4] = ["Interpreter", "I2C/C2I ", "Builtin:", "BytecodeHandler:"];
/// How the names of HotSpot's other stubs end.
const STUB_ENDS: [&str; 8] = [
    " stub",
    "_Java",
    "Blob",
    " throw_exception",
    "_method_stub",
    "_miss_stub",
    "_virtual_call",
    "_static_call",
];

/// Whether generated code with this `name` is a runtime's own, and no function of the program's.
pub fn is_generated_stub(name: &str) -> bool {
    // The name of a Java method ends with its parameters, and may begin with any class.
    !name.ends_with(')')
        && (STUB_STARTS.iter().any(|start| name.starts_with(start))
            || STUB_ENDS.iter().any(|end| name.ends_with(end)))
        || name.starts_with("StubRoutines (")
}

/// Whether the file called `name` is part of a language's runtime.
pub fn is_runtime_module(name: &str) -> bool {
    MODULES.iter().any(|start| name.starts_with(start))
}

/// Whether the file called `name` is CPython's executable or library.
pub fn is_python(name: &str) -> bool {
    let version = name.strip_prefix("lib").unwrap_or(name).strip_prefix("python");
    version.is_some_and(|version| {
        version.is_empty() || version.starts_with(|first: char| first.is_ascii_digit())
    })
}

/// Whether the file at `path` is a distribution's, and so no part of the user's build.
pub fn is_installed(path: &str) -> bool {
    INSTALLED.iter().any(|start| path.starts_with(start))
}

/// The path that says whose the Rust function `name` is. A method is written `<Type as Trait>::name`, and belongs to the type,
/// or to the trait if the type is a parameter such as `T` or a primitive.
fn rust_home(name: &str) -> &str {
    let name = name.trim_start_matches(['<', '&']).trim_start_matches("mut ");
    let is_anyones = |text: &str| {
        let text = text.trim_matches(['[', ']']);
        (text.len() <= 2 && text.starts_with(char::is_uppercase)) || RUST_PRIMITIVES.contains(&text)
    };
    name.split_once(" as ").filter(|(own, _)| is_anyones(own)).map_or(name, |(_, of_trait)| of_trait)
}

/// Whether the function with this demangled `name` and source `file` only runs or polls others' tasks.
pub fn is_executor_function(name: &str, file: Option<&str>) -> bool {
    let (name, file) = (rust_home(name), file.filter(|file| file.contains("/.cargo/")).unwrap_or(""));
    EXECUTORS.iter().any(|(start, folder)| name.starts_with(start) || file.contains(folder))
}

/// Whether the function called `name` is the one with which Rust's standard library prints a panic's backtrace.
pub fn prints_backtrace(name: &str) -> bool {
    ["std::sys::backtrace::_print_fmt", "std::sys_common::backtrace::_print_fmt"]
        .iter()
        .any(|start| name.starts_with(start))
}

/// Whether the demangled `name` is that of a runtime's function.
pub fn is_runtime_function(name: &str) -> bool {
    let name = rust_home(name);
    // A C++ name ends with its parameters, and a Fortran procedure has no scope but its module.
    let has_parameters = name.rfind(')').is_some_and(|close| !name[close..].contains([':', '>', '}']));
    let is_rusts = |path: &str| path.contains("::") && !has_parameters;
    name == "_start"
        || FUNCTIONS.iter().any(|start| name.starts_with(start))
        || RUST_CRATES.iter().any(|start| name.strip_prefix(start).is_some_and(is_rusts))
}

#[cfg(test)]
mod tests {
    use super::{is_generated_stub, is_runtime_function};

    #[test]
    fn a_runtimes_stubs_are_told_from_the_programs_functions() {
        for name in [
            "Interpreter",
            "StubRoutines (1)",
            "_new_array_Java",
            "new_instance Runtime1 stub",
            "Builtin:Call",
        ] {
            assert!(is_generated_stub(name), "{name}");
        }
        for name in ["Interpreter Main.make(int)", "JS:*readBlob /a.js:3:16", "py::load:/a.py", "kernel"] {
            assert!(!is_generated_stub(name), "{name}");
        }
    }

    #[test]
    fn an_executors_functions_are_told_from_the_tasks_that_they_poll() {
        for name in ["tokio::runtime::task::raw::poll", "<tokio::time::Sleep as core::future::Future>::poll"]
        {
            assert!(super::is_executor_function(name, None), "{name}");
        }
        assert!(super::is_executor_function(
            "{closure#0}",
            Some("/u/.cargo/registry/src/x/tokio-1.40.0/src/task/mod.rs")
        ));
        assert!(!super::is_executor_function(
            "<app::Reader as tokio::io::AsyncRead>::poll_read",
            Some("/u/tokio-1.x/a.rs")
        ));
    }

    #[test]
    fn only_rusts_crates_are_the_runtimes_among_the_namespaces_of_their_names() {
        for name in [
            "core::ptr::drop_in_place<(u8, u8)>",
            "<alloc::vec::Vec<T> as core::clone::Clone>::clone",
            "hashbrown::raw::RawTable<T,A>::reserve_rehash::{{closure}}",
            "std::vector<int>::resize(unsigned long)",
            "_start",
            "<T as alloc::string::ToString>::to_string",
            "<[T] as alloc::slice::SpecCloneIntoVec<T,A>>::clone_into",
        ] {
            assert!(is_runtime_function(name), "{name}");
        }
        for name in [
            "core::load()",
            "alloc::Pool::grow(int) const",
            "core::refine",
            "_start_server",
            "<app::Tree as core::clone::Clone>::clone",
        ] {
            assert!(!is_runtime_function(name), "{name}");
        }
    }
}
