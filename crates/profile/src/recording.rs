//! Moves a run's live files into its profile as their images end.
//!
//! A live file is removed only once its image is stored, so a profile that cannot be written loses
//! nothing: [`read`](crate::read) finds the rest through the profile's link to the live directory.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::panic::resume_unwind;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use memline_process::secrets;

use crate::call_edges::CallEdges;
use crate::image_encoder::ImageEncoder;
use crate::live::{self, LiveDirectory, LiveName, LiveReader, Progress, Users};
use crate::observations::{Observations, Pending};
use crate::store::{self, LIVE, NAMES, RUN};
use crate::{Error, Image, Names, NodeId, Observed, Run, ScanOutcome, SiteTable, Store, Symbolizer};

/// What is sampled is saved beside the live files this often, in case `memline run` is killed.
const SAVE_INTERVAL: Duration = Duration::from_millis(500);
/// A long timeline is saved less often: after this many times what that takes, counting no more than the second time.
const SAVE_REST_FACTOR: u32 = 500;
const MAX_SAVING_TIME: Duration = Duration::from_millis(20);
/// From this size it is worth a thread to store an image and remove its live file while it is analysed.
const LARGE_IMAGE_NODES: NodeId = NodeId(100_000);
/// A summary's memory follows the sites that hold any. With more, the live file must go first, so that the two do not add
/// up against a cgroup's limit.
const MAX_OVERLAPPED_HOLDERS: usize = 250_000;
/// The debug information that is open takes 10 MiB or more. It is closed when the live files reach this size, and each
/// time that they have doubled: memline then weighs on a cgroup, and opening it again takes less time than storing them.
const HEAVY_LIVE_BYTES: u64 = 80 << 20;
const OBSERVED: &str = "observed";

struct Followed {
    reader: LiveReader,
    progress: Progress,
    edges: CallEdges,
    encoder: ImageEncoder,
}

/// A run that is being taken into a profile.
pub struct Recording<'a> {
    /// What the launcher knows. It is stored with each checkpoint, and at the end.
    pub run: Run,
    pub(crate) symbolizer: Symbolizer<'a>,
    store: Store,
    live: LiveDirectory,
    /// Whether this process may change the profile and the live directory.
    is_owner: bool,
    /// Whether the running images are being read for a snapshot.
    pub(crate) is_for_snapshot: bool,
    followed: BTreeMap<LiveName, Followed>,
    /// Images that have been handed over, and whose live files are still there.
    handed_over: BTreeSet<LiveName>,
    first_error: Option<Error>,
    observations: Observations,
    last_saved: Instant,
    /// How long saving them took then.
    saving_time: Duration,
    /// The size of the live files at which the debug information is next closed.
    heavy_bytes: u64,
    /// The revision of the names that are in the profile.
    stored_names: Option<u64>,
}

impl<'a> Recording<'a> {
    /// Links `store` to `live`, before the program starts.
    pub fn begin(
        mut store: Store,
        live: LiveDirectory,
        run: Run,
        symbolizer: Symbolizer<'a>,
    ) -> Result<Self, Error> {
        let link = store.file(&run.stem(), LIVE);
        if let Err(cause) = std::os::unix::fs::symlink(live.cover(), &link) {
            // FAT and some network file systems have no links. The profile is then only finished by this run.
            if !matches!(cause.kind(), std::io::ErrorKind::PermissionDenied | std::io::ErrorKind::Unsupported)
            {
                live.discard();
                return Err(Error::io("write", &link)(cause));
            }
        }
        store.claim = None;
        live.link_to_profile(store.path());
        store.ignore_in_git();
        Ok(Self::resume(store, live, true, run.masked(), symbolizer))
    }

    /// Takes up a run that is still going, or that was cut short. Only the owner of `live` changes anything.
    pub(crate) fn resume(
        store: Store,
        live: LiveDirectory,
        is_owner: bool,
        run: Run,
        symbolizer: Symbolizer<'a>,
    ) -> Self {
        let (followed, handed_over) = Default::default();
        let saved = Store::at(live.path()).read(&run.stem(), OBSERVED).unwrap_or_else(|_| Pending {
            origin_ns: run.launch.as_ref().map_or(0, |launch| launch.at_ns),
            machine: run.machine.clone(),
            ..Pending::default()
        });
        let (observations, last_saved) = (Observations::new(saved), Instant::now());
        Self {
            run,
            symbolizer,
            store,
            live,
            is_owner,
            is_for_snapshot: false,
            followed,
            handed_over,
            first_error: None,
            observations,
            last_saved,
            saving_time: Duration::ZERO,
            heavy_bytes: HEAVY_LIVE_BYTES,
            stored_names: None,
        }
    }

    /// Where a sampler leaves what it finds.
    pub fn observations(&self) -> Observations {
        self.observations.clone()
    }

    /// Saves what has been sampled beside the live files.
    pub fn save_observations(&mut self) {
        let began = Instant::now();
        if self.is_owner {
            let _ = Store::at(self.live.path()).write(
                &self.stem(),
                OBSERVED,
                &self.observations.pending(|pending| pending.clone()),
            );
        }
        (self.last_saved, self.saving_time) = (Instant::now(), began.elapsed().min(MAX_SAVING_TIME));
    }

    /// Frees the memory that the open files of modules take. Each is opened again if another name is needed from it.
    pub fn close_debug_files(&mut self) {
        self.symbolizer.close_files();
    }

    /// The profile.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Where the program's processes must make their live files.
    pub fn live_directory(&self) -> &LiveDirectory {
        &self.live
    }

    /// Removes what [`Recording::begin`] made, for a program that could not be started.
    pub fn abandon(self) {
        [LIVE, RUN]
            .iter()
            .for_each(|extension| _ = fs::remove_file(self.store.file(&self.stem(), extension)));
        self.store.remove_if_empty();
        self.live.discard();
    }

    /// Reads what is new in the live files. Each image that has ended is stored, and given to `take`.
    /// With `all_ended` the caller vouches that no descendant is left.
    pub fn poll(&mut self, all_ended: bool, take: &mut dyn FnMut(&Image)) {
        if self.last_saved.elapsed() >= SAVE_INTERVAL.max(self.saving_time * SAVE_REST_FACTOR) {
            self.save_observations();
        }
        let names = self.live.names().map_err(|error| self.fail(error)).unwrap_or_default();
        let users = LazyCell::new(Users::find);
        for name in names.into_iter().filter(|name| !self.handed_over.contains(name)).collect::<Vec<_>>() {
            let path = self.live.file(name);
            let mut followed = self.followed.remove(&name).unwrap_or_else(|| Followed {
                reader: LiveReader::new(
                    path.clone(),
                    &self.run.host,
                    name,
                    live::oversees(self.run.pid_namespace),
                ),
                progress: Progress::NoHeader,
                edges: CallEdges::default(),
                encoder: ImageEncoder::default(),
            });
            // Their sites have been logged by now, and so are read below.
            let unfolded = self.observations.of_image(name, Observed::unfolded);
            // A process that is no descendant may have been given the variables, as by a terminal multiplexer.
            let advanced = followed.reader.advance(false).and_then(|progress| {
                let is_over = progress == Progress::Running && all_ended && !users.of(&self.live);
                if is_over { followed.reader.advance(true) } else { Ok(progress) }
            });
            match advanced {
                Ok(progress) => followed.progress = progress,
                // The owner has stored it meanwhile.
                Err(cause) if cause.kind() == std::io::ErrorKind::NotFound && !self.is_owner => continue,
                Err(cause) => self.fail(Error::io("read", &path)(cause)),
            }
            if !unfolded.0.is_empty() {
                let folded = followed.reader.fold(unfolded);
                self.observations.of_image(name, |observed| observed.take_folded(&folded));
            }
            let (stacks, settled) = (followed.reader.stacks(), followed.reader.settled_nodes());
            let edges = followed.edges.find_new(stacks, settled);
            if followed.progress == Progress::Ended || !edges.is_empty() {
                self.symbolizer.name(stacks, edges);
            }
            if followed.progress != Progress::Ended {
                if self.is_owner {
                    followed.encoder.catch_up(stacks, settled);
                }
                self.followed.insert(name, followed);
                continue;
            }
            match followed.reader.into_image(self.observations.of_image(name, |observed| observed.clone())) {
                Ok(mut image) => {
                    if self.hand_over(&mut image, followed.encoder, Some(&path), take) {
                        self.observations.forget(name);
                    } else {
                        self.handed_over.insert(name);
                    }
                }
                Err(cause) => self.fail(Error::io("read", &path)(cause)),
            }
        }
        let live_bytes: u64 = self.followed.values().map(|followed| followed.reader.used_bytes()).sum();
        if live_bytes >= self.heavy_bytes {
            self.heavy_bytes = live_bytes * 2;
            self.close_debug_files();
        }
    }

    /// Stores the images that are still running as they are now, with the names and the run so far.
    pub fn checkpoint(&mut self, take: &mut dyn FnMut(&Image)) {
        let mut followed = std::mem::take(&mut self.followed);
        for (&name, running) in
            followed.iter_mut().filter(|(_, followed)| followed.progress == Progress::Running)
        {
            let observed = self.observations.of_image(name, |observed| observed.clone());
            running.reader.is_for_snapshot = self.is_for_snapshot;
            let stacks = running.reader.stacks();
            let unsettled_edges = running.edges.clone().find_new(stacks, stacks.next_node());
            // A snapshot is the peak of what following an image takes.
            let is_heavy = running.reader.used_bytes() >= HEAVY_LIVE_BYTES / 2;
            let _ = running.reader.with_snapshot(observed, |image| {
                self.symbolizer.name(&image.stacks, unsettled_edges);
                if is_heavy {
                    self.symbolizer.close_files();
                }
                self.hand_over(image, ImageEncoder::default(), None, take);
            });
        }
        self.followed = followed;
        self.store_names();
        self.store_run();
    }

    /// Gives every image that is left to `take`, and stores all that can be. If nothing is left to
    /// follow, and the caller knows of no `survivors` that might yet make a live file, the live
    /// directory goes. Returns the first thing that went wrong along the way, too.
    pub fn finish(self, survivors: bool, take: &mut dyn FnMut(&Image)) -> (Run, Names, Option<Error>) {
        let (run, symbolizer, error) = self.wind_up(survivors, take);
        (run, symbolizer.names(), error)
    }

    /// As [`Recording::finish`], giving the symbolizer back.
    pub(crate) fn wind_up(
        mut self,
        survivors: bool,
        take: &mut dyn FnMut(&Image),
    ) -> (Run, Symbolizer<'a>, Option<Error>) {
        let mut running = false;
        for (&name, followed) in &self.followed {
            // The file of a process that is only now starting is locked, or is about to be.
            if followed.progress != Progress::NoHeader || (survivors && is_recent(&self.live.file(name))) {
                running = true;
            } else if !self.run.init_failed_pids.contains(&name.pid) {
                self.run.init_failed_pids.push(name.pid);
            }
        }
        self.run.finished = !running && !survivors && self.handed_over.is_empty();
        self.checkpoint(take);
        if self.is_owner && self.run.finished && self.first_error.is_none() {
            let link = self.store.file(&self.stem(), LIVE);
            self.live.discard();
            let _ = fs::remove_file(link);
            return (self.run, self.symbolizer, None);
        }
        self.save_observations();
        (self.run, self.symbolizer, self.first_error)
    }

    /// Stores the run as it is known now. If the profile cannot take it, the live directory does.
    pub fn store_run(&mut self) {
        self.run.machine = self.observations.of_machine(|machine| machine.clone());
        if self.is_owner
            && let Err(error) = self.store.write(&self.stem(), RUN, &self.run)
        {
            self.fail(error);
            let _ = Store::at(self.live.path()).write(&self.stem(), RUN, &self.run);
        }
    }

    fn store_names(&mut self) {
        let revision = Some(self.symbolizer.revision());
        // The program may have removed the file.
        if self.is_owner && (self.stored_names != revision || !self.store.file(&self.stem(), NAMES).exists())
        {
            match self.store.write(&self.stem(), NAMES, &self.symbolizer.names()) {
                Ok(()) => self.stored_names = revision,
                Err(error) => self.fail(error),
            }
        }
    }

    /// Spells out the pid namespace of `image`, stores it, and gives it to `take`. Once it is stored its `live_file` is
    /// removed, and this says whether that was.
    fn hand_over(
        &mut self,
        image: &mut Image,
        encoder: ImageEncoder,
        live_file: Option<&Path>,
        take: &mut dyn FnMut(&Image),
    ) -> bool {
        if image.pid_namespace == 0 {
            image.pid_namespace = self.run.pid_namespace;
        }
        self.symbolizer.name_roots(image);
        self.symbolizer.name_static_data(image);
        // Whichever thread stores the image takes the finisher.
        let finisher = Mutex::new(self.is_owner.then(|| encoder.begin_finishing(image)));
        let (image, store) = (&*image, &self.store);
        let store_and_remove = || {
            let stored = store.write_image(image, finisher.lock().ok()?.take()?);
            Some(stored.map(|()| live_file.is_some_and(|path| fs::remove_file(path).is_ok())))
        };
        let may_overlap = image.stacks.next_node() >= LARGE_IMAGE_NODES
            && image.memory.iter().map(SiteTable::most_holders).sum::<usize>() <= MAX_OVERLAPPED_HOLDERS;
        let outcome = std::thread::scope(|scope| {
            let thread =
                may_overlap.then(|| std::thread::Builder::new().spawn_scoped(scope, store_and_remove).ok());
            let Some(thread) = thread.flatten() else {
                let outcome = store_and_remove();
                take(image);
                return outcome;
            };
            take(image);
            thread.join().unwrap_or_else(|panic| resume_unwind(panic))
        });
        let Some(is_removed) = outcome.and_then(|outcome| outcome.map_err(|error| self.fail(error)).ok())
        else {
            return false;
        };
        let outcome = image.leak_scan.as_ref().and_then(|scan| scan.outcome).filter(|_| !image.running);
        let is_skipped = outcome.is_some_and(|outcome| outcome != ScanOutcome::Done as u32);
        *self.run.skipped_leak_scans.get_or_insert(0) += u64::from(is_skipped);
        self.run.image_files.extend((!image.running).then(|| store::image_stem(image)));
        is_removed
    }

    fn stem(&self) -> String {
        self.run.stem()
    }

    fn fail(&mut self, error: Error) {
        self.first_error.get_or_insert(error);
    }
}

impl Run {
    /// The run as it may be stored: with the credentials in its command masked.
    pub fn masked(&self) -> Self {
        let mut masked = Vec::new();
        secrets::mask(&self.command.join(&0), |piece| masked.extend_from_slice(piece));
        let command = masked.split(|&byte| byte == 0).take(self.command.len()).map(<[u8]>::to_vec).collect();
        Self { command, ..self.clone() }
    }
}

fn is_recent(path: &Path) -> bool {
    let age = fs::metadata(path)
        .and_then(|status| status.modified())
        .map(|time| time.elapsed().unwrap_or_default());
    age.is_ok_and(|age| age.as_secs() < 1)
}
