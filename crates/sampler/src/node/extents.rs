//! Notes which parts of files and shared memory a machine's processes have ever mapped.
//!
//! However many processes map a page, it is resident once. So the size of those parts bounds what they have together.

use std::collections::BTreeMap;

use memline_profile::{Kind, LiveName, Machine, Observations, Shareable};

use super::Member;
use super::shared::Parts;
use crate::watch::SIGNIFICANT_SHARE_BYTES;

/// A process is read again when its pages of files and shared memory have grown by this part.
const GROWTH_DIVISOR: u64 = 8;

/// Parts as [`Shareable`] counts them.
#[derive(Default)]
struct MappedParts {
    any: Parts,
    mapped: Parts,
}

impl MappedParts {
    fn sizes(&mut self) -> Shareable {
        Shareable { any_bytes: self.any.distinct_bytes(), mapped_bytes: self.mapped.distinct_bytes() }
    }
}

/// What has been seen of one process, and its levels then.
#[derive(Default)]
struct ProcessParts {
    seen: MappedParts,
    mapped_bytes: u64,
    backed_bytes: u64,
}

/// What has been seen of all processes, and of each that is running.
#[derive(Default)]
pub(super) struct Extents {
    all: MappedParts,
    running: BTreeMap<LiveName, ProcessParts>,
}

impl Extents {
    /// Reads the mappings of those `members` whose mappings may have changed.
    pub(super) fn sample(&mut self, members: &mut [Member], observations: &Observations) {
        let (mut earlier, mut changes) = (std::mem::take(&mut self.running), Vec::new());
        for member in members {
            let mut known = earlier.remove(&member.name).unwrap_or_default();
            if known.update(member) {
                changes
                    .push((Machine::image_key(member.name.started_ns, member.name.pid), known.seen.sizes()));
                self.all.any.absorb(&known.seen.any);
                self.all.mapped.absorb(&known.seen.mapped);
            }
            self.running.insert(member.name, known);
        }
        if !changes.is_empty() {
            let all = self.all.sizes();
            observations.of_machine(|machine| {
                machine.shareable = Some(all);
                machine.shareable_by_image.extend(changes);
            });
        }
    }
}

impl ProcessParts {
    /// Reads the mappings of `member` if they matter and may have changed, and says whether it did.
    fn update(&mut self, member: &mut Member) -> bool {
        let ((sizes, _), mapped_bytes) = (member.usage(), member.level_bytes(Kind::Mapped));
        let backed_bytes = sizes.rss_bytes.saturating_sub(sizes.anonymous_bytes);
        let has_changed = mapped_bytes != self.mapped_bytes
            || backed_bytes > self.backed_bytes + self.backed_bytes / GROWTH_DIVISOR;
        if !has_changed || mapped_bytes.max(backed_bytes) < SIGNIFICANT_SHARE_BYTES {
            return false;
        }
        let spans = member.view.spans(&member.head);
        let Some(maps) = member.process().and_then(|process| process.read("maps")) else { return false };
        let maps = String::from_utf8_lossy(&maps);
        self.seen.any.add_all(&maps);
        self.seen.mapped.add(&maps, spans.into_iter().map(|(span, _)| span).collect());
        (self.mapped_bytes, self.backed_bytes) = (mapped_bytes, backed_bytes);
        true
    }
}
