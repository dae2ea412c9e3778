//! The work list of a walk: what is known at the start of each block, and which block to read next.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{Processor, Registers};

/// A block whose depth keeps rising is in a loop that grows the stack.
const MAX_RISES: u8 = 8;

pub(super) struct Blocks<P: Processor> {
    known: BTreeMap<u64, Block<P>>,
    pending: BTreeSet<u64>,
    /// Paths that reach a block only if the call just before it returns. They wait for all others.
    after_calls: BTreeMap<(bool, u64), Registers<P>>,
    /// Each block keeps the depth at which it was first reached.
    is_depth_frozen: bool,
    pub grows_in_loop: bool,
}

struct Block<P: Processor> {
    registers: Registers<P>,
    end: u64,
    rises: u8,
}

impl<P: Processor> Blocks<P> {
    pub fn new(is_depth_frozen: bool) -> Self {
        Self {
            known: BTreeMap::new(),
            pending: BTreeSet::new(),
            after_calls: BTreeMap::new(),
            is_depth_frozen,
            grows_in_loop: false,
        }
    }

    pub fn starts_at(&self, address: u64) -> bool {
        self.known.contains_key(&address)
    }

    pub fn reach(&mut self, address: u64, registers: &Registers<P>) {
        let Some(block) = self.known.get_mut(&address) else {
            self.known.insert(address, Block { registers: registers.clone(), end: address, rises: 0 });
            self.pending.insert(address);
            return;
        };
        let mut has_changed = block.registers.join(registers);
        if registers.depth > block.registers.depth && !self.is_depth_frozen {
            if block.rises == MAX_RISES {
                self.grows_in_loop = true;
            } else {
                block.rises += 1;
                block.registers.depth = registers.depth;
                has_changed = true;
            }
        }
        if has_changed {
            self.pending.insert(address);
        }
    }

    pub fn reach_after_call(&mut self, address: u64, registers: Registers<P>) {
        self.after_calls.insert((registers.has_pushed, address), registers);
    }

    pub fn next(&mut self) -> Option<(u64, Registers<P>)> {
        loop {
            if let Some(address) = self.pending.pop_first() {
                return Some((address, self.known[&address].registers.clone()));
            }
            let ((has_pushed, address), registers) = self.after_calls.pop_first()?;
            // Arguments that nobody takes off the stack again mark a call that does not return. So does a
            // frame, where other paths have not even saved the link register.
            let never_returns = self.known.get(&address).is_some_and(|block| {
                registers.depth > block.registers.depth && (has_pushed || block.registers.depth == 0)
            });
            if !never_returns {
                self.reach(address, &registers);
            }
        }
    }

    pub fn mark_read(&mut self, range: Range<u64>) {
        if let Some(block) = self.known.get_mut(&range.start) {
            block.end = block.end.max(range.end);
        }
    }

    /// The first stretch of `range` that no block covers. No block may straddle `range.start`.
    pub fn first_unread(&self, range: Range<u64>) -> Option<Range<u64>> {
        let mut next = range.start;
        for (&start, block) in self.known.range(range.clone()) {
            if start > next {
                return Some(next..start);
            }
            next = next.max(block.end);
        }
        (next < range.end).then_some(next..range.end)
    }

    pub fn ranges(&self) -> Vec<Range<u64>> {
        self.known.iter().map(|(&start, block)| start..block.end).collect()
    }
}
