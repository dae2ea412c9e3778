//! Says through which library or operator an owner took its memory.

use memline_runtimes::frameworks::Operator;
use memline_runtimes::python::{Installed, MODULE_CODE};

use memline_symbols::spelling::shorten;

use crate::{Language, NamedFrame, Owner};

/// What a line of Python, or a caller of a framework, has called.
#[derive(Clone, Copy, Debug)]
pub struct Via<'a> {
    /// The package, the module of the standard library, or the name of the native library.
    pub library: Option<&'a str>,
    /// The first function there that has a name.
    pub function: Option<&'a str>,
    /// The operator that asked for the memory.
    pub operator: Option<Operator<'a>>,
    /// Whether the line was importing the library.
    pub is_import: bool,
}

impl<'a> Via<'a> {
    /// What the frames `inside` an owner show, which come innermost first. Only an owner that `is_python` calls libraries.
    pub(super) fn of(
        inside: &[NamedFrame<'a>],
        is_python: bool,
        operator: Option<Operator<'a>>,
    ) -> Option<Self> {
        let mut called = inside.iter().rev().filter(|frame| is_python && !frame.is_plumbing()).peekable();
        let Some(&first) = called.peek() else {
            return operator.map(|_| Self { library: None, function: None, operator, is_import: false });
        };
        let library_of = |frame: &NamedFrame<'a>| Installed::at(frame.module_path).map(Installed::library);
        // A binding's own functions say nothing of what was called, and nor does a decorator.
        let is_telling = |name: &&str| !name.starts_with("pybind11::") && !name.contains("<locals>");
        Some(Self {
            library: library_of(first).or((first.language == Language::Native).then(|| first.module())),
            function: called.find_map(|frame| frame.function.filter(is_telling)),
            operator,
            is_import: first.function.is_some_and(|name| name == MODULE_CODE || name.starts_with("PyInit_")),
        })
    }
}

impl Owner<'_> {
    /// What it called, such as `torch (aten::linear)` or `std::vector::push_back`, unless that is the allocator itself.
    pub fn via_text(&self) -> Option<String> {
        // A tensor's only way is through the cache's allocator.
        if self.via.is_none() && self.main_site.framework.is_some() {
            return None;
        }
        let Some(via) = self.via else {
            return self.callee?.function.filter(|name| !name.starts_with("__rust")).map(shorten);
        };
        let call = via.operator.map(|operator| operator.to_string()).or(via.function.map(shorten));
        Some(match (via.library, call) {
            (library, _) if via.is_import => Vec::from_iter(["import"].into_iter().chain(library)).join(" "),
            (Some(library), Some(call)) => format!("{library} ({call})"),
            (library, call) => call.or(library.map(str::to_owned)).unwrap_or_default(),
        })
    }
}
