//! What `/proc` says of pid namespaces. A process is named by its number there, or as `"self"`.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::{fs, io};

/// The inode of this process's pid namespace, or 0.
pub fn ours() -> u64 {
    static OURS: LazyLock<u64> = LazyLock::new(|| of("self").unwrap_or(0));
    *OURS
}

/// Whether `/proc` numbers processes as our namespace does. After a bare `unshare --pid` it does not.
pub fn is_proc_ours() -> bool {
    static IS_OURS: LazyLock<bool> = LazyLock::new(|| {
        fs::read_link("/proc/self").is_ok_and(|link| link.as_os_str() == &*std::process::id().to_string())
            && numbers_of("self").is_ok_and(|numbers| numbers.len() <= 1)
    });
    *IS_OURS
}

/// The inode of the pid namespace of `process`.
pub fn of(process: impl Display) -> io::Result<u64> {
    Ok(fs::metadata(format!("/proc/{process}/ns/pid"))?.ino())
}

/// The number of `process` in each pid namespace, from that of `/proc` inward. Some kernels list none.
pub fn numbers_of(process: impl Display) -> io::Result<Vec<u32>> {
    let status = status_of(process)?;
    Ok(field(&status, "NSpid").unwrap_or_default().split_whitespace().flat_map(str::parse).collect())
}

/// The text of the `status` of `process`.
pub(super) fn status_of(process: impl Display) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(format!("/proc/{process}/status"))?).into_owned())
}

/// The value of `field` in the text of a process's `status`.
pub(super) fn field<'a>(status: &'a str, field: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim()))
}
