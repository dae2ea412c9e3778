//! Tells of a program's mistakes in calling `memline.h`.

use std::collections::BTreeMap;

use memline_profile::{Mistake, Misuse};

use super::{Notice, Warning};

/// The subject of the first mistake of each sort, in any process.
#[derive(Default)]
pub(super) struct Mistakes(BTreeMap<u32, Vec<u8>>);

impl Mistakes {
    pub(super) fn add(&mut self, mistakes: &[Mistake]) {
        for mistake in mistakes {
            self.0.entry(mistake.misuse).or_insert_with(|| mistake.subject.clone());
        }
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = Notice> {
        self.0.iter().filter_map(|(&sort, subject)| {
            let misuse = *Misuse::ALL.get(sort as usize)?;
            let warning = match misuse {
                Misuse::NoLabel | Misuse::LongLabel | Misuse::OddLabel => Warning::OddLabel,
                Misuse::NotOpen | Misuse::NotEnded => Warning::UnbalancedRegion,
                Misuse::OddTime => Warning::OddTime,
                Misuse::TooManyRegions => Warning::TooManyRegions,
                Misuse::Reentered => Warning::Reentered,
                Misuse::BlockReused | Misuse::OverReleased => Warning::UnbalancedArena,
            };
            Some(warning.notice(misuse.message(subject).to_string()))
        })
    }
}
