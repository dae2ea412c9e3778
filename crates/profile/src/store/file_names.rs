//! The names of a profile's files. Each is a stem, which says whose the file is, and an extension.

use crate::{Image, Run};

pub(crate) const IMAGE: &str = "image";
/// The extension of the file that holds a [`Run`].
pub const RUN: &str = "run";
pub(crate) const NAMES: &str = "names";
/// A link to a live directory, there until everything in it has been stored. It needs no disk block, so
/// it can be made even when the profile cannot be written.
pub(crate) const LIVE: &str = "live";
/// Says which job the profile belongs to.
pub const JOB: &str = "job";
/// An empty file by which ranks tell each other that they have ended.
pub const MARK: &str = "mark";
/// A job that overwrites a profile puts a higher number, and a mark, before its files' names.
pub const FIRST_GENERATION: u32 = 1;
pub(super) const GENERATION_MARK: char = '+';
/// A file that is still being written.
pub(super) const PARTIAL: &str = "partial";

/// The generation of the file called `name`, and the rest of the name.
pub(super) fn split_generation(name: &str) -> (u32, &str) {
    let marked =
        name.split_once(GENERATION_MARK).and_then(|(number, rest)| Some((number.parse().ok()?, rest)));
    marked.unwrap_or((FIRST_GENERATION, name))
}

/// Whether a profile can have a file called `name`.
pub(super) fn is_ours(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(stem, extension)| {
        let numbered = stem.rsplit_once('-').is_some_and(|(_, number)| number.parse::<u64>().is_ok());
        extension == PARTIAL || (numbered && [IMAGE, RUN, NAMES, LIVE, JOB, MARK].contains(&extension))
    })
}

/// The start of the name of a file about process `pid`.
pub(crate) fn stem(host: &str, pid: u32) -> String {
    let host: String =
        host.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
    format!("{host}-{pid}")
}

/// The name of the files of the run of rank `number`, without the extension.
pub fn rank_stem(number: u32) -> String {
    format!("rank-{number}")
}

impl Run {
    /// The name of its files, without the extension.
    pub fn stem(&self) -> String {
        self.rank.map_or_else(|| stem(&self.host, self.pid), |rank| rank_stem(rank.number))
    }
}

/// The name of the file for `image`, without the extension.
pub(crate) fn image_stem(image: &Image) -> String {
    format!("{}-{}", stem(&image.host, image.pid), image.started_ns)
}
