// One site's whole stack, with source lines if the page has them.

import { REST, calls, data, figuresIn, indices, leaves, path, place } from "#page/data";
import { faint, fill, goTo, html, note } from "#page/dom";
import { chain } from "#page/leaks";
import { COSTS, costsOf, scope } from "#page/selection";
import { haveOneOwner } from "#page/sites";
import { UNZOOMED, state, update, watch } from "#page/state";
import { counted, sum } from "#page/units";

const CONTEXT_LINES = 3;

/** @param {Call} call */
function excerpt({ file, line }) {
  const lines = file && data.sources && Object.hasOwn(data.sources, file) ? data.sources[file] : {};
  if (!line || !(line in lines)) return null;
  const numbers = Array.from({ length: 2 * CONTEXT_LINES + 1 }, (_, index) => line - CONTEXT_LINES + index);
  const row = (/** @type {number} */ number) =>
    html(
      "div",
      { class: number === line ? "here" : "" },
      faint(String(number).padStart(5)),
      `  ${lines[number].replaceAll("\t", "    ")}`,
    );
  return html("pre", {}, numbers.filter((number) => number in lines).map(row));
}

/** @type {(index: number, isOwner: boolean) => HTMLElement} */
function frame(index, isOwner) {
  const call = calls[index];
  const label = [
    html(
      "code",
      { class: call.role, title: call.function },
      call.role === "code" ? call.function : call.name,
    ),
    html("span", { class: "faint", title: call.file ?? undefined }, ` ${place(call)}`),
    call.python && html("span", { class: "tag" }, "Python"),
    isOwner && html("span", { class: "tag" }, "owner"),
  ];
  const source = excerpt(call);
  return html(
    "li",
    {},
    source ? html("details", { open: isOwner || undefined }, html("summary", {}, label), source) : label,
  );
}

/** @param {Int32Array | number[]} some */
function totals(some) {
  const entry = (/** @type {Cost} */ cost) => {
    const total = sum(Array.from(some, (leaf) => figuresIn(state.process)[cost][leaf]));
    return html(
      "div",
      {},
      html("dt", {}, COSTS[cost].label),
      html("dd", { "data-value": total }, COSTS[cost].format(total)),
    );
  };
  return html("dl", {}, costsOf(leaves.kind[some[0]]).map(entry));
}

/** The figures of the owner of `leaf`, if it has other stacks. @param {number} leaf */
function ofOwner(leaf) {
  const [kind, { siteCount: counts }] = [leaves.kind[leaf], figuresIn(state.process)];
  const all = data.comparison
    ? []
    : indices(REST, (other) => haveOneOwner(leaf, other) && leaves.kind[other] === kind);
  const siteCount = sum(Array.from(all, (each) => counts[each]));
  if (siteCount <= counts[leaf]) return [];
  const list = () => {
    const cost = costsOf(kind).some((cost) => cost === state.cost) ? state.cost : "peak";
    update({
      ...UNZOOMED,
      site: "",
      search: "",
      from: "",
      at: "",
      group: "site",
      kind,
      cost,
      owner: String(leaf),
    });
    goTo("sites");
  };
  const sites = counted(siteCount, "site");
  return [
    html(
      "p",
      {},
      `All ${sites} of its owner${scope(kind, state.process)} `,
      html("button", { onclick: list }, "List them"),
    ),
    totals(all),
  ];
}

/** @param {number} leaf */
function contents(leaf) {
  if (leaf === REST)
    return [note("These sites were too small for the moment to name, or changed while it was read.")];
  const stack = path(leaves.node[leaf]);
  const ownerPlace = stack.indexOf(leaves.owner[leaf]);
  const [sites, regions] = [figuresIn(state.process).siteCount[leaf], data.regionPaths[leaves.regions[leaf]]];
  const side = `In the ${leaf < data.oldLeaves ? "old" : "new"} profile`;
  const subject = data.comparison ? side : sites > 1 ? `${counted(sites, "site")} together` : "This stack";
  return [
    leaves.branch[leaf] > 0 &&
      note("The sites under this call were each too small to be kept, so they are shown together."),
    ...ofOwner(leaf),
    sites > 0 && html("p", {}, subject),
    sites > 0 && totals([leaf]),
    regions.length > 0 && html("p", {}, `In region ${regions.join(" › ")}`),
    chain(leaf),
    html(
      "ol",
      {},
      stack.map((call, index) => frame(call, index === ownerPlace)),
    ),
    data.run && !data.sources && note("To see source lines here, make the page with --source."),
  ];
}

export function detail() {
  const close = () => state.site && update({ site: "" });
  /** @type {HTMLDialogElement} */
  const dialog = html("dialog", {
    id: "detail",
    "aria-label": "Call stack",
    onclose: close,
    onclick: (event) => event.target === dialog && close(),
  });
  document.body.append(dialog);
  watch(["site"], () => {
    if (!state.site) return dialog.close();
    const heading = html(
      "header",
      {},
      html("h2", {}, "Call stack, innermost first"),
      html("button", { onclick: close }, "Close"),
    );
    fill(dialog, html("div", {}, heading, contents(Number(state.site))));
    if (!dialog.open) dialog.showModal();
  });
}
