//! The names of a function, and the patterns by which a person picks it out.

use std::ops::Range;

use globset::{Glob, GlobMatcher};
use memline_symbols::demangle::{self, Language};
use memline_symbols::spelling::{self, without_parameters};

use crate::error::FramesError;

/// Every spelling of one function. The first is the one to show.
#[derive(Clone, Debug)]
pub(crate) struct Names(Vec<String>);

impl Names {
    /// `symbols` are as the linker spells them, the most public first. There must be at least one.
    pub fn new<'s>(symbols: impl IntoIterator<Item = &'s str>) -> Self {
        let mut names = Vec::new();
        for symbol in symbols {
            let plain = demangle::readable(symbol, Language::Unknown);
            // A clone has a frame of its own, so its suffix stays to tell it from the original.
            let suffix = &symbol[demangle::without_clone_suffixes(symbol).len()..];
            for name in [&format!("{plain}{suffix}"), &plain, without_parameters(&plain), symbol] {
                if !names.iter().any(|known| known == name) {
                    names.push(name.to_owned());
                }
            }
        }
        Self(names)
    }

    pub fn shown(&self) -> &str {
        &self.0[0]
    }
}

/// A function's name, or a glob over names.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    /// `None` for a plain name, and for text such as `operator[]` that is no valid glob.
    glob: Option<GlobMatcher>,
    span: Option<Range<usize>>,
}

impl Pattern {
    /// `span` is where a file has the text, for errors to point at.
    pub fn new(text: &str, span: Option<Range<usize>>) -> Self {
        let glob = Some(text)
            .filter(|text| text.contains(['*', '?', '[', '{']))
            .and_then(|text| Glob::new(text).ok());
        Self { text: text.to_owned(), glob: glob.map(|glob| glob.compile_matcher()), span }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    pub(crate) fn spells(&self, names: &Names) -> bool {
        names.0.contains(&self.text)
    }

    /// The ids of the matches, of which there is at least one.
    pub(crate) fn select<'n, Id>(
        &self,
        all: impl Iterator<Item = (Id, &'n Names)> + Clone,
    ) -> Result<Vec<Id>, FramesError> {
        let ids = |test: &dyn Fn(&Names) -> bool| -> Vec<Id> {
            all.clone().filter(|(_, names)| test(names)).map(|(id, _)| id).collect()
        };
        // The `*` in `parse(char*)` is part of the name, if there is such a name.
        let mut found = ids(&|names| self.spells(names));
        if let Some(glob) = self.glob.as_ref().filter(|_| found.is_empty()) {
            found = ids(&|names| names.0.iter().any(|name| glob.is_match(name)));
        }
        if found.is_empty() {
            found = ids(&|names| spelling::all(names.shown()).iter().any(|name| *name == self.text));
        }
        if !found.is_empty() {
            return Ok(found);
        }
        let alike = (all.flat_map(|(_, names)| &names.0))
            .filter(|name| name.len().abs_diff(self.text.len()) <= self.text.len() / 2);
        Err(FramesError::NoMatch {
            pattern: self.text.clone(),
            span: self.span.clone(),
            hint: memline_input::nearest(&self.text, alike).map(|name| format!("did you mean `{name}`?")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(pattern: &str, symbols: &[&str]) -> Vec<usize> {
        let names: Vec<_> = symbols.iter().map(|&symbol| Names::new([symbol])).collect();
        Pattern::new(pattern, None).select(names.iter().enumerate()).unwrap_or_default()
    }

    #[test]
    fn a_name_selects_its_clones_and_overloads() {
        assert_eq!(selected("parse", &["parse", "parse.part.0", "parser", "_Z5parsePc"]), [0, 1, 3]);
    }

    #[test]
    fn a_name_from_the_source_selects_templates_and_hidden_functions() {
        assert_eq!(selected("make", &["_ZN12_GLOBAL__N_14makeEi", "_Z4makeIdEvi", "maker"]), [0, 1]);
    }

    #[test]
    fn punctuation_in_a_cpp_name_is_not_a_glob() {
        assert_eq!(selected("parse(char*)", &["_Z5parsePc", "_Z5parsePci"]), [0]);
        assert_eq!(selected("Grid::operator[]", &["_ZNK4GridixEi", "_ZN4GridclEv"]), [0]);
        assert_eq!(selected("Grid::operator()", &["_ZNK4GridixEi", "_ZN4GridclEv"]), [1]);
    }
}
