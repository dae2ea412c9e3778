// The table of owners, or of the sites themselves.

import { callLabel, calls, data, leaves, parents, tagsOf } from "#page/data";
import { bar, faint, html } from "#page/dom";
import { functionOf } from "#page/graph";
import { COSTS, costsOf } from "#page/selection";
import { state, update } from "#page/state";
import { figures, table } from "#page/table";
import { count, counted, percent, signed } from "#page/units";

/** @import { Child } from "#page/dom" */
/** @import { Selection } from "#page/selection" */
/** @import { Column } from "#page/table" */

/** @typedef {{leaf: number, value: number, base: number, sites: number, first: number}} Row */

/** For each leaf, the next in its row, or -1. */
const nextInRow = new Int32Array(leaves.node.length);

/**
 * A row for each `owner` or `function` among `shown`, or each `site`. `leaf` is a row's largest.
 * @param {Selection} selection
 * @param {Int32Array} shown
 */
export function group({ values, bases, compares, figures }, shown, by = "owner", links = nextInRow.slice()) {
  /** @type {Row[]} */
  const rows = [];
  // For each name, one more than the place of its row.
  const numbers = new Int32Array(
    by === "site" ? Math.max(parents.length, values.length) : calls.length * data.tags.length,
  );
  // Lines move between builds.
  const isByFunction = by === "function" || data.comparison;
  for (let index = 0; index < shown.length; index++) {
    const leaf = shown[index];
    const owner = isByFunction ? functionOf[leaves.owner[leaf]] : leaves.owner[leaf];
    const name =
      by !== "site"
        ? owner * data.tags.length + leaves.tag[leaf]
        : data.comparison
          ? leaves.node[leaf]
          : leaf;
    numbers[name] ||= rows.push({ leaf, value: 0, base: 0, sites: 0, first: -1 });
    const row = rows[numbers[name] - 1];
    if (values[leaf] > values[row.leaf]) row.leaf = leaf;
    row.value += values[leaf];
    row.base += bases[leaf];
    row.sites += figures.siteCount[leaf];
    links[leaf] = row.first;
    row.first = leaf;
  }
  // A row with none of the chosen figure may lead in another column.
  return compares ? rows.filter((row) => row.value || row.base) : rows;
}

/** The sum of `column` over a row of the table. @type {(row: Row, column: ArrayLike<number>) => number} */
function sumOver({ first }, column) {
  let total = 0;
  for (let leaf = first; leaf >= 0; leaf = nextInRow[leaf]) total += column[leaf];
  return total;
}

/** Whether two leaves have one owner. @type {(leaf: number, other: number) => boolean} */
export const haveOneOwner = (leaf, other) =>
  leaves.owner[leaf] === leaves.owner[other] && leaves.tag[leaf] === leaves.tag[other];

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
  const [tag, regions] = tagsOf(leaf);
  const tags = [tag, sites > 1 ? "" : regions, leaves.branch[leaf] ? "smaller callees" : ""].filter(Boolean);
  const [name, ...where] = callLabel(calls[leaves.owner[leaf]]);
  // In a comparison, an owner is a whole function.
  const hasLine = state.group === "site" || (state.group === "owner" && !data.comparison);
  return [
    html("button", { class: "link", onclick }, name, hasLine && where),
    ...tags.map((tag) => html("span", { class: "tag" }, tag)),
    sites > 1 && !data.comparison && faint(` · ${counted(sites, "site")}`),
  ];
}

/** @type {(selection: Selection) => Column<Row>[]} */
function figureColumns({ compares, isTimed, format, figures: all }) {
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
    figures(COSTS[cost].label, (row) => sumOver(row, all[cost]), COSTS[cost].format),
  );
}

/** @type {(selection: Selection, shown: Int32Array) => HTMLElement} */
export function siteTable(selection, shown) {
  const { compares, total } = selection;
  const rows = group(selection, shown, state.group, nextInRow);
  /** @type {Column<Row>[]} */
  const columns = [
    {
      label: state.group === "site" ? "Site" : "Owner",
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
