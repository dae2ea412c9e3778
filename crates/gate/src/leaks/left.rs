//! Applies suppressions to all that is left at exit, which is what `KIND.leaked` limits.

use memline_analysis::{CallTree, Ending, Kind, Process, Site};
use memline_runtimes::builtin_suppressions;
use memline_runtimes::libraries::Family;

use super::excess::{self, LiveSite};
use super::patterns::Matches;
use super::tally::{Label, Tally};
use super::{BuiltinRules, Suppressed};

/// Clears the live bytes of the sites that are suppressed, and of images that ended in an exec.
pub(super) fn clear(
    processes: &mut [Process],
    stacks: &CallTree,
    mut builtin: Option<&mut BuiltinRules>,
    matches: &Matches,
) -> Vec<Suppressed> {
    let mut tally = Tally::default();
    for (number, process) in processes.iter_mut().enumerate() {
        let live = process.sites.iter_mut().filter(|site| site.totals.live_bytes != 0);
        if process.ending == Ending::Exec {
            live.for_each(|site| (site.totals.live_bytes, site.totals.live_blocks) = (0, 0));
            continue;
        }
        let live: Vec<_> = live.collect();
        if let Some(builtin) = &mut builtin {
            builtin.runtimes.survey(live.iter().map(|site| site.stack));
        }
        let builtin = builtin.as_deref();
        let mut sites: Vec<_> = (live.into_iter())
            .map(|site| LiveSite {
                rule: builtin.and_then(|builtin| builtin.runtimes.rule_for(site.stack)),
                keeper: builtin
                    .and_then(|builtin| builtin.libraries.keeper_of(number, site.stack))
                    .filter(|&family| may_keep(family, site.kind)),
                pattern: matches.certain(site.stack, stacks),
                excess_blocks: 0,
                site,
            })
            .collect();
        excess::find(&mut sites, process.census, stacks);
        for LiveSite { site, rule, keeper, pattern, excess_blocks } in sites {
            let covers = [
                rule.map(|rule| (Label::builtin(rule.what), excess_blocks)),
                keeper.map(|family| (Label::builtin(family.what()), 0)),
                pattern.map(|pattern| (Label::of(pattern), 0)),
            ];
            for (label, remaining_blocks) in covers.into_iter().flatten() {
                if let Some((bytes, blocks)) = take_all_but(site, remaining_blocks) {
                    tally.add(label, site.kind, bytes, blocks);
                }
            }
        }
    }
    tally.finish()
}

/// Whether memory of `kind` can be the own state of `family`. What a driver takes on a device is the program's.
fn may_keep(family: Family, kind: Kind) -> bool {
    family == Family::Mpi || matches!(kind, Kind::Heap | Kind::Mapped)
}

/// Leaves `site` with so many live `blocks`. Returns the bytes and blocks that it loses, if it loses any bytes.
fn take_all_but(site: &mut Site, blocks: u64) -> Option<(u64, u64)> {
    let totals = &mut site.totals;
    let bytes = if blocks == 0 {
        0
    } else {
        builtin_suppressions::share(totals.live_bytes, blocks, totals.live_blocks)
    };
    let taken = (totals.live_bytes - bytes, totals.live_blocks.saturating_sub(blocks));
    (taken.0 != 0).then(|| (totals.live_bytes, totals.live_blocks) = (bytes, blocks))?;
    Some(taken)
}
