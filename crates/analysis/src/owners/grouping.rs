//! Sums sites by their owners' lines, or by something coarser.

use std::cmp::Reverse;
use std::hash::Hash;

use memline_runtimes::frameworks::Operator;
use memline_runtimes::python::Installed;
use rustc_hash::FxHashMap;

use super::{Owner, OwnerFinder};
use crate::{Analysis, Cost, Kind, NamedFrame, Site, Totals};

/// A grouping is judged by the share of so many of its groups.
const JUDGED_GROUPS: usize = 3;
/// Each coarser grouping, the share below which it is tried, and how much more it must explain.
const COARSER: [(GroupBy, f64, f64); 2] = [(GroupBy::Function, 0.67, 0.25), (GroupBy::File, 0.33, 0.33)];

/// What the sites of one [`Owner`] have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupBy {
    /// Their line, or its function or file where those explain much more of the figure.
    #[default]
    Auto,
    /// The line that is answerable for them.
    Line,
    /// That line's function.
    Function,
    /// That line's source file.
    File,
    /// That line's library, executable or Python package.
    Module,
    /// The allocator that was called.
    Allocator,
    /// The label that an annotation gave their blocks.
    Label,
    /// The operator of a framework that asked for them.
    Operator,
}

/// One group's value of a [`GroupBy`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key<'a> {
    Line(Option<u32>),
    Function { name: &'a str, file: Option<&'a str>, module: &'a str },
    Named(&'a str),
    Operator(Operator<'a>),
}

/// The groups of some sites that rank highest, and the rest.
pub struct Groups<'a> {
    /// What the sites of one group have in common. It is never [`GroupBy::Auto`].
    pub by: GroupBy,
    /// The groups, in order.
    pub owners: Vec<Owner<'a>>,
    /// How many more groups have some of the cost.
    pub more: usize,
    /// The sum of those.
    pub rest: Totals,
}

/// The sum of some sites, and the one that stands for them.
#[derive(Clone, Copy)]
struct Sum {
    main_site: Site,
    /// The cost of the part that `main_site` comes from.
    main_cost: u64,
    totals: Totals,
    site_count: usize,
}

impl Sum {
    fn add_to<K: Eq + Hash>(self, sums: &mut FxHashMap<K, Self>, key: K) {
        let sum = sums.entry(key).or_insert(Self { totals: Totals::default(), site_count: 0, ..self });
        if (self.main_cost, Reverse(self.main_site.stack)) > (sum.main_cost, Reverse(sum.main_site.stack)) {
            (sum.main_site, sum.main_cost) = (self.main_site, self.main_cost);
        }
        sum.totals += self.totals;
        sum.site_count += self.site_count;
    }
}

/// Sums the `parts` whose main sites have one `key`, and puts the costliest first.
fn ranked<K: Eq + Hash>(parts: &[Sum], cost: Cost, key: impl Fn(&Site) -> K) -> Vec<Sum> {
    let mut sums = FxHashMap::default();
    for part in parts {
        Sum { main_cost: cost.of(&part.totals), ..*part }.add_to(&mut sums, key(&part.main_site));
    }
    let mut sums = Vec::from_iter(sums.into_values());
    sums.sort_unstable_by_key(|sum| (Reverse(cost.rank(&sum.totals)), sum.main_site.stack));
    sums
}

/// The ranked `lines`, or what `regroup` makes of them where a list of `count` coarser groups explains much more.
fn most_telling(
    lines: Vec<Sum>,
    cost: Cost,
    count: usize,
    regroup: impl Fn(&[Sum], GroupBy) -> Vec<Sum>,
) -> (GroupBy, Vec<Sum>) {
    let sum_of = |sums: &[Sum]| sums.iter().map(|sum| cost.of(&sum.totals) as f64).sum::<f64>();
    let explained = |sums: &[Sum]| sum_of(&sums[..count.min(JUDGED_GROUPS).min(sums.len())]) / sum_of(&lines);
    let (mut best, mut share) = (None, explained(&lines));
    for (coarser, enough, gain) in COARSER {
        if share < enough {
            let groups = regroup(&lines, coarser);
            // The only file of a program explains nothing.
            if explained(&groups) >= share + gain && (coarser == GroupBy::Function || groups.len() > count) {
                (share, best) = (explained(&groups), Some((coarser, groups)));
            }
        }
    }
    best.unwrap_or((GroupBy::Line, lines))
}

impl Analysis {
    /// The `count` groups of `kind` that rank highest by `cost`. Paths to an owner are told apart by so many `callers`.
    pub fn groups(
        &self,
        kind: Kind,
        cost: Cost,
        by: GroupBy,
        (count, callers): (usize, usize),
    ) -> Groups<'_> {
        let finder = OwnerFinder::new(&self.stacks);
        let is_by_line = matches!(by, GroupBy::Auto | GroupBy::Line);
        let details =
            |site: &Site| is_by_line.then(|| (site.backing, site.label, self.stacks.driver_of(site)));
        let mut paths = FxHashMap::default();
        for site in self.holders(kind, cost) {
            let group = (!is_by_line).then(|| self.key_of(&site, by, &finder));
            let key = (finder.path(site.stack, if is_by_line { callers } else { 0 }), group, details(&site));
            Sum { main_site: site, main_cost: cost.of(&site.totals), totals: site.totals, site_count: 1 }
                .add_to(&mut paths, key);
        }
        let regroup = |parts: &[Sum], by| {
            let key =
                |site: &Site| (self.key_of(site, by, &finder), details(site).filter(|_| by == GroupBy::Line));
            ranked(parts, cost, key)
        };
        let first = if is_by_line { GroupBy::Line } else { by };
        let sums = regroup(&Vec::from_iter(paths.into_values()), first);
        let (shown, mut sums) =
            if by == GroupBy::Auto { most_telling(sums, cost, count, regroup) } else { (first, sums) };
        let rest = sums.split_off(count.min(sums.len()));
        let owners = sums.into_iter().map(|Sum { main_site, main_cost, totals, site_count }| {
            let main_cost = Some(main_cost).filter(|&part| part != cost.of(&totals));
            let owner = Owner { totals, site_count, main_cost, ..finder.describe(main_site) };
            match self.key_of(&main_site, shown, &finder) {
                Key::Line(_) | Key::Function { .. } => owner,
                Key::Named(name) => Owner { title: Some(name.to_owned()), ..owner },
                Key::Operator(operator) => Owner { title: Some(operator.to_string()), ..owner },
            }
        });
        Groups {
            by: shown,
            owners: owners.collect(),
            more: rest.len(),
            rest: rest.iter().map(|sum| sum.totals).sum(),
        }
    }

    fn key_of<'a>(&'a self, site: &Site, by: GroupBy, finder: &OwnerFinder<'a>) -> Key<'a> {
        let line = || finder.line(site.stack);
        let frame = || line().map(|line| finder.lines[line as usize].0);
        let module = |frame: NamedFrame<'a>| {
            Installed::at(frame.module_path).map_or(frame.module(), Installed::library)
        };
        match by {
            GroupBy::Auto | GroupBy::Line => Key::Line(line()),
            GroupBy::Function => match frame() {
                Some(NamedFrame { function: Some(name), file, module_path, .. }) => {
                    Key::Function { name, file, module: module_path }
                }
                _ => Key::Line(line()),
            },
            GroupBy::File => {
                Key::Named(frame().map_or("(no stack)", |frame| frame.file.unwrap_or(frame.module())))
            }
            GroupBy::Module => Key::Named(frame().map_or("(no stack)", module)),
            GroupBy::Allocator => Key::Named(site.allocator_name().unwrap_or("(no named allocator)")),
            GroupBy::Label => Key::Named(self.labels.text(site.label).unwrap_or("(no label)")),
            GroupBy::Operator => {
                finder.operator(site.stack).map_or(Key::Named("(no operator)"), Key::Operator)
            }
        }
    }
}
