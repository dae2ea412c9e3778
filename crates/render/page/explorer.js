// The flame graph and the table of sites, and the controls that they share.

import { REST, data, kinds, leaves, leavesOfKind } from "#page/data";
import { choice, fill, html, note, section } from "#page/dom";
import { Flame } from "#page/flame";
import { Graph, search } from "#page/graph";
import { COSTS, costsOf, select } from "#page/selection";
import { shapes } from "#page/shape";
import { siteTable } from "#page/sites";
import { state, update, watch } from "#page/state";
import { count, counted, percent, signed } from "#page/units";

/** @import { Selection } from "#page/selection" */

function controls() {
  const kind = choice(
    "Kind",
    kinds.map((name) => [name, name]),
    (kind) =>
      update({
        kind,
        zoom: "",
        cost: costsOf(kind).some((cost) => cost === state.cost) ? state.cost : "live",
      }),
  );
  const costs = data.costs.map((name) => /** @type {[string, string]} */ ([name, COSTS[name].label]));
  const cost = choice("Figure", costs, (cost) => {
    const heap = !costsOf(state.kind).some((name) => name === cost) && kinds.includes("heap");
    update({ cost, at: "", from: "", sort: "", ...(heap && { kind: "heap", zoom: "" }) });
  });
  const view = choice(
    "Direction",
    [
      ["callers", "Callers first"],
      ["inverted", "Inverted"],
    ],
    (view) => update({ view, zoom: "" }),
  );
  const field = html("input", {
    type: "search",
    placeholder: "Search functions and files  ( / )",
    "aria-label": "Search",
    oninput: () => update({ search: field.value }, true),
  });
  addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== field) {
      event.preventDefault();
      field.focus();
    }
  });
  watch(["kind", "cost", "view", "search", "at"], () => {
    kind.show(state.kind);
    cost.show(state.at ? "" : state.cost);
    view.show(state.view);
    if (field.value !== state.search) field.value = state.search;
  });
  return html(
    "div",
    { class: "controls" },
    kinds.length > 1 && kind.element,
    cost.element,
    view.element,
    field,
  );
}

/** @type {(selection: Selection, foundNodes: Uint8Array | undefined) => (string | HTMLElement | false | undefined)[]} */
function headline({ total, baseTotal, format, subject, compares, isTimed, chosen, values }, foundNodes) {
  const found =
    foundNodes && chosen.reduce((sum, leaf) => sum + foundNodes[leaves.node[leaf]] * values[leaf], 0);
  return [
    html("b", { id: "total", "data-value": total }, format(total)),
    ` ${format === count ? "" : "of "}${state.kind} ${subject}`,
    compares &&
      html("b", { id: "change", "data-value": total - baseTotal }, `, ${signed(total - baseTotal, format)}`),
    compares && (data.comparison ? " from the old profile" : " over the range"),
    data.run?.isFiltered && ", in the sites that pass the filters",
    isTimed &&
      values[REST] > total / 2 &&
      ". Most is in sites too small for a moment to name; “At the peak” has them all.",
    found !== undefined &&
      html(
        "mark",
        { id: "found", "data-value": found },
        `${data.foldedSites > 0 ? "at least " : ""}${format(found)} (${percent(found, total)}) matches`,
      ),
  ];
}

/** Adds the two sections to `parent`, which is in the document so that they know their width. @param {HTMLElement} parent */
export function explorer(parent) {
  const frames = choice(
    "Frames",
    [
      ["own", "Own frames"],
      ["all", "All frames"],
    ],
    (frames) => update({ frames, zoom: "" }),
  );
  watch(["frames"], () => frames.show(state.frames));
  const [flame, summary, rows] = [new Flame(), html("p", { class: "summary" }), html("div")];
  const grouping = choice(
    "Rows",
    [
      ["owner", "By owner"],
      ["site", "By call stack"],
    ],
    (group) => update({ group }),
  );
  const folding =
    data.foldedSites > 0 &&
    note(
      `To keep this page small, the middle frames of ${counted(data.foldedSites, "small site")} are shown as “(folded calls)”. `,
      "Totals and owners are exact; a search does not see folded frames.",
    );
  parent.append(
    section(
      "calls",
      "Calls",
      html("div", { class: "controls beside" }, frames.element),
      controls(),
      summary,
      flame.element,
      folding,
    ),
    section("sites", "Sites", html("div", { class: "controls beside" }, grouping.element), rows),
  );

  /** @type {Graph} */
  let graph;
  /** @type {ReturnType<typeof search> | undefined} */
  let found;
  const showFlame = () => flame.show(graph, graph.find(state.zoom), found?.calls);
  const showRows = () => {
    const [{ selection }, top, nodes] = [graph, graph.find(state.zoom), found?.nodes];
    const inZoom = graph.leavesOf(top, selection.isTimed ? selection.chosen : leavesOfKind(state.kind));
    grouping.show(state.group);
    fill(rows, siteTable(selection, nodes ? inZoom.filter((leaf) => nodes[leaves.node[leaf]]) : inZoom));
  };
  const CHOSEN = /** @type {const} */ (["kind", "cost", "view", "frames", "process", "from", "at"]);
  watch(
    [...CHOSEN],
    () =>
      (graph = new Graph(
        select(state),
        state.frames === "all" ? shapes.all : shapes.own,
        state.view === "inverted",
      )),
  );
  watch(["search"], () => (found = state.search ? search(state.search) : undefined));
  watch([...CHOSEN, "search"], () => fill(summary, headline(graph.selection, found?.nodes)));
  watch([...CHOSEN, "search", "zoom"], showFlame);
  watch([...CHOSEN, "search", "zoom", "group"], showRows);
  // The table follows its own clicks on a heading, and keeps the focus.
  addEventListener("popstate", showRows);
  addEventListener("resize", showFlame);
}
