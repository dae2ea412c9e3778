//! Names generated code from `/tmp/perf-PID.map`, which runtimes write for perf.
//!
//! Each line is `START SIZE NAME`, with the numbers in hexadecimal. Anyone may write in `/tmp`, and nobody removes these
//! files. So one counts only if it belongs to the process's user or to root, and has been written since the process began.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};
use rustix::time::{ClockId, clock_gettime};

use crate::Image;

/// A larger file is not read.
const MAX_FILE_BYTES: u64 = 1 << 30;
/// The rest of a longer line is dropped.
const MAX_LINE_BYTES: u64 = 4096;
/// A file system may round its times down by this much.
const TIME_SLACK: Duration = Duration::from_secs(2);

/// What is known of where one image's map file is.
#[derive(Default)]
pub(super) struct PerfMap {
    sighting: Sighting,
    /// Where the recorder says that the file, or its copy, is.
    outer_path: Option<PathBuf>,
}

/// What was found in the running process's own `/tmp`.
#[derive(Default)]
enum Sighting {
    #[default]
    Nothing,
    /// The file that is in ours.
    Shared,
    /// Another file. It is kept open, since it may go with the process's mounts.
    Private(File),
}

fn usual_path(pid: u32) -> String {
    format!("/tmp/perf-{pid}.map")
}

/// Opens `path` if it is a regular file. Opening a device may have effects, and a pipe may block.
fn open(path: impl AsRef<Path>) -> Option<File> {
    fs::symlink_metadata(&path).ok().filter(fs::Metadata::is_file)?;
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(path.as_ref(), flags, Mode::empty()).ok().map(File::from)
}

impl PerfMap {
    pub(super) fn set_outer_path(&mut self, path: &[u8]) {
        self.outer_path = Some(OsStr::from_bytes(path).into());
    }

    /// Looks for the file of `image`, which is running as the process that `local_pid` finds in our `/proc`.
    pub(super) fn watch(&mut self, image: &mut Image, local_pid: impl FnOnce() -> Option<u32>) {
        if matches!(self.sighting, Sighting::Nothing)
            && image.stacks.generated_frames().len() != 0
            && let Some(local_pid) = local_pid()
            && let Some(file) = open(format!("/proc/{local_pid}/root{}", usual_path(image.pid)))
        {
            let identity =
                |status: io::Result<fs::Metadata>| status.ok().map(|status| (status.dev(), status.ino()));
            let is_shared = identity(file.metadata()) == identity(fs::metadata(usual_path(image.pid)));
            self.sighting = if is_shared { Sighting::Shared } else { Sighting::Private(file) };
        }
    }

    /// Names the generated frames of `image`, whose live file is at `live_path`, by what the map file holds now.
    pub(super) fn name(&self, image: &mut Image, live_path: &Path) {
        let addresses: Vec<_> = image.stacks.generated_frames().map(|frame| frame.address).collect();
        if !addresses.is_empty()
            && let Some(names) = self.read(image, live_path, &addresses)
        {
            image
                .stacks
                .generated_frames()
                .for_each(|frame| frame.function = names.get(&frame.address).cloned());
        }
    }

    fn read(&self, image: &Image, live_path: &Path, addresses: &[u64]) -> Option<BTreeMap<u64, String>> {
        let mut file = match (&self.sighting, &self.outer_path) {
            (Sighting::Private(file), _) => file.try_clone().ok()?,
            (_, Some(path)) => open(path)?,
            (_, None) => open(usual_path(image.pid))?,
        };
        let (status, user) = (file.metadata().ok()?, fs::metadata(live_path).ok()?.uid());
        let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).ok()?;
        let age = now.saturating_sub(Duration::from_nanos(image.started_ns));
        let is_its_own = status.is_file()
            && [user, 0].contains(&status.uid())
            && status.modified().ok()? >= SystemTime::now().checked_sub(age + TIME_SLACK)?;
        (is_its_own && status.len() <= MAX_FILE_BYTES).then_some(())?;
        file.rewind().ok()?;
        names_at(addresses, BufReader::new(file.take(status.len()))).ok()
    }
}

/// The names that `map` gives `addresses`. The file has no times, so an address that was reused under another name gets none.
fn names_at(addresses: &[u64], mut map: impl BufRead) -> io::Result<BTreeMap<u64, String>> {
    let mut names: BTreeMap<u64, Option<String>> = addresses.iter().map(|&address| (address, None)).collect();
    let mut line = Vec::new();
    while map.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? != 0 {
        if !line.ends_with(b"\n") {
            map.skip_until(b'\n')?;
        }
        if let Some((range, name)) = parse(&String::from_utf8_lossy(&line)) {
            let is_reused =
                |_: &u64, known: &mut Option<String>| known.get_or_insert_with(|| name.to_owned()) != name;
            names.extract_if(range, is_reused).for_each(drop);
        }
        line.clear();
    }
    Ok(names.into_iter().filter_map(|(address, name)| Some((address, name?))).collect())
}

fn parse(line: &str) -> Option<(Range<u64>, &str)> {
    // The JVM writes `0x` before its numbers.
    let number = |text: &str| u64::from_str_radix(text.strip_prefix("0x").unwrap_or(text), 16).ok();
    let (start, rest) = line.trim().split_once(' ')?;
    let (size, name) = rest.trim_start().split_once(' ')?;
    let start = number(start)?;
    Some((start..start.checked_add(number(size)?)?, name.trim_start()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names<const N: usize>(addresses: [u64; N], map: &[u8]) -> [String; N] {
        let names = names_at(&addresses, map).unwrap();
        addresses.map(|address| names.get(&address).map_or("?".into(), String::clone))
    }

    #[test]
    fn each_runtimes_lines_name_their_ranges() {
        let map = b"10 8 JS:*grow /a b.js:1:2\n0x0000000000000018 0x0000000000000008 void Main.run(int)\r\n30 1 py::f:/x.py";
        assert_eq!(
            names([0xf, 0x10, 0x17, 0x18, 0x20, 0x30], map),
            ["?", "JS:*grow /a b.js:1:2", "JS:*grow /a b.js:1:2", "void Main.run(int)", "?", "py::f:/x.py"]
        );
    }

    #[test]
    fn an_address_with_two_names_gets_neither() {
        let map = b"10 20 old\n18 8 new\n10 20 old\n";
        assert_eq!(names([0x10, 0x18, 0x20], map), ["old", "?", "old"]);
    }

    #[test]
    fn damaged_and_endless_lines_spoil_no_others() {
        let long = [&b"20 1 "[..], &[b'n'; 4091], b"30 1 rest of the line\n"].concat();
        let map =
            [b"\n\0\xff\n10\n10 8\n10 8 \nx 8 a\n8 ffffffffffffffff b\n10 0 c\n", &long[..], b"40 1 \xffd\n"]
                .concat();
        assert_eq!(names([0x10, 0x20, 0x30, 0x40], &map), ["?", &"n".repeat(4091), "?", "\u{fffd}d"]);
    }
}
