// Gives each leaf its figure for the kind, the cost and the time that are chosen.

import { REST, data, includes, indices, leaves, leavesOfKind, processLabel } from "#page/data";
import { bytes, count, sum, time } from "#page/units";

/**
 * @typedef {object} Selection
 * @property {Int32Array} chosen The leaves that have a value or a base.
 * @property {Float64Array} values By leaf.
 * @property {Float64Array} bases What the values are compared with.
 * @property {boolean} compares Whether there are bases.
 * @property {boolean} isTimed Whether it is of a moment, which has no other figures.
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
  allocations: { label: "Allocations", subject: "allocations", format: count },
  bytes: { label: "Allocated", subject: "allocated", format: bytes },
  temporaries: { label: "Temporaries", subject: "temporary allocations", format: count },
};

/** The figures that were measured of `kind`. Only the heap is scanned for leaks. @param {string} kind */
export const costsOf = (kind) =>
  data.costs.filter((cost) => kind === "heap" || (cost !== "lost" && cost !== "reachable"));

/** @type {(moments: Moment[], seconds: string) => Moment | undefined} */
export function nearest(moments, seconds) {
  const distance = (/** @type {Moment} */ moment) => Math.abs(moment.seconds - Number(seconds));
  return seconds === "" ? undefined : moments.toSorted((a, b) => distance(a) - distance(b))[0];
}

/** @type {(amounts: Float64Array, moment: Moment, kind: string) => void} */
function addMoment(amounts, moment, kind) {
  let rest = moment.live[kind] ?? 0;
  for (const [leaf, held] of moment.held.filter(([leaf]) => includes(kind, leaves.kind[leaf]))) {
    amounts[leaf] += held;
    rest -= held;
  }
  amounts[REST] = data.run?.isFiltered ? 0 : Math.max(rest, 0);
}

/** @type {(view: {kind: string, cost: string, process?: string, from?: string, at?: string}) => Selection} */
export function select({ kind, cost: costName, process = "0", from = "", at = "" }) {
  const [values, bases] = [new Float64Array(REST + 1), new Float64Array(REST + 1)];
  const moments = data.run?.processes[Number(process)]?.moments ?? [];
  const [first, last] = [nearest(moments, from), nearest(moments, at)];
  const cost = /** @type {Cost} */ (costName);
  const processes = data.run?.report.processes ?? [];
  let { subject, format } = COSTS[cost];
  if (last) {
    addMoment(values, last, kind);
    if (first) addMoment(bases, first, kind);
    format = bytes;
    subject = `at ${time(last.seconds)}${processes.length > 1 ? ` in ${processLabel(processes[Number(process)])}` : ""}`;
  } else {
    const figures = leaves[cost];
    leavesOfKind(kind).forEach((leaf) => ((leaf < data.oldLeaves ? bases : values)[leaf] = figures[leaf]));
    const users = processes.filter((each) => kind in each.memory).length;
    if (kind === "gpu" && cost === "peak") subject = "at the peaks of its kinds";
    if (data.comparison && cost === "live") subject += ", less suppressions";
    if (users > 1) subject += `, summed over ${count(users)} processes`;
  }
  const chosen = indices(REST + 1, (leaf) => values[leaf] || bases[leaf]);
  const [total, baseTotal] = [values, bases].map(sum);
  const compares = Boolean(data.comparison || (first && last));
  return { chosen, values, bases, compares, isTimed: Boolean(last), total, baseTotal, format, subject };
}
