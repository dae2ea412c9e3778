//! Turns the ranges of NVTX, ROCTX and Kokkos into regions.

use memline_layout::{Annotation, MAX_LABEL_BYTES};

use super::labels::{self, Label};
use super::regions::{self, Opener};
use crate::tracker::{environment, process};

const UNNAMED: &[u8] = b"(unnamed)";

/// Whether `--annotations` has asked for `annotation`.
pub fn is_wanted(annotation: Annotation) -> bool {
    environment::settings().annotations.has(annotation)
}

/// What an annotation ends a range by.
#[derive(Clone, Copy)]
pub enum Range {
    /// The top of the calling thread's stack of ranges for this domain, which is an address or 0.
    Pushed(Annotation, u64),
    /// A number, which any thread may give.
    Numbered(Annotation, u64),
}

impl Range {
    fn opener(self) -> Opener {
        let (tag, number) = match self {
            Self::Pushed(annotation, domain) => (2 * annotation as u64 + 1, domain),
            Self::Numbered(annotation, number) => (2 * annotation as u64 + 2, number),
        };
        Opener((tag << 60) | (number % (1 << 60)))
    }

    /// Begins a pass through the region with this `name`.
    pub fn begin(self, name: &[u8]) {
        let label = Label::new(if name.is_empty() { UNNAMED } else { labels::cut(name, MAX_LABEL_BYTES) });
        process::current().inspect(|process| regions::begin(process, label, self.opener()));
    }

    /// Ends the pass, if it is open.
    pub fn end(self) {
        let is_global = matches!(self, Self::Numbered(..));
        process::current().inspect(|process| regions::end_opened(process, self.opener(), is_global));
    }
}
