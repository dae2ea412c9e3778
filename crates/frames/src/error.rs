//! The reasons why an analysis gives no answer.

use std::ops::Range;
use std::path::PathBuf;

/// Why [`StackAnalysis::new`](crate::StackAnalysis::new) failed.
#[derive(Debug, thiserror::Error)]
pub enum FramesError {
    /// One of the files cannot be analysed.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file as it was given.
        path: PathBuf,
        /// What is wrong with it.
        problem: FileProblem,
    },
    /// A name or glob matches no function. Going on would let a gate pass that checked nothing.
    #[error("no function matches `{pattern}`{}", hint.as_ref().map_or(String::new(), |hint| format!("; {hint}")))]
    NoMatch {
        /// The name or glob.
        pattern: String,
        /// Where the assume file has it, if it came from there.
        span: Option<Range<usize>>,
        /// The likely cause.
        hint: Option<String>,
    },
}

/// What is wrong with a file. Each message is a clause that follows its path.
#[derive(Debug, thiserror::Error)]
pub enum FileProblem {
    /// It cannot be opened.
    #[error("{0}")]
    Unreadable(String),
    /// It does not begin as ELF does.
    #[error("not an ELF file; give an executable or a shared library")]
    NotElf,
    /// Its headers describe more than is there.
    #[error("the file is cut short: it has {size} bytes and needs at least {needed}")]
    CutShort {
        /// The length of the file.
        size: u64,
        /// The length that its headers imply.
        needed: u64,
    },
    /// Its tables contradict themselves.
    #[error("the file is damaged ({0})")]
    Damaged(String),
    /// It holds another processor's code.
    #[error("the code is for {0}, and only x86-64 and aarch64 can be analysed")]
    Architecture(String),
    /// It cannot be part of one program with the first file.
    #[error("the code is for {found}, but {} is for {expected}; give the files of one program", first.display())]
    OtherArchitecture {
        /// The processor that this file is for.
        found: &'static str,
        /// The first file.
        first: PathBuf,
        /// The processor that the first file is for.
        expected: &'static str,
    },
    /// Its calls have no targets yet.
    #[error("not a linked program; link an object file or an archive into an executable or a shared library")]
    NotLinked,
    /// Nothing tells its code from its data.
    #[error("its section headers were removed, so its code cannot be found; a plain `strip` keeps them")]
    NoSections,
    /// It has no instructions.
    #[error("it holds no code; if it is a debug file, give the program that it describes")]
    NoCode,
}

impl From<object::Error> for FileProblem {
    fn from(error: object::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<gimli::Error> for FileProblem {
    fn from(error: gimli::Error) -> Self {
        Self::Damaged(format!("in .eh_frame: {error}"))
    }
}
