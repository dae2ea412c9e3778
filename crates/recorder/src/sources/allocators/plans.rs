//! Gets a file's [plan](memline_layout::patches) from the live directory, and asks `memline run` for one that is not there.

use core::fmt::Write;

use memline_layout::patches::{
    MAX_REQUEST_BYTES, MAX_STEPS, PLAN_DIRECTORY, REQUEST_PIPE, Step, plan_number,
};
use memline_layout::{ModuleFile, Record};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Errno;

use crate::os::pages::{Pages, Text};
use crate::os::sys;
use crate::tracker::environment;

/// The pause between looks for the answer doubles from the first to the second.
const PAUSE_NS: [i64; 2] = [100_000, 2_000_000];
/// A cold file on a network can take seconds to read, and `memline run` may have been stopped.
const MAX_WAIT_NS: u64 = 20_000_000_000;

/// The contents of a plan's file.
pub struct Plan {
    bytes: Pages<u8>,
    steps: core::ops::Range<usize>,
}

impl Plan {
    /// The plan for `file`, unless none can be had. This needs 8 KiB of stack.
    pub fn of(file: ModuleFile) -> Option<Self> {
        let (record, mut request, mut length) = (Record::Module { file }, [0; MAX_REQUEST_BYTES], 0);
        (record.encoded_bytes() <= MAX_REQUEST_BYTES).then_some(())?;
        record.encode(|piece| {
            request[length..][..piece.len()].copy_from_slice(piece);
            length += piece.len();
        });
        let (request, directory) = (&request[..length], environment::live_directory()?.to_bytes());
        let (mut path, mut pipe) = (Text::for_path()?, Text::for_path()?);
        path.push(&[directory])
            .ok()
            .and(write!(path, "/{PLAN_DIRECTORY}/{:x}", plan_number(request)).ok())?;
        pipe.push(&[directory, b"/", REQUEST_PIPE.as_bytes()]).ok()?;

        let open_pipe = |access| {
            fs::open(
                pipe.as_c_str(),
                access | OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOFOLLOW,
                Mode::empty(),
            )
        };
        let (deadline_ns, mut pause_ns, mut has_asked) = (sys::now_ns() + MAX_WAIT_NS, PAUSE_NS[0], false);
        let answer = loop {
            match fs::open(path.as_c_str(), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()) {
                Err(Errno::NOENT) if sys::now_ns() < deadline_ns => {}
                opened => break opened.ok()?,
            }
            // Opening only to write fails once nobody reads. Writing to a pipe that is also open to read raises no SIGPIPE.
            open_pipe(OFlags::WRONLY).ok()?;
            has_asked = has_asked || rustix::io::write(open_pipe(OFlags::RDWR).ok()?, request).is_ok();
            sys::pause(pause_ns);
            pause_ns = PAUSE_NS[1].min(2 * pause_ns);
        };
        let mut bytes = Pages::new(MAX_REQUEST_BYTES + MAX_STEPS * Step::BYTES)?;
        let end = sys::read_all(answer, &mut bytes).filter(|read| read.starts_with(request))?.len();
        Some(Self { bytes, steps: length..end })
    }

    /// Its steps.
    pub fn steps(&self) -> impl Iterator<Item = Step> + Clone {
        self.bytes[self.steps.clone()].as_chunks().0.iter().filter_map(Step::decode)
    }
}
