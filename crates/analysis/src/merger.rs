//! Merges images into one set of sites.

use std::collections::BTreeMap;

use memline_profile::{Contents, Image, Moment, Timeline};
use rustc_hash::FxHashMap;

use crate::family::{self, Member};
use crate::findings::Findings;
use crate::image::{process_of, sampling_of};
use crate::interner::{Interner, Translator};
use crate::process::text;
use crate::warnings::Evidence;
use crate::{
    Analysis, Backing, CallTree, DeviceId, Failure, Growth, Holders, Job, Kill, Kind, Process, Query,
    RegionPath, RegionPaths, Sampling, Site, StackId, Thread, devices, growth, nodes, ranks, regions,
};

/// A process exists for a moment before its recorder starts.
const START_UP_NS: u64 = 10_000_000;

/// Sites, each found by its kind and stack.
#[derive(Default)]
struct SiteSet {
    sites: Vec<Site>,
    /// For each node, its heap site's place plus one, or 0. The heap may have millions of sites.
    heap_numbers: Vec<u32>,
    other_numbers: FxHashMap<SiteKey, u32>,
}

type SiteKey = (Kind, Option<Backing>, Option<DeviceId>, StackId, RegionPath);

impl SiteSet {
    fn add(&mut self, site: Site) {
        let node = site.stack.0 as usize;
        let number = if site.kind == Kind::Heap && site.regions == RegionPath::default() {
            self.heap_numbers.resize(self.heap_numbers.len().max(node + 1), 0);
            &mut self.heap_numbers[node]
        } else {
            self.other_numbers
                .entry((site.kind, site.backing, site.device, site.stack, site.regions))
                .or_default()
        };
        match number.checked_sub(1) {
            Some(index) => self.sites[index as usize].totals += site.totals,
            None => {
                self.sites.push(site);
                *number = self.sites.len() as u32;
            }
        }
    }
}

/// Builds an [`Analysis`] from a profile's images.
#[derive(Default)]
pub struct Merger {
    query: Query,
    interner: Interner,
    region_paths: RegionPaths,
    sites: SiteSet,
    members: Vec<Member>,
    evidence: Evidence,
    sampling: Option<Sampling>,
    ignores_resets: bool,
}

impl Merger {
    /// A merger that keeps what `query` selects.
    pub fn new(query: Query) -> Self {
        Self { query, ..Self::default() }
    }

    /// Has regions keep the passes that came before the program reset their figures, as a gate needs.
    pub fn ignoring_resets(self) -> Self {
        Self { ignores_resets: true, ..self }
    }

    /// Adds one image.
    pub fn add(&mut self, image: &Image) {
        let mut process = process_of(image);
        process.census = image.census;
        if self.ignores_resets {
            process.regions = regions::of_image(image, true);
        }
        self.sampling = self.sampling.max(sampling_of(image));
        let paths = self.region_paths.add(&image.regions);
        process.open_regions = image.regions.open_paths.iter().map(|&path| paths[path as usize]).collect();
        self.evidence.add(image, &process);
        let claim = memline_job::rank_among(&image.launcher_variables);
        let may_be_selected = self.query.selects_process(process.pid, &process.command)
            && claim.is_none_or(|claim| self.query.selects_rank(Some(claim.number)));
        let findings =
            if may_be_selected { self.add_stacks(image, &paths, &mut process) } else { Findings::default() };
        self.members.push(Member {
            process,
            claim,
            findings,
            namespace: image.pid_namespace,
            exit_code: image.exit_code,
            launches: image.launches.clone(),
            reaped: image.reaped.clone(),
            signalled: image.signalled.clone(),
            borrower_pids: image.borrower_pids.clone(),
            loss: None,
        });
    }

    /// Adds everything in `image` that has a call stack.
    fn add_stacks(&mut self, image: &Image, paths: &[RegionPath], process: &mut Process) -> Findings {
        let mut findings = Findings::default();
        let mut translator = Translator::new(&image.stacks);
        let mut stack = |node| translator.translate(node, &mut self.interner);
        let selects = |kind| self.query.kind.is_none_or(|wanted| wanted.includes(kind));
        let timeline = &image.observed.timeline;
        let moment = self.query.moment_ns.and_then(|at_ns| nearest_moment(timeline, at_ns));
        process.moment = moment.map(|moment| {
            (moment.at_ns, Kind::ALL.map(|kind| moment.live_bytes.get(kind as usize).copied().unwrap_or(0)))
        });
        let held: FxHashMap<_, _> = moment
            .iter()
            .flat_map(|moment| moment.sites())
            .map(|(kind, number, bytes)| ((kind, number), bytes))
            .collect();
        let rises = growth::rises(timeline, image.exit_code != Some(0));
        if self.query.history {
            process.history = crate::History::new(image, paths, &mut stack);
            process.history.retain(|site| selects(site.kind));
        }

        for table in image.memory.iter().filter(|table| selects(table.kind())) {
            let kind = table.kind();
            for (number, (node, mut totals)) in table.sites().enumerate() {
                totals.at_moment_bytes = held.get(&(kind, number)).copied().unwrap_or(0);
                let rise = rises.get(&(kind, number));
                if self.query.only_holders
                    && totals.at_peak_bytes | totals.live_bytes | totals.at_moment_bytes == 0
                    && rise.is_none()
                {
                    continue;
                }
                let regions = paths[table.region_path(number) as usize];
                let (backing, device) =
                    (table.backing(number), DeviceId::in_image(image, table.device(number)));
                let site = Site { kind, backing, device, stack: stack(node), regions, totals };
                if self.query.ranks.is_empty() && !self.query.sites_by_process {
                    self.sites.add(site)
                } else {
                    findings.sites.push(site)
                }
                if image.exit_code != Some(0) {
                    findings.weigh(site);
                }
                findings.growth.extend(rise.and_then(|rise| rise.of(site)));
            }
        }
        for failure in image.failures.iter().filter(|failure| selects(failure.kind())) {
            let (count, largest_bytes) = (failure.count, failure.largest_bytes);
            findings.failures.push(Failure {
                kind: failure.kind(),
                stack: stack(failure.node),
                regions: paths[failure.region_path as usize],
                count,
                largest_bytes,
                device: DeviceId::in_image(image, failure.device),
                holders: failure.holders.as_ref().map(|holders| Holders::new(holders, &mut stack)),
            });
        }
        process.threads.extend(image.threads.iter().map(|thread| Thread {
            tid: thread.tid,
            name: text(&thread.name),
            peak_bytes: thread.peak_bytes,
            lower_bound: thread.lower_bound,
            size_bytes: Some(thread.size_bytes).filter(|&size| size != 0),
            deepest_call: thread.deepest_node.map(|node| (stack(node), thread.deepest_bytes)),
            overflowed: thread.overflowed,
        }));
        findings
    }

    /// Names the stacks, applies the filters that need names, and works out what could not be seen.
    pub fn finish(self, contents: &Contents) -> Analysis {
        let Self { query, interner, region_paths, sites, members, evidence, sampling, .. } = self;
        let mut members = family::assemble(members, &contents.runs);
        let roll = ranks::assign(&mut members, &contents.runs);
        let nodes = nodes::assemble(&mut members, &contents.runs);

        let mut stacks = CallTree::new(interner.stacks, &contents.names);
        stacks.drop_inlined_allocators();
        let is_selected = |process: &Process| {
            query.selects_process(process.pid, &process.command) && query.selects_rank(process.rank)
        };
        let (mut sites, failures, mut growth) =
            gather(sites, members.iter_mut().filter(|member| is_selected(&member.process)), &stacks, &query);
        let mut failures = merge_failures(failures);
        if query.filters_stacks() {
            let passes = stacks.filter(&query);
            let passes = |stack, regions| {
                let is_inside =
                    || region_paths.labels(regions).iter().any(|label| query.regions.matches(label));
                passes(stack) && (query.regions.is_empty() || is_inside())
            };
            sites.retain(|site| passes(site.stack, site.regions));
            for member in &mut members {
                member.process.history.retain(|site| passes(site.stack, site.regions));
            }
            failures.retain(|failure| passes(failure.stack, failure.regions));
            growth.retain(|growth| passes(growth.site.stack, growth.site.regions));
        }
        growth.sort_by_key(|growth| std::cmp::Reverse(growth.bytes_per_second()));

        let mut warnings = evidence.warnings(&mut members, &stacks, &failures, roll.as_ref(), contents);
        warnings.extend(devices::about_frameworks(&sites, &stacks));
        let processes: Vec<_> =
            members.into_iter().map(|member| member.process).filter(is_selected).collect();
        let job = roll.map(|roll| Job::new(roll, &processes));
        let kill = Kill::find(&processes, &nodes, job.as_ref(), &growth);
        growth.retain(|growth| growth.is_steady || kill.is_some_and(|kill| kill.is_about(growth.process)));
        let mut regions = regions::merge(&processes);
        regions.retain(|region| query.regions.is_empty() || query.regions.matches(&region.label));
        let command = contents
            .runs
            .first()
            .map(|run| run.command.iter().map(|word| text(word)).collect())
            .unwrap_or_default();
        Analysis {
            query,
            command,
            sampling,
            processes,
            sites,
            failures,
            growth,
            nodes,
            job,
            kill,
            stacks,
            regions,
            region_paths,
            warnings,
        }
    }
}

/// Adds the findings of the `selected` to `sites`, and takes the allocator's frames off every stack.
fn gather<'a>(
    mut sites: SiteSet,
    selected: impl Iterator<Item = &'a mut Member>,
    stacks: &CallTree,
    query: &Query,
) -> (Vec<Site>, Vec<Failure>, Vec<Growth>) {
    let trimmed = stacks.without_allocator();
    if sites.sites.iter().any(|site| trimmed(site.stack) != site.stack) {
        let untrimmed = std::mem::take(&mut sites).sites;
        untrimmed.iter().for_each(|site| sites.add(Site { stack: trimmed(site.stack), ..*site }));
    }
    let (mut failures, mut growth) = (Vec::new(), Vec::new());
    for (index, Member { process, findings, .. }) in selected.enumerate() {
        let mut findings = std::mem::take(findings);
        let deepest =
            process.threads.iter_mut().filter_map(|thread| Some(&mut thread.deepest_call.as_mut()?.0));
        deepest.chain(findings.stacks()).for_each(|stack| *stack = trimmed(*stack));
        process.history.sites.iter_mut().for_each(|site| site.stack = trimmed(site.stack));
        if query.sites_by_process {
            process.sites = std::mem::take(&mut findings.sites);
        }
        findings.sites.into_iter().for_each(|site| sites.add(site));
        failures.extend(findings.failures);
        growth.extend(findings.growth.into_iter().map(|growth| Growth { process: index, ..growth }));
        process.largest_sites = findings.largest;
    }
    (sites.sites, failures, growth)
}

/// The kept moment nearest to `at_ns`, if the image was running then.
fn nearest_moment(timeline: &Timeline, at_ns: u64) -> Option<&Moment> {
    let was_running =
        (timeline.start_ns.saturating_sub(START_UP_NS)..=timeline.steps.last()?.at_ns).contains(&at_ns);
    timeline.moments().filter(|_| was_running).min_by_key(|moment| moment.at_ns.abs_diff(at_ns))
}

fn merge_failures(failures: Vec<Failure>) -> Vec<Failure> {
    let mut merged = BTreeMap::<_, Failure>::new();
    for failure in failures {
        let same = merged
            .entry((failure.kind, failure.device, failure.stack, failure.regions))
            .or_insert(Failure { count: 0, ..failure });
        same.count = same.count.saturating_add(failure.count);
        if failure.largest_bytes > same.largest_bytes {
            (same.largest_bytes, same.holders) = (failure.largest_bytes, failure.holders);
        }
    }
    let mut failures: Vec<_> = merged.into_values().collect();
    failures.sort_by_key(|failure| std::cmp::Reverse(failure.largest_bytes));
    failures
}
