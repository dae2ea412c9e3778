//! What the commands of the gate share: finding a budget, and reading the files that it is held to.

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use memline_analysis::{Analysis, Merger, Query};
use memline_frames::StackAnalysis;
use memline_gate::{Budget, CodeError, CodeReader, Limit, MachineCode, Metric, Outcome, Snapshot, Subject};
use memline_input::Document;
use memline_profile::store::RUN;
use memline_profile::{Contents, Module, Run, Status, Store, identity};
use memline_symbols::Locator;

use crate::console::Progress;
use crate::values;

/// The name of a budget file.
pub const BUDGET_FILE: &str = "memline.toml";
/// A larger file is taken for something else.
const MAX_BASELINE_BYTES: u64 = 64 << 20;

/// The nearest budget file, in the current folder or above it.
pub fn find_budget() -> Option<PathBuf> {
    let here = std::env::current_dir().ok()?;
    let depth = here.ancestors().position(|folder| folder.join(BUDGET_FILE).symlink_metadata().is_ok())?;
    Some(PathBuf::from("../".repeat(depth)).join(BUDGET_FILE))
}

/// A budget, with the files that it names.
pub struct Gate {
    pub budget: Budget,
    /// Where the budget's paths start.
    folder: PathBuf,
    locator: Locator,
}

impl Gate {
    /// Reads the budget in `file`, if there is one, and adds `limits` to it.
    pub fn read(file: Option<&Path>, limits: &[Limit]) -> anyhow::Result<Self> {
        Self::read_from(file, limits, &mut |path| values::document(path))
    }

    /// As [`Gate::read`], with `read` to get the budget file and the files that it names.
    pub fn read_from(
        file: Option<&Path>,
        limits: &[Limit],
        read: &mut dyn FnMut(&Path) -> anyhow::Result<Document>,
    ) -> anyhow::Result<Self> {
        let mut budget = match file {
            Some(file) => Budget::parse(&read(file)?)?,
            None => Budget::default(),
        };
        for (index, limit) in limits.iter().enumerate() {
            if limits[..index].iter().any(|earlier| earlier.metric == limit.metric) {
                bail!("--max gives `{}` twice", limit.metric);
            }
            budget.set(limit.clone());
        }
        let folder = file.and_then(Path::parent).unwrap_or(Path::new("")).to_owned();
        for name in &budget.suppression_files {
            let file = read(&folder.join(name)).context("in the budget's `suppression_files`")?;
            budget.suppressions.read(&file)?;
        }
        if let Some(name) = &budget.assume_file {
            memline_gate::assumptions(&read(&folder.join(name))?)?;
        }
        Ok(Self { budget, folder, locator: Locator::new(Vec::new(), None) })
    }

    /// The baseline that the budget names.
    pub fn baseline_path(&self) -> Option<PathBuf> {
        Some(self.folder.join(self.budget.baseline_file.as_ref()?))
    }

    /// The metrics that are held to a baseline.
    pub fn baseline_metrics(&self) -> Vec<Metric> {
        self.budget.tolerances.clone().unwrap_or_default().metrics()
    }

    /// Holds the profile in `store` to the budget, and to `baseline`.
    pub fn judge(&self, store: &Store, baseline: Option<&Source>) -> anyhow::Result<Outcome> {
        let Some(baseline) = baseline else {
            return self.with_subject(store, false, |subject, code| {
                memline_gate::check(subject, code, &self.budget, None)
            });
        };
        let (mut old, mut new) = Progress::during(|status| {
            both(|| self.load(baseline, status), || analyse(store, self.budget.query(true), status))
        })?;
        let subject = Subject::new(&mut new, &self.budget.suppressions);
        let side = self.suppress_leaks(&mut old);
        let baseline = self.snapshot(&side, &self.baseline_metrics())?;
        Ok(memline_gate::check(&subject, &mut MachineCode::new(self), &self.budget, Some(&baseline)))
    }

    /// Reads the profile in `store`, and gives it to `work` with its machine code. A snapshot needs `all_sites`.
    pub fn with_subject<T>(
        &self,
        store: &Store,
        all_sites: bool,
        work: impl for<'s> FnOnce(&'s Subject<'s>, &mut MachineCode) -> T,
    ) -> anyhow::Result<T> {
        let mut analysis = Progress::during(|status| analyse(store, self.budget.query(all_sites), status))?;
        let subject = Subject::new(&mut analysis, &self.budget.suppressions);
        Ok(work(&subject, &mut MachineCode::new(self)))
    }

    /// Gives `work` the snapshots of `sources`. That of a profile has `metrics`, besides those of the kinds.
    pub fn with_snapshots<T>(
        &self,
        sources: [&Source; 2],
        metrics: &[Metric],
        work: impl FnOnce(&Snapshot, &Snapshot) -> T,
    ) -> anyhow::Result<T> {
        let (mut old, mut new) = Progress::during(|status| {
            both(|| self.load(sources[0], status), || self.load(sources[1], status))
        })?;
        let (old, new) = (self.suppress_leaks(&mut old), self.suppress_leaks(&mut new));
        let (old, new) = both(|| self.snapshot(&old, metrics), || self.snapshot(&new, metrics))?;
        Ok(work(&old, &new))
    }

    fn load<'s>(&self, source: &'s Source, status: Status) -> anyhow::Result<Side<'s, Analysis>> {
        Ok(match source {
            Source::Saved(file) => Side::Saved(file),
            Source::Profile(store) => Side::Profile(analyse(store, self.budget.query(true), status)?),
            Source::Rank(store, rank) => {
                let analysis =
                    analyse(store, Query { ranks: vec![*rank], ..self.budget.query(true) }, status)?;
                ensure!(!analysis.processes.is_empty(), "{} has no rank {rank}", store.path().display());
                Side::Profile(analysis)
            }
        })
    }

    fn suppress_leaks<'s>(&self, side: &'s mut Side<Analysis>) -> Side<'s, Subject<'s>> {
        match side {
            Side::Saved(file) => Side::Saved(file),
            Side::Profile(analysis) => Side::Profile(Subject::new(analysis, &self.budget.suppressions)),
        }
    }

    fn snapshot<'s>(&self, side: &'s Side<Subject<'s>>, metrics: &[Metric]) -> anyhow::Result<Snapshot<'s>> {
        Ok(match side {
            Side::Saved(file) => Snapshot::open(file)?,
            Side::Profile(subject) => Snapshot::new(subject, &mut MachineCode::new(self), metrics),
        })
    }
}

/// A [`Source`] on its way to a snapshot.
enum Side<'s, T> {
    Profile(T),
    Saved(&'s Document),
}

/// Does two pieces of work at once, if a thread can be had.
fn both<A: Send, B>(
    one: impl Fn() -> anyhow::Result<A> + Sync,
    other: impl FnOnce() -> anyhow::Result<B>,
) -> anyhow::Result<(A, B)> {
    std::thread::scope(|scope| {
        let (thread, second) = (std::thread::Builder::new().spawn_scoped(scope, &one), other());
        let first = thread
            .map_or_else(|_| one(), |thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        Ok((first?, second?))
    })
}

fn analyse(store: &Store, query: Query, status: Status) -> anyhow::Result<Analysis> {
    let mut merger = Merger::new(query).ignoring_resets();
    let contents = memline_profile::read(store, status, &mut |image| merger.add(image))?;
    status("merging the sites");
    Ok(merger.finish(&contents))
}

/// The analysis of `merger`, in which what is lost is what `heap.lost` would be with no suppressions of the user's.
pub fn finish_for_report(merger: Merger, contents: &Contents) -> Analysis {
    let mut analysis = merger.finish(contents);
    memline_gate::suppress_lost(&mut analysis);
    analysis.discount_suppressed();
    analysis
}

impl CodeReader for Gate {
    fn analyse(&self, modules: &[Module]) -> Result<StackAnalysis, CodeError> {
        let path = |module: &Module| {
            let identity = identity(module);
            self.locator
                .binary_path(&identity)
                .map_err(|cause| CodeError::BuildMissing { path: identity.path, cause })
        };
        let paths = modules.iter().map(path).collect::<Result<Vec<_>, _>>()?;
        let assume = self.budget.assume_file.as_ref().map(|name| self.folder.join(name));
        let analysis = super::frames::analyse(&paths, assume.as_deref(), &self.locator)
            .map_err(|error| CodeError::Analysis(error.into()))?;
        match analysis.files().len() == modules.len() {
            true => Ok(analysis),
            false => Err(CodeError::LoadedTwice),
        }
    }

    fn source(&self, module: &Module, address: u64) -> Option<(String, Option<u32>)> {
        let frame = self.locator.open(&identity(module)).ok()?.frames_at(address).pop()?;
        Some((frame.file?, frame.line))
    }
}

/// One side of a comparison.
pub enum Source {
    Profile(Store),
    /// One rank of a job's profile.
    Rank(Store, u32),
    Saved(Document),
}

impl Source {
    /// The profile or the saved baseline at `path`.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let metadata = path.metadata().with_context(|| {
            format!(
                "there is no profile or baseline at {0} (`memline baseline PROFILE -o {0}` saves one)",
                path.display()
            )
        })?;
        if metadata.is_dir() {
            return Ok(Self::Profile(Store::open(path)?));
        }
        let file = (metadata.len() <= MAX_BASELINE_BYTES).then(|| values::document(path)).transpose()?;
        let Some(file) = file.filter(Snapshot::is_saved_in) else {
            bail!("{} is neither a profile, which is a directory, nor a saved baseline", path.display());
        };
        Snapshot::open(&file)?;
        Ok(Self::Saved(file))
    }

    /// Whether none of its programs went without a leak scan. Of a job, one rank is asked, since every rank asks.
    pub fn knows_all_lost(&self) -> bool {
        match self {
            Self::Profile(store) | Self::Rank(store, _) => {
                let first =
                    store.stems(RUN).ok().and_then(|stems| store.read::<Run>(stems.first()?, RUN).ok());
                first.is_some_and(|run| run.skipped_leak_scans == Some(0))
            }
            Self::Saved(file) => Snapshot::open(file).is_ok_and(|snapshot| snapshot.knows_all_lost()),
        }
    }
}
