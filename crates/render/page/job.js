// A job across its nodes and ranks: each rank's peak, and its memory over time.

import { figureLabel, figuresOf, peakOf, seriesOf } from "#page/data";
import { bar, choice, fill, html, note, section } from "#page/dom";
import { pickProcess, state, update, watch } from "#page/state";
import { figures, table } from "#page/table";
import { bytes, count, highest, time } from "#page/units";

/** @import { Column } from "#page/table" */
/** @typedef {{rank: number, host: string, index: number, peak: number}} Rank */

/** With more ranks than this, a row stands for several and shows the highest of them. */
const MAX_ROWS = 32;

/** Of a rank's processes, the one with the highest peak speaks for it. @type {(processes: Process[], figure: string) => Rank[]} */
function ranksOf(processes, figure) {
  /** @type {Map<number, Rank>} */
  const ranks = new Map();
  for (const [index, process] of processes.entries()) {
    const [{ rank, host }, peak] = [process, peakOf(process, figure) ?? 0];
    if (rank !== null && peak >= (ranks.get(rank)?.peak ?? 0)) ranks.set(rank, { rank, host, index, peak });
  }
  return [...ranks.values()].sort((a, b) => a.rank - b.rank);
}

/** A strip that is darker where a process held more. @type {(run: Run, index: number, figure: string, most: number, end: number) => HTMLElement} */
function strip(run, index, figure, most, end) {
  const process = run.report.processes[index];
  const at = (/** @type {number} */ seconds) => `${(100 * seconds) / (end || 1)}%`;
  const stops = seriesOf(process, figure).map((size, step) => {
    const colour = `color-mix(in oklab, var(--${figure}) ${(100 * (size ?? 0)) / (most || 1)}%, var(--track))`;
    return `${colour} 0 ${at(process.timeline.seconds[step])}`;
  });
  const gradient = [`transparent 0 ${at(run.processes[index].start)}`, ...stops, "transparent 0"];
  return html("span", { class: "strip", style: `background:linear-gradient(90deg,${gradient.join()})` });
}

/** @type {(run: Run, figure: string) => HTMLElement[]} */
function rankRows(run, figure) {
  const { processes } = run.report;
  const ranks = ranksOf(processes, figure);
  const [most, end] = [
    highest(ranks.map((rank) => rank.peak)),
    highest(ranks.map((rank) => processes[rank.index].timeline.seconds.at(-1) ?? 0)),
  ];
  const size = Math.ceil(ranks.length / MAX_ROWS);
  const rows = Array.from({ length: Math.ceil(ranks.length / size) }, (_, row) => {
    const members = ranks.slice(row * size, (row + 1) * size);
    const { rank, host, index, peak } = members.reduce((a, b) => (b.peak > a.peak ? b : a));
    return html(
      "button",
      {
        class: "rank",
        "data-process": index,
        onclick: () => pickProcess(state.process === String(index) ? "" : String(index)),
      },
      html(
        "span",
        {},
        members.length > 1 ? `${rank} of ${members[0].rank}–${members.at(-1)?.rank}` : `rank ${rank}`,
      ),
      html("span", { class: "faint" }, host),
      strip(run, index, figure, most, end),
      bar(peak / most, figure),
      html("b", { "data-value": peak }, bytes(peak)),
    );
  });
  const grouped = size > 1 ? ` Each row is the highest of ${count(size)} ranks.` : "";
  return [
    ...rows,
    note(
      `A strip is a rank’s ${figureLabel(figure)} from the start to ${time(end)}, stronger for more; the bar is its peak.${grouped}`,
    ),
  ];
}

/** @type {(nodes: Machine[], figure: string) => HTMLElement} */
function nodeTable(nodes, figure) {
  const peaks = (/** @type {Machine} */ node) => (figure === "rss" ? node.rss : node.memory[figure]);
  /** @type {Column<Machine>[]} */
  const columns = [
    { label: "Node", value: (node) => node.host },
    figures("Ranks", (node) => node.ranks.length, count),
    figures("Most at once", (node) => peaks(node)?.joint_peak_bytes ?? null, bytes),
    figures("Sum of peaks", (node) => peaks(node)?.sum_of_peaks_bytes ?? null, bytes),
    figures("cgroup limit", (node) => node.cgroup?.limit_bytes ?? null, bytes),
    figures("OOM kills", (node) => node.cgroup?.oom_kills ?? null, count),
  ];
  return table(columns, nodes, "Most at once");
}

/** @param {Run} run */
export function job(run) {
  const known = figuresOf(run.report.processes.filter((process) => process.rank !== null));
  if (!run.report.job || known.length === 0) return null;
  const chooser = choice(
    "Figure of the ranks",
    known.map((figure) => [figure, figureLabel(figure)]),
    (figure) => update({ figure }),
  );
  const [ranks, nodes] = [html("div"), html("div")];
  watch(["figure"], () => {
    const figure = known.includes(state.figure) ? state.figure : known[0];
    chooser.show(figure);
    fill(ranks, rankRows(run, figure));
    fill(nodes, nodeTable(run.report.nodes, figure));
  });
  watch(["figure", "process"], () => {
    for (const row of ranks.querySelectorAll("button"))
      row.setAttribute("aria-pressed", String(row.dataset.process === state.process));
  });
  return section("ranks", "Ranks", html("div", { class: "controls beside" }, chooser.element), ranks, nodes);
}
