//! Finds the path by which `memline run` reaches a file of a process that has other mounts, as in a sandbox.
//!
//! A path leads through a mount to a place in a file system. If `memline run` has that place mounted anywhere, the
//! way back gives its own path. The tables are in the form of `/proc/PID/mountinfo`.

use core::fmt;

/// The file in the live directory that has the mounts of `memline run`.
pub const TABLE_FILE: &str = "mounts";
/// The symbolic link in the live directory whose text is the [`View`] of `memline run`.
pub const VIEW_LINK: &str = "view";
/// The symbolic link in the live directory whose text is the path by which `memline attach` reaches its process's root.
pub const ROOT_LINK: &str = "root";
/// The start of the name of a copy, in the live directory, of a file that `memline run` cannot reach.
pub const COPY_PREFIX: &str = "copy.";

/// What decides where a process's paths lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    /// The inode of its mount namespace, or 0 if it has no `/proc`.
    pub namespace: u64,
    /// The device and inode of its root directory.
    pub root: [u64; 2],
}

impl View {
    /// Reads what `Display` wrote.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut numbers = core::str::from_utf8(text).ok()?.split(' ').map(|number| number.parse().ok());
        Some(Self { namespace: numbers.next()??, root: [numbers.next()??, numbers.next()??] })
    }
}

impl fmt::Display for View {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {} {}", self.namespace, self.root[0], self.root[1])
    }
}

/// A line of a table. The paths have the kernel's escapes, and no slash at the end.
#[derive(Clone, Copy, PartialEq)]
struct Mount<'a> {
    id: &'a [u8],
    device: &'a [u8],
    /// The place in the file system that is mounted.
    root: &'a [u8],
    point: &'a [u8],
}

fn mounts(table: &[u8]) -> impl Iterator<Item = Mount<'_>> {
    table.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields =
            line.split(|&byte| byte == b' ').map(|field| field.strip_suffix(b"/").unwrap_or(field));
        Some(Mount {
            id: fields.next()?,
            device: fields.nth(1)?,
            root: fields.next()?,
            point: fields.next()?,
        })
    })
}

/// The bytes of `path`, in which a backslash and three octal digits stand for one.
fn unescaped(mut path: &[u8]) -> impl Iterator<Item = u8> {
    core::iter::from_fn(move || {
        let (byte, rest) = match path {
            [b'\\', high, middle, low, rest @ ..] => ((high & 3) << 6 | (middle & 7) << 3 | low & 7, rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return None,
        };
        path = rest;
        Some(byte)
    })
}

/// What follows the escaped `folder` in `path`: nothing, or a slash and more.
fn below<'a>(folder: &[u8], path: &'a [u8]) -> Option<&'a [u8]> {
    let rest = unescaped(folder).try_fold(path, |rest, byte| rest.strip_prefix(&[byte]))?;
    matches!(rest.first(), None | Some(b'/')).then_some(rest)
}

/// Writes the escaped `folder` and then `rest` to `buffer`, and returns the length.
fn join(folder: &[u8], rest: &[u8], buffer: &mut [u8]) -> Option<usize> {
    unescaped(folder).chain(rest.iter().copied()).try_fold(0, |length, byte| {
        *buffer.get_mut(length)? = byte;
        Some(length + 1)
    })
}

/// The path under the `outer` mounts of the file that has the real `path` on the `inner` mount with the number
/// `mount_id`, in decimal. Half of `buffer` is for the result.
pub fn outer_path<'a>(
    path: &[u8],
    mount_id: &[u8],
    [inner, outer]: [&[u8]; 2],
    buffer: &'a mut [u8],
) -> Option<&'a [u8]> {
    let (place, result) = buffer.split_at_mut(buffer.len() / 2);
    let mount = mounts(inner).find(|mount| mount.id == mount_id && !mount.root.ends_with(b"//deleted"))?;
    let length = join(mount.root, below(mount.point, path)?, place)?;
    let mut through = |candidate: Mount| {
        let length = join(candidate.point, below(candidate.root, &place[..length])?, result)?;
        // Another mount may cover it.
        let covers = mounts(outer).filter(|mount| below(mount.point, &result[..length]).is_some());
        (covers.max_by_key(|mount| mount.point.len())? == candidate)
            .then_some((length, result[..length] == *path))
    };
    let candidates = || mounts(outer).filter(|candidate| candidate.device == mount.device);
    let same_path = candidates().filter_map(&mut through).find(|&(_, is_same)| is_same);
    let (length, _) = same_path.or_else(|| candidates().find_map(&mut through))?;
    Some(&result[..length])
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUTER: &[u8] =
        b"1 0 8:1 / / rw\n2 1 8:2 /users /home rw\n3 1 0:9 / /srv rw\n4 1 8:1 /usr /again rw\n";
    const INNER: &[u8] =
        b"11 10 8:1 / / rw\n12 11 8:2 /users/a\\040b/tool /mnt/x\\040y ro\n13 11 0:7 / /tmp rw\n\
        14 11 8:1 /srv /data rw\n15 11 8:1 /usr /again rw\n16 11 8:2 /usersx /other rw\n";

    #[track_caller]
    fn check(path: &str, mount_id: &str, wanted: Option<&str>) {
        let mut buffer = [0; 128];
        let found = outer_path(path.as_bytes(), mount_id.as_bytes(), [INNER, OUTER], &mut buffer);
        assert_eq!(found, wanted.map(str::as_bytes));
    }

    #[test]
    fn a_bound_file_is_found_where_it_came_from_and_keeps_its_path_if_it_can() {
        check("/mnt/x y", "12", Some("/home/a b/tool"));
        check("/usr/lib/libc.so.6", "11", Some("/usr/lib/libc.so.6"));
        check("/again/lib/libc.so.6", "15", Some("/again/lib/libc.so.6"));
    }

    #[test]
    fn a_file_that_is_not_mounted_outside_or_is_covered_there_has_no_path() {
        check("/tmp/program", "13", None);
        check("/data/program", "14", None);
        check("/other/program", "16", None);
    }
}
