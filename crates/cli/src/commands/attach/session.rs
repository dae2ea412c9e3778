//! Puts the recorder into a running process, and takes it out of that and of its new descendants.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use memline_attach::{Error, Request, SharedPath, Target};
use memline_layout::requests::Verb;
use memline_profile::LiveDirectory;

use super::view::View;
use crate::commands::recording::planner::Plans;
use crate::running;

/// How long a thread at a safe point is looked for.
const PATIENCE: Duration = Duration::from_secs(5);

/// The way into a process.
pub(super) struct Session {
    /// The recorder's file, as the process sees it.
    pub(super) library: PathBuf,
    pub(super) live: SharedPath,
    pub(super) ignores_seccomp: bool,
}

impl Session {
    fn request(&self, verb: Verb) -> Request<'_> {
        let library = (verb == Verb::Attach).then_some(self.library.as_path());
        // A process that has the recorder has been making these calls.
        let ignores_seccomp = self.ignores_seccomp || verb == Verb::Leave;
        Request { verb, library, live: &self.live, ignores_seccomp, patience: PATIENCE }
    }

    /// Starts the recorder in `target`, and returns for how long that held the process.
    pub(super) fn enter(&self, target: &Target) -> Result<Duration, Error> {
        target.serve(self.request(Verb::Attach))
    }

    /// Takes the hooks out of every process that records into `live`, and returns those that still have them.
    pub(super) fn leave(&self, live: &LiveDirectory) -> Vec<(u32, Error)> {
        // From here on a new child takes its own hooks out.
        let _ = live.announce_leaving();
        let (mut asked, mut failures) = (BTreeSet::new(), Vec::new());
        loop {
            let mut images = running::recording_images(live);
            images.retain(|&(name, _)| asked.insert(name));
            if images.is_empty() {
                return failures;
            }
            for (name, target) in images {
                // An exec takes the hooks out too.
                let is_recording = || running::recording_images(live).iter().any(|&(other, _)| other == name);
                match target.serve(self.request(Verb::Leave)) {
                    Ok(_) | Err(Error::Gone) => {}
                    Err(error @ Error::NoSafePoint) if target.is_alive() => {
                        failures.push((target.pid(), error))
                    }
                    Err(error) => failures.extend(is_recording().then_some((target.pid(), error))),
                }
            }
        }
    }
}

/// Plans the patches of the allocators that `target` has loaded, so that none of its threads has to wait for that.
pub(super) fn plan_ahead(target: &Target, view: &View) -> Plans {
    let files = running::mapped_files(target.pid()).unwrap_or_default();
    let code: BTreeSet<&Path> =
        files.iter().filter(|(_, is_code)| *is_code).map(|(path, _)| path.as_path()).collect();
    code.into_iter().filter_map(|path| memline_patches::plan_ahead(&view.outer(path))).collect()
}
