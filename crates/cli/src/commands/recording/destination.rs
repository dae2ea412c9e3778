//! Chooses the profile of a run, and takes it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memline_profile::{Error, Run, Store};

use super::Options;
use crate::launch::Membership;

/// Two parts and the rest stay within the 255 bytes of a file name.
const MAX_NAME_PART_BYTES: usize = 100;

/// Makes the profile for `run`, or joins that of its job. `job_id` is the ID in its default name.
pub fn take(
    options: &Options,
    (run, job_id): (&Run, Option<&str>),
    membership: Option<&Membership>,
) -> Result<Store, Error> {
    let take = |path: &Path, overwrite| match membership {
        Some(membership) => membership.job.admit(&run.masked(), path, overwrite),
        None => Store::create(path, overwrite),
    };
    if let Some(path) = &options.output {
        return take(path, options.overwrite);
    }
    let program = Path::new(OsStr::from_bytes(&run.command[0])).file_name().unwrap_or_default();
    let name = |id: &str| format!("memline.{}.{}", name_part(program), name_part(id.as_ref()));
    if let Some(id) = job_id {
        return take(name(id).as_ref(), options.overwrite);
    }
    // An id may come again: a process's in a container, and a job's in a rank that runs memline twice.
    // Every rank is refused by the same profiles, so all arrive at the same one.
    let first = name(&membership.map_or_else(|| run.pid.to_string(), |membership| membership.id.clone()));
    let (mut path, mut number) = (PathBuf::from(&first), 1u64);
    loop {
        match take(&path, false) {
            Err(Error::Exists(_)) => number += 1,
            taken => return taken,
        }
        path = format!("{first}-{number}").into();
    }
}

fn name_part(text: &OsStr) -> String {
    let plain = |c: char| if c.is_alphanumeric() || "+-._".contains(c) { c } else { '_' };
    let text = text.to_string_lossy();
    text[..text.floor_char_boundary(MAX_NAME_PART_BYTES)].chars().map(plain).collect()
}
