//! Reads `/proc/PID/smaps`, and says what each mapping is most likely for.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use memline_process::status::line_bytes;
use memline_profile::Head;
use rustc_hash::FxHashSet;

/// glibc aligns the heaps of its further arenas to this.
const ARENA_ALIGNMENT: u64 = 64 << 20;
/// What the kernel calls shared memory that has no file.
const SHARED_NAMES: [&[u8]; 5] = [b"/dev/zero", b"/SYSV", b"/memfd:", b"/dev/shm/", b"[anon_shmem"];

/// What resident memory is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Use {
    Allocator,
    Anonymous,
    File,
    Shared,
    Stack,
    Code,
    Own,
    Hugetlb,
    /// Shared with the parent since the fork, and so far unclaimed.
    Inherited,
    /// A forked child's own copy of a page that it inherited.
    Copied,
    /// Anonymous memory of an attached process that nothing from since the attach has claimed.
    BeforeAttach,
    Unknown,
}

/// A mapping with resident pages.
pub(super) struct Area {
    pub(super) range: Range<u64>,
    pub(super) rss_bytes: u64,
    /// Private and of no file, so that it may be several mappings merged.
    pub(super) is_anonymous: bool,
    /// How much of it is still shared with a parent or child.
    pub(super) shared_bytes: u64,
    /// How much of it is private hugetlb pages of no file.
    pub(super) anonymous_hugetlb_bytes: u64,
    /// How much of it has been given back with `MADV_FREE`.
    pub(super) lazily_freed_bytes: u64,
    pub(super) transparent_huge_bytes: u64,
    /// If it is a loaded file's writable data: the file's name, and where the file's first page is.
    pub(super) data_of: Option<(Vec<u8>, u64)>,
    /// The use of its pages, unless something more is known of them.
    pub(super) usual: Use,
}

#[derive(Default)]
struct Entry<'a> {
    range: Range<u64>,
    permissions: &'a [u8],
    name: &'a [u8],
    rss_bytes: u64,
    shared_bytes: u64,
    hugetlb_bytes: u64,
    lazily_freed_bytes: u64,
    transparent_huge_bytes: u64,
    is_unreserved: bool,
}

/// Reads a line such as `7f00-7f80 r-xp 00000000 fe:00 1234    /usr/lib/libc.so.6`.
fn entry(line: &[u8]) -> Option<Entry<'_>> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let (start, end) = std::str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    Some(Entry {
        range,
        permissions: fields.next()?,
        name: fields.nth(3).unwrap_or_default().trim_ascii_start(),
        ..Entry::default()
    })
}

/// The mappings in `smaps` that have resident pages, in order.
pub(super) fn parse(smaps: &[u8], head: &Head) -> Vec<Area> {
    let mut entries: Vec<Entry> = Vec::new();
    for line in smaps.split(|&byte| byte == b'\n') {
        if !line.first().is_some_and(u8::is_ascii_uppercase) {
            let Some(new) = entry(line) else { continue };
            // A mapping that grows while the file is read is listed again.
            entries.truncate(entries.partition_point(|earlier| earlier.range.end <= new.range.start));
            entries.push(new);
        } else if let Some(last) = entries.last_mut() {
            // The kernel leaves hugetlb pages out of `Rss`.
            let hugetlb_bytes = line_bytes(line, "Private_Hugetlb:")
                .or_else(|| line_bytes(line, "Shared_Hugetlb:"))
                .unwrap_or(0);
            last.hugetlb_bytes += hugetlb_bytes;
            last.rss_bytes += line_bytes(line, "Rss:").unwrap_or(hugetlb_bytes);
            last.shared_bytes +=
                line_bytes(line, "Shared_Dirty:").or_else(|| line_bytes(line, "Shared_Clean:")).unwrap_or(0);
            last.lazily_freed_bytes += line_bytes(line, "LazyFree:").unwrap_or(0);
            let huge = ["AnonHugePages:", "ShmemPmdMapped:", "FilePmdMapped:"]
                .iter()
                .find_map(|label| line_bytes(line, label));
            last.transparent_huge_bytes += huge.unwrap_or(0);
            last.is_unreserved |=
                line.starts_with(b"VmFlags:") && line.split(|&byte| byte == b' ').any(|flag| flag == b"nr");
        }
    }

    let is_code = |entry: &&Entry| {
        entry.permissions.contains(&b'x') && entry.name.starts_with(b"/") && !is_shared_memory(entry)
    };
    let modules: FxHashSet<_> = entries.iter().filter(is_code).map(|entry| entry.name).collect();
    let area = |(index, entry): (usize, &Entry)| {
        let name = entry.name;
        let is_anonymous = name.is_empty() || name == b"[heap]" || name.starts_with(b"[anon:");
        let follows_data = |before: &Entry| {
            before.range.end == entry.range.start
                && modules.contains(before.name)
                && before.permissions.contains(&b'w')
        };
        let is_arena = entry.is_unreserved
            && (head.header.allocator_replaced != 0 || entry.range.start.is_multiple_of(ARENA_ALIGNMENT));
        let is_own =
            head.own_ranges.iter().any(|own| own.start < entry.range.end && entry.range.start < own.end);
        let usual = match name {
            _ if entry.hugetlb_bytes != 0 => Use::Hugetlb,
            b"[heap]" => Use::Allocator,
            b"[stack]" => Use::Stack,
            _ if is_anonymous && entries[..index].last().is_some_and(follows_data) => Use::Code,
            _ if is_anonymous && is_arena => Use::Allocator,
            _ if is_anonymous => Use::Unknown,
            _ if is_own || name.windows(14).any(|part| part == b"/memline-live-") => Use::Own,
            _ if is_shared_memory(entry) => Use::Shared,
            _ if modules.contains(name) || name.starts_with(b"[") => Use::Code,
            _ => Use::File,
        };
        let is_data = usual == Use::Code && entry.permissions.contains(&b'w');
        let file = if is_anonymous { entries[..index].last() } else { Some(entry) }.filter(|_| is_data);
        let data_of = file.and_then(|file| {
            let first = entries[..index].iter().find(|other| other.name == file.name)?;
            Some((file.name.rsplit(|&byte| byte == b'/').next()?.to_vec(), first.range.start))
        });
        Area {
            lazily_freed_bytes: entry.lazily_freed_bytes,
            transparent_huge_bytes: entry.transparent_huge_bytes,
            data_of,
            range: entry.range.clone(),
            rss_bytes: entry.rss_bytes,
            is_anonymous,
            shared_bytes: entry.shared_bytes,
            anonymous_hugetlb_bytes: match name.starts_with(b"/anon_hugepage")
                && entry.permissions.ends_with(b"p")
            {
                true => entry.hugetlb_bytes,
                false => 0,
            },
            usual,
        }
    };
    entries
        .iter()
        .enumerate()
        .filter(|(_, entry)| entry.rss_bytes != 0 && !entry.range.is_empty())
        .map(area)
        .collect()
}

fn is_shared_memory(entry: &Entry) -> bool {
    let is_in_memory = || {
        rustix::fs::statfs(OsStr::from_bytes(entry.name))
            .is_ok_and(|status| status.f_type == libc::TMPFS_MAGIC)
    };
    entry.permissions.ends_with(b"s")
        && (SHARED_NAMES.iter().any(|start| entry.name.starts_with(start)) || is_in_memory())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_that_is_listed_twice_counts_once() {
        let heap = |end, rss| {
            format!(
                "1000-{end} rw-p 00000000 00:00 0      [heap]\nSize: 1 kB\nRss:  {rss} kB\nVmFlags: rd wr\n"
            )
        };
        let areas = parse((heap(5000, 12) + &heap(9000, 20)).as_bytes(), &Head::default());
        let found: Vec<_> = areas.into_iter().map(|area| (area.range, area.rss_bytes, area.usual)).collect();
        assert_eq!(found, [(0x1000..0x9000, 20 << 10, Use::Allocator)]);
    }
}
