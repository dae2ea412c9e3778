//! Sums sites by their owners' lines, or by something coarser.

use std::cmp::Reverse;

use memline_runtimes::frameworks::Operator;
use memline_runtimes::python::Installed;
use rustc_hash::FxHashMap;

use super::{FrameClasses, Owner};
use crate::{Analysis, Cost, Kind, NamedFrame, Site, Totals};

/// What the sites of one [`Owner`] have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupBy {
    /// The line that is answerable for them.
    #[default]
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

impl Analysis {
    /// The `count` groups of `kind` that rank highest by `cost`; then how many more have some of that cost, and their sum.
    pub fn groups(
        &self,
        kind: Kind,
        cost: Cost,
        by: GroupBy,
        count: usize,
    ) -> (Vec<Owner<'_>>, usize, Totals) {
        let classes = FrameClasses::new(&self.stacks);
        let mut groups = FxHashMap::<_, (Site, Totals, usize)>::default();
        for site in self.holders(kind, cost) {
            let key = self.key_of(&site, by, &classes);
            let details =
                (by == GroupBy::Line).then(|| (site.backing, site.label, self.stacks.driver_of(&site)));
            let (main_site, totals, site_count) =
                groups.entry((key, details)).or_insert((site, Totals::default(), 0));
            if cost.of(&site.totals) > cost.of(&main_site.totals) {
                *main_site = site;
            }
            *totals += site.totals;
            *site_count += 1;
        }
        let mut groups: Vec<_> = groups.into_iter().map(|((key, _), group)| (key, group)).collect();
        groups.sort_unstable_by_key(|(_, (site, totals, _))| (Reverse(cost.rank(totals)), site.stack));
        let rest = groups.split_off(count.min(groups.len()));
        let owners = groups.into_iter().map(|(key, (site, totals, site_count))| {
            let owner = classes.describe(site, totals, site_count);
            match key {
                Key::Line(_) => owner,
                Key::Function { .. } => {
                    Owner { frame: owner.frame.map(|frame| NamedFrame { line: None, ..frame }), ..owner }
                }
                Key::Named(name) => Owner { title: Some(name.to_owned()), ..owner },
                Key::Operator(operator) => Owner { title: Some(operator.to_string()), ..owner },
            }
        });
        (owners.collect(), rest.len(), rest.iter().map(|&(_, (_, totals, _))| totals).sum())
    }

    fn key_of<'a>(&'a self, site: &Site, by: GroupBy, classes: &FrameClasses<'a>) -> Key<'a> {
        let line = || classes.owner(site.stack).map(|(_, line)| line);
        let frame = || line().map(|line| classes.lines[line as usize].0);
        let module = |frame: NamedFrame<'a>| {
            Installed::at(frame.module_path).map_or(frame.module(), Installed::library)
        };
        match by {
            GroupBy::Line => Key::Line(line()),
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
                classes.operator(site.stack).map_or(Key::Named("(no operator)"), Key::Operator)
            }
        }
    }
}
