//! Freezes a running profile as a profile of its own, and tells which blocks of a later one came after it.
//!
//! A snapshot changes the epoch in each live file. Every later block then gets a site that did not exist before, so the number
//! of sites at that moment divides the earlier blocks from the later ones.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use crate::reading::read_with;
use crate::store::{self, IMAGE, NAMES, RUN};
use crate::{
    Error, Gap, Image, ImageKey, LiveDirectory, LiveView, Observations, Recording, Run, SiteId, Status,
    Store, read,
};

/// Copies the profile `source` to the empty `target` as it is at `now_ns`, and returns how many running images were frozen.
/// Each run on this machine is first given to `measure`, which may add to what is known of it.
pub fn freeze(
    source: &Store,
    target: &Store,
    (now_ns, status): (u64, Status),
    measure: &mut dyn FnMut(&LiveDirectory, Observations),
) -> Result<usize, Error> {
    let (first_later_sites, mut frozen_runs) = (RefCell::new(BTreeMap::new()), BTreeSet::new());
    let mut prepare = |recording: &mut Recording| {
        let (live, mut sites) = (recording.live_directory(), first_later_sites.borrow_mut());
        for name in live.names()? {
            // A site that is made between these two steps has only blocks from after the first.
            let Some(head) = LiveView::new(live.file(name)).head() else { continue };
            live.begin_epoch(name, now_ns)
                .or_else(|error| if live.file(name).exists() { Err(error) } else { Ok(()) })?;
            sites.insert((name.pid, name.started_ns), head.header.next_site as u32);
        }
        measure(live, recording.observations());
        frozen_runs.insert(recording.run.stem());
        recording.is_for_snapshot = true;
        Ok(())
    };
    let (mut stems, mut frozen_count, mut written) = (Vec::new(), 0, Ok(()));
    let here = Run::here(Vec::new()).host;
    let mut take = |image: &Image| {
        let first_later_site = first_later_sites.borrow().get(&(image.pid, image.started_ns)).copied();
        let is_new = image.host == here && image.started_ns >= now_ns;
        let frozen = first_later_site
            .or(is_new.then_some(0))
            .filter(|_| image.running)
            .map(|site| frozen(image, site, now_ns));
        frozen_count += usize::from(frozen.is_some());
        stems.push(store::image_stem(image));
        if written.is_ok() {
            written = target.write(&store::image_stem(image), IMAGE, frozen.as_ref().unwrap_or(image));
        }
    };
    let mut contents = read_with(source, status, &mut prepare, &mut take)?;
    written?;
    if let Some(Gap::Unreadable(reason)) = contents.gaps.iter().find(|gap| matches!(gap, Gap::Unreadable(_)))
    {
        return Err(Error::Unreadable(reason.clone()));
    }
    if frozen_count == 0 {
        return Err(Error::NotRunning(source.path().to_owned()));
    }
    let listed: BTreeSet<_> = contents.runs.iter().flat_map(|run| run.image_files.clone()).collect();
    stems.retain(|stem| !listed.contains(stem));
    target.ignore_in_git();
    for (index, run) in contents.runs.iter_mut().enumerate() {
        if frozen_runs.contains(&run.stem()) {
            (run.finished, run.snapshot_ns) = (true, Some(now_ns));
        }
        // What a run on another machine does later says nothing of this copy.
        run.due_seconds = 0;
        if index == 0 {
            run.image_files.append(&mut stems);
            target.write(&run.stem(), NAMES, &contents.names)?;
        }
        target.write(&run.stem(), RUN, run)?;
    }
    Ok(frozen_count)
}

fn frozen(image: &Image, first_later_site: u32, now_ns: u64) -> Image {
    let mut image = Image { first_later_site: Some(first_later_site), ..image.clone() };
    let timeline = &image.observed.timeline;
    // A reading from that moment has the kernel's high-water mark for all the time before.
    image.observed.rss.is_final = (timeline.steps.iter())
        .any(|step| step.highest_rss_bytes.is_some() && timeline.origin_ns + step.at_ns >= now_ns);
    image
}

/// What tells the blocks that came after a snapshot from the others.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    first_later_sites: BTreeMap<ImageKey, SiteId>,
    /// When it was taken on each machine that it froze.
    times_ns: BTreeMap<String, u64>,
    /// Each run that it froze, by [`Snapshot::identity`].
    runs: BTreeSet<(String, u32, u64)>,
}

impl Snapshot {
    /// Reads the snapshot in `store`.
    pub fn read(store: &Store, status: Status) -> Result<Self, Error> {
        let mut first_later_sites = BTreeMap::new();
        let mut take = |image: &Image| {
            first_later_sites.extend(image.first_later_site.map(|site| (image.key(), SiteId(site))))
        };
        let runs = read(store, status, &mut take)?.runs;
        let frozen = || runs.iter().filter_map(|run| Some((run, run.snapshot_ns?)));
        frozen().next().ok_or_else(|| Error::NoSnapshot(store.path().to_owned()))?;
        Ok(Self {
            first_later_sites,
            times_ns: frozen().map(|(run, at_ns)| (run.host.clone(), at_ns)).collect(),
            runs: frozen().map(|(run, _)| Self::identity(run)).collect(),
        })
    }

    fn identity(run: &Run) -> (String, u32, u64) {
        (run.host.clone(), run.pid, run.launch.as_ref().map_or(0, |launch| launch.at_ns))
    }

    /// Whether it froze `run`.
    pub fn is_of(&self, run: &Run) -> bool {
        self.runs.contains(&Self::identity(run))
    }

    /// Whether it was taken after the snapshot that `run` is from.
    pub fn is_later_than(&self, run: &Run) -> bool {
        run.snapshot_ns
            .is_some_and(|at_ns| self.times_ns.get(&run.host).is_some_and(|&own_ns| own_ns > at_ns))
    }

    /// The first site of `image` whose blocks came later, if any did and that can be told.
    pub fn first_later_site(&self, image: &Image) -> Option<SiteId> {
        let is_later = || self.times_ns.get(&image.host).is_some_and(|&at_ns| image.started_ns >= at_ns);
        self.first_later_sites.get(&image.key()).copied().or_else(|| is_later().then_some(SiteId(0)))
    }
}
