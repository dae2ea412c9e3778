// Gives each leaf its figure for the kind, the cost and the time that are chosen.

import { REST, data, figuresIn, hasOwnFigures, indices, leavesOfKind, processLabel } from "#page/data";
import { amountsAt, highestBetween, nearest, unfold } from "#page/moments";
import { bytes, count, sum, time } from "#page/units";

/**
 * @typedef {object} Selection
 * @property {Int32Array} chosen The leaves that have a value or a base.
 * @property {Float64Array} values By leaf.
 * @property {Float64Array} bases What the values are compared with.
 * @property {boolean} compares Whether there are bases.
 * @property {boolean} isTimed Whether it is of a moment, which has no other figures.
 * @property {Figures} figures Those of the process that is picked, or of all.
 * @property {Int32Array} listed The leaves that a table lists.
 * @property {number} foldBytes If it is of moments, the most that one of their folded sites held.
 * @property {import("#page/moments").Summit | undefined} highest If it is of a range, its highest moment.
 * @property {number} total
 * @property {number} baseTotal
 * @property {(value: number) => string} format
 * @property {string} subject What the total is, to follow it in a sentence.
 */

/** @type {Record<Cost, {label: string, subject: string, format: (value: number) => string}>} */
export const COSTS = {
  peak: { label: "At the peak", subject: "at the peak", format: bytes },
  live: { label: "Live at the end", subject: "live at the end", format: bytes },
  lost: { label: "Lost", subject: "lost", format: bytes },
  reachable: { label: "Still reachable", subject: "still reachable at exit", format: bytes },
  resident: { label: "Resident", subject: "in RSS", format: bytes },
  pinned: { label: "Pinned slack", subject: "slack that live blocks keep in RSS", format: bytes },
  allocations: { label: "Allocations", subject: "allocations", format: count },
  bytes: { label: "Allocated", subject: "allocated", format: bytes },
  temporaries: { label: "Temporaries", subject: "temporary allocations", format: count },
};

/** The kinds that have a figure which not all have. @type {Partial<Record<Cost, string[]>>} */
const ONLY_KINDS = { lost: ["heap"], reachable: ["heap"], pinned: ["heap"], resident: ["heap", "mapped"] };

/** The figures that were measured of `kind`. @param {string} kind */
export const costsOf = (kind) => data.costs.filter((cost) => ONLY_KINDS[cost]?.includes(kind) ?? true);

/** The place of the process whose timeline is shown. @param {string} process */
export const timed = (process) => Number(process || (data.run?.mainProcess ?? 0));

/** What the figures of `kind` are of, to follow them in a sentence. @type {(kind: string, process: string) => string} */
export function scope(kind, process) {
  const processes = data.run?.report.processes ?? [];
  if (hasOwnFigures(process)) return ` in ${processLabel(processes[Number(process)])}`;
  const users = processes.filter((each) => kind in each.memory).length;
  return users > 1 ? `, summed over ${count(users)} processes` : "";
}

/** @type {(view: {kind: string, cost: string, process: string, from?: string, at?: string, range?: string}) => Selection} */
export function select({ kind, cost: costName, process, from = "", at = "", range = "" }) {
  /** @type {Float64Array[]} */
  let [values, bases] = [new Float64Array(REST + 1), new Float64Array(REST + 1)];
  const [cost, figures] = [/** @type {Cost} */ (costName), figuresIn(process)];
  const [extra, processes] = [data.run?.processes[timed(process)], data.run?.report.processes ?? []];
  const moments = extra?.moments ?? [];
  let [first, last] = [nearest(moments, from), nearest(moments, at)];
  const highest = first && last && highestBetween(processes[timed(process)], moments, first, last, kind);
  const own = processes.length > 1 ? String(timed(process)) : "";
  if (highest?.isPeak && range === "highest" && (!own || hasOwnFigures(own)))
    return { ...select({ kind, cost: "peak", process: own }), highest };
  if (highest && range === "highest") [first, last] = [undefined, highest.moment];
  let { subject, format } = COSTS[cost];
  if (extra && last) {
    values = amountsAt(extra, last, kind);
    if (first) {
      bases = amountsAt(extra, first, kind);
      const [earlier, later] = [bases.slice(), values.slice()];
      unfold(extra, first, bases, later);
      unfold(extra, last, values, earlier);
    }
    format = bytes;
    subject = `at ${time(last.seconds)}${processes.length > 1 ? ` in ${processLabel(processes[timed(process)])}` : ""}`;
  } else {
    leavesOfKind(kind, process).forEach(
      (leaf) => ((leaf < data.oldLeaves ? bases : values)[leaf] = figures[cost][leaf]),
    );
    if (kind === "gpu" && cost === "peak") subject = "at the peaks of its kinds";
    if (data.comparison && cost === "live") subject += ", less suppressions";
    subject += scope(kind, process);
  }
  const chosen = indices(REST + 1, (leaf) => values[leaf] || bases[leaf]);
  return {
    chosen,
    values,
    bases,
    compares: Boolean(data.comparison || (first && last)),
    isTimed: Boolean(last),
    figures,
    listed: last ? chosen : leavesOfKind(kind, process),
    foldBytes: Math.max(first?.fold[kind] ?? 0, last?.fold[kind] ?? 0),
    highest,
    total: sum(values),
    baseTotal: sum(bases),
    format,
    subject,
  };
}

/** `selection` with only the leaves that are `kept`, which are among those that it lists. @type {(selection: Selection, kept: Int32Array) => Selection} */
export function narrow(selection, kept) {
  const [values, bases] = [new Float64Array(REST + 1), new Float64Array(REST + 1)];
  for (const leaf of kept) [values[leaf], bases[leaf]] = [selection.values[leaf], selection.bases[leaf]];
  const chosen = kept.filter((leaf) => values[leaf] || bases[leaf]);
  return { ...selection, chosen, listed: kept, values, bases, total: sum(values), baseTotal: sum(bases) };
}
