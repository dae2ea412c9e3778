//! Merges images into one set of sites.

mod scanned;

use std::collections::BTreeMap;

use memline_profile::{
    Contents, DeviceNumber, IdVec, Image, ModuleId, Moment, RegionPathId, SiteId, Timeline,
};
use rustc_hash::FxHashMap;

use self::scanned::Scanned;
use crate::findings::Findings;
use crate::frames::{StackFinisher, StackMerger, Translator};
use crate::growth::Trends;
use crate::image::process_of;
use crate::process_tree::{self, Member};
use crate::sampling::sampling_of;
use crate::sites::SiteMerger;
use crate::text::text;
use crate::warnings::Evidence;
use crate::{
    Analysis, Chains, Device, DeviceId, Failure, Growth, History, Holders, Job, Kill, Kind, Labels,
    NamedFrame, Process, Query, RegionPath, RegionPaths, Sampling, Site, Sites, Thread, frameworks, nodes,
    ranks, regions,
};

/// A process exists for a moment before its recorder starts.
const START_UP_NS: u64 = 10_000_000;

/// Builds an [`Analysis`] from a profile's images.
#[derive(Default)]
pub struct Merger {
    query: Query,
    stacks: StackMerger,
    region_paths: RegionPaths,
    labels: Labels,
    sites: SiteMerger,
    chains: Chains,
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
        if self.ignores_resets {
            process.regions = regions::of_image(image, true);
        }
        // A program's own suppressions may name the interpreter's functions.
        self.query.folds_interpreter &=
            image.leak_scan.as_ref().is_none_or(|scan| scan.default_suppressions.is_empty());
        self.sampling = self.sampling.max(sampling_of(image));
        let paths = self.region_paths.add(&image.regions);
        process.open_regions = image.regions.open_paths().map(|path| paths[path]).collect();
        let modules = self.stacks.add_modules(&image.stacks);
        process.modules = modules.to_vec();
        self.evidence.add(image, &process);
        let claim = memline_job::rank_among(&image.launcher_variables);
        let may_be_selected = self.query.selects_process(process.pid, &process.command)
            && claim.is_none_or(|claim| self.query.selects_rank(Some(claim.number)));
        let findings = if may_be_selected {
            self.add_stacks(image, &modules, &paths, &mut process)
        } else {
            Findings::default()
        };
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

    /// Adds everything in `image` that has a call stack. `modules` and `paths` give the merged ids for its own.
    fn add_stacks(
        &mut self,
        image: &Image,
        modules: &IdVec<ModuleId, ModuleId>,
        paths: &IdVec<RegionPathId, RegionPath>,
        process: &mut Process,
    ) -> Findings {
        let (query, mut findings) = (&self.query, Findings::default());
        let mut translator = Translator::new(&image.stacks, modules, &mut self.stacks);
        let labels = self.labels.add(image);
        let selects = |kind| query.kind.is_none_or(|wanted| wanted.includes(kind));
        let (timeline, may_be_killed) = (&image.observed.timeline, image.exit_code != Some(0));
        let moment = query.moment_ns.and_then(|at_ns| nearest_moment(timeline, at_ns));
        process.moment = moment.map(|moment| (moment.at_ns, moment.live_bytes_by_kind()));
        let held: FxHashMap<_, _> = moment.into_iter().flat_map(Moment::sites).collect();
        let (trends, mut history_sites) = (Trends::new(timeline, may_be_killed), Vec::new());

        let mut scanned = Scanned::new(image, modules, &mut translator, query.chains);
        process.lost = scanned.as_ref().map(|scanned| scanned.lost(paths)).unwrap_or_default();

        let tables = image.memory.iter().filter(|table| selects(table.kind()));
        let in_moments = trends.sites();
        let first_site =
            query.since.as_ref().map_or(Some(SiteId(0)), |snapshot| snapshot.first_later_site(image));
        let sites = tables.flat_map(|table| {
            let mut in_moments = &in_moments[..];
            table.sites_where(move |id, is_holder| {
                while in_moments.first().is_some_and(|&next| next < id) {
                    in_moments = &in_moments[1..];
                }
                is_holder || !query.only_holders || in_moments.first() == Some(&id)
            })
        });
        sites.filter(|site| first_site.is_some_and(|first| site.id >= first)).for_each(
            |memline_profile::Site { id, key, mut totals }| {
                let is_in_moments = trends.has(id);
                if is_in_moments {
                    totals.at_moment_bytes = held.get(&id).copied().unwrap_or(0);
                }
                let mut chain = None;
                if let Some(scanned) = scanned.as_mut().filter(|_| key.allocator.kind == Kind::Heap) {
                    scanned.divide(id, &mut totals);
                    chain = scanned.add_chain(id, &mut self.chains);
                }
                let mut merged = || Site {
                    kind: key.allocator.kind,
                    backing: key.allocator.mapping,
                    allocator: key.allocator.heap,
                    framework: key.allocator.framework,
                    device: DeviceId::in_image(image, DeviceNumber(key.allocator.device)),
                    stack: translator.translate_site(&key),
                    regions: paths[key.regions],
                    label: labels.get(key.label).copied().unwrap_or_default(),
                    totals,
                    chain,
                };
                let mut is_wanted = !query.only_holders
                    || totals.at_peak_bytes | totals.live_bytes | totals.at_moment_bytes != 0;
                if is_in_moments {
                    history_sites.extend(query.history.then(|| (id, merged())));
                    let growth = trends.growth(id, key.allocator.kind, &mut merged);
                    is_wanted |= growth.is_some();
                    findings.growth.extend(growth);
                }
                if is_wanted {
                    let site = merged();
                    if query.ranks.is_empty() && !query.sites_by_process {
                        self.sites.add(site)
                    } else {
                        findings.sites.push(site)
                    }
                    if may_be_killed {
                        findings.weigh(site);
                    }
                }
            },
        );
        if query.history {
            process.history = History::new(timeline, history_sites, paths);
        }
        for failure in image.failures.iter().filter(|failure| selects(failure.kind())) {
            let (key, count, largest_bytes) = (failure.key(), failure.count, failure.largest_bytes);
            findings.failures.push(Failure {
                kind: key.allocator.kind,
                stack: translator.translate_site(&key),
                regions: paths[key.regions],
                count,
                largest_bytes,
                device: DeviceId::in_image(image, DeviceNumber(key.allocator.device)),
                holders: failure
                    .holders
                    .as_ref()
                    .map(|holders| Holders::new(holders, |stacks| translator.translate_pair(stacks))),
            });
        }
        process.threads.extend(image.threads.iter().map(|thread| Thread {
            tid: thread.tid,
            name: text(&thread.name),
            peak_bytes: thread.peak_bytes,
            lower_bound: thread.lower_bound,
            size_bytes: Some(thread.size_bytes).filter(|&size| size != 0),
            deepest_call:
                thread.deepest_call().map(|(stacks, bytes)| (translator.translate_pair(stacks), bytes)),
            overflowed: thread.overflowed,
        }));
        findings
    }

    /// Names the stacks, applies the filters that need names, and works out what could not be seen.
    pub fn finish(self, contents: &Contents) -> Analysis {
        let Self {
            query, stacks, region_paths, labels, sites, mut chains, members, evidence, sampling, ..
        } = self;
        let mut members = process_tree::assemble(members, &contents.runs);
        let roll = ranks::assign(&mut members, &contents.runs);
        let nodes = nodes::assemble(&mut members, &contents.runs);

        let keeps = |frame: &NamedFrame| !query.folds_interpreter || query.names(frame);
        let mut finisher = StackFinisher::new(stacks, &contents.names, keeps);
        let is_selected = |process: &Process| {
            query.selects_process(process.pid, &process.command) && query.selects_rank(process.rank)
        };
        let (mut sites, failures, mut growth) = gather(
            sites,
            members.iter_mut().filter(|member| is_selected(&member.process)),
            &mut finisher,
            &query,
        );
        chains.stacks_mut().for_each(|stack| *stack = finisher.finish(*stack));
        let stacks = finisher.into_tree();
        chains.name_variables(&stacks, &contents.names);
        let mut failures = merge_failures(failures);
        let has_tensors = members.iter().flat_map(|member| &member.process.devices).any(Device::has_tensors);
        failures.retain(|failure| !(has_tensors && frameworks::is_retried(failure, &stacks)));
        if query.filters_stacks() {
            let passes = stacks.filter(&query);
            let passes = |stack, regions| {
                let is_inside =
                    || region_paths.labels(regions).iter().any(|label| query.regions.matches(label));
                passes(stack) && (query.regions.is_empty() || is_inside())
            };
            sites = sites.iter().filter(|site| passes(site.stack, site.regions)).collect();
            for Member { process, .. } in members.iter_mut().filter(|member| is_selected(&member.process)) {
                process.history.retain(|site| passes(site.stack, site.regions));
                process.lost.iter_mut().for_each(|lost| lost.is_selected = passes(lost.stack, lost.regions));
            }
            failures.retain(|failure| passes(failure.stack, failure.regions));
            growth.retain(|growth| passes(growth.site.stack, growth.site.regions));
        }
        growth.sort_by_key(|growth| std::cmp::Reverse(growth.bytes_per_second()));

        let mut warnings = evidence.warnings(&mut members, &stacks, &failures, roll.as_ref(), contents);
        warnings.extend(frameworks::about_caches(&sites, &stacks, has_tensors));
        warnings.extend(
            query.since.as_ref().and_then(|snapshot| crate::warnings::about_since(snapshot, contents)),
        );
        warnings.extend(frameworks::about_kokkos(&stacks, &labels));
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
        let mut analysis = Analysis {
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
            chains,
            regions,
            region_paths,
            labels,
            warnings,
        };
        analysis.discount_unreliable();
        analysis
    }
}

/// Adds the findings of the `selected` to `sites`, and takes every stack through `finisher`.
fn gather<'a>(
    sites: SiteMerger,
    selected: impl Iterator<Item = &'a mut Member>,
    finisher: &mut StackFinisher,
    query: &Query,
) -> (Sites, Vec<Failure>, Vec<Growth>) {
    let mut sites = sites.change_stacks(|stack| finisher.finish(stack));
    let (mut failures, mut growth) = (Vec::new(), Vec::new());
    for (index, Member { process, findings, .. }) in selected.enumerate() {
        let mut findings = std::mem::take(findings);
        let deepest =
            process.threads.iter_mut().filter_map(|thread| Some(&mut thread.deepest_call.as_mut()?.0));
        let in_history = process.history.sites.iter_mut().map(|site| &mut site.stack);
        let of_lost =
            process.lost.iter_mut().flat_map(|lost| lost.held_by.iter_mut().chain([&mut lost.stack]));
        deepest
            .chain(in_history)
            .chain(of_lost)
            .chain(findings.stacks())
            .for_each(|stack| *stack = finisher.finish(*stack));
        let own_sites = findings.sites.iter().map(|site| Site { stack: finisher.finish(site.stack), ..site });
        if query.sites_by_process {
            process.sites = own_sites.collect();
        } else {
            own_sites.for_each(|site| sites.add(site));
        }
        failures.extend(findings.failures);
        growth.extend(findings.growth.into_iter().map(|growth| Growth { process: index, ..growth }));
        process.largest_sites = findings.largest;
    }
    (sites.finish(), failures, growth)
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

#[cfg(test)]
mod tests;
