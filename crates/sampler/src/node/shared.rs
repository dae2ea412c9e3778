//! Finds the pages that several of a machine's mappings show, so that they count once.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Member;

/// A mapping whose pages others can have too.
struct Window<'a> {
    addresses: Range<u64>,
    permissions: &'a str,
    /// The device, the inode and the name. System V segments have their id for an inode, so it is not unique.
    object: &'a str,
    offset: u64,
}

/// Reads a line such as `7f00-7f80 rw-s 00001000 00:19 1234    /dev/shm/segment`.
fn window(line: &str) -> Option<Window<'_>> {
    let mut fields = line.splitn(4, ' ');
    let number = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), permissions) = (fields.next()?.split_once('-')?, fields.next()?);
    let (offset, object) = (number(fields.next()?)?, fields.next()?);
    (!object.starts_with("00:00 ")).then_some(Window {
        addresses: number(start)?..number(end)?,
        permissions,
        object,
        offset,
    })
}

/// The parts of each object that are mapped.
#[derive(Clone, Default)]
pub(super) struct Parts(FxHashMap<Vec<String>, Vec<Range<u64>>>);

impl Parts {
    /// Adds what the `maps` of a process show at `spans`, which do not overlap, and that it cannot make its own.
    pub(super) fn add(&mut self, maps: &str, mut spans: Vec<Range<u64>>) {
        spans.sort_unstable_by_key(|span| span.start);
        // A private mapping of a file has the file's pages for as long as it cannot be written.
        let is_shared =
            |window: &Window| window.permissions.ends_with('s') || window.permissions.starts_with("r-");
        for Window { addresses, object, offset, .. } in maps.lines().filter_map(window).filter(is_shared) {
            let first = spans.partition_point(|span| span.end <= addresses.start);
            let within = |address: u64| {
                offset.saturating_add(address.clamp(addresses.start, addresses.end) - addresses.start)
            };
            let inside = spans[first..].iter().take_while(|span| span.start < addresses.end);
            self.of(object).extend(inside.map(|span| within(span.start)..within(span.end)));
        }
    }

    /// Adds all that the `maps` of a process show and that can be accessed, but for its live file.
    pub(super) fn add_all(&mut self, maps: &str) {
        let counts = |window: &Window| {
            !window.permissions.starts_with("---") && !window.object.contains("/memline-live-")
        };
        for Window { addresses, object, offset, .. } in maps.lines().filter_map(window).filter(counts) {
            self.of(object)
                .push(offset..offset.saturating_add(addresses.end.saturating_sub(addresses.start)));
        }
    }

    /// Adds the parts in `other`.
    pub(super) fn absorb(&mut self, other: &Self) {
        for (key, parts) in &other.0 {
            self.0.entry(key.clone()).or_default().extend_from_slice(parts);
        }
    }

    fn of(&mut self, object: &str) -> &mut Vec<Range<u64>> {
        // A file that has been deleted meanwhile is marked after its name, and the name is padded by the kernel.
        self.0.entry(object.split_whitespace().take(3).map(str::to_owned).collect()).or_default()
    }

    fn bytes(&self) -> u64 {
        super::sum(self.0.values().flatten().map(|part| part.end - part.start))
    }

    /// Joins the parts that overlap, and returns their size.
    pub(super) fn distinct_bytes(&mut self) -> u64 {
        for parts in self.0.values_mut() {
            parts.sort_unstable_by_key(|part| part.start);
            parts.dedup_by(|later, earlier| {
                let overlaps = later.start <= earlier.end;
                earlier.end = if overlaps { earlier.end.max(later.end) } else { earlier.end };
                overlaps
            });
        }
        self.bytes()
    }

    fn repeated_bytes(mut self) -> u64 {
        self.bytes().saturating_sub(self.distinct_bytes())
    }
}

/// How much too high the plain sum of the programs' own mappings is.
pub(super) fn repeated_bytes(members: &mut [Member]) -> u64 {
    let mut parts = Parts::default();
    for member in members {
        let spans = Vec::from_iter(member.view.spans(&member.head).into_iter().map(|(span, _)| span));
        if let Some(maps) = (!spans.is_empty()).then(|| member.process()?.read("maps")).flatten() {
            parts.add(&String::from_utf8_lossy(&maps), spans);
        }
    }
    parts.repeated_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_overlap_of_the_programs_own_shared_mappings_is_repeated() {
        let mut parts = Parts::default();
        let others = "8000-9000 rw-p 00000000 00:00 0 \n9000-a000 rw-p 00000000 fe:00 9 /data\n\
                      b000-c000 r--p 00000000 00:00 0 \nd000-e000 r-xp 00000000 fe:00 8 /libc.so.6";
        parts.add(
            &format!("1000-5000 rw-s 00000000 00:19 7   /dev/shm/a\n{others}"),
            vec![0x8000..0xc000, 0x1000..0x5000],
        );
        parts.add(
            &format!("2000-6000 rw-s 00003000 00:19 7 /dev/shm/a\n{others}"),
            vec![0x2000..0x6000, 0x8000..0xc000],
        );
        assert_eq!(parts.repeated_bytes(), 0x1000);
    }
}
