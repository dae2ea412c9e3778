//! Matches the owners of two builds of one program.
//!
//! An owner is known by its function's name, which outlasts lines, addresses and callers, and with debug information
//! inlining too. A function that only one build has is merged with its caller if the caller's figures then agree
//! exactly: it was renamed, or inlined without a trace.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use memline_analysis::{Cost, Kind, Site, Totals};
use rustc_hash::FxHashMap;

use super::{Change, OwnerChange};
use crate::snapshot::{Line, Program, are_namesakes, sum};
use crate::{Location, Subject};

/// The figures that are compared, the weightiest first.
const COSTS: [Cost; 5] = [Cost::Lost, Cost::Live, Cost::AtPeak, Cost::Bytes, Cost::Allocations];
/// How many couples are tried among the functions with one caller.
const MAX_COUPLES: usize = 2000;

/// One build: its profile, unless it is a saved baseline, and the program in it.
type Side<'c> = (Option<&'c Subject<'c>>, &'c Program<'c>);

/// One function on both sides. It has no lines on a side where it owns nothing.
pub(crate) struct Pair<'c> {
    kind: Kind,
    function: &'c str,
    old: &'c [Line<'c>],
    new: &'c [Line<'c>],
    /// Whether both sides know what was lost.
    compares_lost: bool,
}

impl Pair<'_> {
    pub(crate) fn old_totals(&self) -> Totals {
        self.comparable(sum(self.old))
    }

    pub(crate) fn new_totals(&self) -> Totals {
        self.comparable(sum(self.new))
    }

    /// Its new site that has the most reachable bytes.
    pub(crate) fn most_reachable(&self) -> Option<&Site> {
        self.new.iter().flat_map(|line| &line.sites).copied().max_by_key(|site| site.totals.reachable_bytes)
    }

    fn comparable(&self, totals: Totals) -> Totals {
        if self.compares_lost { totals } else { Totals { lost_bytes: 0, ..totals } }
    }

    fn rise(&self, cost: Cost) -> i128 {
        i128::from(cost.of(&self.new_totals())) - i128::from(cost.of(&self.old_totals()))
    }

    /// The part of its rise in `cost` that is its own doing.
    ///
    /// When the peak moves to another moment, functions that did not change hold more or less at it. One that
    /// allocates or leaks more is the likelier cause.
    fn own_rise(&self, cost: Cost) -> i128 {
        match cost {
            Cost::AtPeak => {
                let (least, most) = (self.rise(Cost::Bytes), self.rise(Cost::Live));
                self.rise(cost).clamp(least.min(most).min(0), least.max(most).max(0))
            }
            _ => self.rise(cost),
        }
    }

    /// Whether all that changed is what it held at the peak.
    fn only_differs_at_peak(&self) -> bool {
        COSTS.iter().all(|&cost| cost == Cost::AtPeak || self.rise(cost) == 0)
    }

    /// The figure by which it changed most, and that change in a form that ranks it among others.
    fn weight(&self) -> (Cost, [i128; 4]) {
        let peak =
            if self.only_differs_at_peak() { self.rise(Cost::AtPeak) } else { self.own_rise(Cost::AtPeak) };
        // Of equal changes, the last one counts.
        let held =
            [(Cost::AtPeak, peak), (Cost::Live, self.rise(Cost::Live)), (Cost::Lost, self.rise(Cost::Lost))];
        let (cost, held) =
            held.into_iter().max_by_key(|(_, rise)| rise.abs()).unwrap_or((Cost::AtPeak, peak));
        let lesser = [Cost::Bytes, Cost::Allocations];
        let cost = lesser.into_iter().find(|&cost| held == 0 && self.rise(cost) != 0).unwrap_or(cost);
        (cost, [held, self.rise(Cost::Lost), self.rise(Cost::Bytes), self.rise(Cost::Allocations)])
    }

    fn is_rising(&self) -> bool {
        self.weight().1 > [0; 4]
    }
}

/// The owners that differ between two builds of a program.
pub(crate) struct Comparison<'c> {
    subjects: [Option<&'c Subject<'c>>; 2],
    pairs: Vec<Pair<'c>>,
}

impl<'c> Comparison<'c> {
    pub(crate) fn new((old_subject, old): Side<'c>, (new_subject, new): Side<'c>) -> Self {
        let (mut pairs, are_scanned) = (BTreeMap::new(), !old.is_unscanned && !new.is_unscanned);
        for key @ (kind, function) in old.owners.keys().chain(new.owners.keys()) {
            let lines = |program: &'c Program| program.owners.get(key).map_or(&[][..], Vec::as_slice);
            let (old, new) = (lines(old), lines(new));
            let compares_lost = are_scanned && *kind == Kind::Heap;
            let has_files = old.iter().chain(new).all(|line| line.file.is_some());
            if has_files && (are_namesakes(old) || are_namesakes(new)) {
                for file in old.iter().chain(new).map(|line| line.file.as_deref()) {
                    let of_file = |lines: &'c [Line<'c>]| {
                        lines
                            .chunk_by(|one, next| one.file == next.file)
                            .find(|run| run[0].file.as_deref() == file)
                            .unwrap_or(&[])
                    };
                    pairs.insert(
                        (*kind, function.as_str(), file),
                        Pair { kind: *kind, function, old: of_file(old), new: of_file(new), compares_lost },
                    );
                }
            } else {
                pairs.insert(
                    (*kind, function.as_str(), None),
                    Pair { kind: *kind, function, old, new, compares_lost },
                );
            }
        }
        let mut guests = BTreeMap::<_, Vec<_>>::new();
        for (&key, pair) in pairs.iter().filter(|(_, pair)| pair.old.is_empty() || pair.new.is_empty()) {
            let largest = pair.old.iter().chain(pair.new).max_by_key(|line| line.totals.allocated_bytes);
            guests.entry((pair.kind, largest.map_or("", |line| &line.caller), None)).or_default().push(key);
        }
        for (host, guests) in guests {
            let rises = |key| {
                pairs.get(&key).map_or([0; COSTS.len()], |pair: &Pair| COSTS.map(|cost| pair.rise(cost)))
            };
            let keys = guests.iter().copied().chain((!guests.contains(&host)).then_some(host));
            let family: Vec<_> = keys.map(|key| (key, rises(key))).collect();
            let mut settled = Vec::new();
            if cancel(family.iter().map(|(_, rises)| rises)) {
                settled.extend(family.iter().map(|&(key, _)| key));
            }
            // A true change beside a renaming must not keep the renaming from being seen.
            let couples = family
                .iter()
                .enumerate()
                .flat_map(|(n, one)| family[..n].iter().map(move |other| [one, other]));
            for [(one, rises), (other, falls)] in couples.take(MAX_COUPLES) {
                if cancel([rises, falls].into_iter()) && !settled.contains(one) && !settled.contains(other) {
                    settled.extend([*one, *other]);
                }
            }
            settled.iter().for_each(|key| _ = pairs.remove(key));
        }
        let (is_minor_in_old, is_minor_in_new) = (old.is_minor(), new.is_minor());
        let is_unlisted = |pair: &Pair| {
            (old.is_abridged && pair.old.is_empty() && is_minor_in_new(pair.kind, pair.new_totals()))
                || (new.is_abridged && pair.new.is_empty() && is_minor_in_old(pair.kind, pair.old_totals()))
        };
        let differs = |pair: &Pair| COSTS.iter().any(|&cost| pair.rise(cost) != 0) && !is_unlisted(pair);
        Self { subjects: [old_subject, new_subject], pairs: pairs.into_values().filter(differs).collect() }
    }

    /// The owners of `kinds` whose `cost` grew, the likeliest cause first.
    pub(crate) fn grown(&self, kinds: &[Kind], cost: Cost) -> Vec<&Pair<'c>> {
        let is_wanted =
            |pair: &&Pair| kinds.iter().any(|kind| kind.includes(pair.kind)) && pair.rise(cost) > 0;
        let mut grown: Vec<_> = self.answerable().into_iter().filter(is_wanted).collect();
        grown.sort_by_cached_key(|pair| Reverse((pair.own_rise(cost), pair.rise(cost))));
        grown
    }

    /// The pairs that changed by their own doing.
    ///
    /// A function that only holds more or less at the peak counts if the peak changed that way, by more than the other functions
    /// explain: its blocks then live longer or shorter than they did. Otherwise the peak has only moved to another moment.
    fn answerable(&self) -> Vec<&Pair<'c>> {
        let mut unexplained = [0; Kind::ALL.len()];
        let mut rises = [0; Kind::ALL.len()];
        for pair in &self.pairs {
            rises[pair.kind as usize] += pair.rise(Cost::AtPeak);
            unexplained[pair.kind as usize] += pair.rise(Cost::AtPeak) - pair.own_rise(Cost::AtPeak);
        }
        let counts = |pair: &&Pair| {
            let signs = [rises, unexplained].map(|by_kind| by_kind[pair.kind as usize].signum());
            !pair.only_differs_at_peak() || signs == [pair.rise(Cost::AtPeak).signum(); 2]
        };
        self.pairs.iter().filter(counts).collect()
    }

    /// The `top` weightiest changes, and how many more there are.
    pub(crate) fn changes(&self, top: usize) -> (Vec<OwnerChange>, usize) {
        let mut pairs = self.answerable();
        pairs.sort_by_cached_key(|pair| Reverse((pair.weight().1.map(i128::abs), pair.is_rising())));
        let omitted = pairs.split_off(top.min(pairs.len())).len();
        let change = |pair: &Pair| OwnerChange {
            kind: pair.kind,
            change: match pair {
                Pair { old: [], .. } => Change::Came,
                Pair { new: [], .. } => Change::Went,
                _ if pair.is_rising() => Change::Grew,
                _ => Change::Shrank,
            },
            old: pair.old_totals(),
            new: pair.new_totals(),
            compares_lost: pair.compares_lost,
            locations: self.locations(pair, pair.weight().0),
        };
        (pairs.into_iter().map(change).collect(), omitted)
    }

    /// The line of `pair` whose `cost` changed most, and the callers by which it did, as far as they are known.
    pub(crate) fn locations(&self, pair: &Pair<'c>, cost: Cost) -> Vec<Location> {
        match self.changed_site(pair, cost) {
            Some((subject, site, knows_path)) => {
                subject.locations(site).into_iter().take(if knows_path { usize::MAX } else { 1 }).collect()
            }
            None => {
                let file = pair.new.iter().chain(pair.old).next().and_then(|line| line.file.clone());
                vec![Location { file, ..Location::named(pair.function) }]
            }
        }
    }

    /// A site on the line of `pair` whose `cost` changed most, with its profile, and whether it is known to be the site that did.
    pub(crate) fn changed_site(
        &self,
        pair: &Pair<'c>,
        cost: Cost,
    ) -> Option<(&'c Subject<'c>, &'c Site, bool)> {
        let [old, new] = [(self.subjects[0], pair.old), (self.subjects[1], pair.new)];
        let ((subject, lines), (other_subject, others)) =
            if pair.new.is_empty() { (old, new) } else { (new, old) };
        subject.zip(changed_line(lines, others, cost)).and_then(|(subject, line)| {
            let mut paths = FxHashMap::<_, (i128, _)>::default();
            let compared = other_subject.filter(|_| line.sites.len() > 1 && !others.is_empty());
            let Some(other_subject) = compared else {
                // A saved baseline has no stacks, so it cannot say which of several changed.
                let knows_path = line.sites.len() <= 1 || others.is_empty();
                return Some((
                    subject,
                    *line.sites.iter().max_by_key(|site| cost.of(&site.totals))?,
                    knows_path,
                ));
            };
            for site in &line.sites {
                paths.entry(subject.stack_hashes().of(site.stack)).or_insert((0, site));
            }
            for (subject, lines, role) in [(subject, lines, 1), (other_subject, others, -1)] {
                for site in
                    lines.iter().flat_map(|line| &line.sites).filter(|site| cost.of(&site.totals) != 0)
                {
                    if let Some((rise, _)) = paths.get_mut(&subject.stack_hashes().of(site.stack)) {
                        *rise += role * i128::from(cost.of(&site.totals));
                    }
                }
            }
            let direction = pair.rise(cost).signum();
            let (_, site) =
                paths.into_values().max_by_key(|&(rise, site)| (rise * direction, Reverse(site.stack)))?;
            Some((subject, *site, true))
        })
    }
}

/// The one of `lines` whose `cost` differs most from its counterpart's among `others`. Both are in source order.
fn changed_line<'l, 'a>(lines: &'l [Line<'a>], others: &[Line], cost: Cost) -> Option<&'l Line<'a>> {
    // One side may not know what it lost.
    let figures =
        |line: &Line| COSTS.map(|each| (each != Cost::Lost || each == cost).then(|| each.of(&line.totals)));
    let mut others: Vec<_> = others.iter().collect();
    let mut changed: Vec<_> = lines.iter().collect();
    changed.retain(|line| {
        others.iter().position(|other| figures(other) == figures(line)).map(|n| others.remove(n)).is_none()
    });
    let before = |n: usize| if others.len() == changed.len() { cost.of(&others[n].totals) } else { 0 };
    let most = changed.iter().enumerate().max_by_key(|&(n, line)| cost.of(&line.totals).abs_diff(before(n)));
    most.map(|(_, &line)| line).or(lines.first())
}

/// Whether the `rises` of some functions add up to nothing, in every figure.
fn cancel<'r>(rises: impl Iterator<Item = &'r [i128; COSTS.len()]> + Clone) -> bool {
    (0..COSTS.len()).all(|n| rises.clone().map(|rises| rises[n]).sum::<i128>() == 0)
}
