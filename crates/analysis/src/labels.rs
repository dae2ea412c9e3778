//! What annotations have called the blocks of sites.

use memline_profile::{IdVec, Image, LabelId};
use rustc_hash::FxHashMap;

use crate::text::text;

/// A text in [`Labels`]. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label(u32);

/// The labels of all images, in which equal ones are one.
#[derive(Default)]
pub struct Labels {
    /// From number 1.
    texts: Vec<String>,
    numbers: FxHashMap<String, Label>,
}

impl Labels {
    /// Adds the labels of `image`, and returns the merged label for each of its ids.
    pub(crate) fn add(&mut self, image: &Image) -> IdVec<LabelId, Label> {
        let merged = image.labels.iter().map(|label| {
            *self.numbers.entry(text(label)).or_insert_with_key(|text| {
                self.texts.push(text.clone());
                Label(self.texts.len() as u32)
            })
        });
        Vec::from_iter([Label::default()].into_iter().chain(merged)).into()
    }

    /// The text of `label`, if that is one.
    pub fn text(&self, label: Label) -> Option<&str> {
        self.texts.get((label.0 as usize).checked_sub(1)?).map(String::as_str)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }
}
