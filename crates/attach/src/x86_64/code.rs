//! Writes or removes the jumps over an allocator's entries, while every thread is stopped outside those bytes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use memline_layout::requests::CodeWrite;

use super::stack::{self, Walk};
use super::tracee::{Stopping, Tracee};
use super::{PAUSE, stub};
use crate::modules::Modules;
use crate::{Error, Target};

/// Makes the `writes`, and returns for how long the threads were stopped. Each write is right by itself, so they may end anywhere.
pub(super) fn write(
    target: &Target,
    modules: Modules,
    writes: &[CodeWrite],
    patience: Duration,
) -> Result<Duration, Error> {
    if writes.is_empty() {
        return Ok(Duration::ZERO);
    }
    // A thread in the stub may be about to return to any address.
    let inside = writes.iter().map(|write| write.address + 1..write.address + write.length);
    let (forbidden, began) = (Vec::from_iter(inside.chain(stub::place(&modules))), Instant::now());
    while began.elapsed() < patience {
        let stopped = Instant::now();
        let threads = stop_all(target)?;
        if !modules.are_current(target) {
            return Err(Error::Gone);
        }
        let (mut unread, mut is_clear) = (Vec::new(), true);
        for tracee in &threads {
            match stack::walk(&modules, &tracee.registers) {
                Walk::Needs(module) => unread.push(module),
                Walk::Done(stack) => {
                    is_clear &= !stack
                        .frames
                        .iter()
                        .any(|frame| forbidden.iter().any(|range| range.contains(&frame.pc)));
                }
            }
        }
        if is_clear && unread.is_empty() {
            for &CodeWrite { address, length, bytes } in writes {
                modules.memory.write(address, &bytes.to_ne_bytes()[..length.min(8) as usize])?;
            }
            return Ok(stopped.elapsed());
        }
        drop(threads);
        unread.into_iter().for_each(|module| _ = module.call_frame_info(&modules.memory));
        std::thread::sleep(PAUSE);
    }
    Err(Error::NoSafePoint)
}

fn stop_all(target: &Target) -> Result<Vec<Tracee>, Error> {
    let mut threads = BTreeMap::new();
    // A thread may start another before it stops.
    loop {
        let new = Vec::from_iter(target.threads().into_iter().filter(|tid| !threads.contains_key(tid)));
        if new.is_empty() {
            return Ok(threads.into_values().flatten().collect());
        }
        // Each thread that has been asked is waited for before any error is given, so that its call is repeated.
        let stopping = Vec::from_iter(new.iter().map(|&tid| Stopping::begin(target, tid)));
        let stopped = Vec::from_iter(stopping.into_iter().map(|it| it?.map_or(Ok(None), Stopping::finish)));
        for (tid, tracee) in new.into_iter().zip(stopped) {
            threads.insert(tid, tracee?);
        }
    }
}
