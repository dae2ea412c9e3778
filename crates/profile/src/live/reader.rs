//! Follows one live file, so that little is left to do when its image ends.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use memline_layout::{ArenaEntry, DeviceEntry, EXITED, Header, RegionEntry, ThreadEntry};

use super::chunks::{Chunks, entries};
use super::folding::Folder;
use super::log::Replay;
use super::presence::Presence;
use super::rows::Sums;
use super::{Head, LiveName, Overwritten, regions, threads};
use crate::model::FoldedHoldings;
use crate::{Device, Holdings, Image, Kind, NodeId, Observed, Sample, Stacks};

/// Leaves room for the rest of a branch that starts at the highest id.
const MAX_ID: u64 = u32::MAX as u64 - 256;

/// How far an image has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// Its file has no header. It is being made, or could not be.
    NoHeader,
    /// It is still mapped by its process.
    Running,
    /// Its file will not change again.
    Ended,
}

/// The state of reading one live file. It keeps no descriptor: a run may have thousands of processes.
pub(crate) struct LiveReader {
    path: PathBuf,
    progress: Progress,
    head: Head,
    /// The header as it was first read. The program may write over it later.
    first_header: Header,
    presence: Presence,
    /// Whether every process of the run can be seen from here.
    oversees: bool,
    /// Whether a running image is being read for the snapshot that last changed its epoch.
    pub(crate) is_for_snapshot: bool,
    chunks: Chunks,
    replay: Replay,
    folder: Folder,
    /// The last moment that was folded, by when it was measured. A process that sleeps repeats it.
    last_folded: (u64, Option<Holdings>),
}

impl LiveReader {
    pub(crate) fn new(path: PathBuf, host: &str, name: LiveName, oversees: bool) -> Self {
        let mut replay = Replay::default();
        replay.image =
            Image { host: host.to_owned(), pid: name.pid, started_ns: name.started_ns, ..Image::default() };
        let (head, first_header, presence, chunks) = Default::default();
        Self {
            path,
            progress: Progress::NoHeader,
            head,
            first_header,
            presence,
            oversees,
            is_for_snapshot: false,
            chunks,
            replay,
            folder: Folder::default(),
            last_folded: Default::default(),
        }
    }

    /// The stacks read so far.
    pub(crate) fn stacks(&self) -> &Stacks {
        &self.replay.image.stacks
    }

    /// The first node of the stacks that may yet change. A thread may log a node after another has logged a later one.
    pub(crate) fn settled_nodes(&self) -> NodeId {
        if self.progress == Progress::Ended { self.stacks().next_node() } else { self.replay.settled_nodes() }
    }

    /// How much of the file was in use at the last [`LiveReader::advance`].
    pub(crate) fn used_bytes(&self) -> u64 {
        self.chunks.scanned_bytes()
    }

    /// Reads what has been logged since the last call. The caller may know that the image `has_ended`.
    pub(crate) fn advance(&mut self, has_ended: bool) -> io::Result<Progress> {
        let file = File::open(&self.path)?;
        if self.progress == Progress::NoHeader {
            if !self.read_header(&file) {
                return Ok(Progress::NoHeader);
            }
            self.first_header = self.head.header;
        }
        self.progress =
            match has_ended || self.presence.has_ended(&file, &self.first_header, self.oversees)? {
                true => Progress::Ended,
                false => Progress::Running,
            };
        let has_header = !self.replay.image.overwritten && self.read_header(&file);
        if has_header && self.head.header.detached == 1 {
            self.progress = Progress::Ended;
        }
        if !has_header || self.read_logs(&file).is_err() {
            self.replay.image.overwritten = true;
        }
        if self.progress == Progress::Running {
            self.replay
                .perf_map
                .watch(&mut self.replay.image, || self.presence.local_pid(&self.first_header));
        }
        Ok(self.progress)
    }

    fn read_header(&mut self, file: &File) -> bool {
        Head::read(file).map(|head| self.head = head).is_some()
    }

    fn read_logs(&mut self, file: &File) -> Result<(), Overwritten> {
        let has_ended = self.progress == Progress::Ended;
        self.chunks.scan(file, self.head.header.end_offset, has_ended)?;
        // A node or a site takes at least one byte of a log.
        let id_limit = self.chunks.scanned_bytes().min(MAX_ID) as u32;
        let is_all_read =
            self.chunks.read_logs(file, |writer, bytes| self.replay.apply(writer, bytes, id_limit))?;
        if has_ended && !is_all_read { Err(Overwritten) } else { Ok(()) }
    }

    /// The folded form of each of the holdings that were `measured`, with whether they are of live bytes. Their sites must
    /// have been logged by the last [`LiveReader::advance`].
    pub(crate) fn fold(&mut self, (measured, sampled_ns): (Vec<(Holdings, bool)>, u64)) -> FoldedHoldings {
        let fold = |(holdings, are_live_bytes): (Holdings, bool)| {
            let at_ns = holdings.unfolded_ns;
            if !are_live_bytes {
                return (at_ns, self.folder.fold(&holdings, false, sampled_ns, &self.replay));
            }
            if self.last_folded.0 != at_ns || self.last_folded.1.is_none() {
                self.last_folded = (at_ns, self.folder.fold(&holdings, true, sampled_ns, &self.replay));
            }
            self.last_folded.clone()
        };
        measured.into_iter().map(fold).collect()
    }

    /// Lends `work` the image as of the last [`LiveReader::advance`], with the figures that its rows hold now, and with
    /// what was `observed` of it from outside.
    pub(crate) fn with_snapshot(
        &mut self,
        observed: Observed,
        work: impl FnOnce(&mut Image),
    ) -> io::Result<()> {
        self.replay.perf_map.name(&mut self.replay.image, &self.path);
        let mut image = self.figures(observed)?;
        std::mem::swap(&mut image.stacks, &mut self.replay.image.stacks);
        work(&mut image);
        self.replay.image.stacks = image.stacks;
        Ok(())
    }

    /// The image once its file will not change again, with what was `observed` of it from outside.
    pub(crate) fn into_image(mut self, observed: Observed) -> io::Result<Image> {
        self.replay.perf_map.name(&mut self.replay.image, &self.path);
        self.figures(observed).map(|figures| Image { stacks: self.replay.image.stacks, ..figures })
    }

    /// The image without its stacks.
    fn figures(&mut self, mut observed: Observed) -> io::Result<Image> {
        let folded = self.fold(observed.unfolded());
        observed.take_folded(&folded);
        let (file, header, logged) = (File::open(&self.path)?, &self.head.header, &self.replay.image);
        let running = self.progress != Progress::Ended;
        let thread_entries = entries(&self.chunks.threads, &file, ThreadEntry::from_bytes);
        let region_entries = entries(&self.chunks.regions, &file, RegionEntry::from_bytes);
        let arena_entries = entries(&self.chunks.arenas, &file, ArenaEntry::from_bytes);
        let device_entries = entries(&self.chunks.devices, &file, DeviceEntry::from_bytes);
        let (regions, region_paths) =
            regions::assemble(region_entries.as_deref().unwrap_or_default(), header, &self.replay);
        let mut sums = Sums::new(&self.replay, &self.head, &region_paths);
        let rows = sums.add_all(&self.chunks.rows, &file);
        let all_known = !matches!(rows, Ok(false));
        let all_read = rows.is_ok()
            && device_entries.is_ok()
            && thread_entries.is_ok()
            && region_entries.is_ok()
            && arena_entries.is_ok();
        // A running process makes rows for sites that were logged after the log was read.
        let overwritten = logged.overwritten || !all_read || !(all_known || running);

        let last = Sample {
            at_ns: header.last_ns.max(logged.started_ns),
            gauges: self.head.gauges,
            resident: self.head.last_resident(),
        };
        observed.add(&last);
        observed.rss.is_final = last.resident.is_some();
        observed.ended_ns = (header.settled != 0 && !running).then_some(header.last_ns);
        observed.peak_reports.clone_from(&logged.observed.peak_reports);
        self.head.add_findings(&mut observed.rss);
        // A scan for a snapshot says nothing of a later moment. An exit logs an outcome of its own.
        let has_exited = header.settled != 0 && header.exit & EXITED != 0;
        let since_ns = if header.epoch == 0 || has_exited || (running && self.is_for_snapshot) {
            header.epoch
        } else {
            u64::MAX
        };
        let leak_scan = Some(self.replay.scans.latest(since_ns, |site| sums.totals(site)));
        let labels = std::mem::take(&mut sums.labels);
        let breakdown = Some(std::mem::take(&mut sums.tallies).finish());
        let (memory, failures) = sums.finish(&mut observed.timeline, running);
        let threads = threads::assemble(
            &thread_entries.unwrap_or_default(),
            std::mem::take(&mut observed.marks),
            header.settled != 0,
            &self.replay,
        );
        Ok(Image {
            host: logged.host.clone(),
            pid: logged.pid,
            parent_pid: header.parent_pid as u32,
            started_ns: logged.started_ns,
            forked: header.forked != 0,
            command: logged.command.clone(),
            executable: logged.executable.clone(),
            signalled: logged.signalled.clone(),
            census: logged.census,
            exit_code: (header.exit & EXITED != 0).then_some(u32::from(header.exit as u8)),
            running,
            blind_spots: header.blind_spots,
            overwritten,
            allocator_replaced: header.allocator_replaced != 0,
            hooked_allocators: header.hooked_allocators,
            patched_allocators: logged.patched_allocators.clone(),
            counts_libc_names: true,
            has_unknown_python: logged.has_unknown_python,
            launches: logged.launches.clone(),
            reaped: logged.reaped.clone(),
            borrower_pids: logged.borrower_pids.clone(),
            memory,
            failures,
            observed,
            threads,
            dropped_threads: header.dropped_threads,
            pid_namespace: self.head.foreign_namespace().unwrap_or(0),
            launcher_variables: logged.launcher_variables.clone(),
            regions,
            labels,
            arenas: regions::arenas(&arena_entries.unwrap_or_default(), &self.replay),
            last_trace: regions::last_trace(header),
            mistakes: logged.mistakes.clone(),
            refused_own_bytes: header.refused_own_bytes,
            leak_scan,
            sample_bytes: header.sample_bytes,
            gpu_peak_bytes: self.head.gauges[Kind::Gpu as usize].peak_bytes,
            devices: device_entries.unwrap_or_default().iter().map(Device::new).collect(),
            stacks: Stacks::default(),
            detached: header.detached != 0,
            before_attach_bytes: header.before_attach_bytes,
            first_later_site: None,
            breakdown,
        })
    }
}
