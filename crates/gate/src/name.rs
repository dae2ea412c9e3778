//! The names in a budget's scopes.

use memline_analysis::{NamedFrame, Patterns};

/// A name to look for, taken both as it stands and as a glob.
#[derive(Clone, Debug)]
pub struct Name(Patterns);

impl Name {
    /// The name or glob in `text`.
    pub fn new(text: &str) -> Result<Self, globset::Error> {
        Patterns::new(vec![text.to_owned()]).map(Self)
    }

    /// The name or glob as it was written.
    pub fn text(&self) -> &str {
        &self.0.texts()[0]
    }

    /// Whether it can stand for several names.
    pub(crate) fn is_glob(&self) -> bool {
        self.text().contains(['*', '?', '[', '{'])
    }

    pub(crate) fn matches(&self, name: &str) -> bool {
        self.0.matches(name)
    }

    pub(crate) fn matches_path(&self, path: &str) -> bool {
        self.0.matches_path(path)
    }

    pub(crate) fn matches_module(&self, path: &str) -> bool {
        self.0.matches_module(path)
    }

    pub(crate) fn matches_function(&self, frame: &NamedFrame) -> bool {
        self.0.matches_function(frame)
    }
}
