// What the page opens on: the peaks, who owns them, what grows, and what was not seen.

import { data, figureLabel, figuresOf, kinds, leaves, peakOf, processLabel } from "#page/data";
import { bar, html, prose, section } from "#page/dom";
import { leakSections, scanDoubts, scannedTotal } from "#page/leaks";
import { select } from "#page/selection";
import { group, ownerLink } from "#page/sites";
import { bytes, counted, percent, sum, time } from "#page/units";

/** @import { Child } from "#page/dom" */

const MAX_LISTED = 3;
const MAX_OWNERS = 4;

/** @type {(label: string, size: number, detail: string, colour: string) => HTMLElement} */
const tile = (label, size, detail, colour) =>
  html(
    "div",
    { class: "tile", style: `--edge:var(--${colour})` },
    html("span", {}, label),
    html("b", { "data-figure": label, "data-value": size }, bytes(size)),
    html("small", {}, detail),
  );

/** @param {Process[]} processes */
function leakTiles(processes) {
  const total = (/** @type {LostField} */ field) => scannedTotal(processes, field);
  const suppressed = total("suppressed_lost_bytes")
    ? `; ${bytes(total("suppressed_lost_bytes"))} suppressed`
    : "";
  const blocks = total("lost_blocks");
  return [
    tile("lost", total("lost_bytes"), `in ${counted(blocks, "block")}${suppressed}`, blocks ? "bad" : "good"),
    tile("still reachable", total("reachable_bytes"), "at exit", "line"),
  ];
}

/** @param {Run} run */
function tiles({ report: { processes, sample_bytes }, leaks }) {
  const peak = (/** @type {string} */ figure) => {
    const process = processes.reduce((a, b) => ((peakOf(b, figure) ?? 0) > (peakOf(a, figure) ?? 0) ? b : a));
    const size = peakOf(process, figure) ?? 0;
    const error = (figure === "rss" ? process.rss : process.memory[figure])?.peak_error_bytes ?? null;
    const margin =
      error === null
        ? "or more"
        : error > (figure === "rss" ? size / 20 : 0)
          ? figure === "heap" && sample_bytes
            ? `±${bytes(error)}`
            : `or up to ${bytes(error)} more`
          : "";
    const usual =
      figure === "rss"
        ? `mean ${bytes(process.rss?.mean_bytes ?? 0)}`
        : counted(process.memory[figure].allocations, "allocation");
    const details = [
      margin,
      process.approximate && "so far",
      processes.length > 1 ? `in ${processLabel(process)}` : !margin && usual,
    ];
    return tile(`${figureLabel(figure)} peak`, size, details.filter(Boolean).join(", "), figure);
  };
  const heaps = processes.flatMap((process) => process.memory.heap ?? []);
  const total = (/** @type {keyof Memory} */ field) => sum(heaps.map((heap) => heap[field]));
  const scope = heaps.length > 1 ? `over ${counted(heaps.length, "process")}` : "";
  const temporary = `${percent(total("temporaries"), total("allocations"))} of blocks temporary`;
  const left = `${percent(total("live_bytes"), total("peak_bytes"))} of the peak`;
  return [
    ...figuresOf(processes).map(peak),
    ...(leaks && heaps.length > 0 ? leakTiles(processes) : []),
    heaps.length > 0 &&
      (!leaks || scanDoubts(processes).length > 0) &&
      tile("heap live at the end", total("live_bytes"), scope || left, "line"),
    heaps.length > 0 && tile("heap allocated", total("allocated_bytes"), scope || temporary, "line"),
  ];
}

/** @type {(level: string, label: string, ...text: Child[]) => HTMLElement} */
const finding = (level, label, ...text) =>
  html("li", { class: level }, html("b", {}, label), html("span", {}, text));

/** Tells a command that `memline run` started from that command's descendants. @param {Process[]} processes */
function launchedAmong(processes) {
  const known = new Set(processes.map(({ host, pid }) => `${host} ${pid}`));
  return (/** @type {Process} */ { host, parent_pid }) => !known.has(`${host} ${parent_pid}`);
}

/** @param {Run} run */
function troubles({ report, processes: extras, kill, failures }) {
  const { processes } = report;
  const isLaunched = launchedAmong(processes);
  // A helper's status is its parent's business.
  const failed = processes.filter(
    (process, index) => extras[index].isAbnormal || (process.exit_code && isLaunched(process)),
  );
  const overflows = processes.flatMap((process) =>
    process.threads.filter((thread) => thread.overflowed).map((thread) => ({ process, thread })),
  );
  const ending = (/** @type {Process} */ process) =>
    `${processLabel(process)} ${extras[processes.indexOf(process)].ending}`;
  const others = failed.length > MAX_LISTED ? `; and ${failed.length - MAX_LISTED} more` : "";
  return [
    kill && finding("bad", "Cut short", kill),
    !kill &&
      failed.length > 0 &&
      finding("warn", "Ending", failed.slice(0, MAX_LISTED).map(ending).join("; ") + others),
    ...overflows
      .slice(0, MAX_LISTED)
      .map(({ process, thread }) =>
        finding("bad", "Overflow", `thread ${thread.name} of ${processLabel(process)} ran out of stack`),
      ),
    ...failures.slice(0, MAX_LISTED).map(({ leaf, holders }, index) => {
      const { kind, count, largest_bytes } = report.failed_allocations[index];
      const request = ` asked for ${bytes(largest_bytes)} of ${kind} memory in vain${count > 1 ? ` (${counted(count, "request")})` : ""}`;
      const held = holders
        .slice(0, MAX_LISTED)
        .flatMap(([holder, size]) => ["; ", ownerLink(holder), ` held ${bytes(size)}`]);
      return finding("bad", "Refused", ownerLink(leaf), request, ...held);
    }),
    ...(report.job?.outliers ?? [])
      .slice(0, MAX_LISTED)
      .map(({ rank, figure, peak_bytes, median_bytes }) =>
        finding(
          "warn",
          "Uneven",
          `rank ${rank} peaked at ${bytes(peak_bytes)} of ${figureLabel(figure)}; the median is ${bytes(median_bytes)}`,
        ),
      ),
  ];
}

/** @param {Run} run */
function trends({ report, growth, isFiltered, onlyKind }) {
  const growing = growth.slice(0, MAX_LISTED).map(([leaf, process], index) => {
    const { kind, grown_bytes, seconds } = report.growing_sites[index];
    const where = report.processes.length > 1 ? ` in ${processLabel(report.processes[process])}` : "";
    return finding(
      "warn",
      "Growing",
      ownerLink(leaf),
      ` gained ${bytes(grown_bytes)} of ${kind} memory steadily over ${time(seconds)}${where}`,
    );
  });
  const warnings = report.warnings.filter(({ code }) => code !== "failed_allocation");
  return [
    isFiltered &&
      finding("warn", "Filtered", "only the sites that pass the report's filters are on this page"),
    onlyKind && finding("warn", "Filtered", `only the sites of ${onlyKind} memory are on this page`),
    ...scanDoubts(report.processes).map((doubt) => finding("warn", "Leaks", doubt)),
    ...growing,
    growth.length === 0 &&
      !isFiltered &&
      !onlyKind &&
      finding("good", "Growth", "no site was seen to grow steadily"),
    report.complete
      ? finding("good", "Complete", "nothing was hidden from memline")
      : finding("bad", "Incomplete", "some memory could not be seen"),
    report.sample_bytes
      ? finding(
          "warn",
          "Sampled",
          `the heap's figures are estimates, from a sample in each ${bytes(report.sample_bytes)}`,
        )
      : null,
    ...warnings.map(({ message }) => finding(report.complete ? "plain" : "warn", "Note", ...prose(message))),
  ];
}

/** @type {(kind: string) => HTMLElement[]} */
function owners(kind) {
  const selection = select({ kind, cost: "peak" });
  const rows = group(selection, selection.chosen).sort((a, b) => b.value - a.value);
  const peaks = data.run?.report.processes.map((process) => process.memory[kind]?.peak_bytes ?? 0) ?? [];
  const whole = data.run?.isFiltered ? sum(peaks) : selection.total;
  const tag = (/** @type {number} */ leaf) =>
    data.tags[leaves.tag[leaf]] && html("span", { class: "tag" }, data.tags[leaves.tag[leaf]]);
  const row = (/** @type {typeof rows[0]} */ { leaf, value }) =>
    html(
      "li",
      {},
      html("b", { "data-value": value }, bytes(value)),
      bar(value / whole, kind),
      html("span", { class: "faint" }, percent(value, whole)),
      ownerLink(leaf, tag(leaf)),
    );
  const heading = `Who owns the ${kind} peak${selection.subject.includes("summed") ? "s, summed over the processes" : ""}`;
  return rows.length
    ? [html("h2", {}, heading), html("ol", { class: "owners" }, rows.slice(0, MAX_OWNERS).map(row))]
    : [];
}

/** Accelerator memory is scarce, so its owners are listed although another kind is larger. */
function ownersOfPeaks() {
  const scarce = ["device", "managed"].find((kind) => kinds.includes(kind) && data.kind !== "gpu");
  const lists = [...new Set([data.kind, scarce ?? data.kind])].flatMap(owners);
  return lists.length > 0 && html("section", { id: "owners" }, lists);
}

/** @param {Run} run */
export function findings(run) {
  const [lost, reachable] = leakSections(run);
  return [
    html("div", { class: "tiles" }, tiles(run)),
    lost && html("div", { class: "pair" }, lost, reachable),
    html(
      "div",
      { class: "pair" },
      ownersOfPeaks(),
      section("findings", "Findings", html("ul", {}, troubles(run), trends(run))),
    ),
    !lost && reachable,
  ];
}

/** How the run ended, in a few words. @param {Run} run */
export function outcome({ report, processes }) {
  const ranks = new Set(report.processes.flatMap((process) => process.rank ?? [])).size;
  const size = ranks
    ? `${counted(ranks, "rank")} on ${counted(report.nodes.length, "node")}`
    : counted(processes.length, "process");
  const isLaunched = launchedAmong(report.processes);
  const endings = new Set(
    report.processes.flatMap((process, index) =>
      process.ended !== "exec" && isLaunched(process) ? processes[index].ending : [],
    ),
  );
  const last = report.processes.reduce(
    (latest, process) => Math.max(latest, process.timeline.seconds.at(-1) ?? 0),
    0,
  );
  return [
    processes.length === 1 ? `pid ${report.processes[0].pid}` : size,
    [...endings].slice(0, MAX_LISTED).join(", "),
    time(last),
  ].join(" · ");
}
