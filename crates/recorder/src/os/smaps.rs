//! Lists this process's mappings, as the kernel has them in `smaps`.

use core::ops::Range;

use memline_process::status::line_bytes;

use crate::os::pages::Zeroable;
use crate::os::sys;

/// A good size for the buffer of [`for_each_area`]. It holds the longest line, which has a path.
pub const BUFFER_BYTES: usize = 32 << 10;

/// An entry of `smaps`.
#[derive(Clone, Copy, Default)]
pub struct Area {
    /// The first address.
    pub start: u64,
    /// One past the last address.
    pub end: u64,
    /// Whether the program may read it.
    pub is_readable: bool,
    /// Whether the program may write it.
    pub is_writable: bool,
    /// Whether a write is seen by the other mappings of the same memory.
    pub is_shared: bool,
    /// Whether it is private, has no file, and is not the main stack.
    pub is_anonymous: bool,
    /// Whether it is the one that `brk` moves.
    pub is_heap: bool,
    /// Whether it is the stack that the kernel grows.
    pub is_main_stack: bool,
    /// Whether it is a writable, private mapping of a file, as a library's data is.
    is_data: bool,
    /// Whether it starts where one of those ends, as `.bss` does.
    pub follows_data: bool,
    /// Whether it was made with `MAP_NORESERVE`.
    pub is_unreserved: bool,
    /// Whether a driver provides its pages, so that a read may reach a device.
    pub is_device: bool,
    /// Whether it is the driver's of a GPU, which can move the process's ordinary pages to the device.
    pub is_gpu_driver: bool,
    /// Whether a protection key may forbid what its permissions allow.
    pub has_key: bool,
    /// Its resident pages, without hugetlb pages.
    pub resident_bytes: u64,
    /// Its resident pages that belong to no file.
    pub anonymous_bytes: u64,
    /// Its resident pages that no other process has.
    pub private_bytes: u64,
    /// Its hugetlb pages that no other process has.
    pub hugetlb_bytes: u64,
    /// Its other hugetlb pages.
    pub shared_hugetlb_bytes: u64,
    /// Its pages that are in swap.
    pub swap_bytes: u64,
}

// SAFETY: integers and `bool`s.
unsafe impl Zeroable for Area {}

impl Area {
    /// Its addresses.
    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }

    /// Reads a line such as `7f00-7f80 rw-p 00000000 fe:00 1234    /usr/lib/libc.so.6`.
    fn after(&self, line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let (start, end) = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        let (permissions, name) = (fields.next()?, fields.nth(3).unwrap_or_default().trim_ascii_start());
        let starts_with = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start.as_bytes()));
        let (is_heap, is_shared) = (name == b"[heap]", !permissions.ends_with(b"p"));
        let is_anonymous =
            !is_shared && (name.is_empty() || is_heap || starts_with(&["[anon:", "/anon_hugepage"]));
        Some(Self {
            start,
            end,
            is_readable: permissions.contains(&b'r'),
            is_writable: permissions.contains(&b'w'),
            is_shared,
            is_anonymous,
            is_heap,
            is_main_stack: name == b"[stack]",
            is_data: !is_anonymous && permissions == b"rw-p",
            follows_data: self.is_data && self.end == start,
            is_device: starts_with(&["/dev/", "/sys/", "/dmabuf", "anon_inode:"])
                && !starts_with(&["/dev/zero", "/dev/shm/", "/dev/hugepages"]),
            is_gpu_driver: starts_with(&["/dev/nvidia", "/dev/kfd", "/dev/dri/"]),
            ..Self::default()
        })
    }

    fn add(&mut self, line: &[u8]) {
        let Some((label, rest)) =
            line.iter().position(|&byte| byte == b':').map(|end| line.split_at(end + 1))
        else {
            return;
        };
        let has_flag = |flag: &[u8]| rest.split(|&byte| byte == b' ').any(|any| any == flag);
        let figure = match label {
            b"Rss:" => &mut self.resident_bytes,
            b"Anonymous:" => &mut self.anonymous_bytes,
            b"Private_Dirty:" | b"Private_Clean:" => &mut self.private_bytes,
            b"Private_Hugetlb:" => &mut self.hugetlb_bytes,
            b"Shared_Hugetlb:" => &mut self.shared_hugetlb_bytes,
            b"Swap:" => &mut self.swap_bytes,
            b"ProtectionKey:" => return self.has_key = rest.trim_ascii() != b"0",
            b"VmFlags:" => {
                self.is_unreserved = has_flag(b"nr");
                return self.is_device |= has_flag(b"io") || has_flag(b"pf");
            }
            _ => return,
        };
        *figure += line_bytes(rest, "").unwrap_or(0);
    }
}

/// Gives `visit` each mapping of this process in order, and returns how many there are.
pub fn for_each_area(buffer: &mut [u8], mut visit: impl FnMut(&Area)) -> Option<u64> {
    let file = sys::open_to_read(c"/proc/thread-self/smaps")?;
    let (mut area, mut count, mut kept) = (Area::default(), 0, 0);
    loop {
        let length = kept + sys::read_all(&file, &mut buffer[kept..])?.len();
        let Some(whole) = buffer[..length].iter().rposition(|&byte| byte == b'\n') else {
            visit(&area);
            return Some(count);
        };
        for line in buffer[..whole].split(|&byte| byte == b'\n') {
            if line.first().is_some_and(u8::is_ascii_uppercase) {
                area.add(line);
            } else if let Some(next) = area.after(line) {
                // A mapping that grows while the file is read is listed again.
                if count != 0 && next.start >= area.end {
                    visit(&area);
                }
                (area, count) = (next, count + 1);
            }
        }
        buffer.copy_within(whole + 1..length, 0);
        kept = length - whole - 1;
    }
}
