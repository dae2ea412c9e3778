//! Looks at the program that an exec or spawn is about to start.

use core::ffi::{CStr, c_char, c_int};
use core::fmt::Write;

use memline_layout::PreloadBlocker;
use memline_process::environment::DEFAULT_PATH;
use memline_process::preload;
use rustix::fs::{self, Access, FileType};
use rustix::io::Errno;

use crate::elf;
use crate::os::pages::{Pages, Text};
use crate::os::sys;
use crate::tracker::environment;

/// How a call names its program.
#[derive(Clone, Copy)]
pub enum Named {
    /// By a path from a directory's descriptor; an empty path names the descriptor's own file.
    At(c_int, *const c_char),
    /// By a path, or by a name to search `PATH` for.
    Searched(*const c_char),
}

/// A program that is about to be started.
pub struct Target {
    /// The path of the program's file.
    pub path: Text,
    /// Why the recorder will not load there.
    pub blocker: Option<PreloadBlocker>,
}

impl Target {
    /// Examines the program. `None` if its name is a bad pointer or too long, so that the call must fail.
    ///
    /// # Safety
    /// The name must be a C string, if it can be read at all.
    pub unsafe fn examine(named: Named) -> Option<Self> {
        let (Named::At(_, name) | Named::Searched(name)) = named;
        // SAFETY: the caller vouches for a readable name.
        let name = sys::is_readable(name as usize & !7).then(|| unsafe { CStr::from_ptr(name) })?.to_bytes();
        let mut path = Text::for_path()?;
        match named {
            Named::Searched(_) if !name.contains(&b'/') && search(name, &mut path) => {}
            Named::At(directory, _) if directory != libc::AT_FDCWD && !name.starts_with(b"/") => {
                write!(path, "/proc/self/fd/{directory}").ok()?;
                path.push(&[if name.is_empty() { b"" } else { b"/" }, name]).ok()?;
            }
            _ => path.set(&[name]).ok()?,
        }
        let blocker = match fs::access(elf::runtime().recorder_path, Access::READ_OK) {
            Ok(()) => blocker_in(path.as_c_str(), true).or_else(|| {
                environment::is_live_directory_hidden().then_some(PreloadBlocker::LiveDirectoryOutOfReach)
            }),
            Err(_) => Some(PreloadBlocker::LibraryOutOfReach),
        };
        Some(Self { path, blocker })
    }
}

/// Leaves in `path` the file that `execvp` will find for `name`, if there is one.
fn search(name: &[u8], path: &mut Text) -> bool {
    // SAFETY: the C library's own array.
    let directories =
        unsafe { environment::get(environment::current(), "PATH") }.unwrap_or(DEFAULT_PATH.as_bytes());
    directories.split(|&byte| byte == b':').any(|directory| {
        path.set(&[if directory.is_empty() { b"." } else { directory }, b"/", name]).is_ok()
            && fs::access(path.as_c_str(), Access::EXEC_OK).is_ok()
    })
}

fn blocker_in(path: &CStr, follow_script: bool) -> Option<PreloadBlocker> {
    // Opening anything but a regular file could block, or act on a device.
    let mode = fs::stat(path)
        .ok()
        .map(|status| status.st_mode)
        .filter(|&mode| FileType::from_raw_mode(mode).is_file())?;
    // A file that may be run and not read can still be setuid.
    let file = sys::open_to_read(path);
    let mut buffer = Pages::<u8>::new(preload::HEAD_BYTES)?;
    let head = file.as_ref().and_then(|file| sys::read_all(file, &mut buffer)).unwrap_or_default();
    match preload::interpreter(head).filter(|_| follow_script) {
        Some(interpreter) => {
            let mut path = Text::for_path()?;
            path.push(&[interpreter]).ok()?;
            blocker_in(path.as_c_str(), false)
        }
        None => preload::blocker_in_file(path.to_bytes(), head, mode, |bytes, offset| {
            let length = rustix::io::pread(file.as_ref().ok_or(Errno::ACCESS)?, &mut *bytes, offset)?;
            if length == bytes.len() { Ok(()) } else { Err(Errno::NODATA) }
        }),
    }
}
