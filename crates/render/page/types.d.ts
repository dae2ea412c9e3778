// What `src/html/data.rs` gives the page. Names with underscores are the JSON report's: see docs/json.md.

type Cost =
  "peak" | "live" | "lost" | "reachable" | "resident" | "pinned" | "allocations" | "bytes" | "temporaries";
type ByKind<T> = Record<string, T>;

interface Call {
  function: string;
  name: string;
  file: string | null;
  line: number | null;
  module: string;
  role: "code" | "runtime" | "mark";
  python?: true;
}

interface Data {
  title: string;
  kind: string;
  cost: Cost;
  costs: Cost[];
  calls: Call[];
  parents: number[];
  nodeCalls: number[];
  leaves: Record<Cost | "node" | "owner" | "tag" | "regions" | "siteCount" | "branch", number[]> & {
    kind: string[];
  };
  tags: string[];
  regionPaths: string[][];
  foldedSites: number;
  oldLeaves: number;
  sources: Record<string, Record<number, string>> | null;
  run: Run | null;
  comparison: Comparison | null;
}

interface Comparison {
  doubts: string[];
  notes: string[];
  figures: Change[];
  functions: Change[];
}

interface Change {
  name: string;
  detail: string;
  values: [number | null, number | null];
  isBytes: boolean;
}

interface Run {
  report: JsonReport;
  isFiltered: boolean;
  onlyKind: string | null;
  mainProcess: number;
  opening: [from: number | null, at: number | null];
  kill: { headline: string; process: number; holders: [leaf: number, bytes: number][] } | null;
  untouched: string[];
  isFragmented: boolean;
  processes: ProcessExtra[];
  growth: [leaf: number, process: number][];
  vias: [leaf: number, text: string][];
  failures: { leaf: number; holders: [leaf: number, bytes: number][] }[];
  leaks: Leaks | null;
}

interface ProcessExtra {
  ending: string;
  isAbnormal: boolean;
  start: number;
  heldLeaves: [leaf: number, firstSeconds: number][];
  moments: Moment[];
  own: Record<Cost | "leaf" | "siteCount", number[]> | null;
}

/** The figures of each leaf, in all processes or in one. */
type Figures = Record<Cost | "siteCount", ArrayLike<number>>;

interface Leaks {
  lost: Lost[];
  reachable: { leaf: number; bytes: number }[];
  rest: [owners: number, bytes: number][];
  chains: Record<number, Chain | undefined>;
}

interface Lost {
  bytes: number;
  direct: LostPart;
  indirect: LostPart[];
}

interface LostPart {
  leaf: number;
  bytes: number;
  blocks: number;
}

interface Chain {
  root: string;
  mapping: number | null;
  through: [leaf: number, blocks: number][];
  omittedBlocks: number;
}

interface Moment {
  seconds: number;
  live: ByKind<number>;
  fold: ByKind<number>;
  regions: number;
  held: [place: number, bytes: number][];
}

interface JsonReport {
  complete: boolean;
  sample_bytes: number | null;
  warnings: { code: string; message: string }[];
  processes: Process[];
  failed_allocations: { kind: string; count: number; largest_bytes: number }[];
  growing_sites: { kind: string; grown_bytes: number; seconds: number }[];
  nodes: Machine[];
  job: { outliers: { rank: number; figure: string; peak_bytes: number; median_bytes: number }[] } | null;
  regions: Region[];
}

interface Memory {
  allocations: number;
  allocated_bytes: number;
  live_bytes: number;
  peak_bytes: number;
  peak_error_bytes: number;
  temporaries: number;
}

type LostField = "lost_bytes" | "lost_blocks" | "suppressed_lost_bytes" | "reachable_bytes";

interface Process {
  parent_pid: number | null;
  pid: number;
  host: string;
  rank: number | null;
  command: string[];
  executable: string | null;
  ended: string;
  dismissed: boolean;
  exit_code: number | null;
  seen: boolean;
  approximate: boolean;
  memory: ByKind<Memory & Partial<Record<LostField, number | null>>>;
  leak_scan: { state: string; message: string | null; unheld_threads: number | null };
  devices: Device[];
  rss: {
    mean_bytes: number;
    peak_bytes: number;
    peak_error_bytes: number | null;
    ledger: (Record<string, number> & { static_variables: StaticVariable[] | null }) | null;
  } | null;
  threads: Thread[];
  omitted_threads: number;
  arenas: { name: string; used_bytes: number; used_peak_bytes: number; reserved_peak_bytes: number }[];
  timeline: { seconds: number[]; memory: ByKind<number[]>; rss: (number | null)[] };
}

interface StaticVariable {
  name: string | null;
  module: string;
  size_bytes: number | null;
  resident_bytes: number;
}

interface Device {
  api: string;
  index: number | null;
  name: string | null;
  memory: ByKind<Memory>;
  reserved_peak_bytes: number | null;
  driver: { peak_bytes: number; unexplained_bytes: number } | null;
}

interface Thread {
  name: string;
  tid: number;
  stack_peak_bytes: number;
  stack_size_bytes: number | null;
  lower_bound: boolean;
  overflowed: boolean;
}

interface JointPeak {
  joint_peak_bytes: number;
  sum_of_peaks_bytes: number;
}

interface Machine {
  host: string;
  ranks: number[];
  memory: ByKind<JointPeak>;
  rss: JointPeak | null;
  cgroup: { limit_bytes: number | null; peak_bytes: number | null; oom_kills: number | null } | null;
}

interface Region {
  label: string;
  passes: number;
  maximum_total_seconds: number;
  memory: ByKind<{
    allocations: number;
    allocated_bytes: number;
    peak_bytes: number;
    growth_per_pass_bytes: number | null;
    most_growth?: { per_pass_bytes: number } | null;
  }>;
}
