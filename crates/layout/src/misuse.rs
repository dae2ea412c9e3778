//! A program's mistakes in calling `memline.h`.

use core::fmt;

/// A call of `memline.h` that could not be taken as it stood. Profiles store these numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misuse {
    /// A label is null or empty.
    NoLabel = 0,
    /// A label is longer than [`MAX_LABEL_BYTES`](crate::MAX_LABEL_BYTES).
    LongLabel = 1,
    /// A label is not UTF-8.
    OddLabel = 2,
    /// A region is ended that is not open.
    NotOpen = 3,
    /// A region was open when one around it, its thread or its process ended.
    NotEnded = 4,
    /// A time is negative or not finite.
    OddTime = 5,
    /// There are more than [`MAX_REGION_DEPTH`](crate::MAX_REGION_DEPTH) open regions, or
    /// [`MAX_REGION_PATHS`](crate::MAX_REGION_PATHS) nestings.
    TooManyRegions = 6,
    /// A signal handler made a call while its thread was inside the recorder.
    Reentered = 7,
    /// A block is reported where a live one is.
    BlockReused = 8,
    /// An arena gives back more than it has reserved.
    OverReleased = 9,
}

impl Misuse {
    /// Every misuse, in the order of their numbers.
    pub const ALL: [Self; 10] = [
        Self::NoLabel,
        Self::LongLabel,
        Self::OddLabel,
        Self::NotOpen,
        Self::NotEnded,
        Self::OddTime,
        Self::TooManyRegions,
        Self::Reentered,
        Self::BlockReused,
        Self::OverReleased,
    ];

    /// The most of a label that a message quotes.
    pub const SUBJECT_BYTES: usize = 60;

    /// Says what was wrong with the region or arena called `subject`, and what came of it.
    pub fn message(self, subject: &[u8]) -> impl fmt::Display {
        let (before, after) = match self {
            Self::NoLabel => ("a region's label is null or empty", ", so the call was ignored"),
            Self::LongLabel => ("the label", "… is over 4096 bytes long, and was cut"),
            Self::OddLabel => ("the label", " is not UTF-8"),
            Self::NotOpen => {
                ("the region", " was ended on a thread that had not begun it, which was ignored")
            }
            Self::NotEnded => ("the region", " was begun and never ended, so that pass is not timed"),
            Self::OddTime => ("a time for", " is negative, infinite or NaN, and was ignored"),
            Self::TooManyRegions => (
                "the region",
                " and others were ignored: a thread can nest 256, and have 100,000 nestings; keep counters out of labels",
            ),
            Self::Reentered => ("a call for", " came from a signal handler inside memline, and was ignored"),
            Self::BlockReused => {
                ("the arena", " gave out a block that was live, which was taken as freed first")
            }
            Self::OverReleased => ("the arena", " released more than it had reserved"),
        };
        fmt::from_fn(move |out| {
            out.write_str(before)?;
            if !subject.is_empty() {
                out.write_str(" `")?;
                for chunk in subject.utf8_chunks() {
                    let shown = |c: char| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c };
                    chunk.valid().chars().try_for_each(|c| write!(out, "{}", shown(c)))?;
                    write!(out, "{}", chunk.invalid().escape_ascii())?;
                }
                out.write_str("`")?;
            }
            out.write_str(after)
        })
    }
}
