//! Writes what a scan has found to the live file, by site.

use memline_layout::leaks::{MAX_CHAIN_BLOCKS, RootKind};
use memline_layout::{Record, SiteId};

use super::roots::RootName;
use super::scratch::Scratch;
use super::thread::{self, ThreadRoots};
use super::{Findings, chains};
use crate::elf::Object;
use crate::tracker::keyed::Keyed;
use crate::tracker::process::Process;
use crate::tracker::{stacks, thread_state};

/// Logs the lost blocks, and returns whether there are any.
pub fn lost(process: &Process, findings: &Findings) -> bool {
    /// In the place of the site that a block hangs from: none.
    const DIRECT: u64 = u64::MAX;
    let write = |(site, held_by): (u64, u64), [blocks, bytes]: [u64; 2]| {
        let held_by = (held_by != DIRECT).then_some(SiteId(held_by as u32));
        thread_state::log(&Record::Lost { site: SiteId(site as u32), held_by, blocks, bytes });
        true
    };
    let (mut sums, mut has_any) = (Keyed::<[u64; 2]>::new(process.memory), false);
    for (number, direct) in findings.graph.lost() {
        let site = |number| u64::from(findings.site_of(process, number).0);
        let key = (site(number), if direct == number { DIRECT } else { site(direct) });
        let bytes = findings.requested_bytes(process, number);
        match sums.get(key) {
            Some(sum) => sum.set([sum.get()[0] + 1, sum.get()[1] + bytes]),
            None => _ = sums.insert(key, [1, bytes]).map_err(|_| write(key, [1, bytes])),
        }
        has_any = true;
    }
    sums.remove_where((0, 0)..=(u64::MAX, u64::MAX), write);
    has_any
}

/// Logs a shortest chain for each site that has a reachable block. Only for the recorder's own stack.
pub fn chains(scratch: &Scratch, process: &Process, findings: &Findings) {
    // Without memory for the chains, what is lost is still known.
    let _ = chains::for_each_end(scratch, process, findings, |place, length| {
        let (last, chain) = findings.graph.chain(place, length);
        let mut sites = [[0; 4]; MAX_CHAIN_BLOCKS];
        for (site, &number) in sites.iter_mut().zip(chain.through()) {
            *site = findings.site_of(process, number as usize).0.to_ne_bytes();
        }
        let (root, owner, address) = describe(process, findings.threads, RootName(chain.root));
        thread_state::log(&Record::Chain {
            site: findings.site_of(process, last),
            root: root as u8,
            owner,
            address,
            length,
            through: sites[..chain.through().len()].as_flattened(),
        });
    });
}

/// The kind of `root`, and its owner and address as [`Record::Chain`] has them.
fn describe(process: &Process, threads: &[ThreadRoots], root: RootName) -> (RootKind, u32, u64) {
    let address = root.0;
    let in_thread = || {
        threads.iter().find_map(|thread| {
            let is_in_stack = thread.stack.contains(address) && address >= thread.live_from;
            let is_in_storage = thread::storage_of(thread.descriptor).contains(&address);
            let kind = if is_in_storage { RootKind::ThreadLocal } else { RootKind::Stack };
            (is_in_stack || is_in_storage).then_some((kind, thread.tid, 0))
        })
    };
    let in_module = || {
        let object = Object::containing(address).filter(|object| object.segment_with(address).is_some())?;
        Some((RootKind::Static, stacks::module_of(process, &object)?.0, address.wrapping_sub(object.bias())))
    };
    let in_mapping = || Some((RootKind::Mapping, process.sources.mappings.site_at(process, address)?.0, 0));
    let other = if process.ancestor.is_some() { RootKind::Inherited } else { RootKind::Runtime };
    (root.kind().map(|(kind, tid)| (kind, tid, 0)))
        .or_else(in_thread)
        .or_else(in_module)
        .or_else(in_mapping)
        .unwrap_or((other, 0, 0))
}
