//! The pipe through which a process answers a request.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use memline_layout::requests::{CodeWrite, SERVED};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{CWD, Mode};
use tempfile::NamedTempFile;

use crate::target::Memory;
use crate::{Error, SharedPath, Target};

/// How often the process is asked after, while its answer is awaited.
const PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

/// A named pipe in the live directory, which is removed when this is dropped.
pub(crate) struct AnswerPipe {
    pipe: NamedTempFile<File>,
    /// Its path for the target.
    pub(crate) inner: PathBuf,
}

impl AnswerPipe {
    pub(crate) fn new(live: &SharedPath) -> Result<Self, Error> {
        let make = |path: &std::path::Path| -> io::Result<File> {
            rustix::fs::mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
            // The process may be another user's. Nobody else knows the directory's name.
            fs::set_permissions(path, Permissions::from_mode(0o666))?;
            File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path)
        };
        let pipe = tempfile::Builder::new().prefix("answer.").make_in(&live.outer, make);
        let pipe = pipe.map_err(Error::io("make a pipe in the live directory"))?;
        Ok(Self { inner: live.inner.join(pipe.path().file_name().unwrap_or_default()), pipe })
    }

    /// Waits for the answer of `target`, and returns the writes that it leaves to us.
    pub(crate) fn wait(
        self,
        target: &Target,
        memory: &Memory,
        limit: Duration,
    ) -> Result<Vec<CodeWrite>, Error> {
        let (began, mut buffer) = (Instant::now(), [0; 4096]);
        let length = loop {
            let _ = rustix::event::poll(&mut [PollFd::new(self.pipe.as_file(), PollFlags::IN)], Some(&PAUSE));
            match self.pipe.as_file().read(&mut buffer) {
                Ok(length) => break length,
                Err(_) if !target.is_alive() => return Err(Error::Gone),
                Err(_) if began.elapsed() > limit => return Err(Error::NoAnswer),
                Err(_) => {}
            }
        };
        let text = String::from_utf8_lossy(&buffer[..length]);
        let table = text.strip_prefix(SERVED).ok_or_else(|| Error::Refused(text.to_string()))?;
        let read_table = || {
            let (address, count) = table.split_once(' ')?;
            let (address, count) =
                (u64::from_str_radix(address, 16).ok()?, u16::from_str_radix(count, 16).ok()?);
            let bytes = memory.bytes(address, usize::from(count) * CodeWrite::BYTES)?;
            Some(bytes.as_chunks().0.iter().map(CodeWrite::from_bytes).collect())
        };
        read_table().ok_or(Error::Gone)
    }
}
