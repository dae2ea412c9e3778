//! What the leak scan found, in the JSON report.

use memline_analysis::{Analysis, Kind, LostBySite, Process, Root, RootThread, Site, StackId, Totals};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::seconds;
use super::stack::{Stack, Stacks};

/// How the scan of a process went.
#[derive(Serialize)]
pub(super) struct ScanEntry {
    state: &'static str,
    message: Option<&'static str>,
    unheld_threads: Option<u32>,
    blocks: Option<u64>,
    bytes: Option<u64>,
    seconds: Option<f64>,
}

impl ScanEntry {
    pub(super) fn new(process: &Process) -> Self {
        let (cause, scan) = (process.why_unscanned(), process.leak_scan.as_ref());
        let done = scan.filter(|_| cause.is_none());
        Self {
            state: cause.map_or("done", |cause| cause.code()),
            message: cause.map(|cause| cause.explanation()),
            unheld_threads: done.map(|scan| scan.unheld_threads),
            blocks: scan.map(|scan| scan.blocks).filter(|&blocks| blocks != 0),
            bytes: scan.map(|scan| scan.bytes).filter(|&bytes| bytes != 0),
            seconds: done.map(|scan| seconds(scan.duration_ns)),
        }
    }
}

/// The division of a heap's or a site's live bytes. It is all `null` without a scan.
#[derive(Default, Serialize)]
pub(super) struct LostFigures {
    lost_bytes: Option<u64>,
    lost_blocks: Option<u64>,
    directly_lost_bytes: Option<u64>,
    suppressed_lost_bytes: Option<u64>,
    reachable_bytes: Option<u64>,
}

impl LostFigures {
    fn known(totals: Totals, suppressed_bytes: u64) -> Self {
        Self {
            lost_bytes: Some(totals.lost_bytes),
            lost_blocks: Some(totals.lost_blocks),
            directly_lost_bytes: Some(totals.directly_lost_bytes),
            suppressed_lost_bytes: Some(suppressed_bytes),
            reachable_bytes: Some(totals.reachable_bytes),
        }
    }

    pub(super) fn of_process(process: &Process) -> Self {
        match process.why_unscanned() {
            None => Self::known(process.totals(Kind::Heap), process.suppressed_lost_bytes()),
            Some(_) => Self::default(),
        }
    }
}

/// A site's part in the scan.
#[derive(Serialize)]
pub(super) struct SiteLeaks<'a> {
    #[serde(flatten)]
    figures: LostFigures,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lost_under: Vec<LostUnder<'a>>,
    chain: Option<ChainEntry<'a>>,
}

/// Indirectly lost blocks, with the stack of the directly lost ones that they hang from.
#[derive(Serialize)]
struct LostUnder<'a> {
    lost_bytes: u64,
    lost_blocks: u64,
    #[serde(flatten)]
    stack: Stack<'a>,
}

#[derive(Serialize)]
struct ChainEntry<'a> {
    root: RootEntry<'a>,
    through: Vec<Stack<'a>>,
    omitted_blocks: u32,
}

#[derive(Serialize)]
struct RootEntry<'a> {
    kind: &'static str,
    description: String,
    #[serde(flatten)]
    owner: Option<RootOwner<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum RootOwner<'a> {
    Static { module: &'a str, address: u64, symbol: Option<&'a str>, offset: Option<u64> },
    Thread { thread: Option<&'a str> },
    Mapping(Stack<'a>),
}

/// Looks up what the scans of all processes found of each site.
pub(super) struct Leaks<'a> {
    analysis: &'a Analysis,
    stacks: &'a Stacks<'a>,
    known: LostBySite,
    /// For the stack and regions of each site, its indirectly lost blocks by their holders.
    holders: FxHashMap<(StackId, memline_analysis::RegionPath), Vec<(StackId, Totals)>>,
}

impl<'a> Leaks<'a> {
    pub(super) fn new(analysis: &'a Analysis, stacks: &'a Stacks<'a>) -> Self {
        let mut sums = FxHashMap::<_, Totals>::default();
        for (lost, holder) in analysis.selected_lost().filter_map(|lost| Some((lost, lost.held_by?))) {
            *sums.entry((lost.stack, lost.regions, holder)).or_default() += lost.totals();
        }
        let mut holders = FxHashMap::<_, Vec<_>>::default();
        for ((stack, regions, holder), totals) in sums {
            holders.entry((stack, regions)).or_default().push((holder, totals));
        }
        for list in holders.values_mut() {
            list.sort_unstable_by_key(|&(holder, totals)| (std::cmp::Reverse(totals.lost_bytes), holder));
        }
        Self { analysis, stacks, known: LostBySite::new(analysis), holders }
    }

    pub(super) fn of(&self, site: &Site) -> SiteLeaks<'a> {
        let stack = |id| self.stacks.of(id);
        let suppressed = self.known.suppressed_bytes(site);
        let holders = self.holders.get(&(site.stack, site.regions)).filter(|_| site.totals.lost_blocks != 0);
        let under = |&(holder, Totals { lost_bytes, lost_blocks, .. }): &_| LostUnder {
            lost_bytes,
            lost_blocks,
            stack: stack(holder),
        };
        let chain = self.analysis.chain_of(site).map(|chain| {
            let owner = match chain.root {
                Root::Static { module, address, variable } => {
                    let (symbol, offset) = variable.unzip();
                    Some(RootOwner::Static { module, address, symbol, offset })
                }
                Root::Thread { thread, .. } => Some(RootOwner::Thread {
                    thread: match thread {
                        RootThread::Main => Some("main"),
                        RootThread::Named(name) => Some(name),
                        RootThread::Unknown(_) => None,
                    },
                }),
                Root::Mapping(id) => Some(RootOwner::Mapping(stack(id))),
                Root::Other(_) => None,
            };
            ChainEntry {
                root: RootEntry { kind: chain.root.code(), description: chain.root.to_string(), owner },
                through: chain.through.into_iter().map(stack).collect(),
                omitted_blocks: chain.omitted_blocks,
            }
        });
        SiteLeaks {
            figures: suppressed.map(|bytes| LostFigures::known(site.totals, bytes)).unwrap_or_default(),
            lost_under: holders.into_iter().flatten().map(under).collect(),
            chain,
        }
    }
}
