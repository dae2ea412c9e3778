// The flame graph and the table of sites, and the controls that they share.

import { callLabel, calls, data, hasOwnFigures, kinds, leaves } from "#page/data";
import { choice, fill, html, note, section } from "#page/dom";
import { Flame } from "#page/flame";
import { Graph, search } from "#page/graph";
import { COSTS, costsOf, narrow, select } from "#page/selection";
import { hasPython, shapes } from "#page/shape";
import { haveOneOwner, siteTable } from "#page/sites";
import { UNZOOMED, state, update, watch } from "#page/state";
import { bytes, count, counted, percent, signed, time } from "#page/units";

/** @import { Child } from "#page/dom" */
/** @import { Found } from "#page/graph" */
/** @import { Selection } from "#page/selection" */

/** What the selection depends on. */
const CHOSEN = /** @type {const} */ ([
  "kind",
  "cost",
  "view",
  "frames",
  "process",
  "from",
  "at",
  "range",
  "owner",
]);

function controls() {
  const kind = choice(
    "Kind",
    kinds.map((name) => [name, name]),
    (kind) =>
      update({
        kind,
        ...UNZOOMED,
        cost: costsOf(kind).some((cost) => cost === state.cost) ? state.cost : "live",
      }),
  );
  const costs = data.costs.map((name) => /** @type {[string, string]} */ ([name, COSTS[name].label]));
  const cost = choice("Figure", costs, (cost) => {
    const heap = !costsOf(state.kind).some((name) => name === cost) && kinds.includes("heap");
    update({ cost, at: "", from: "", sort: "", ...(heap && { kind: "heap", ...UNZOOMED }) });
  });
  const range = choice(
    "Range",
    [
      ["change", "What changed"],
      ["highest", "Highest moment"],
    ],
    (range) => update({ range, sort: "" }),
  );
  const view = choice(
    "Direction",
    [
      ["callers", "Callers first"],
      ["inverted", "Inverted"],
    ],
    (view) => update({ view }),
  );
  const field = html("input", {
    type: "search",
    placeholder: "Search functions, files and regions  ( / )",
    "aria-label": "Search",
    oninput: () => update({ search: field.value }, true),
  });
  addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== field && !state.site) {
      event.preventDefault();
      document.getElementById("calls")?.scrollIntoView();
      field.focus();
    }
  });
  watch(["kind", "cost", "view", "search", "from", "at", "range"], () => {
    kind.show(state.kind);
    cost.show(state.at ? "" : state.cost);
    range.show(state.range);
    range.element.hidden = !state.from;
    view.show(state.view);
    if (field.value !== state.search) field.value = state.search;
  });
  return html(
    "div",
    { class: "controls" },
    kinds.length > 1 && kind.element,
    cost.element,
    range.element,
    view.element,
    field,
  );
}

/** @type {(selection: Selection, found: Found | undefined) => Child[]} */
function headline({ total, baseTotal, format, subject, compares, highest, chosen, values }, found) {
  const matched = found && chosen.reduce((sum, leaf) => sum + (found.hasLeaf(leaf) ? values[leaf] : 0), 0);
  const most = highest?.size ?? 0;
  return [
    html("b", { id: "total", "data-value": total }, format(total)),
    ` ${format === count ? "" : "of "}${state.kind} ${subject}`,
    compares &&
      html("b", { id: "change", "data-value": total - baseTotal }, `, ${signed(total - baseTotal, format)}`),
    compares && (data.comparison ? " from the old profile" : " over the range"),
    highest && !compares && ", the highest moment of the range",
    highest &&
      compares &&
      html(
        "span",
        { id: "highest", "data-value": most },
        `; highest ${bytes(most)} at ${time(highest.seconds)}`,
      ),
    data.run?.isFiltered && ", in the sites that pass the filters",
    matched !== undefined &&
      html(
        "mark",
        { id: "found", "data-value": matched },
        `${data.foldedSites > 0 ? "at least " : ""}${format(matched)} (${percent(matched, total)}) matches`,
      ),
  ];
}

/** What the figures of `selection` leave out. @type {(selection: Selection) => Child[]} */
const caveats = ({ foldBytes, compares, isTimed }) => [
  !isTimed &&
    state.process !== "" &&
    !hasOwnFigures(state.process) &&
    (data.run?.processes.length ?? 0) > 1 &&
    note("This page had no room for that process’s own sites. A report with --pid or --rank has them."),
  foldBytes > 0 &&
    note(
      `Sites of up to ${bytes(foldBytes)} are shown with their callers, as “smaller callees”.`,
      compares && " A site that was so small at one end shows the least change that it can have had.",
    ),
  !isTimed &&
    data.foldedSites > 0 &&
    note(
      `To keep this page small, the middle frames of ${counted(data.foldedSites, "small site")} are shown as “(folded calls)”. `,
      "Totals and owners are exact; a search does not see folded frames.",
    ),
];

/** The graph of the view, narrowed to an owner and to the other direction's zoom; and a label for each of those. */
function viewedGraph() {
  const [shape, isInverted] = [shapes[state.frames], state.view === "inverted"];
  /** @type {Child[]} */
  const limits = [];
  const limit = (/** @type {Child[]} */ label, /** @type {string} */ name) =>
    limits.push(
      html(
        "button",
        { class: "limit", title: "Remove this limit", onclick: () => update({ [name]: "" }) },
        label,
        " ✕",
      ),
    );
  let selection = select(state);
  if (state.owner) {
    selection = narrow(
      selection,
      selection.listed.filter((leaf) => haveOneOwner(leaf, Number(state.owner))),
    );
    limit(["Only the sites of ", ...callLabel(calls[leaves.owner[Number(state.owner)]])], "owner");
  }
  const otherZoom = isInverted ? "zoom" : "inverted";
  if (state[otherZoom]) {
    const other = new Graph(selection, shape, !isInverted);
    const box = other.find(state[otherZoom]);
    selection = narrow(selection, other.leavesOf(box, selection.listed));
    if (box.parent) limit(["Only through ", html("code", {}, calls[box.call].name)], otherZoom);
  }
  return { graph: new Graph(selection, shape, isInverted), limits };
}

/** Adds the two sections to `parent`, which is in the document so that they know their width. @param {HTMLElement} parent */
export function explorer(parent) {
  /** @type {[string, string][]} */
  const sorts = [
    ["own", "Own frames"],
    ["all", "All frames"],
  ];
  const frames = choice("Frames", hasPython ? [["python", "Python frames"], ...sorts] : sorts, (frames) =>
    update({ frames, zoom: "", inverted: "" }),
  );
  watch(["frames"], () => frames.show(state.frames));
  const [flame, summary, limitRow] = [
    new Flame(),
    html("p", { class: "summary" }),
    html("div", { class: "controls" }),
  ];
  const [notes, rows] = [html("div"), html("div")];
  const grouping = choice(
    "Rows",
    [
      ["function", "By function"],
      ["owner", "By owner"],
      ["site", "By call stack"],
    ],
    (group) => update({ group }),
  );
  parent.append(
    section(
      "calls",
      "Calls",
      html("div", { class: "controls beside" }, frames.element),
      controls(),
      summary,
      limitRow,
      flame.element,
      notes,
    ),
    section("sites", "Sites", html("div", { class: "controls beside" }, grouping.element), rows),
  );

  /** @type {Graph} */
  let graph;
  /** @type {Found | undefined} */
  let found;
  let narrowedBy = "";
  const top = () => graph.find(graph.isInverted ? state.inverted : state.zoom);
  const showFlame = () => {
    flame.show(graph, top(), found?.calls);
    const match = found && !flame.showsMatch() && graph.firstMatch(top(), found);
    if (match) flame.show(graph, match, found?.calls);
  };
  const showRows = () => {
    const inZoom = graph.leavesOf(top(), graph.selection.listed);
    grouping.show(state.group);
    fill(rows, siteTable(graph.selection, found ? inZoom.filter(found.hasLeaf) : inZoom));
  };
  const VIEWED = /** @type {const} */ ([...CHOSEN, "zoom", "inverted"]);
  watch([...VIEWED], () => {
    const key = [
      ...CHOSEN.map((name) => state[name]),
      state.view === "inverted" ? state.zoom : state.inverted,
    ].join();
    if (key === narrowedBy) return;
    const viewed = viewedGraph();
    [graph, narrowedBy] = [viewed.graph, key];
    fill(limitRow, viewed.limits);
    fill(notes, caveats(graph.selection));
  });
  watch(["search"], () => (found = state.search.trim() ? search(state.search) : undefined));
  watch([...VIEWED, "search"], () => fill(summary, headline(graph.selection, found)));
  watch([...VIEWED, "search"], showFlame);
  watch([...VIEWED, "search", "group"], showRows);
  // The table follows its own clicks on a heading, and keeps the focus.
  addEventListener("popstate", showRows);
  addEventListener("resize", showFlame);
}
