//! Whose code a frame is in, and whether it only allocates for others.

use memline_runtimes::frameworks::Operator;
use memline_runtimes::is_runtime_module;

use crate::{Language, NamedFrame, Provenance};

const DEPENDENCY_SOURCES: [&str; 2] = ["/.cargo/registry/", "/.cargo/git/"];
const WRAPPER_ENDINGS: [&str; 4] = ["alloc", "strdup", "strndup", "memdup"];
const WRAPPER_WORDS: [&str; 8] =
    ["allocate", "reallocate", "do", "aligned", "buffer", "heap", "memory", "slow"];

/// Whose code a frame is in, from the furthest from the user to the closest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Origin {
    /// The C, C++, Fortran or Rust runtime.
    Runtime,
    /// Code that has no name.
    Nameless,
    /// A library that runs others' tasks or tests, such as Tokio.
    Executor,
    /// An interpreter.
    Interpreter,
    /// The machine code of a package or a dependency.
    Installed,
    /// An operator of a framework.
    Operator,
    /// Python's standard library.
    StandardLibrary,
    /// The Python code of a package.
    Package,
    /// The user's own build, or own Python code.
    Own,
}

impl Origin {
    /// Whether such a frame is worth showing among an owner's callers. Beside Python's lines, a package's machine code says little.
    pub(super) fn is_telling(self, has_python: bool) -> bool {
        match has_python {
            true => self >= Self::StandardLibrary,
            false => !matches!(self, Self::Runtime | Self::Executor | Self::Interpreter),
        }
    }

    pub(super) fn of(frame: &NamedFrame) -> Self {
        let source_has =
            |parts: &[&str]| frame.file.is_some_and(|file| parts.iter().any(|part| file.contains(part)));
        let is_installed =
            frame.provenance == Provenance::Package || memline_runtimes::is_installed(frame.module_path);
        match frame.provenance {
            _ if frame.is_runtime() => Self::Runtime,
            _ if frame.function.is_none() => Self::Nameless,
            _ if frame.is_executor() => Self::Executor,
            Provenance::Interpreter => Self::Interpreter,
            Provenance::StandardLibrary => Self::StandardLibrary,
            _ if frame.language == Language::Python && is_installed => Self::Package,
            _ if frame.language == Language::Python => Self::Own,
            _ if frame.operator().is_some() => Self::Operator,
            _ if is_installed
                || memline_runtimes::is_python(frame.module())
                || source_has(&DEPENDENCY_SOURCES) =>
            {
                Self::Installed
            }
            _ => Self::Own,
        }
    }
}

impl<'a> NamedFrame<'a> {
    /// Whether it is the code of a compiled language's runtime, which may be compiled into the program.
    pub fn is_runtime(&self) -> bool {
        self.language != Language::Python
            && (self.is_in_runtime_module()
                || self
                    .file
                    .is_some_and(|file| memline_runtimes::SOURCES.iter().any(|part| file.contains(part)))
                || self.function.is_some_and(memline_runtimes::is_runtime_function)
                || self.language == Language::Generated
                    && self.function.is_none_or(memline_runtimes::is_generated_stub))
    }

    fn is_executor(&self) -> bool {
        self.language == Language::Native
            && self.function.is_some_and(|name| memline_runtimes::is_executor_function(name, self.file))
    }

    /// Whether it is a runtime's, an executor's or an interpreter's, and so is of no interest among a stack's callers.
    pub fn is_plumbing(&self) -> bool {
        self.provenance == Provenance::Interpreter || self.is_runtime() || self.is_executor()
    }

    /// Whether it is in one of the runtimes' own libraries.
    pub fn is_in_runtime_module(&self) -> bool {
        is_runtime_module(self.module())
    }

    /// The operator of a framework that it dispatches, if any.
    pub fn operator(&self) -> Option<Operator<'a>> {
        Operator::of(self.function?)
    }
}

/// Whether the function's name says that it only allocates for others, as `xmalloc` and `AllocateHeap` do.
pub(super) fn is_wrapper(frame: &NamedFrame) -> bool {
    let Some(name) = frame.bare_function().filter(|_| frame.language != Language::Python) else {
        return false;
    };
    let name = name.rsplit("::").next().unwrap_or(name);
    let mut spaced = String::new();
    for character in name.chars().take_while(|&character| character != '<') {
        if character.is_ascii_uppercase() && spaced.ends_with(|last: char| last.is_ascii_lowercase()) {
            spaced.push('_');
        }
        spaced.push(character);
    }
    let spaced = spaced.to_ascii_lowercase();
    let words = || spaced.split('_').filter(|word| !word.is_empty());
    words().any(|word| {
        WRAPPER_ENDINGS.iter().any(|ending| word.trim_end_matches(char::is_numeric).ends_with(ending))
    }) || (spaced.contains("allocate") && words().all(|word| WRAPPER_WORDS.contains(&word)))
}
