//! Chooses the block of each site whose chain is shown.
//!
//! The block nearest to any root can mislead: a stray pointer to one entry of a cache would take the blame for all of them.
//! So the root is that of the site's median block, by bytes and in order of distance. The chain ends at that root's nearest.

use memline_layout::Row;
use memline_layout::leaks::ScanOutcome;

use super::Findings;
use super::scratch::Scratch;
use crate::tracker::process::Process;

/// A site's state is a weight until its root is chosen, then this bit with that root's number, and 0 in the end.
const HAS_ROOT: u64 = 1 << 63;

/// Gives `visit` the place in the queue of one block of each reachable site, and the length of that block's chain.
pub fn for_each_end(
    scratch: &Scratch,
    process: &Process,
    findings: &Findings,
    mut visit: impl FnMut(usize, u32),
) -> Result<(), ScanOutcome> {
    // No site has a higher number than its first row. The last state is that of blocks with no site.
    let last = process.file.used_bytes() as usize / Row::BYTES;
    let (states, graph) = (scratch.array::<u64>(last + 1)?, &findings.graph);
    let site = |number: usize| last.min(findings.site_of(process, number).0 as usize);
    let weight = |number: usize| graph.blocks.all[number].size().max(1);

    let mut open_sites = 0;
    for number in (0..graph.blocks.all.len()).filter(|&number| graph.is_reached(number)) {
        open_sites += usize::from(states[site(number)] == 0);
        states[site(number)] += weight(number);
    }
    let mut rootless_sites = open_sites;
    for (place, number, _) in graph.reached() {
        let state = &mut states[site(number)];
        if *state & HAS_ROOT == 0 {
            *state = state.saturating_sub(2 * weight(number));
            if *state == 0 {
                (*state, rootless_sites) = (HAS_ROOT | graph.root_of(place) as u64, rootless_sites - 1);
            }
        }
        if rootless_sites == 0 {
            break;
        }
    }
    for (place, number, length) in graph.reached() {
        let state = &mut states[site(number)];
        if *state != 0 && *state == HAS_ROOT | graph.root_of(place) as u64 {
            (*state, open_sites) = (0, open_sites - 1);
            visit(place, length);
        }
        if open_sites == 0 {
            break;
        }
    }
    Ok(())
}
