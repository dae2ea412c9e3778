//! Admits a rank to its job's profile, and keeps every other run out.
//!
//! The first rank to arrive records which job the profile belongs to, and each takes a slot: its run file. A
//! rank of another job, or one whose slot is taken, belongs to a second run.
//!
//! To overwrite, a job begins a new *generation*, whose number is part of its files' names. So its ranks can
//! start at once, while the one that began it removes the older files.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use memline_profile::store::{FIRST_GENERATION, JOB, RUN, rank_stem};
use memline_profile::{Error, Run, Store};

/// A rank gives up when other jobs have taken the profile from under it this often.
const MAX_ATTEMPTS: usize = 4;
const RECORD_STEM: &str = "job-";

/// What tells one job from another.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Job {
    /// Whatever the user and the launcher give all its ranks alike, and no other job's. It may be empty.
    #[prost(string, tag = "1")]
    pub key: String,
    /// How many ranks it has.
    #[prost(uint32, optional, tag = "2")]
    pub ranks: Option<u32>,
    #[prost(uint32, tag = "3")]
    generation: u32,
}

/// The stem of the record that begins `generation`. The first is rewritten to be a short cut to the latest.
fn record_stem(generation: u32) -> String {
    format!("{RECORD_STEM}{generation}")
}

impl Job {
    /// The job with this `key` and this many `ranks`.
    pub fn new(key: String, ranks: Option<u32>) -> Self {
        Self { key, ranks, generation: 0 }
    }

    fn is(&self, other: &Self) -> bool {
        (&self.key, self.ranks) == (&other.key, other.ranks)
    }

    /// Gives `run`, which is a rank of this job, its place in the profile at `path`.
    pub fn admit(&self, run: &Run, path: &Path, overwrite: bool) -> Result<Store, Error> {
        let root = Store::at(path);
        match fs::create_dir_all(path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && overwrite => {
                return Err(Error::NotReplaceable(path.to_owned()));
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(Error::Exists(path.to_owned()));
            }
            made => made.map_err(Error::io("create", path))?,
        }
        for _ in 0..MAX_ATTEMPTS {
            let Some(holder) = holder(&root)? else {
                self.found(&root, overwrite)?;
                continue;
            };
            let store = root.of_generation(holder.generation);
            if self.is(&holder) && store.write_new(&run.stem(), RUN, run)? {
                // The slot may only have been free because its generation is being removed.
                if record(&root, holder.generation.saturating_add(1))?.is_none() {
                    return Ok(store);
                }
                let _ = fs::remove_file(store.file(&run.stem(), RUN));
                continue;
            }
            if !overwrite {
                return Err(Error::Exists(path.to_owned()));
            }
            // A script that runs twice in each rank may be ahead of rank 0.
            let stems = [Some(run.stem()), (!self.is(&holder)).then(|| rank_stem(0))];
            if stems.iter().flatten().any(|stem| store.is_being_written(stem)) {
                break;
            }
            let next = holder.generation.saturating_add(1);
            self.begin(&root, &record_stem(next), next)?;
        }
        Err(Error::InUse(path.to_owned()))
    }

    /// Tries to take a directory that belongs to no job.
    fn found(&self, root: &Store, overwrite: bool) -> Result<(), Error> {
        let names = root.file_names()?;
        let first = record_stem(FIRST_GENERATION);
        // A listing may miss a record that is made meanwhile, and still show the files that followed it.
        if record(root, FIRST_GENERATION)?.is_some() {
            return Ok(());
        }
        if names.iter().all(|name| Store::is_partial(name)) {
            return self.begin(root, &first, FIRST_GENERATION);
        }
        if !overwrite {
            return Err(Error::Exists(root.path().to_owned()));
        }
        root.check_replaceable(&names)?;
        self.begin(root, &first, Store::latest_generation(&names).saturating_add(1))
    }

    /// Begins `generation` with the record called `stem`, unless another rank has.
    fn begin(&self, root: &Store, stem: &str, generation: u32) -> Result<(), Error> {
        let record = Self { generation, ..self.clone() };
        if !root.write_new(stem, JOB, &record)? || generation == FIRST_GENERATION {
            return Ok(());
        }
        let first = record_stem(FIRST_GENERATION);
        root.write(&first, JOB, &record)?;
        let kept = [first, record_stem(generation), record_stem(generation.saturating_add(1))];
        let is_old = |name: &String| match name.strip_suffix(JOB).and_then(|rest| rest.strip_suffix('.')) {
            Some(stem) if stem.starts_with(RECORD_STEM) => !kept.iter().any(|kept| kept == stem),
            _ => !Store::is_partial(name) && Store::latest_generation(&[name]) < generation,
        };
        // What cannot be removed does no harm: readers take only the latest generation.
        let _ = root.remove(&root.file_names()?.into_iter().filter(is_old).collect::<Vec<_>>());
        Ok(())
    }
}

/// The job that the profile belongs to.
fn holder(root: &Store) -> Result<Option<Job>, Error> {
    let Some(mut job) = record(root, FIRST_GENERATION)? else { return Ok(None) };
    while let Some(next) =
        record(root, job.generation.saturating_add(1))?.filter(|next| next.generation > job.generation)
    {
        job = next;
    }
    Ok(Some(job))
}

fn record(root: &Store, generation: u32) -> Result<Option<Job>, Error> {
    match root.read(&record_stem(generation), JOB) {
        Ok(job) => Ok(Some(job)),
        Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(None),
        // It is then no job's, and can be overwritten.
        Err(Error::Damaged { .. }) => Ok(Some(Job { key: "\0".into(), ranks: None, generation })),
        Err(error) => Err(error),
    }
}
