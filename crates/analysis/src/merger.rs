//! Merges images into one set of sites.

mod listed;
mod scanned;
mod trends;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use memline_profile::{
    Branch, Contents, DeviceNumber, IdVec, Image, LabelId, ModuleId, RegionPathId, SiteId, SiteKey,
};

use self::listed::{Figures, Listed, Source};
use self::scanned::Scanned;
use crate::findings::Findings;
use crate::frames::{StackFinisher, StackMerger, Translator};
use crate::growth::{self, Rises};
use crate::image::process_of;
use crate::process_tree::{self, Member};
use crate::sampling::sampling_of;
use crate::sites::SiteMerger;
use crate::text::text;
use crate::warnings::Evidence;
use crate::{
    Analysis, Chains, Cost, Device, DeviceId, Failure, Growth, Holders, Job, Kill, Kind, Label, Labels,
    Level, MAX_DETAILED, NamedFrame, OwnerFinder, Process, Query, RegionPath, RegionPaths, Sampling,
    ShownLedger, Site, Sites, StackId, Thread, frameworks, ledgers, nodes, ranks, regions,
};

/// Gives the sites of one image the ids of the analysis.
struct Describer<'a> {
    image: &'a Image,
    translator: Translator<'a>,
    paths: &'a IdVec<RegionPathId, RegionPath>,
    labels: IdVec<LabelId, Label>,
}

impl Describer<'_> {
    /// The site with `key`, and with no figures.
    #[inline]
    fn site(&mut self, key: &SiteKey) -> Site {
        let stack = self.translator.translate_site(key);
        self.site_at(key, stack)
    }

    /// `branch`, whose example has the key `example`, with no figures.
    fn branch(&mut self, branch: &Branch, example: &SiteKey) -> Site {
        let (key, _) = listed::branch_key(branch, example);
        let stack = self.translator.translate_branch(example, branch.node);
        Site { is_branch: true, ..self.site_at(&key, stack) }
    }

    #[inline]
    fn site_at(&self, key: &SiteKey, stack: StackId) -> Site {
        Site {
            backing: key.allocator.mapping,
            allocator: key.allocator.heap,
            framework: key.allocator.framework,
            device: DeviceId::in_image(self.image, DeviceNumber(key.allocator.device)),
            regions: self.paths[key.regions],
            label: self.labels.get(key.label).copied().unwrap_or_default(),
            ..Site::bare(key.allocator.kind, stack)
        }
    }
}

/// Gives `process` the moments and the ledger of `image` that `query` asks about, and returns their holdings.
fn pick_times<'a>(
    image: &'a Image,
    query: &Query,
    modules: &IdVec<ModuleId, ModuleId>,
    process: &mut Process,
) -> Vec<Source<'a>> {
    let (observed, mut sources) = (&image.observed, Vec::new());
    let picked = query.when.and_then(|when| when.pick(&observed.timeline, query.kind));
    if let Some(picked) = picked {
        process.moment = Some(Level::of(picked.moment));
        sources.push(Source { cost: Cost::AtMoment, now: &picked.moment.held, before: None });
        if let Some((first, last)) = picked.ends {
            let start = Level { at_ns: observed.timeline.start_ns, ..Level::default() };
            process.stretch = Some([first.map_or(start, Level::of), Level::of(last)]);
            sources.push(Source {
                cost: Cost::Grown,
                now: &last.held,
                before: first.map(|first| &first.held),
            });
        }
    }
    if let Some(choice) = query.ledger.filter(|_| picked.is_some() == query.when.is_some()) {
        let chosen = ledgers::choose(observed, choice, picked.map(|picked| picked.moment));
        process.ledger = ShownLedger::new(observed, chosen, modules);
        let owners =
            chosen.into_iter().flat_map(|it| [(Cost::Resident, &it.resident), (Cost::Pinned, &it.pinned)]);
        sources
            .extend(owners.filter_map(|(cost, now)| Some(Source { cost, now: now.as_ref()?, before: None })));
    }
    sources
}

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
    detailed_count: usize,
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
        let is_wanted = |keys: &BTreeSet<_>| keys.contains(&process.key());
        process.is_detailed = may_be_selected
            && self.query.detailed.as_ref().map_or(self.detailed_count < MAX_DETAILED, is_wanted);
        self.detailed_count += usize::from(process.is_detailed);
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
        let translator = Translator::new(&image.stacks, modules, &mut self.stacks);
        let mut describer = Describer { image, translator, paths, labels: self.labels.add(image) };
        let selects = |kind| query.kind.is_none_or(|wanted| wanted.includes(kind));
        let may_be_killed = image.exit_code != Some(0);
        let first_site =
            query.since.as_ref().map_or(Some(SiteId(0)), |snapshot| snapshot.first_later_site(image));
        let first_site = first_site.unwrap_or(SiteId(u32::MAX));

        let sources = pick_times(image, query, modules, process);
        let listed = Listed::new(image, &sources, first_site, selects);
        let figures = Figures::new(&listed, &sources);
        findings.branches = figures.branches(&mut describer);
        for (kind, totals) in figures.all().chain(findings.branches.iter().map(|it| (it.kind, it.totals))) {
            process.memory.entry(kind).and_modify(|memory| memory.totals += totals);
        }
        (findings.growth, findings.rises) =
            trends::find(&listed, &mut describer, may_be_killed, self.members.len());
        if query.history {
            process.history = listed.history(&mut describer, paths, process.is_detailed);
        }

        let mut scanned = Scanned::new(image, modules, &mut describer.translator, query.chains);
        process.lost = scanned.as_ref().map(|scanned| scanned.lost(paths)).unwrap_or_default();

        let tables = image.memory.iter().filter(|table| selects(table.kind()));
        let is_wanted = |id, is_holder| {
            id >= first_site
                && (is_holder || !query.only_holders || (!sources.is_empty() && listed.leads(id)))
        };
        tables.flat_map(|table| table.sites_where(is_wanted)).for_each(
            |memline_profile::Site { id, key, mut totals }| {
                let (timed, folded) = figures.of(id, &key);
                totals += timed;
                let mut chain = None;
                if let Some(scanned) = scanned.as_mut().filter(|_| key.allocator.kind == Kind::Heap) {
                    scanned.divide(id, &mut totals);
                    chain = scanned.add_chain(id, &mut self.chains);
                }
                let site = Site { totals, chain, folded, ..describer.site(&key) };
                if query.ranks.is_empty()
                    && !query.sites_by_process
                    && !(query.own_sites && process.is_detailed)
                {
                    self.sites.add(site)
                } else {
                    findings.sites.push(site)
                }
                if may_be_killed {
                    findings.weigh(site);
                }
            },
        );
        let mut translator = describer.translator;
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
        let Gathered { mut sites, mut branches, mut own_sites, failures, mut growth, rises } = gather(
            sites,
            members.iter_mut().filter(|member| is_selected(&member.process)),
            &mut finisher,
            &query,
        );
        chains.stacks_mut().for_each(|stack| *stack = finisher.finish(*stack));
        let stacks = finisher.into_tree();
        chains.name_variables(&stacks, &contents.names);
        let ledgers = members.iter_mut().filter_map(|member| member.process.ledger.as_mut());
        ledgers.for_each(|ledger| ledger.name_variables(&stacks, &contents.names));
        {
            let owners = LazyCell::new(|| OwnerFinder::new(&stacks));
            growth::name_owners(&mut growth, &sites, &stacks, |stack| owners.line(stack));
            // A site that is listed for its rise may lie under a branch that grew.
            let is_explained = BTreeSet::from_iter(
                growth
                    .iter()
                    .filter(|it| it.site_count > 1)
                    .map(|it| (it.process, owners.line(it.site.stack))),
            );
            for (process, rises) in rises.iter().enumerate() {
                let found = rises.growth(|stack| owners.line(stack)).into_iter();
                let found = found.filter(|it| !is_explained.contains(&(process, owners.line(it.site.stack))));
                growth.extend(found.map(|growth| Growth { process, ..growth }));
            }
        }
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
            for all in own_sites.values_mut().chain([&mut sites, &mut branches]) {
                *all = all.iter().filter(|site| passes(site.stack, site.regions)).collect();
            }
            for Member { process, .. } in members.iter_mut().filter(|member| is_selected(&member.process)) {
                process.history.retain(|site| passes(site.stack, site.regions));
                process.lost.iter_mut().for_each(|lost| lost.is_selected = passes(lost.stack, lost.regions));
            }
            failures.retain(|failure| passes(failure.stack, failure.regions));
            growth.retain(|growth| passes(growth.site.stack, growth.site.regions));
        }
        if !growth.is_empty() {
            let owners = OwnerFinder::new(&stacks);
            growth::sum_by_owner(&mut growth, |stack| owners.line(stack));
        }
        growth.sort_by_key(|growth| std::cmp::Reverse(growth.bytes_per_second()));

        let mut warnings =
            evidence.warnings(&mut members, (&stacks, &sites), &failures, roll.as_ref(), contents);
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
            branches,
            own_sites,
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

/// The findings of the selected processes.
struct Gathered {
    sites: Sites,
    branches: Sites,
    own_sites: BTreeMap<usize, Sites>,
    failures: Vec<Failure>,
    growth: Vec<Growth>,
    /// Those of each process.
    rises: Vec<Rises>,
}

/// Adds the findings of the `selected` to `sites`, and takes every stack through `finisher`.
fn gather<'a>(
    sites: SiteMerger,
    selected: impl Iterator<Item = &'a mut Member>,
    finisher: &mut StackFinisher,
    query: &Query,
) -> Gathered {
    let mut sites = sites.change_stacks(|stack| finisher.finish(stack));
    let (mut branches, mut failures, mut growth, mut rises) =
        (SiteMerger::default(), Vec::new(), Vec::new(), Vec::new());
    let (selected, mut own_sites) = (Vec::from_iter(selected), BTreeMap::new());
    let keeps_own = query.own_sites && selected.len() > 1;
    for (index, Member { process, findings, .. }) in selected.into_iter().enumerate() {
        let mut findings = std::mem::take(findings);
        let deepest =
            process.threads.iter_mut().filter_map(|thread| Some(&mut thread.deepest_call.as_mut()?.0));
        let in_history = process.history.sites.iter_mut().map(|(site, _)| &mut site.stack);
        let of_lost =
            process.lost.iter_mut().flat_map(|lost| lost.held_by.iter_mut().chain([&mut lost.stack]));
        deepest
            .chain(in_history)
            .chain(of_lost)
            .chain(findings.stacks())
            .for_each(|stack| *stack = finisher.finish(*stack));
        let own = findings.sites.iter().map(|site| Site { stack: finisher.finish(site.stack), ..site });
        if query.sites_by_process {
            process.sites = own.collect();
        } else if keeps_own && process.is_detailed {
            own_sites.insert(
                index,
                own.inspect(|&site| sites.add(site)).chain(findings.branches.iter().copied()).collect(),
            );
        } else {
            own.for_each(|site| sites.add(site));
        }
        findings.branches.into_iter().for_each(|branch| branches.add(branch));
        rises.push(findings.rises);
        failures.extend(findings.failures);
        growth.extend(findings.growth.into_iter().map(|growth| Growth { process: index, ..growth }));
        process.largest_sites = findings.largest;
    }
    Gathered { sites: sites.finish(), branches: branches.finish(), own_sites, failures, growth, rises }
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
