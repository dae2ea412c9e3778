//! Finds the sites that hold the most, at the moment when a request is refused.

use core::cmp::Reverse;

use memline_layout::{MAX_HOLDERS, Record, SiteId};

use crate::os::pages::Pages;
use crate::tracker::record::Allocation;
use crate::tracker::thread_state::ThreadState;

/// Logs who held memory when `site` was refused `bytes`. `blocks` has each live block with its size, and `reserved_bytes` is
/// what their cache holds, or 0.
pub fn log(
    state: &mut ThreadState,
    site: SiteId,
    [bytes, reserved_bytes]: [u64; 2],
    blocks: impl Iterator<Item = (Allocation, u64)> + Clone,
) -> Option<()> {
    // A hash table of each site's id and live bytes, with linear probing, at most half full.
    let mut table = Pages::<u64>::new(4 * blocks.clone().count().next_power_of_two())?;
    let (pairs, mut live_bytes) = (table.as_chunks_mut::<2>().0, 0);
    for (allocation, bytes) in blocks {
        live_bytes += bytes;
        let Some(site) = allocation.site(state.process).map(|site| u64::from(site.0)) else { continue };
        let mut index = (site.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % pairs.len();
        while pairs[index][1] != 0 && pairs[index][0] != site {
            index = (index + 1) % pairs.len();
        }
        pairs[index] = [site, pairs[index][1] + bytes];
    }
    pairs.sort_unstable_by_key(|&[site, bytes]| (Reverse(bytes), site));
    let largest = &pairs[..pairs.len().min(MAX_HOLDERS)];
    // SAFETY: any words are bytes too.
    let owners = unsafe { core::slice::from_raw_parts(largest.as_ptr().cast(), size_of_val(largest)) };
    state.log.append(&Record::Refused { site, bytes, live_bytes, reserved_bytes, owners }).ok()
}
