//! Reads a profile, taking in whatever its runs have left in their live directories.

use std::collections::BTreeSet;
use std::fs;
use std::sync::mpsc;

use memline_symbols::Locator;

use crate::store::{self, NAMES, RUN};
use crate::{Contents, Error, Gap, Image, Names, Recording, Run, Status, Store, Symbolizer, recovery};

/// How many files are read at once. Each reader holds an image, and a network file system is slow to open one.
const READERS: usize = 3;

/// Reads `store`, giving its images to `take` one at a time.
///
/// Where a run was killed, or left processes behind, this finishes the profile as far as it can.
pub fn read(store: &Store, status: Status, take: &mut dyn FnMut(&Image)) -> Result<Contents, Error> {
    read_with(store, status, &mut |_| Ok(()), take)
}

/// As [`read`]. Each run that still has live files is given to `prepare` before those are read.
pub(crate) fn read_with(
    store: &Store,
    status: Status,
    prepare: &mut dyn FnMut(&mut Recording) -> Result<(), Error>,
    take: &mut dyn FnMut(&Image),
) -> Result<Contents, Error> {
    let mut contents = Contents::default();
    let mut all_names = Symbolizer::new(None, status);
    let mut taken = BTreeSet::new();
    let mut take_once = |image: &Image| {
        if taken.insert(store::image_stem(image)) {
            take(image);
        }
    };

    // Live files come first: a run removes one only after storing it, so nothing falls in between.
    let mut taken_runs = recovery::resume_all(store, status, prepare, &mut take_once, &mut contents)?;
    all_names.absorb(std::mem::take(&mut contents.names));

    let mut stems = store.stems(RUN)?;
    stems.retain(|stem| !taken_runs.contains(stem));
    let here = Run::here(Vec::new());
    read_each(&stems, &|stem| store.read::<Run>(stem, RUN), |index, mut run| {
        if is_spare_copy(&stems[index], run.stem(), &stems, &mut taken_runs) {
            return Ok(());
        }
        if !run.finished {
            recovery::find_out_fate(&mut run, &here);
            contents.gaps.push(Gap::LiveFilesGone(run.host.clone()));
        }
        contents.runs.push(run);
        Ok(())
    })?;
    contents.runs.sort_by_key(|run| run.rank.map(|rank| rank.number));

    let stored = store.stems(store::IMAGE)?;
    let stems: Vec<_> = stored.iter().filter(|stem| !taken.contains(*stem)).cloned().collect();
    read_each(&stems, &|stem| store.read_image(stem), |index, image| {
        status(&format!("reading process {} of {}", index + 1, stems.len()));
        if !is_spare_copy(&stems[index], store::image_stem(&image), &stored, &mut taken) {
            take(&image);
        }
        Ok(())
    })?;
    status("reading the names");
    let stems = store.stems(NAMES)?;
    read_each(&stems, &|stem| store.read(stem, NAMES), |index, names| {
        let damaged = |reason| Error::Damaged { path: store.file(&stems[index], NAMES), reason };
        all_names.absorb_packed(names).map_err(|error| damaged(error.to_string()))
    })?;

    let listed = contents.runs.iter().flat_map(|run| &run.image_files);
    let missing = listed.filter(|stem| stored.binary_search(stem).is_err());
    contents.gaps.extend(missing.map(|stem| Gap::MissingFile(format!("{stem}.{}", store::IMAGE))));
    if contents.runs.iter().all(|run| run.launch.is_none()) {
        contents.gaps.push(Gap::NoRun);
    }
    contents.names = all_names.names();
    Ok(contents)
}

/// Whether the file called `stem`, which should be called `proper`, repeats one that is `stored` or has been `taken`.
/// Tools that synchronise folders leave such copies. Otherwise it is taken now.
fn is_spare_copy(stem: &str, proper: String, stored: &[String], taken: &mut BTreeSet<String>) -> bool {
    (stem != proper && stored.binary_search(&proper).is_ok()) || !taken.insert(proper)
}

/// Gives `take` what `read` makes of each of `stems`, in order, while the next few are being read.
fn read_each<T: Send>(
    stems: &[String],
    read: &(dyn Fn(&str) -> Result<T, Error> + Sync),
    mut take: impl FnMut(usize, T) -> Result<(), Error>,
) -> Result<(), Error> {
    std::thread::scope(|scope| {
        let start_reader = |first| {
            let (send, results) = mpsc::sync_channel(0);
            let share = stems.iter().skip(first).step_by(READERS);
            let work = move || share.map(|stem| read(stem)).try_for_each(|result| send.send(result).ok());
            if stems.len() > READERS {
                let _ = std::thread::Builder::new().spawn_scoped(scope, work);
            }
            results
        };
        let readers: [_; READERS] = std::array::from_fn(start_reader);
        stems.iter().enumerate().try_for_each(|(index, stem)| {
            // A reader that was not started leaves its share to this thread.
            take(index, readers[index % READERS].recv().unwrap_or_else(|_| read(stem))?)
        })
    })
}

/// Looks every address of `store` up again through `locator`, keeping old names that were better.
pub fn symbolize(store: &Store, locator: Locator, status: Status) -> Result<Names, Error> {
    let mut fresh = Symbolizer::new(Some(locator), status);
    let Contents { runs, names, .. } = read(store, status, &mut |image| fresh.name_all(image))?;
    let mut best = Symbolizer::new(None, status);
    best.absorb(names);
    best.absorb(fresh.names());
    let names = best.names();

    let stem = runs.first().map_or_else(|| store::stem("unknown", 0), Run::stem);
    store.write(&stem, NAMES, &names)?;
    for other in store.stems(NAMES)?.iter().filter(|other| **other != stem) {
        let path = store.file(other, NAMES);
        fs::remove_file(&path).map_err(Error::io("remove", &path))?;
    }
    Ok(names)
}
