//! Picks the ledger that a report shows, and names the static data in it.

use std::cmp::Reverse;

use memline_profile::{IdVec, Moment, Names, Observed, OwnedLedger, StaticData};

use crate::text::text;
use crate::{CallTree, Kind, Ledger, LedgerChoice, ModuleId};

/// Less unused memory than this is what any allocator keeps.
const NOTABLE_WASTE_BYTES: u64 = 16 << 20;
/// A static variable is named if this much of it was resident.
const MIN_VARIABLE_BYTES: u64 = 256 << 10;

/// The ledger that a query asks about.
#[derive(Clone, Debug)]
pub struct ShownLedger {
    /// Its rows.
    pub rows: Ledger,
    /// Whether sites have their resident bytes.
    pub has_resident: bool,
    /// Whether the heap's sites have their pinned bytes.
    pub has_pinned: bool,
    /// The live bytes of each kind at about its time, resident or not.
    pub live_bytes: [u64; Kind::ALL.len()],
    /// The large static variables, first those with the most resident bytes.
    pub variables: Vec<StaticVariable>,
    /// The stretches that `variables` come from, with the merged ids of their modules.
    stretches: Vec<(StaticData, Option<ModuleId>)>,
}

/// A static variable, or the static data of a file that has no names.
#[derive(Clone, Debug)]
pub struct StaticVariable {
    /// Its name, if its file has one for it.
    pub name: Option<String>,
    /// The name of its file.
    pub module: String,
    /// Its size, if that is known.
    pub size_bytes: Option<u64>,
    /// How much of it was resident.
    pub resident_bytes: u64,
}

fn waste_bytes(ledger: &Ledger) -> u64 {
    ledger.allocator_slack_bytes.saturating_add(ledger.lazily_freed_bytes)
}

/// Whether a third of the RSS in `ledger` is unused, and that is much.
fn is_wasteful(ledger: &Ledger) -> bool {
    waste_bytes(ledger) >= NOTABLE_WASTE_BYTES.max(ledger.program_bytes() / 3)
}

/// The ledger of `moment` if there is one, and otherwise the ledger that `choice` means.
pub(crate) fn choose<'a>(
    observed: &'a Observed,
    choice: LedgerChoice,
    moment: Option<&Moment>,
) -> Option<&'a OwnedLedger> {
    let all = || observed.ledgers.iter();
    let peak = all().max_by_key(|it| it.ledger.program_bytes())?;
    match (moment, choice) {
        (Some(moment), _) => nearest(observed, moment),
        (_, LedgerChoice::Peak) => Some(peak),
        (_, LedgerChoice::End) => all().next_back(),
        (_, LedgerChoice::MostSlack) => {
            all().max_by_key(|it| (it.pinned.is_some(), it.ledger.allocator_slack_bytes))
        }
        (_, LedgerChoice::Telling) => Some(long_wasteful(observed, &peak.ledger).unwrap_or(peak)),
    }
}

/// Of the ledgers just before and just after `moment`, the one whose heap and RSS are more like those of the moment.
fn nearest<'a>(observed: &'a Observed, moment: &Moment) -> Option<&'a OwnedLedger> {
    let later = observed.ledgers.partition_point(|it| it.ledger.at_ns <= moment.at_ns);
    let step = observed.timeline.steps.iter().find(|step| step.at_ns >= moment.at_ns);
    let distance = |&&OwnedLedger { ledger, .. }: &&OwnedLedger| {
        let rss = step
            .and_then(|step| step.highest_rss_bytes)
            .map_or(0, |rss| rss.abs_diff(ledger.program_bytes()));
        let heap = moment.live_bytes_by_kind()[Kind::Heap as usize].abs_diff(ledger.heap_bytes);
        // Ledgers of one state differ a little, and then their times decide.
        (rss.saturating_add(heap) >> 20, ledger.at_ns.abs_diff(moment.at_ns))
    };
    observed.ledgers.iter().take(later + 1).skip(later.saturating_sub(1)).min_by_key(distance)
}

/// The most wasteful ledger, if those that are wasteful and large stood for a quarter of the image's life.
fn long_wasteful<'a>(observed: &'a Observed, peak: &Ledger) -> Option<&'a OwnedLedger> {
    let (timeline, ledgers) = (&observed.timeline, &observed.ledgers);
    let end_ns = timeline.steps.last()?.at_ns;
    let ends_ns = ledgers.iter().skip(1).map(|it| it.ledger.at_ns).chain([end_ns]);
    let wasteful = ledgers
        .iter()
        .zip(ends_ns)
        .filter(|(it, _)| is_wasteful(&it.ledger) && it.ledger.program_bytes() >= peak.program_bytes() / 2);
    let stood_ns = wasteful
        .clone()
        .map(|(it, end_ns)| end_ns.saturating_sub(it.ledger.at_ns))
        .fold(0, u64::saturating_add);
    let most = wasteful.map(|(it, _)| it).max_by_key(|it| waste_bytes(&it.ledger));
    most.filter(|_| stood_ns >= end_ns.saturating_sub(timeline.start_ns) / 4)
}

impl ShownLedger {
    /// What there is to show of `chosen`, or else of the one ledger of a profile of version 0.1.0. `modules` has the merged id of
    /// each module of the image.
    pub(crate) fn new(
        observed: &Observed,
        chosen: Option<&OwnedLedger>,
        modules: &IdVec<ModuleId, ModuleId>,
    ) -> Option<Self> {
        let rows = chosen.map(|it| it.ledger).or(observed.ledger)?;
        let moment = observed.timeline.moments().min_by_key(|moment| moment.at_ns.abs_diff(rows.at_ns));
        let mut live_bytes = moment.map(Moment::live_bytes_by_kind).unwrap_or_default();
        live_bytes[Kind::Heap as usize] = rows.heap_bytes;
        let merged = |stretch: &StaticData| {
            (stretch.clone(), stretch.module.and_then(|id| modules.get(ModuleId(id)).copied()))
        };
        Some(Self {
            rows,
            has_resident: chosen.is_some_and(|it| it.resident.is_some()),
            has_pinned: chosen.is_some_and(|it| it.pinned.is_some()),
            live_bytes,
            variables: Vec::new(),
            stretches: chosen.iter().flat_map(|it| &it.static_data).map(merged).collect(),
        })
    }

    /// Whether much of the RSS is slack or lazily freed.
    pub fn is_wasteful(&self) -> bool {
        is_wasteful(&self.rows)
    }

    /// Divides the resident static data among the variables that have `names`.
    pub(crate) fn name_variables(&mut self, stacks: &CallTree, names: &Names) {
        for (stretch, module) in std::mem::take(&mut self.stretches) {
            let known =
                module.and_then(|id| names.modules.iter().find(|names| names.module == *stacks.module(id)));
            let (end, mut unnamed_bytes) =
                (stretch.svma.saturating_add(stretch.size_bytes), stretch.resident_bytes);
            for (&start, variable) in known.iter().flat_map(|names| names.variables.range(..end)) {
                let resident_bytes =
                    stretch.resident_between(start, start.saturating_add(variable.size_bytes));
                unnamed_bytes = unnamed_bytes.saturating_sub(resident_bytes);
                let (name, size_bytes) = (Some(variable.name.clone()), Some(variable.size_bytes));
                self.add(StaticVariable {
                    name,
                    module: text(&stretch.file_name),
                    size_bytes,
                    resident_bytes,
                });
            }
            self.add(StaticVariable {
                name: None,
                module: text(&stretch.file_name),
                size_bytes: None,
                resident_bytes: unnamed_bytes,
            });
        }
        self.variables.retain(|variable| variable.resident_bytes >= MIN_VARIABLE_BYTES);
        self.variables.sort_by_key(|variable| Reverse(variable.resident_bytes));
    }

    fn add(&mut self, new: StaticVariable) {
        let is_same = |known: &&mut StaticVariable| {
            (&known.name, &known.module, known.size_bytes) == (&new.name, &new.module, new.size_bytes)
        };
        match self.variables.iter_mut().find(is_same) {
            Some(known) => known.resident_bytes = known.resident_bytes.saturating_add(new.resident_bytes),
            None => self.variables.push(new),
        }
    }
}
