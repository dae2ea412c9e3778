//! Reads the sizes in `/proc/PID/status` and files like it, for a process itself and for `memline run`.

/// The bytes in a line such as `VmRSS:   13500 kB`, if it starts with `label`.
pub fn line_bytes(line: &[u8], label: &str) -> Option<u64> {
    let digits =
        line.strip_prefix(label.as_bytes())?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
    core::str::from_utf8(digits).ok()?.parse::<u64>().ok()?.checked_mul(1024)
}

/// The words after `label` in a `status`.
pub fn field<'a>(status: &'a [u8], label: &str) -> Option<core::str::SplitAsciiWhitespace<'a>> {
    let rest = status.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(label.as_bytes()))?;
    Some(str::from_utf8(rest).ok()?.split_ascii_whitespace())
}

/// How many seccomp filters a `status` shows. Before Linux 5.9 it only shows whether there are any.
pub fn seccomp_filters(status: &[u8]) -> u64 {
    let number = |label| field(status, label)?.next()?.parse::<u64>().ok();
    number("Seccomp_filters:").or_else(|| Some(number("Seccomp:")?.min(1))).unwrap_or(0)
}

/// The bytes in the first line of `text` that starts with `label`.
pub fn bytes(text: &[u8], label: &str) -> Option<u64> {
    text.split(|&byte| byte == b'\n').find_map(|line| line_bytes(line, label))
}

/// What a process's `status` says of its memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    /// `VmRSS` and `HugetlbPages`.
    pub rss_bytes: u64,
    /// `VmHWM`, which leaves hugetlb pages out.
    pub high_water_bytes: u64,
    /// `RssAnon`.
    pub anonymous_bytes: u64,
    /// `RssShmem`.
    pub shmem_bytes: u64,
    /// `HugetlbPages`.
    pub hugetlb_bytes: u64,
    /// `VmPeak`: the most address space, which nothing resets.
    pub address_peak_bytes: u64,
    /// `VmStk`: how far the main thread's stack has grown.
    pub main_stack_bytes: u64,
}

impl Sizes {
    /// Reads them, if the status has `VmRSS` and `VmHWM` and neither is 0.
    pub fn in_status(status: &[u8]) -> Option<Self> {
        let mut sizes = Self::default();
        let mut fields = [
            ("VmRSS:", &mut sizes.rss_bytes),
            ("VmHWM:", &mut sizes.high_water_bytes),
            ("RssAnon:", &mut sizes.anonymous_bytes),
            ("RssShmem:", &mut sizes.shmem_bytes),
            ("HugetlbPages:", &mut sizes.hugetlb_bytes),
            ("VmPeak:", &mut sizes.address_peak_bytes),
            ("VmStk:", &mut sizes.main_stack_bytes),
        ];
        for line in status.split(|&byte| byte == b'\n').filter(|line| line.ends_with(b" kB")) {
            for (label, field) in &mut fields {
                **field = line_bytes(line, label).unwrap_or(**field);
            }
        }
        (sizes.rss_bytes != 0 && sizes.high_water_bytes != 0)
            .then(|| Self { rss_bytes: sizes.rss_bytes.saturating_add(sizes.hugetlb_bytes), ..sizes })
    }

    /// The least anonymous memory that the process shares with others, given the text of its `smaps_rollup`.
    pub fn shared_anonymous_bytes(&self, rollup: &[u8]) -> Option<u64> {
        Some(bytes(rollup, "Shared_Dirty:")?.saturating_sub(self.shmem_bytes).min(self.anonymous_bytes))
    }
}

/// The resident bytes and their high-water mark, if the status has both and neither is 0.
pub fn resident(status: &[u8]) -> Option<(u64, u64)> {
    Sizes::in_status(status).map(|sizes| (sizes.rss_bytes, sizes.high_water_bytes.max(sizes.rss_bytes)))
}

#[cfg(test)]
mod tests {
    use super::resident;

    #[test]
    fn hugetlb_pages_are_resident() {
        let status = b"VmHWM:\t 8 kB\nVmRSS:\t 4 kB\nHugetlbPages:\t 2048 kB\n";
        assert_eq!(resident(status), Some((2052 << 10, 2052 << 10)));
    }

    #[test]
    fn both_lines_are_needed_in_either_order() {
        let sizes = Some((13_500 * 1024, 13_568 * 1024));
        assert_eq!(resident(b"Name:\tVmRSS: 1\nVmHWM:\t   13568 kB\nVmRSS:\t   13500 kB\n"), sizes);
        assert_eq!(resident(b"VmRSS: 13500 kB\nVmHWM: 13568 kB"), sizes);
        for status in [
            "",
            "VmRSS: 13500 kB",
            "VmRSS: 0 kB\nVmHWM: 1 kB",
            "VmRSS: -1 kB\nVmHWM: 1 kB",
            "VmRSS: x\nVmHWM: 1",
        ] {
            assert_eq!(resident(status.as_bytes()), None, "{status}");
        }
    }
}
