//! Follows pointers from the roots through the blocks, and sorts what is left into directly and indirectly lost.
//!
//! The search is breadth first from all roots at once, so it reaches each block by a shortest chain.

use memline_layout::leaks::{MAX_CHAIN_BLOCKS, ScanOutcome};

use super::blocks::{Block, Blocks};
use super::reader::{self, Reader};
use super::scratch::{List, Scratch};
use super::unmarked::Unmarked;
use crate::os::arch;

/// A block's mark is 0 until the block is reached. It is then 1 more than the place in the queue of a block on its chain,
/// or of itself if a root points to it. The mark of a lost block has this bit, and the number of a directly lost one.
const LOST: u32 = 1 << 31;
/// A block is asked into the cache this many places before its turn.
const LOOKAHEAD: usize = 8;
/// Words are filtered this many at a time, so that the misses of those that pass overlap.
const BATCH_WORDS: usize = 64;

/// The blocks that have been reached, in that order.
struct Queue<'s> {
    numbers: &'s mut [u32],
    length: usize,
}

/// What a scan has found out.
pub struct Graph<'s> {
    /// The blocks.
    pub blocks: Blocks<'s>,
    unmarked: Unmarked<'s>,
    queue: Queue<'s>,
    /// What its caller knows each root by that points to one of the first blocks in the queue.
    roots: List<'s, u64>,
    /// How many blocks the roots lead to.
    reached_count: usize,
    /// A bit for each place in the queue from which the chains are one block longer.
    level_starts: &'s mut [u64],
}

/// A shortest chain of pointers to a block.
pub struct Chain {
    /// What the root is known by.
    pub root: u64,
    /// How many blocks lie between the root and the last block.
    pub length: u32,
    through: [u32; MAX_CHAIN_BLOCKS],
}

impl Chain {
    /// The numbers of the first of the blocks in between.
    pub fn through(&self) -> &[u32] {
        &self.through[..MAX_CHAIN_BLOCKS.min(self.length as usize)]
    }
}

/// Whether `address` is what `new T[0]` returns for `block`: the end of a word with the array's length.
#[inline(always)]
fn is_empty_array(block: Block, address: u64) -> bool {
    // SAFETY: the block can be read in place.
    let is_zero = || unsafe { reader::words_at(block.range()) } == [0];
    block.size() == 8 && address == block.start() + 8 && block.is_in_place() && is_zero()
}

impl<'s> Graph<'s> {
    /// A graph in which nothing has been reached.
    pub fn new(scratch: &'s Scratch, blocks: Blocks<'s>) -> Result<Self, ScanOutcome> {
        let queue = Queue { numbers: scratch.array(blocks.all.len())?, length: 0 };
        Ok(Self {
            roots: List::new(scratch, blocks.all.len())?,
            unmarked: Unmarked::new(scratch, &blocks)?,
            reached_count: 0,
            level_starts: scratch.array(blocks.all.len().div_ceil(64))?,
            blocks,
            queue,
        })
    }

    /// Gives `mark` to each unmarked block that one of `words` points into, and appends the block to the queue. `found` is
    /// then told which word that was.
    #[inline(always)]
    fn follow(&mut self, words: &[u64], mark: u32, mut found: impl FnMut(&mut Self, usize)) {
        for (number, batch) in words.chunks(BATCH_WORDS).enumerate() {
            let passes = |word: &u64| u64::from(self.unmarked.may_have(arch::untagged(*word)));
            let mut passed = batch.iter().rev().fold(0, |bits, word| bits << 1 | passes(word));
            while passed != 0 {
                let index = passed.trailing_zeros() as usize;
                passed &= passed - 1;
                if self.mark(arch::untagged(batch[index]), mark) {
                    found(self, number * BATCH_WORDS + index);
                }
            }
        }
    }

    /// Gives `mark` to the block that `address` points into and appends that to the queue, unless it has a mark.
    #[inline(always)]
    fn mark(&mut self, address: u64, mark: u32) -> bool {
        arch::prefetch_to_read(address);
        let Some(number) = self.blocks.at_or_below(address) else { return false };
        let block = self.blocks.all[number];
        let is_new =
            block.mark == 0 && (address - block.start() < block.size() || is_empty_array(block, address));
        if is_new {
            self.enqueue(number, mark);
        }
        is_new
    }

    #[inline(always)]
    fn enqueue(&mut self, number: usize, mark: u32) {
        (self.blocks.all[number].mark, self.queue.numbers[self.queue.length]) = (mark, number as u32);
        self.queue.length += 1;
        self.unmarked.remove(self.blocks.all[number]);
    }

    /// Takes `words` for roots. `name` gives what the root at an index is to be known by.
    pub fn add_roots(&mut self, words: &[u64], name: impl Fn(usize) -> u64) {
        self.follow(words, 1, |graph, index| {
            let length = graph.queue.length;
            graph.blocks.all[graph.queue.numbers[length - 1] as usize].mark = length as u32;
            // There is room for a root for each block.
            let _ = graph.roots.push(name(index));
        });
    }

    /// Follows the pointers in the block at `place` in the queue, and gives the new blocks `mark`.
    #[inline(always)]
    fn visit(&mut self, reader: &mut Reader, place: usize, mark: u32) {
        let block_at = |place: usize| &self.blocks.all[self.queue.numbers[place] as usize];
        if place + 2 * LOOKAHEAD < self.queue.length {
            arch::prefetch_to_read(core::ptr::from_ref(block_at(place + 2 * LOOKAHEAD)) as u64);
            arch::prefetch_to_read(block_at(place + LOOKAHEAD).start());
        }
        let block = *block_at(place);
        if block.is_in_place() {
            // SAFETY: the block can be read in place.
            self.follow(unsafe { reader::words_at(block.range()) }, mark, |_, _| ());
        } else if !block.is_opaque() {
            reader.read(block.range(), &mut |_, words| self.follow(words, mark, |_, _| ()));
        }
    }

    /// Reaches all that the roots lead to.
    pub fn reach(&mut self, reader: &mut Reader) {
        let (mut place, mut level_end, mut length) = (0, self.queue.length, 0);
        while place < self.queue.length {
            if place == level_end {
                (level_end, length) = (self.queue.length, length + 1);
                self.level_starts[place / 64] |= 1 << (place % 64);
            }
            let number = self.queue.numbers[place] as usize;
            // A long chain is only remembered by its start, so that naming one takes a few steps.
            let mark =
                if length < MAX_CHAIN_BLOCKS { place as u32 + 1 } else { self.blocks.all[number].mark };
            self.visit(reader, place, mark);
            place += 1;
        }
        self.reached_count = place;
    }

    /// Whether a root leads to block `number`. Only after [`Graph::sort_lost`].
    pub fn is_reached(&self, number: usize) -> bool {
        self.blocks.all[number].mark & LOST == 0
    }

    /// For each block that a root leads to: its place in the queue, its number, and how many blocks lie between it and its root.
    pub fn reached(&self) -> impl Iterator<Item = (usize, usize, u32)> {
        let mut length = 0;
        self.queue.numbers[..self.reached_count].iter().enumerate().map(move |(place, &number)| {
            length += (self.level_starts[place / 64] >> (place % 64)) as u32 & 1;
            (place, number as usize, length)
        })
    }

    /// The number of the root that leads to the block at `place` in the queue.
    pub fn root_of(&self, mut place: usize) -> usize {
        while place >= self.roots.len() {
            place = self.blocks.all[self.queue.numbers[place] as usize].mark as usize - 1;
        }
        place
    }

    /// The number of the block at `place` in the queue, and its chain, given the `length` that [`Graph::reached`] told.
    pub fn chain(&self, mut place: usize, length: u32) -> (usize, Chain) {
        let (last, mut through) = (self.queue.numbers[place] as usize, [0; _]);
        for slot in through.iter_mut().take(length as usize).rev() {
            place = self.blocks.all[self.queue.numbers[place] as usize].mark as usize - 1;
            *slot = self.queue.numbers[place];
        }
        (last, Chain { root: self.roots[place], length, through })
    }

    /// Finds the directly lost block that each lost one hangs from.
    ///
    /// The first round spreads from each block that is still unmarked, in order. A block that it spreads from can be led to
    /// from a later one, but from no earlier one. So the second round, backward, spreads only from those that nothing leads
    /// to, and from one block of each cycle that nothing leads to.
    pub fn sort_lost(&mut self, scratch: &Scratch, reader: &mut Reader) -> Result<(), ScanOutcome> {
        let (count, reached) = (self.blocks.all.len(), self.queue.length);
        if reached == count {
            return Ok(());
        }
        let mut starts = List::new(scratch, count - reached)?;
        for number in 0..count {
            if self.spread(reader, number, reached) {
                starts.push(number as u32)?;
            }
        }
        for block in self.blocks.all.iter_mut().filter(|block| block.mark & LOST != 0) {
            block.mark = 0;
            self.unmarked.add(*block);
        }
        starts.iter().rev().for_each(|&number| _ = self.spread(reader, number as usize, reached));
        Ok(())
    }

    /// Marks block `number` as directly lost and all that it leads to as hanging from it, or returns false if it has a mark.
    /// The queue is used from `first` on.
    fn spread(&mut self, reader: &mut Reader, number: usize, first: usize) -> bool {
        if self.blocks.all[number].mark != 0 {
            return false;
        }
        let (mark, mut place) = (LOST | number as u32, first);
        self.queue.length = first;
        self.enqueue(number, mark);
        while place < self.queue.length {
            self.visit(reader, place, mark);
            place += 1;
        }
        true
    }

    /// The number of each lost block, with that of the directly lost block that it hangs from, which may be itself.
    pub fn lost(&self) -> impl Iterator<Item = (usize, usize)> {
        let marks = self.blocks.all.iter().map(|block| block.mark).enumerate();
        marks.filter(|(_, mark)| mark & LOST != 0).map(|(number, mark)| (number, (mark & !LOST) as usize))
    }
}
