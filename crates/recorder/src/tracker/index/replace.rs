//! Replaces a span's table by a larger, a smaller or a direct one.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use memline_layout::BlindSpot;
use memline_layout::index::{CAPACITIES, Slot, SpanState, TableId};

use super::pool::Pool;
use super::span::Visit;
use super::{BlockIndex, direct, table};

/// Why a table was not replaced.
pub enum NotReplaced {
    /// Another thread, or a call that a signal has interrupted, is visiting the span.
    Contended,
    /// The pool's lock has been held for too long.
    PoolIsStuck,
    /// There is no table to be had.
    NoTable(BlindSpot),
}

impl BlockIndex {
    /// Gives the span a hash table with `added` beside its blocks. Returns whether the pool has grown. The state's count
    /// leaves `added` out.
    #[inline(never)]
    pub(super) fn grow(&self, visit: &mut Visit, added: Slot) -> Result<bool, NotReplaced> {
        let live = visit.watch().ok_or(NotReplaced::Contended)?.live();
        // The table may only have had too many dead slots. Either way the new one is as roomy as its blocks allow.
        let roomy = CAPACITIES.iter().rposition(|&capacity| !table::is_oversized(capacity.into(), live + 1));
        self.rehash(visit, roomy.unwrap_or(0).max(table::class_for(live + 1)), live, Some(added))
    }

    /// Gives the span the smallest hash table for its blocks, and counts them anew.
    #[inline(never)]
    pub(super) fn shrink(&self, visit: &mut Visit) -> Result<(), NotReplaced> {
        visit.watch().ok_or(NotReplaced::Contended)?;
        let live = table::count_live(self.slots(visit));
        self.rehash(visit, table::class_for(live), live, None).map(drop)
    }

    /// Gives the span a direct table. Returns false if all of those are in use.
    pub(super) fn expand(&self, visit: &mut Visit) -> Result<bool, NotReplaced> {
        let old = visit.watch().ok_or(NotReplaced::Contended)?;
        let Some((id, class)) = self.direct.take(self.memory, &self.root.regions) else { return Ok(false) };
        let new = old.with_table(id, class, 0);
        // SAFETY: the table has just been given out with this class, and direct tables are never unmapped.
        self.direct.fill(unsafe { self.table(new) }, self.slots(visit));
        self.install(visit, old, new).map(|()| true)
    }

    /// Ends a visit to a span with a direct table. The last visitor gives the span a hash table again.
    pub(super) fn leave_direct(&self, visit: Visit) {
        let mut last = visit.leave_for_last();
        while let Some(mut visit) = last {
            last = match direct::is_direct(visit.state()).then(|| self.shrink(&mut visit)) {
                // A visitor that came and went meanwhile has left the table to this one.
                Some(Err(NotReplaced::Contended)) => visit.leave_for_last(),
                _ => return visit.leave(0),
            };
        }
    }

    /// Replaces the table, which `visit` is watching, by one of `class` with its `live` slots and `added`.
    fn rehash(
        &self,
        visit: &mut Visit,
        class: usize,
        live: usize,
        added: Option<Slot>,
    ) -> Result<bool, NotReplaced> {
        let old = visit.state();
        if class == 0 {
            return self.install(visit, old, old.with_table(TableId::default(), 0, 0)).map(|()| false);
        }
        self.replacements.fetch_add(1, SeqCst);
        let taken =
            self.with_pool(|pool| pool.take(class)).and_then(|taken| taken.map_err(NotReplaced::NoTable));
        let outcome = taken.and_then(|(id, has_grown)| {
            let new = old.with_table(id, class, live);
            // SAFETY: the table has just been given out with this class, and the count of replacements keeps it mapped.
            table::fill(unsafe { self.table(new) }, self.slots(visit), added);
            self.install(visit, old, new).map(|()| has_grown)
        });
        self.replacements.fetch_sub(1, SeqCst);
        outcome
    }

    /// Installs the `new` table unless the span has been disturbed, and frees the one that is then unused.
    fn install(&self, visit: &mut Visit, old: SpanState, new: SpanState) -> Result<(), NotReplaced> {
        let is_replaced = visit.replace(new);
        match if is_replaced { old } else { new } {
            unused if direct::is_direct(unused) => self.direct.give(unused),
            // If the pool is stuck, the table is lost.
            unused if unused.class() != 0 => _ = self.with_pool(|pool| pool.give(unused.table())),
            _ => {}
        }
        is_replaced.then_some(()).ok_or(NotReplaced::Contended)
    }

    pub(super) fn with_pool<T>(&self, work: impl FnOnce(&mut Pool) -> T) -> Result<T, NotReplaced> {
        let work = |pool: &mut Pool| {
            let result = work(pool);
            self.mapped_bytes.store(pool.mapped_bytes(), Relaxed);
            result
        };
        self.pool.try_with_signals(work).map_err(|_| NotReplaced::PoolIsStuck)
    }
}
