//! Takes up the runs that have not finished their part of a profile: those still going, and those killed.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use memline_symbols::Locator;

use crate::live::Users;
use crate::store::{self, IMAGE, LIVE, NAMES, RUN};
use crate::{Cgroup, Contents, Error, Gap, Image, Machine, Recording, Run, Status, Store, Symbolizer};

/// Takes in every live directory that can be reached, and returns the names of those runs. Each is first given to `prepare`.
pub(crate) fn resume_all(
    store: &Store,
    status: Status,
    prepare: &mut dyn FnMut(&mut Recording) -> Result<(), Error>,
    take: &mut dyn FnMut(&Image),
    contents: &mut Contents,
) -> Result<BTreeSet<String>, Error> {
    let mut stems = store.stems(LIVE)?;
    stems.retain(|stem| store.live_directory(stem).is_some());
    let mut resumed = BTreeSet::new();
    if stems.is_empty() {
        return Ok(resumed);
    }
    let here = Run::here(Vec::new());
    // The ranks of a machine run the same code, so they share a symbolizer.
    let (mut symbolizer, hosts) = symbolizer_for(store, &stems, status)?;
    let mut named = BTreeSet::new();
    name_stored_images(store, &hosts, &mut symbolizer, &mut named)?;
    let users = LazyCell::new(Users::find);
    for stem in stems {
        let Some(live) = store.live_directory(&stem) else { continue };
        // Another machine's locks may not be seen from here, so its processes would all look dead.
        let is_in_sight = live.is_local() || last_run(store, &stem)?.boot_id == here.boot_id;
        // The lock comes first, so that the run is read as its last owner left it.
        let is_owner = is_in_sight && !store.is_copy(&live) && live.try_own();
        let (run, path) = (last_run(store, &stem)?, live.path().to_owned());
        if !is_in_sight || !path.exists() {
            continue;
        }
        // This comes before the files are listed: whoever makes one later descends from a process that is found now.
        let has_survivors = is_owner && users.of(&live);
        let mut recording = Recording::resume(store.clone(), live, is_owner, run, symbolizer);
        if is_owner && recording.run.boot_id == here.boot_id {
            recording.observations().of_machine(count_last_kills);
        }
        prepare(&mut recording)?;
        // The kernel kills all that is in a pid namespace when its first process ends.
        let has_died_whole = is_owner && recording.run.pid == 1 && recording.run.attachment.is_none();
        recording.poll(has_died_whole, take);
        let (run, error);
        (run, symbolizer, error) = recording.wind_up(has_survivors, take);
        // Its owner has finished it meanwhile, and knows more.
        if !is_owner && !path.exists() {
            continue;
        }
        if let Some(error @ Error::Io { action: "read", .. }) = error {
            contents.gaps.push(Gap::Unreadable(error.to_string()));
        }
        contents.gaps.extend(has_survivors.then_some(Gap::Survivors));
        contents.runs.push(run);
        resumed.insert(stem);
    }
    // A run that is still going may have stored an image, and removed its live file, since the first look.
    name_stored_images(store, &hosts, &mut symbolizer, &mut named)?;
    contents.names = symbolizer.names();
    Ok(resumed)
}

/// The latest record of the run called `stem`.
fn last_run(store: &Store, stem: &str) -> Result<Run, Error> {
    let beside_live_files = store.live_directory(stem).map(|live| Store::at(live.path()));
    match beside_live_files.iter().chain([store]).find(|place| place.file(stem, RUN).exists()) {
        Some(place) => place.read(stem, RUN),
        // The run was killed, or could write nothing at all.
        None => {
            let (host, pid) = stem.rsplit_once('-').unwrap_or_default();
            Ok(Run { host: host.to_owned(), pid: pid.parse().unwrap_or(0), ..Run::default() })
        }
    }
}

/// A symbolizer with the names that the runs called `stems` have stored, and the stems of their hosts.
fn symbolizer_for<'a>(
    store: &Store,
    stems: &[String],
    status: Status<'a>,
) -> Result<(Symbolizer<'a>, BTreeSet<String>), Error> {
    let runs = stems.iter().map(|stem| last_run(store, stem)).collect::<Result<Vec<_>, _>>()?;
    let wants_names = runs.iter().any(|run| !run.no_symbols);
    let mut symbolizer = Symbolizer::new(wants_names.then(|| Locator::new(Vec::new(), None)), status);
    for stem in stems.iter().filter(|stem| store.file(stem, NAMES).exists()) {
        symbolizer.absorb(store.read(stem, NAMES)?);
    }
    Ok((symbolizer, runs.iter().map(|run| store::stem(&run.host, 0)).collect()))
}

/// Names the stored images of `hosts` that are not `named` yet. A run stores its names only now and then.
fn name_stored_images(
    store: &Store,
    hosts: &BTreeSet<String>,
    symbolizer: &mut Symbolizer,
    named: &mut BTreeSet<String>,
) -> Result<(), Error> {
    let is_theirs = |image: &&String| {
        image.rsplitn(3, '-').nth(2).is_some_and(|host| hosts.contains(&store::stem(host, 0)))
    };
    for stem in store.stems(IMAGE)?.iter().filter(is_theirs).filter(|&stem| named.insert(stem.clone())) {
        symbolizer.name_all(&store.read_image(stem)?);
    }
    Ok(())
}

/// Works out what became of an unfinished `run` whose live files are not to be found from `here`.
pub(crate) fn find_out_fate(run: &mut Run, here: &Run) {
    let shares_kernel = !run.boot_id.is_empty() && run.boot_id == here.boot_id;
    let is_overdue =
        run.due_seconds != 0 && UNIX_EPOCH.elapsed().is_ok_and(|now| now.as_secs() > run.due_seconds);
    run.died = is_overdue || (shares_kernel && run.pid_namespace == here.pid_namespace && !is_alive(run.pid));
    if run.died && shares_kernel {
        count_last_kills(&mut run.machine);
    }
}

fn is_alive(pid: u32) -> bool {
    // A process that nobody has waited for has no command line.
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|command| !command.is_empty())
}

/// Asks the cgroup, if it is still there, about the kills that a run did not live to see. One that was not
/// near its limit when the run died may have had any number since.
fn count_last_kills(machine: &mut Machine) {
    let events = Path::new(OsStr::from_bytes(&machine.cgroup_events_path));
    let id = events.parent().and_then(|folder| fs::metadata(folder).ok()).map(|status| status.ino());
    if let Some(cgroup) = &mut machine.cgroup
        && cgroup.pressing_bytes.is_some()
        && id == Some(cgroup.id)
    {
        let kills = fs::read_to_string(events).ok().and_then(|text| Cgroup::oom_kills_in(&text));
        cgroup.oom_kills =
            cgroup.oom_kills.max(kills.map(|kills| kills.saturating_sub(cgroup.earlier_oom_kills)));
    }
}
