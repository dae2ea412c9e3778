// What the page opens on: the peaks, who owns them, what grows, and what was not seen.

import { figureLabel, figuresOf, hasOwnFigures, peakOf, processLabel } from "#page/data";
import { fill, html, prose, section } from "#page/dom";
import { leakSections, scanDoubts, scannedTotal } from "#page/leaks";
import { ownerList, owners } from "#page/owners";
import { ownerLink } from "#page/sites";
import { state, watch } from "#page/state";
import { bytes, counted, percent, sum, time } from "#page/units";

/** @import { Child } from "#page/dom" */

const MAX_LISTED = 3;
/** A thread that has used this part of its stack is in danger. */
const DEEP_SHARE = 0.75;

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

/** @type {(run: Run, processes: Process[]) => Child[]} */
function tiles({ report: { sample_bytes, processes: all }, leaks }, processes) {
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
      all.length > 1 ? `in ${processLabel(process)}` : !margin && usual,
    ];
    return tile(`${figureLabel(figure)} peak`, size, details.filter(Boolean).join(", "), figure);
  };
  const heaps = processes.flatMap((process) => process.memory.heap ?? []);
  const total = (/** @type {keyof Memory} */ field) => sum(heaps.map((heap) => heap[field]));
  const scope = heaps.length > 1 ? `summed over ${counted(heaps.length, "process")}` : "";
  const temporary = `${percent(total("temporaries"), total("allocations"))} of blocks temporary`;
  const left = `${percent(total("live_bytes"), total("peak_bytes"))} of the peak`;
  return [
    ...figuresOf(processes).map(peak),
    ...(leaks && processes.some((process) => typeof process.memory.heap?.lost_bytes === "number")
      ? leakTiles(processes)
      : []),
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

/** @type {(holders: [leaf: number, bytes: number][]) => Child[]} */
const held = (holders) =>
  holders.slice(0, MAX_LISTED).flatMap(([holder, size]) => ["; ", ownerLink(holder), ` held ${bytes(size)}`]);

/** The threads that overflowed their stacks, or came near to it. @param {Process[]} processes */
function deepStacks(processes) {
  const share = (/** @type {Thread} */ thread) =>
    thread.overflowed ? 2 : thread.stack_peak_bytes / (thread.stack_size_bytes ?? Infinity);
  const deep = processes.flatMap((process) =>
    process.threads.filter((thread) => share(thread) >= DEEP_SHARE).map((thread) => ({ process, thread })),
  );
  return deep
    .sort((a, b) => share(b.thread) - share(a.thread))
    .slice(0, MAX_LISTED)
    .map(({ process, thread }) => {
      const [name, size] = [
        `thread ${thread.name} of ${processLabel(process)}`,
        thread.stack_size_bytes ?? 0,
      ];
      return thread.overflowed
        ? finding("bad", "Overflow", `${name} ran out of stack`)
        : finding(
            "bad",
            "Stack",
            `${name} used ${percent(thread.stack_peak_bytes, size)} of its ${bytes(size)} of stack`,
          );
    });
}

/** @type {(run: Run, processes: Process[]) => Child[]} */
function troubles({ report, processes: allExtras, kill, failures }, processes) {
  const isLaunched = launchedAmong(report.processes);
  const extras =
    processes === report.processes ? allExtras : [allExtras[report.processes.indexOf(processes[0])]];
  // A helper's status is its parent's business.
  const failed = processes.filter(
    (process, index) => extras[index].isAbnormal || (process.exit_code && isLaunched(process)),
  );
  const ending = (/** @type {Process} */ process) =>
    `${processLabel(process)} ${extras[processes.indexOf(process)].ending}`;
  const others = failed.length > MAX_LISTED ? `; and ${failed.length - MAX_LISTED} more` : "";
  return [
    kill &&
      finding(
        "bad",
        "Cut short",
        kill.headline.replace(/\.$/, ""),
        ...held(kill.holders.filter(([, size]) => size >= kill.holders[0][1] / 10)),
      ),
    !kill &&
      failed.length > 0 &&
      finding("warn", "Ending", failed.slice(0, MAX_LISTED).map(ending).join("; ") + others),
    ...deepStacks(processes),
    ...failures.slice(0, MAX_LISTED).map(({ leaf, holders }, index) => {
      const { kind, count, largest_bytes } = report.failed_allocations[index];
      const request = ` asked for ${bytes(largest_bytes)} of ${kind} memory in vain${count > 1 ? ` (${counted(count, "request")})` : ""}`;
      return finding("bad", "Refused", ownerLink(leaf), request, ...held(holders));
    }),
    ...(report.job?.outliers ?? [])
      .filter(({ rank }) => processes.some((process) => process.rank === rank))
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

/** @type {(run: Run, processes: Process[]) => Child[]} */
function trends({ report, growth, isFiltered, onlyKind }, processes) {
  const own = [...growth.entries()].filter(([, [, process]]) =>
    processes.includes(report.processes[process]),
  );
  const growing = own.slice(0, MAX_LISTED).map(([index, [leaf, process]]) => {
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
    ...growing,
    ...processes
      .flatMap(({ rss }) => rss?.ledger ?? [])
      .filter((ledger) => ledger.allocator_slack_bytes > Math.max(ledger.rss_bytes / 3, 2 ** 24))
      .slice(0, 1)
      .map((ledger) =>
        finding(
          "warn",
          "Slack",
          `the allocator kept ${bytes(ledger.allocator_slack_bytes)} of freed memory in ${bytes(ledger.rss_bytes)} of RSS`,
        ),
      ),
    ...scanDoubts(processes).map((doubt) => finding("warn", "Leaks", doubt)),
    own.length === 0 &&
      report.growing_sites.length === growth.length &&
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

/** The sections of what one process has lost and can still reach. @type {(run: Run, process: string) => Child[]} */
function ownLeakSections({ leaks }, process) {
  const list = (/** @type {Cost} */ cost, /** @type {string} */ heading) => {
    const parts = leaks ? ownerList("heap", cost, process, heading) : [];
    return parts.length > 0 && html("section", { id: cost }, parts);
  };
  return [list("lost", "Lost"), list("reachable", "Still reachable at exit")];
}

/** The top of the page, for the process that is picked or for all. @param {Run} run */
export function findings(run) {
  const element = html("div");
  watch(["process"], () => {
    const processes = state.process ? [run.report.processes[Number(state.process)]] : run.report.processes;
    const [lost, reachable] = hasOwnFigures(state.process)
      ? ownLeakSections(run, state.process)
      : leakSections(run);
    const found = section(
      "findings",
      "Findings",
      html("ul", {}, troubles(run, processes), trends(run, processes)),
    );
    // A trifle that is lost does not push the owners off the first screen.
    const leadsWithLost =
      lost &&
      scannedTotal(processes, "lost_bytes") >= sum(processes.map((each) => peakOf(each, "heap") ?? 0)) / 1000;
    const isUrgent = Boolean(found.querySelector("li:first-child.bad"));
    fill(
      element,
      isUrgent && found,
      html("div", { class: "tiles" }, tiles(run, processes)),
      leadsWithLost && html("div", { class: "pair" }, lost, reachable),
      html("div", { class: "pair" }, owners(run, processes, state.process), !isUrgent && found),
      !leadsWithLost && html("div", { class: "pair" }, lost, reachable),
    );
  });
  return element;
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
