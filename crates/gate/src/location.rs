//! Names the code that a figure is blamed on.

use memline_analysis::{Language, NamedFrame};

/// A function, and where it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    /// The function, or `FILE+0xADDRESS` if it has no name.
    pub function: String,
    /// The source file.
    pub file: Option<String>,
    /// The line in `file`, counted from 1.
    pub line: Option<u32>,
    /// The name of the ELF file.
    pub module: Option<String>,
}

impl Location {
    pub(crate) fn named(function: &str) -> Self {
        Self { function: function.to_owned(), ..Self::default() }
    }

    pub(crate) fn of(frame: &NamedFrame) -> Self {
        let address = || format!("{}+{:#x}", frame.module(), frame.offset);
        Self {
            function: frame.function.map_or_else(address, str::to_owned),
            file: frame.file.map(str::to_owned),
            line: frame.line,
            module: Some(frame.module().to_owned()),
        }
    }
}

/// The name of a frame that lasts from one build to the next.
pub(crate) fn stable_name(frame: &NamedFrame) -> String {
    match frame.bare_function() {
        // Every file has a `<module>`, and many have a `main`.
        Some(name) if frame.language == Language::Python => format!("{name} ({})", frame.module()),
        Some(name) => name.to_owned(),
        None if frame.language == Language::Generated => "(generated code)".into(),
        None => match frame.module().split_once(".so") {
            Some((stem, _)) => format!("({stem}.so)"),
            None => "(the executable)".into(),
        },
    }
}
