//! Maps regular files into memory. This is the crate's only unsafe code.

use std::fs::{self, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use memmap2::Mmap;

/// Maps the file at `path`, and returns the metadata of the very file that was mapped.
pub fn map_regular_file(path: &Path) -> io::Result<(Mmap, Metadata)> {
    // Paths come from profiles and from DWARF, and merely opening a device can have effects.
    require_regular(&fs::metadata(path)?)?;
    // The flags and the second check cover a path that is replaced between the two calls.
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    require_regular(&metadata)?;
    // SAFETY: the mapping is read-only, and stays valid unless another process rewrites the file in
    // place. Linkers, package managers and debuginfod clients put a new file at the path instead, which
    // leaves ours intact. The dynamic loader relies on the same for these files.
    let map = unsafe { Mmap::map(&file) }?;
    Ok((map, metadata))
}

fn require_regular(metadata: &Metadata) -> io::Result<()> {
    if metadata.is_file() { Ok(()) } else { Err(io::Error::other("not a regular file")) }
}
