//! `memline report`.

mod formats;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use memline_analysis::{Analysis, Cost, GroupBy, Kind, LedgerChoice, Merger, Patterns, Process, Query, When};
use memline_profile::{Image, Snapshot, Store};
use memline_render::exports::massif;
use memline_render::terminal::escape;
use memline_render::text::View;
use memline_render::units;

use self::formats::Format;
use crate::console::{self, Progress};
use crate::values;

/// The timelines in a page have this many points together, but never fewer than so many each.
const PAGE_POINTS: usize = 1 << 16;
const MIN_PAGE_POINTS: usize = 64;

/// The arguments of `memline report`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  memline report memline.solver.412
  memline report memline.solver.412 --sort lost --full
  memline report memline.solver.412 --at 2.5 --kind mapped
  memline report memline.solver.412 --from 60 --to 600
  memline report memline.solver.412 --sort allocations --function 'grid_*'
  memline report memline.solver.412 --format html -o report.html
  memline report memline.solver.412 --format compact-json -o report.json")]
pub struct Arguments {
    /// The directory that `memline run` made
    #[arg(value_hint = clap::ValueHint::DirPath)]
    profile: PathBuf,
    /// The form of the report
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Write to FILE, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many entries to list [default: a screenful; for JSON, 1000 sites; for HTML and SVG, 10000 calls;
    /// for other exports, all]
    #[arg(long, value_name = "N|all", value_parser = values::top)]
    top: Option<usize>,
    /// Rank by who held memory at this moment
    #[arg(long, value_name = "peak|end|SECONDS", conflicts_with = "sort", value_parser = Moment::parse)]
    at: Option<Moment>,
    /// Show what grew from this time on, and who held the highest moment since [default: the start]
    #[arg(long, value_name = "SECONDS", conflicts_with_all = ["at", "sort", "since"], value_parser = time)]
    from: Option<Duration>,
    /// Where that stretch ends [default: the end]
    #[arg(long, value_name = "SECONDS", conflicts_with_all = ["at", "sort", "since"], value_parser = time)]
    to: Option<Duration>,
    /// Rank by this figure
    #[arg(long, value_enum, value_name = "FIGURE")]
    sort: Option<SortKey>,
    /// What an owner is, in the text report
    #[arg(long, value_enum, value_name = "WHAT", default_value = "auto", conflicts_with = "full")]
    group_by: Grouping,
    /// List whole call stacks with full names, not grouped by owner
    #[arg(long)]
    full: bool,
    /// Show the callers from the outermost inward, in place of the owners
    #[arg(long, conflicts_with_all = ["full", "group_by"])]
    tree: bool,
    /// Show a histogram of the sizes of heap blocks, and the heap by thread
    #[arg(long, conflicts_with_all = ["full", "group_by", "tree"])]
    sizes: bool,
    /// Put the source lines around each call in the HTML page
    #[arg(long)]
    source: bool,

    /// Only blocks that were allocated after this earlier snapshot of the same run
    #[arg(long, help_heading = "Filters", value_name = "SNAPSHOT", conflicts_with = "at", value_hint = clap::ValueHint::DirPath)]
    since: Option<PathBuf>,
    /// Only this kind of memory
    #[arg(long, help_heading = "Filters", value_parser = kind_parser())]
    kind: Option<Kind>,
    /// Only sites with this function in their stack
    #[arg(long, help_heading = "Filters", value_name = "GLOB")]
    function: Vec<String>,
    /// Only sites with this library, executable, Python file or Python package in their stack
    #[arg(long, help_heading = "Filters", value_name = "GLOB")]
    module: Vec<String>,
    /// No sites with this function or module in their stack
    #[arg(long, help_heading = "Filters", value_name = "GLOB")]
    exclude: Vec<String>,
    /// Only sites inside this region
    #[arg(long, help_heading = "Filters", value_name = "GLOB")]
    region: Vec<String>,
    /// Only processes that run this program
    #[arg(long, help_heading = "Filters", value_name = "GLOB")]
    command: Vec<String>,
    /// Only the processes of this rank
    #[arg(long, help_heading = "Filters", value_name = "N")]
    rank: Vec<u32>,
    /// Only this process
    #[arg(long, help_heading = "Filters")]
    pid: Vec<u32>,
}

#[derive(Clone, Copy)]
enum Moment {
    Peak,
    End,
    /// Since the run began.
    After(Duration),
}

impl Moment {
    fn parse(text: &str) -> Result<Self, values::ValueError> {
        match text {
            "peak" => Ok(Self::Peak),
            "end" => Ok(Self::End),
            _ => time(text).map(Self::After).map_err(|_| values::ValueError::NotAMoment),
        }
    }
}

/// A time since the run began.
fn time(text: &str) -> Result<Duration, values::ValueError> {
    if text == "0" { Ok(Duration::ZERO) } else { values::duration(text) }
}

#[derive(Clone, Copy, ValueEnum)]
enum SortKey {
    Peak,
    Live,
    Lost,
    Reachable,
    /// Live bytes that are in RSS
    Resident,
    /// The allocator's slack that a site's blocks keep in RSS
    Pinned,
    Allocations,
    Bytes,
    Temporaries,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Grouping {
    /// Lines, or functions or files where those explain much more
    Auto,
    Line,
    Function,
    File,
    Module,
    Thread,
    Allocator,
    Label,
    Operator,
}

impl From<Grouping> for GroupBy {
    fn from(grouping: Grouping) -> Self {
        match grouping {
            Grouping::Auto | Grouping::Thread => Self::Auto,
            Grouping::Line => Self::Line,
            Grouping::Function => Self::Function,
            Grouping::File => Self::File,
            Grouping::Module => Self::Module,
            Grouping::Allocator => Self::Allocator,
            Grouping::Label => Self::Label,
            Grouping::Operator => Self::Operator,
        }
    }
}

fn kind_parser() -> impl TypedValueParser<Value = Kind> {
    let named = |name: String| Kind::ALL.into_iter().find(|kind| kind.name() == name).ok_or("no such kind");
    PossibleValuesParser::new(Kind::ALL.map(Kind::name)).try_map(named)
}

impl Arguments {
    fn cost(&self) -> Option<Cost> {
        Some(match (self.at, self.sort) {
            (Some(Moment::Peak), _) | (_, Some(SortKey::Peak)) => Cost::AtPeak,
            (Some(Moment::End), _) | (_, Some(SortKey::Live)) => Cost::Live,
            (Some(Moment::After(_)), _) => Cost::AtMoment,
            (_, Some(SortKey::Lost)) => Cost::Lost,
            (_, Some(SortKey::Reachable)) => Cost::Reachable,
            (_, Some(SortKey::Resident)) => Cost::Resident,
            (_, Some(SortKey::Pinned)) => Cost::Pinned,
            (_, Some(SortKey::Allocations)) => Cost::Allocations,
            (_, Some(SortKey::Bytes)) => Cost::Bytes,
            (_, Some(SortKey::Temporaries)) => Cost::Temporaries,
            (None, None) if self.since.is_some() => Cost::Live,
            (None, None) if self.from.or(self.to).is_some() => Cost::Grown,
            (None, None) => return None,
        })
    }

    fn view(&self) -> Option<View> {
        let views = [
            (self.tree, View::Tree),
            (self.sizes, View::Sizes),
            (self.group_by == Grouping::Thread, View::Threads),
        ];
        views.into_iter().find_map(|(is_wanted, view)| is_wanted.then_some(view))
    }

    fn when(&self) -> Option<When> {
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        match (self.at, self.from, self.to) {
            (Some(Moment::After(time)), ..) => Some(When::At(nanoseconds(time))),
            (_, None, None) => None,
            (_, from, to) => {
                Some(When::Between(from.map_or(0, nanoseconds), to.map_or(u64::MAX, nanoseconds)))
            }
        }
    }

    fn ledger(&self) -> Option<LedgerChoice> {
        Some(match (self.at, self.cost(), self.format) {
            (Some(Moment::End), ..) => LedgerChoice::End,
            (_, Some(Cost::Pinned), _) => LedgerChoice::MostSlack,
            (_, None, Format::Text) | (None, _, Format::Html) => LedgerChoice::Telling,
            (_, Some(Cost::Resident), _)
            | (.., Format::Text | Format::Json | Format::CompactJson | Format::Csv | Format::Html) => {
                LedgerChoice::Peak
            }
            _ => return None,
        })
    }

    fn query(&self) -> anyhow::Result<Query> {
        Ok(Query {
            pids: self.pid.clone(),
            ranks: self.rank.clone(),
            commands: Patterns::new(self.command.clone())?,
            kind: self.kind,
            functions: Patterns::new(self.function.clone())?,
            modules: Patterns::new(self.module.clone())?,
            excluded: Patterns::new(self.exclude.clone())?,
            regions: Patterns::new(self.region.clone())?,
            since: self
                .since
                .as_deref()
                .map(|path| Snapshot::read(&Store::open(path)?, &|_| {}))
                .transpose()?,
            when: self.when(),
            ledger: self.ledger(),
            history: self.format.needs_history(),
            detailed: (self.format == Format::Perfetto).then(BTreeSet::new),
            own_sites: self.format == Format::Html,
            chains: self.format.shows_warnings(),
            only_holders: self.format.needs_only_holders(self.cost()),
            sites_by_process: false,
            folds_interpreter: !self.format.is_json(),
        })
    }

    /// Answers `query` from the images of `store` that are `wanted`.
    fn analyse(store: &Store, query: Query, wanted: impl Fn(&Image) -> bool) -> anyhow::Result<Analysis> {
        let (since, mut merger) = (query.since.clone(), Merger::new(query));
        Progress::during(|status| {
            let mut take = |image: &Image| {
                if wanted(image) {
                    merger.add(image);
                }
            };
            let contents = memline_profile::read(store, status, &mut take)?;
            if let Some(since) = since {
                let runs = || contents.runs.iter();
                ensure!(runs().any(|run| since.is_of(run)), "the snapshot of --since is of another run");
                ensure!(
                    !runs().any(|run| since.is_later_than(run)),
                    "the snapshot of --since is the later one; swap the two"
                );
            }
            status("merging the sites");
            Ok(super::gate::finish_for_report(merger, &contents))
        })
    }

    /// Gives the detail of `analysis` to the processes that deserve it, and makes a large job's timelines fit a page.
    fn fit_for_page(store: &Store, mut analysis: Analysis) -> anyhow::Result<Analysis> {
        let notable = analysis.notable_processes().into_iter().map(|place| &analysis.processes[place]);
        if notable.clone().any(|process| process.seen && !process.is_detailed) {
            let query =
                Query { detailed: Some(notable.map(Process::key).collect()), ..analysis.query.clone() };
            drop(analysis);
            analysis = Self::analyse(store, query, |_| true)?;
        }
        let points = (PAGE_POINTS / analysis.processes.len().max(1)).max(MIN_PAGE_POINTS);
        analysis.processes.iter_mut().for_each(|process| process.coarsen_timeline(points));
        Ok(analysis)
    }

    /// Narrows `analysis` to one process: sites are merged over processes, and massif has room for one.
    fn narrow_for_massif(&self, store: &Store, analysis: Analysis) -> anyhow::Result<Analysis> {
        let Some(one) = massif::subject(&analysis).filter(|_| analysis.processes.len() > 1) else {
            return Ok(analysis);
        };
        console::print(&format!(
            "memline: this is {} (pid {}), which has the highest peak; --pid or --rank picks another\n",
            escape(one.program()),
            one.pid
        ));
        Self::analyse(store, self.query()?, |image| {
            (&image.host, image.pid, image.started_ns) == (&one.host, one.pid, one.started_ns)
        })
    }
}

pub fn execute(arguments: Arguments) -> anyhow::Result<u8> {
    if arguments.format.needs_file() && arguments.output.is_none() && io::stdout().is_terminal() {
        bail!("this format is not for a terminal; name a file with -o");
    }
    if arguments.source && arguments.format != Format::Html {
        bail!("--source needs --format html");
    }
    if (arguments.group_by != Grouping::Auto || arguments.view().is_some())
        && arguments.format != Format::Text
    {
        bail!("--group-by, --tree and --sizes need --format text; the JSON has the figures behind them");
    }
    let is_of_threads = matches!(arguments.view(), Some(View::Sizes | View::Threads));
    if is_of_threads {
        let query = arguments.query()?;
        ensure!(
            !query.filters_stacks()
                && query.since.is_none()
                && query.kind.is_none_or(|kind| kind == Kind::Heap),
            "sizes and threads are known for the whole heap only, so they take no filter but --pid, --rank and --command"
        );
        ensure!(
            arguments
                .cost()
                .is_none_or(|cost| !cost.is_folded() && !matches!(cost, Cost::Lost | Cost::Reachable)),
            "threads can be ranked by peak, live, allocations, bytes or temporaries"
        );
    }
    if arguments.since.is_some() && arguments.cost() == Some(Cost::Lost) {
        bail!(
            "--since cannot tell when a block was lost; `memline diff` compares what two snapshots have lost"
        );
    }
    ensure!(
        arguments.to.is_none_or(|to| arguments.from.is_none_or(|from| from < to)),
        "--from must be before --to"
    );
    let store = Store::open(&arguments.profile)?;
    let mut analysis = Arguments::analyse(&store, arguments.query()?, |_| true)?;
    if analysis.processes.is_empty() && analysis.query.filters_processes() {
        bail!("no process matches --rank, --pid or --command; `memline report PROFILE --top all` lists them");
    }
    ensure!(
        !is_of_threads || analysis.processes.iter().any(|process| process.breakdown.is_some()),
        "this profile has no sizes or threads of heap blocks: memline 0.1.0 made it, or no process was seen"
    );
    if let Some(cost @ (Cost::Resident | Cost::Pinned)) = arguments.cost() {
        ensure!(
            analysis.has_measured(analysis.query.kind.unwrap_or(Kind::Heap), cost),
            "no ledger has this figure: it is only measured for the heap and mappings of a process that runs for a while, \
             and slack has no owners after --sample-bytes or an attach"
        );
    }
    if let Some(When::At(at_ns) | When::Between(at_ns, _)) =
        analysis.query.when.filter(|_| analysis.processes.iter().all(|process| process.moment.is_none()))
    {
        let end_ns = analysis
            .processes
            .iter()
            .filter_map(|process| Some(process.timeline.last()?.at_ns))
            .max()
            .unwrap_or(0);
        bail!(
            "no process was sampled at {}; the last was seen at {}",
            units::time(at_ns),
            units::time(end_ns)
        );
    }
    if !arguments.format.shows_warnings() {
        let needs_scan = matches!(arguments.cost(), Some(Cost::Lost | Cost::Reachable));
        if let Some(cause) = analysis.why_no_leak_scan().filter(|_| needs_scan) {
            bail!("there was no leak scan: {}", cause.explanation());
        }
        formats::warn(&analysis, needs_scan);
    }
    match arguments.format {
        Format::Massif => analysis = arguments.narrow_for_massif(&store, analysis)?,
        Format::Html => analysis = Arguments::fit_for_page(&store, analysis)?,
        _ => {}
    }
    match &arguments.output {
        Some(path) => File::create(path)
            .and_then(|file| {
                let screen = console::screen(&file);
                arguments.write(&analysis, file, screen)
            })
            .with_context(|| format!("cannot write {}", path.display()))?,
        None => match arguments.write(&analysis, io::stdout().lock(), console::screen(io::stdout())) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
            result => result.context("cannot write the report")?,
        },
    }
    Ok(0)
}
