//! Reads machine code, as far as that is the same on every processor. A [`Processor`] supplies the rest.

mod blocks;
mod processor;
mod reach;
mod registers;
mod survey;
mod targets;
mod value;
mod walk;

use std::marker::PhantomData;
use std::ops::Range;

use crate::image::Image;
use crate::pieces::Pieces;

pub(crate) use processor::{Destination, Flow, Outline, Processor, Reader, Transfer};
pub(crate) use registers::{LostStack, Registers};
pub(crate) use survey::Survey;
pub(crate) use targets::{Offsets, Table};
pub(crate) use value::Value;
pub(crate) use walk::read_body;

/// What is known of a file before its functions are read.
#[derive(Clone, Copy)]
pub(crate) struct SurveyedCode<'c, 'a, P> {
    pub image: &'c Image<'a>,
    pub pieces: &'c Pieces,
    pub survey: &'c Survey,
    pub processor: PhantomData<P>,
}

impl<P: Processor> SurveyedCode<'_, '_, P> {
    /// The first address in `range` that holds neither filler nor data.
    pub fn skip_padding(&self, range: Range<u64>) -> Option<u64> {
        let mut address = range.start;
        while address < range.end {
            let skipped =
                if self.survey.is_data(address) { Some(1) } else { P::padding(self.image, address) };
            let Some(bytes) = skipped else { return Some(address) };
            address += bytes;
        }
        None
    }
}
