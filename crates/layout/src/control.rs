//! The control block: a file in the live directory that `memline run` writes and every recorder maps read-only.
//!
//! A mapping outlasts `chroot`, `setuid` and `fork` and needs no descriptor, so a request reaches every process.

use crate::Annotations;
use crate::leaks::ScanMode;

/// The control block's name in the live directory.
pub const CONTROL_FILE: &str = "control";

/// The last word of a complete control block. The last byte is the layout's version.
const CONTROL_MAGIC: u64 = u64::from_le_bytes(*b"memctrl\x01");

words! {
    /// What `memline run` asks of the recorder.
    Control {
        /// The most [`Detail`] that the recorder should keep. It only rises.
        give_way,
        /// What the run's cgroup could lately still be charged before a kill, or 0 if that is not known.
        room_bytes,
        /// 1 once `memline attach` is leaving, so that no new process records.
        leaving,
        /// [`Settings::stack_bytes`], or 0.
        stack_bytes,
        /// [`Settings::sample_bytes`], or 0.
        sample_bytes,
        /// The number of [`Settings::leak_scan`].
        leak_scan,
        /// [`Settings::seccomp_filters`].
        seccomp_filters,
        /// 1 for [`Settings::python_objects`].
        python_objects,
        /// The bits of [`Settings::annotations`].
        annotations,
        /// Marks a complete block. It comes last, so that a block which was cut short lacks it.
        magic,
    }
}

impl Control {
    /// Where [`Control::give_way`] lies in the file.
    pub const GIVE_WAY_OFFSET: u64 = core::mem::offset_of!(Self, give_way) as u64;

    /// Where [`Control::room_bytes`] lies in the file.
    pub const ROOM_OFFSET: u64 = core::mem::offset_of!(Self, room_bytes) as u64;

    /// Where [`Control::leaving`] lies in the file.
    pub const LEAVING_OFFSET: u64 = core::mem::offset_of!(Self, leaving) as u64;

    /// The contents of a new control block.
    pub fn encode(settings: Settings) -> [u8; Self::BYTES] {
        let Settings { stack_bytes, sample_bytes, leak_scan, seccomp_filters, python_objects, annotations } =
            settings;
        let words = [
            Detail::Full as u64,
            0,
            0,
            stack_bytes.unwrap_or(0),
            sample_bytes.unwrap_or(0),
            leak_scan as u64,
            seccomp_filters,
            python_objects.into(),
            annotations.0,
            CONTROL_MAGIC,
        ];
        let mut bytes = [0; Self::BYTES];
        bytes.as_chunks_mut().0.iter_mut().zip(words).for_each(|(place, word)| *place = word.to_ne_bytes());
        bytes
    }

    /// The block's settings, unless it is incomplete or is no control block.
    pub fn settings(&self) -> Option<Settings> {
        let given = |bytes| Some(bytes).filter(|&bytes| bytes != 0);
        (self.magic == CONTROL_MAGIC).then(|| Settings {
            stack_bytes: given(self.stack_bytes),
            sample_bytes: given(self.sample_bytes),
            leak_scan: ScanMode::from_number(self.leak_scan).unwrap_or_default(),
            seccomp_filters: self.seccomp_filters,
            python_objects: self.python_objects != 0,
            annotations: Annotations(self.annotations),
        })
    }
}

/// The options of `memline run` that concern the recorder. They never change during a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// The size for every thread's stack.
    pub stack_bytes: Option<u64>,
    /// The bytes of heap that one sample stands for.
    pub sample_bytes: Option<u64>,
    /// Whether to look for lost blocks at a normal exit.
    pub leak_scan: ScanMode,
    /// How many seccomp filters `memline run` itself is under, if those allow a leak scan. Any further one is the program's.
    pub seccomp_filters: u64,
    /// Whether each object of CPython's own allocator is a heap block.
    pub python_objects: bool,
    /// The annotations that become regions and labels.
    pub annotations: Annotations,
}

/// How much the recorder keeps. Each later level takes less memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Every block, with its stack.
    #[default]
    Full = 0,
    /// Every block, but no stack that is not known yet. See [`BlindSpot::FewerStacks`](crate::BlindSpot).
    NoNewStacks = 1,
    /// No new stack and no block of the heap. See [`BlindSpot::HeapAbandoned`](crate::BlindSpot).
    NoHeap = 2,
}

impl Detail {
    /// A bit that the recorder adds to a level which will not last.
    pub const PASSING: u64 = 1 << 32;

    /// The level that a value of [`Control::give_way`] asks for. An unknown value asks for nothing.
    pub fn from_word(word: u64) -> Self {
        [Self::NoNewStacks, Self::NoHeap]
            .into_iter()
            .find(|&level| level as u32 == word as u32)
            .unwrap_or_default()
    }
}

/// To give way for less than this is not worth the figures that it costs.
pub const MIN_GAIN_BYTES: u64 = 4 << 20;

/// Whether an index of `index_bytes` is what keeps `request_bytes` of new memory from fitting in a cgroup that lately had
/// [`room_bytes`](Control::room_bytes). The room may have shrunk by an eighth since it was read.
pub fn crowds_out(index_bytes: u64, request_bytes: u64, room_bytes: u64) -> bool {
    let least_room_bytes = room_bytes - index_bytes.min(room_bytes / 8);
    room_bytes != 0
        && index_bytes.min(request_bytes) >= MIN_GAIN_BYTES
        && (least_room_bytes..=room_bytes.saturating_add(index_bytes)).contains(&request_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_crowds_out_only_a_request_that_would_fit_without_it() {
        let crowded = |index: u64, room: u64| {
            let mut requests = (0..999).filter(|request| crowds_out(index << 20, request << 20, room << 20));
            requests.next().zip(requests.next_back())
        };
        assert_eq!([crowded(50, 80), crowded(5, 80)], [Some((70, 130)), Some((75, 85))]);
        assert_eq!([crowded(3, 80), crowded(50, 0)], [None; 2]);
    }

    #[test]
    fn settings_are_read_back_from_a_whole_block_only() {
        let settings = Settings {
            stack_bytes: Some(1 << 20),
            sample_bytes: None,
            leak_scan: ScanMode::Always,
            seccomp_filters: 2,
            python_objects: true,
            annotations: Annotations(5),
        };
        let mut bytes = Control::encode(settings);
        let control = Control::from_bytes(&bytes);
        assert_eq!((control.settings(), Detail::from_word(control.give_way)), (Some(settings), Detail::Full));
        bytes[core::mem::offset_of!(Control, magic) + 7..].fill(0);
        assert_eq!(Control::from_bytes(&bytes).settings(), None);
    }
}
