// The table of owners, or of the sites themselves.

import { callLabel, calls, data, leaves, parents } from "#page/data";
import { bar, faint, html } from "#page/dom";
import { functionOf } from "#page/graph";
import { COSTS, costsOf } from "#page/selection";
import { state, update } from "#page/state";
import { figures, table } from "#page/table";
import { count, counted, percent, signed } from "#page/units";

/** @import { Child } from "#page/dom" */
/** @import { Selection } from "#page/selection" */
/** @import { Column } from "#page/table" */

/** @typedef {{leaf: number, value: number, base: number, sites: number} & Record<Cost, number>} Row */

/**
 * A row for each owner among `shown`, or each leaf. `leaf` is a row's largest.
 * @param {Selection} selection
 * @param {Int32Array} shown
 */
export function group({ values, bases, compares }, shown, byOwner = true) {
  /** @type {Row[]} */
  const rows = [];
  // For each name, one more than the place of its row.
  const numbers = new Int32Array(
    byOwner ? calls.length * data.tags.length : Math.max(parents.length, values.length),
  );
  for (let index = 0; index < shown.length; index++) {
    const leaf = shown[index];
    // Lines move between builds.
    const owner = data.comparison ? functionOf[leaves.owner[leaf]] : leaves.owner[leaf];
    const name = byOwner
      ? owner * data.tags.length + leaves.tag[leaf]
      : data.comparison
        ? leaves.node[leaf]
        : leaf;
    numbers[name] ||= rows.push({
      leaf,
      value: 0,
      base: 0,
      sites: 0,
      peak: 0,
      live: 0,
      lost: 0,
      reachable: 0,
      allocations: 0,
      bytes: 0,
      temporaries: 0,
    });
    const row = rows[numbers[name] - 1];
    if (values[leaf] > values[row.leaf]) row.leaf = leaf;
    row.value += values[leaf];
    row.base += bases[leaf];
    row.sites += leaves.siteCount[leaf];
    row.peak += leaves.peak[leaf];
    row.live += leaves.live[leaf];
    if (leaves.lost) {
      row.lost += leaves.lost[leaf];
      row.reachable += leaves.reachable[leaf];
    }
    row.allocations += leaves.allocations[leaf];
    row.bytes += leaves.bytes[leaf];
    row.temporaries += leaves.temporaries[leaf];
  }
  // A row with none of the chosen figure may lead in another column.
  return compares ? rows.filter((row) => row.value || row.base) : rows;
}

/** The owner of `leaf`, which opens its stack. @type {(leaf: number, tag?: Child) => HTMLElement} */
export const ownerLink = (leaf, tag) =>
  html(
    "button",
    { class: "link", onclick: () => update({ site: String(leaf) }) },
    callLabel(calls[leaves.owner[leaf]]),
    tag,
  );

/** @param {Row} row */
function nameCell({ leaf, sites }) {
  const onclick = () => update({ site: String(leaf) });
  const regions = data.regionPaths[leaves.regions[leaf]] ?? [];
  const tags = [data.tags[leaves.tag[leaf]], sites > 1 ? "" : regions.join(" › ")].filter(Boolean);
  const [name, ...where] = callLabel(calls[leaves.owner[leaf]]);
  // In a comparison, an owner is a whole function.
  const hasLine = !data.comparison || state.group !== "owner";
  return [
    html("button", { class: "link", onclick }, name, hasLine && where),
    ...tags.map((tag) => html("span", { class: "tag" }, tag)),
    sites > 1 && !data.comparison && faint(` · ${counted(sites, "site")}`),
  ];
}

/** @type {(selection: Selection) => Column<Row>[]} */
function figureColumns({ compares, isTimed, format }) {
  if (compares) {
    return [
      figures(
        "Change",
        (row) => row.value - row.base,
        (change) => signed(change, format),
      ),
      figures("Before", (row) => row.base, format),
      figures("After", (row) => row.value, format),
    ];
  }
  if (isTimed) return [figures("Held", (row) => row.value, format)];
  return costsOf(state.kind).map((cost) =>
    figures(COSTS[cost].label, (row) => row[cost], COSTS[cost].format),
  );
}

/** @type {(selection: Selection, shown: Int32Array) => HTMLElement} */
export function siteTable(selection, shown) {
  const { compares, total } = selection;
  const rows = group(selection, shown, state.group === "owner");
  /** @type {Column<Row>[]} */
  const columns = [
    {
      label: state.group === "owner" ? "Owner" : "Site",
      value: (row) => calls[leaves.owner[row.leaf]].name,
      cell: nameCell,
    },
    {
      ...figures("Share", (row) => row.value, count),
      cell: (row) => [percent(row.value, total), bar(row.value / total, state.kind)],
    },
    ...figureColumns(selection),
  ];
  const isSortable = columns.some((column) => column.label === state.sort.replace(/^-/, ""));
  return table(columns, rows, isSortable ? state.sort : compares ? "Change" : "Share", (sort) =>
    update({ sort }, true),
  );
}
