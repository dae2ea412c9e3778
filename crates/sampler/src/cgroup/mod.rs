//! Watches the memory cgroup that `memline run`, and so its program, is in, and has memline give way near its limit.

mod checkpoint_trigger;
mod files;
mod give_way;
mod share;
mod usage;

use std::os::unix::ffi::OsStringExt;
use std::time::{Duration, Instant};

use memline_layout::control::Detail;
use memline_profile::{LiveDirectory, Neighbours, Observations};

use self::files::Hierarchy;
use self::share::{Share, ShareMeter};
use self::usage::Usage;
use crate::clock::now_ns;
use crate::pace::Chore;

/// The next reading comes before growth at this speed, or at twice the speed that was seen, could use the room up.
const ASSUMED_BYTES_PER_SECOND: u64 = 4 << 30;
/// The shortest pause while the room shrinks and memline can still give way, and otherwise.
const MIN_GROWING_PAUSE: Duration = Duration::from_millis(2);
const MIN_STEADY_PAUSE: Duration = Duration::from_millis(20);
/// Far from any limit, the pause is this part of the run's age, up to the longest.
const AGE_DIVISOR: u32 = 8;
const MAX_PAUSE: Duration = Duration::from_millis(200);
/// Slower growth than this is no reason to hurry.
const NOTABLE_BYTES_PER_SECOND: u64 = 16 << 20;
/// The recorders hear of a change of the room by this many bytes and this part of it.
const ROOM_STEP_BYTES: u64 = 1 << 20;
const ROOM_STEP_DIVISOR: u64 = 100;
/// Live files that have grown this lately are taken to be growing still.
const RECENT_GROWTH_NS: u64 = 500_000_000;

/// What a reading of the cgroup asks of `memline run`.
#[derive(Clone, Copy, Debug, Default)]
pub struct CgroupAdvice {
    /// The time until the next reading.
    pub pause: Duration,
    /// Whether a kill is near or has happened, so that a checkpoint is due.
    pub wants_checkpoint: bool,
    /// Whether there is too little room for the memory that a checkpoint takes.
    pub forbids_checkpoint: bool,
    /// Whether it is time to drop caches.
    pub wants_shedding: bool,
}

/// A cgroup since the start of a run.
pub struct CgroupWatch {
    usage: Usage,
    live: LiveDirectory,
    observations: Observations,
    began: Instant,
    meter: ShareMeter,
    measuring: Chore,
    /// memline's share when it was last measured, and the number of runs on the machine then.
    share: (Share, u64),
    /// When the live files were last seen to have grown.
    files_grew_ns: u64,
    /// What the recorders have been asked to keep.
    detail: Detail,
    /// The room that the recorders were last told of.
    told_room_bytes: u64,
}

impl CgroupWatch {
    /// A watch of the cgroup of the `attached` process or else of this one, if it has one, for the run whose files are in `live`. Make it before the
    /// program starts, so that it knows what the cgroup held until then.
    pub fn new(live: LiveDirectory, observations: Observations, attached: Option<u32>) -> Option<Self> {
        let usage = Usage::new(Hierarchy::find(attached)?)?;
        let events_path = usage.hierarchy.events_path().into_os_string().into_vec();
        observations.of_machine(|machine| machine.cgroup_events_path = events_path);
        let (meter, share, files_grew_ns, detail, told_room_bytes) = Default::default();
        let (began, measuring) = (Instant::now(), Chore::new(Duration::from_millis(5), 20));
        Some(Self {
            usage,
            live,
            observations,
            began,
            meter,
            measuring,
            share,
            files_grew_ns,
            detail,
            told_room_bytes,
        })
    }

    /// Reads the cgroup, and asks the recorders to give way if that is due. `neighbours` may share the cgroup.
    pub fn tick(&mut self, neighbours: &Neighbours) -> CgroupAdvice {
        let (pressure, wants_checkpoint) = self.usage.read(false);
        let pause = (self.began.elapsed() / AGE_DIVISOR).clamp(MIN_STEADY_PAUSE / 2, MAX_PAUSE);
        let mut advice = CgroupAdvice { pause, wants_checkpoint, ..CgroupAdvice::default() };
        if let Some(pressure) = pressure {
            let is_growing = pressure.bytes_per_second >= NOTABLE_BYTES_PER_SECOND;
            if pressure.is_high() || self.usage.figures.pressing_bytes.is_some() {
                self.measure(is_growing, neighbours);
                let (share, runs) = self.share;
                self.request(pressure.detail(share, runs, now_ns() < self.files_grew_ns + RECENT_GROWTH_NS));
                advice.forbids_checkpoint = pressure.forbids_checkpoint(share);
                advice.wants_shedding = pressure.calls_for_shedding(share, runs);
            }
            // The kernel charges the cgroup for each reading. One that comes just after a kill can draw a second, which
            // then strikes `memline run`. So readings are only hurried while a step may yet be taken.
            let (share, runs) = self.share;
            let is_urgent =
                is_growing && self.detail < Detail::NoHeap && give_way::has_much_to_give(share, runs);
            let speed = ASSUMED_BYTES_PER_SECOND.max(2 * pressure.bytes_per_second);
            let time_left = Duration::from_secs_f64(pressure.room_bytes as f64 / speed as f64);
            advice.pause =
                pause.min(time_left).max(if is_urgent { MIN_GROWING_PAUSE } else { MIN_STEADY_PAUSE });
        }
        self.tell_room(pressure.map_or(0, |pressure| pressure.room_bytes.max(1)));
        self.publish();
        advice
    }

    /// Takes the last look at the cgroup, once the program has ended.
    pub fn finish(mut self) {
        self.usage.read(true);
        self.publish();
    }

    fn publish(&self) {
        self.observations.of_machine(|machine| machine.cgroup = Some(self.usage.figures));
    }

    fn measure(&mut self, is_urgent: bool, neighbours: &Neighbours) {
        let now_ns = now_ns();
        self.measuring.want(is_urgent, now_ns);
        let measure = || (self.meter.measure(&self.live), neighbours.count() as u64);
        let Some((share, runs)) = self.measuring.when_due(now_ns, measure) else { return };
        let (earlier, _) = std::mem::replace(&mut self.share, (share, runs));
        if earlier.file_bytes != 0 && share.file_bytes > earlier.file_bytes {
            self.files_grew_ns = now_ns;
        }
        // The kernel counts a kill before it sends the signal. So if none is counted now, nothing had been freed.
        if self.usage.kills() == Some(0) {
            let file_bytes = if self.live.is_in_memory() { share.file_bytes } else { 0 };
            let bytes = (share.recorder_bytes + share.launcher_bytes).saturating_add(file_bytes);
            self.usage.figures.memline_bytes = Some(bytes);
            self.usage.figures.releasable_bytes = share.releasable_bytes;
        }
    }

    fn tell_room(&mut self, bytes: u64) {
        if bytes.abs_diff(self.told_room_bytes) > ROOM_STEP_BYTES.max(bytes / ROOM_STEP_DIVISOR)
            && self.live.tell_room(bytes).is_ok()
        {
            self.told_room_bytes = bytes;
        }
    }

    fn request(&mut self, detail: Detail) {
        if detail > self.detail && self.live.ask_to_give_way(detail).is_ok() {
            self.detail = detail;
        }
    }
}
