//! Takes the recorders' requests for [plans](memline_layout::patches), and stores the answers.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use memline_layout::Record;
use memline_layout::patches::{PLAN_DIRECTORY, REQUEST_PIPE, Step, plan_number};
use rustix::fs::{CWD, Mode};

use super::LiveDirectory;
use super::directory::publish;
use super::log::module_of;
use crate::Module;

/// A pipe holds no more than this by default, so one read ends with a whole request.
const PIPE_BYTES: usize = 64 << 10;

/// The reading end of a run's pipe. While it is open, recorders wait for their answers.
pub struct Requests {
    pipe: File,
    plans: PathBuf,
}

impl LiveDirectory {
    /// Makes the pipe and the plans' directory.
    pub fn take_requests(&self) -> io::Result<Requests> {
        let [pipe, plans] = [REQUEST_PIPE, PLAN_DIRECTORY].map(|name| self.path().join(name));
        // A process that has dropped its privileges may ask, and must not be able to answer.
        fs::create_dir(&plans)?;
        fs::set_permissions(&plans, Permissions::from_mode(0o755))?;
        rustix::fs::mkfifoat(CWD, &pipe, Mode::RUSR | Mode::WUSR)?;
        fs::set_permissions(&pipe, Permissions::from_mode(0o666))?;
        Ok(Requests { pipe: File::options().read(true).write(true).open(pipe)?, plans })
    }
}

impl Requests {
    /// Answers each request with the steps that `plan` gives, until an answer cannot be stored.
    pub fn answer(mut self, plan: impl Fn(&Module) -> Vec<Step>) -> io::Result<()> {
        let mut buffer = vec![0; PIPE_BYTES];
        loop {
            let length = self.pipe.read(&mut buffer)?;
            let (mut rest, mut start) = (&buffer[..length], 0);
            while let Ok(Record::Module { file }) = Record::decode(&mut rest) {
                let request = &buffer[start..length - rest.len()];
                let path = self.plans.join(format!("{:x}", plan_number(request)));
                if !path.exists() {
                    let mut contents = request.to_vec();
                    plan(&module_of(file))
                        .iter()
                        .for_each(|step| step.encode(|piece| contents.extend(piece)));
                    let partial = self.plans.join("partial");
                    publish(&partial, &contents).and_then(|()| fs::rename(&partial, &path))?;
                }
                start += request.len();
            }
        }
    }
}
