//! Decides whether a process image has ended, and so whether its live file may be stored and removed.
//!
//! On most file systems the image's mapping keeps an `flock` on the file. On overlayfs it does not, because the
//! kernel maps the upper file in place of the one that was locked. The recorder tries which it is, and says so in the
//! header. Without a lock, the evidence comes from the process itself. Whatever cannot be shown to have ended is running.

use std::fs::{self, File, TryLockError};
use std::io;

use memline_layout::Header;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::pid_namespace::{self, field, is_proc_ours, numbers_of, status_of};

/// `PROC_PID_INIT_INO`: the pid namespace from which every process can be seen.
const INITIAL_NAMESPACE: u64 = 0xefff_fffc;

/// Whether all that a `memline run` in the pid namespace `namespace` started can be seen from here.
pub(crate) fn oversees(namespace: u64) -> bool {
    [namespace, INITIAL_NAMESPACE].contains(&pid_namespace::ours())
}

/// What has been learned of where one image runs.
#[derive(Default)]
pub(super) struct Presence {
    /// Its process's number in our namespace, if that is not its own.
    local_pid: Option<u32>,
    /// The entry of `/proc/PID/map_files` that last led to its live file.
    mapping: Option<String>,
}

/// The outcome of looking for a process.
enum Search {
    Found(u32),
    Absent,
    Inconclusive,
}

impl Presence {
    /// Whether the image with this `header` has certainly let go of `file`. An image in another pid namespace can
    /// only be missed by a reader that [`oversees`] its run.
    pub(super) fn has_ended(&mut self, file: &File, header: &Header, oversees: bool) -> io::Result<bool> {
        if header.keeps_lock != 0 {
            return match file.try_lock() {
                // Asking must not look like a live process to another reader.
                Ok(()) => file.unlock().map(|()| true),
                Err(TryLockError::WouldBlock) => Ok(false),
                Err(TryLockError::Error(error)) => Err(error),
            };
        }
        Ok(match self.search(header) {
            Search::Found(pid) => self.has_let_go(pid, header),
            Search::Absent => oversees,
            Search::Inconclusive => false,
        })
    }

    /// The number that the image's process has in our `/proc`, if it can be found.
    pub(super) fn local_pid(&mut self, header: &Header) -> Option<u32> {
        let Search::Found(pid) = self.search(header) else { return None };
        is_proc_ours().then_some(pid)
    }

    fn search(&mut self, header: &Header) -> Search {
        let (pid, namespace) = (header.pid as u32, header.pid_namespace);
        if namespace != 0 && namespace == pid_namespace::ours() {
            return Search::Found(pid);
        }
        if let Some(pid) = self.local_pid {
            return Search::Found(pid);
        }
        // `hidepid` hides the first process along with others.
        let entries = fs::read_dir("/proc").ok().filter(|_| is_proc_ours() && numbers_of("1").is_ok());
        let Some(entries) = entries.filter(|_| namespace != 0) else { return Search::Inconclusive };
        let mut outcome = Search::Absent;
        for name in entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()) {
            let Ok(local_pid) = name.parse() else { continue };
            let theirs = pid_namespace::of(&name).ok();
            if theirs.is_some_and(|theirs| theirs != namespace) {
                continue;
            }
            match (numbers_of(&name).as_deref(), theirs) {
                (Ok([_, .., last]), Some(_)) if *last == pid => {
                    self.local_pid = Some(local_pid);
                    return Search::Found(local_pid);
                }
                (Ok([_, .., last]), None) if *last == pid => outcome = Search::Inconclusive,
                // This kernel does not list a process's numbers.
                (Ok([]), Some(_)) => outcome = Search::Inconclusive,
                _ => {}
            }
        }
        outcome
    }

    /// Whether the process `pid` is gone, or runs an image other than that of `header`.
    fn has_let_go(&mut self, pid: u32, header: &Header) -> bool {
        let name = format!("/{}-{}", header.pid, header.started_ns);
        let is_ours = |line: &str| line.contains(&name);
        let link = self.mapping.as_ref().and_then(|entry| fs::read_link(entry).ok());
        if link.is_some_and(|link| is_ours(&link.to_string_lossy())) {
            return false;
        }
        if Pid::from_raw(pid as i32).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH)) {
            return true;
        }
        if !is_proc_ours() {
            return false;
        }
        // The list is empty from the moment that the first thread exits, and a process may forbid reading it.
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        if maps.is_empty() {
            return is_zombie(pid);
        }
        let maps = String::from_utf8_lossy(&maps);
        let range = maps.lines().find(|line| is_ours(line)).and_then(|line| line.split(' ').next());
        self.mapping = range.map(|range| format!("/proc/{pid}/map_files/{range}"));
        range.is_none()
    }
}

/// Whether every thread of `pid` has exited, and only its parent has yet to hear of it.
fn is_zombie(pid: u32) -> bool {
    status_of(pid).is_ok_and(|status| {
        field(&status, "State").is_some_and(|state| state.starts_with('Z'))
            && field(&status, "Threads") == Some("1")
    })
}
