//! The address ranges that the program has mapped, as partial unmaps and overlays leave them.

use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Release;

use intrusive_collections::{Bound, KeyAdapter, RBTree, RBTreeLink, intrusive_adapter};
use memline_layout::{Backing, BlindSpot, SPANS, Span};

use crate::tracker::live::{EntrySupply, LiveFile};
use crate::tracker::memory::Memory;
use crate::tracker::record::Allocation;

/// One call's mapping.
#[derive(Clone, Copy)]
pub struct Mapping {
    /// How the mapping was counted.
    pub allocation: Allocation,
    /// What backs the mapping.
    pub kind: Backing,
    /// The address that the call returned.
    pub origin: u64,
    /// One past its last address then.
    pub origin_end: u64,
    /// Its place in the order of all mappings.
    pub serial: u64,
}

/// An unbroken part of a mapping.
struct Piece {
    link: RBTreeLink,
    start: Cell<u64>,
    end: Cell<u64>,
    mapping: Cell<Mapping>,
    /// The mapping's pieces before and after this one. An unused piece keeps the next unused one in `after`.
    before: Cell<Option<&'static Piece>>,
    after: Cell<Option<&'static Piece>>,
    /// Shows the range to `memline run`.
    span: &'static Span<AtomicU64>,
}

impl Piece {
    fn set(&self, range: Range<u64>) {
        self.start.set(range.start);
        self.end.set(range.end);
        self.span.end.store(0, Release);
        self.span.row.store(self.mapping.get().allocation.row.get().into(), Release);
        self.span.start.store(range.start, Release);
        self.span.end.store(range.end, Release);
    }
}

intrusive_adapter!(ByEnd = &'static Piece: Piece { link => RBTreeLink });

impl KeyAdapter<'_> for ByEnd {
    type Key = u64;

    /// Pieces never overlap, so trimming one leaves the order as it is.
    fn get_key(&self, piece: &Piece) -> u64 {
        piece.end.get()
    }
}

/// The pieces of a process, in order of address.
pub struct Pieces {
    tree: RBTree<ByEnd>,
    unused: Option<&'static Piece>,
    spans: EntrySupply<Span<AtomicU64>>,
    memory: &'static Memory,
}

// SAFETY: this owns its pieces, and no reference to one leaves it.
unsafe impl Send for Pieces {}

impl Pieces {
    /// An empty set of pieces.
    pub fn new(file: &'static LiveFile, memory: &'static Memory) -> Self {
        // SAFETY: a span is atomic words, aligned as a chunk's header is.
        let spans = unsafe { EntrySupply::new(file, SPANS) };
        Self { tree: RBTree::new(ByEnd::new()), unused: None, spans, memory }
    }

    fn first_after(&self, address: u64) -> Option<&'static Piece> {
        self.tree.lower_bound(Bound::Excluded(&address)).clone_pointer()
    }

    /// The mapping that holds `address`, or else the next one above it.
    pub fn at_or_above(&self, address: u64) -> Option<(Range<u64>, Mapping)> {
        self.first_after(address).map(|piece| (piece.start.get()..piece.end.get(), piece.mapping.get()))
    }

    /// Gives `visit` each unbroken part of `range` that has private mappings of no file.
    pub fn for_each_anonymous(&self, range: Range<u64>, mut visit: impl FnMut(Range<u64>)) {
        let pieces =
            core::iter::successors(self.at_or_above(range.start), |(piece, _)| self.at_or_above(piece.end));
        let mut run = range.start..range.start;
        for (piece, mapping) in pieces.take_while(|(piece, _)| piece.start < range.end) {
            if matches!(mapping.kind, Backing::Anonymous | Backing::Reserved) {
                if piece.start > run.end {
                    if !run.is_empty() {
                        visit(run.clone());
                    }
                    run.start = piece.start;
                }
                run.end = piece.end.min(range.end);
            }
        }
        if !run.is_empty() {
            visit(run);
        }
    }

    /// Adds a mapping where there is none.
    pub fn insert(&mut self, range: Range<u64>, mapping: Mapping) -> Result<(), BlindSpot> {
        self.new_piece(range, mapping).map(|piece| _ = self.tree.insert(piece)).ok_or(BlindSpot::OutOfMemory)
    }

    fn new_piece(&mut self, range: Range<u64>, mapping: Mapping) -> Option<&'static Piece> {
        let piece = match self.unused {
            Some(piece) => piece,
            None => {
                let (link, start, end, before, after) = Default::default();
                self.memory.keep(Piece {
                    link,
                    start,
                    end,
                    mapping: mapping.into(),
                    before,
                    after,
                    span: self.spans.take()?,
                })?
            }
        };
        self.unused = piece.after.take();
        piece.before.set(None);
        piece.mapping.set(mapping);
        piece.set(range);
        Some(piece)
    }

    /// Takes `range` out of the mappings that are `affected`. For each piece, `lost` is given its mapping,
    /// the bytes taken, and whether they were the mapping's last. It fails if there is no memory to split a piece.
    pub fn remove(
        &mut self,
        range: Range<u64>,
        affected: impl Fn(&Mapping) -> bool,
        mut lost: impl FnMut(Mapping, u64, bool),
    ) -> Result<(), BlindSpot> {
        let mut done = range.start;
        while let Some(piece) =
            self.first_after(done).filter(|piece| done < range.end && piece.start.get() < range.end)
        {
            let (start, end, mapping) = (piece.start.get(), piece.end.get(), piece.mapping.get());
            done = end;
            if !affected(&mapping) {
                continue;
            }
            let mut was_last = false;
            match (start < range.start, range.end < end) {
                (true, true) => self.split(piece, range.clone())?,
                (true, false) => piece.set(start..range.start),
                (false, true) => piece.set(range.end..end),
                (false, false) => was_last = self.retire(piece),
            }
            lost(mapping, end.min(range.end) - start.max(range.start), was_last);
        }
        Ok(())
    }

    fn split(&mut self, piece: &'static Piece, hole: Range<u64>) -> Result<(), BlindSpot> {
        let upper =
            self.new_piece(hole.end..piece.end.get(), piece.mapping.get()).ok_or(BlindSpot::OutOfMemory)?;
        piece.set(piece.start.get()..hole.start);
        upper.before.set(Some(piece));
        upper.after.set(piece.after.replace(Some(upper)));
        if let Some(next) = upper.after.get() {
            next.before.set(Some(upper));
        }
        self.tree.insert(upper);
        Ok(())
    }

    /// Drops `piece`, and says whether it was its mapping's last.
    fn retire(&mut self, piece: &'static Piece) -> bool {
        self.tree.find_mut(&piece.end.get()).remove();
        piece.set(0..0);
        let (before, after) = (piece.before.get(), piece.after.replace(self.unused.replace(piece)));
        before.inspect(|before| before.after.set(after));
        after.inspect(|after| after.before.set(before));
        before.is_none() && after.is_none()
    }
}
