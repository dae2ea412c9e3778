// A table that sorts by any column and shows its first rows.

import { fill, focus, html } from "#page/dom";
import { count } from "#page/units";

/** @import { Child } from "#page/dom" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} label
 * @property {(row: Row) => number | string | null} value What it sorts by. `null` is unknown.
 * @property {(value: number) => string} [format] Makes it a column of figures, which sorts downward first.
 * @property {(row: Row) => Child | Child[]} [cell] What it shows, in place of the value.
 */

const FIRST_ROWS = 12;

/** @type {<Row>(label: string, value: (row: Row) => number | null, format: (value: number) => string) => Column<Row>} */
export const figures = (label, value, format) => ({ label, value, format });

/** @type {<Row>(column: Column<Row>, row: Row) => HTMLElement} */
function cell(column, row) {
  const value = column.value(row);
  const plain = value === null ? "–" : column.format ? column.format(Number(value)) : String(value);
  const attributes = column.format
    ? {
        class: value ? "figure" : "figure faint",
        "data-value": value ?? undefined,
        "data-label": column.label,
      }
    : {};
  return html("td", attributes, column.cell ? column.cell(row) : plain);
}

/**
 * The first `limit` numbers below `length` in the order of `compare`, without sorting the others.
 * @type {(length: number, limit: number, compare: (a: number, b: number) => number) => number[]}
 */
function leaders(length, limit, compare) {
  /** @type {number[]} */
  let kept = [];
  let last = -1;
  for (let place = 0; place < length; place++) {
    if ((last < 0 || compare(place, last) < 0) && kept.push(place) === 2 * limit) {
      kept = kept.sort(compare).slice(0, limit);
      last = kept[limit - 1];
    }
  }
  return kept.sort(compare).slice(0, limit);
}

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {string} sort A column's label, after a minus for the reverse order.
 * @param {(sort: string) => void} [onSort]
 */
export function table(columns, rows, sort, onSort) {
  const element = html("div", { class: "table" });
  const [body, more] = [html("tbody"), html("button", { class: "more" })];
  let limit = FIRST_ROWS;
  let first = () => rows;

  const showRows = () => {
    fill(
      body,
      first().map((row) =>
        html(
          "tr",
          {},
          columns.map((column) => cell(column, row)),
        ),
      ),
    );
    if (limit >= rows.length && document.activeElement === more) focus(body);
    more.hidden = limit >= rows.length;
    fill(more, `Show more (${count(rows.length - limit)} left)`);
  };
  const order = () => {
    const by = columns.find((column) => column.label === sort.replace(/^-/, "")) ?? columns[0];
    const direction = Boolean(by.format) === sort.startsWith("-") ? 1 : -1;
    const keys = rows.map((row) => by.value(row) ?? -Infinity);
    first = () =>
      leaders(rows.length, limit, (a, b) =>
        keys[a] < keys[b] ? -direction : keys[a] > keys[b] ? direction : 0,
      ).map((place) => rows[place]);
    headers.forEach((header, index) =>
      header.setAttribute(
        "aria-sort",
        columns[index] !== by ? "none" : direction > 0 ? "ascending" : "descending",
      ),
    );
    showRows();
  };
  const headers = columns.map(({ label, format }) => {
    const onclick = () => {
      sort = sort === label ? `-${label}` : label;
      order();
      onSort?.(sort);
    };
    return html("th", { scope: "col", class: format && "figure" }, html("button", { onclick }, label));
  });
  more.onclick = () => ((limit *= 4), showRows());
  order();
  fill(element, html("table", {}, html("thead", {}, html("tr", {}, headers)), body), more);
  return element;
}
