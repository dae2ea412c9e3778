// The lists of owners that the page opens on.

import { calls, data, kinds, leaves, tagsOf } from "#page/data";
import { bar, faint, html } from "#page/dom";
import { chain } from "#page/leaks";
import { scope, select } from "#page/selection";
import { group, haveOneOwner, ownerLink } from "#page/sites";
import { update } from "#page/state";
import { bytes, percent, sum } from "#page/units";

const MAX_OWNERS = 4;

/** The library or function that the owner of `leaf` called, where it held most at the peak. @param {number} leaf */
function via(leaf) {
  const found = data.run?.vias.find(
    ([main]) => leaves.kind[main] === leaves.kind[leaf] && haveOneOwner(leaf, main),
  );
  return found && html("p", { class: "beneath" }, faint("via "), html("code", {}, found[1]));
}

/**
 * The largest owners of `cost` under a heading. They are functions where those explain much more than lines do.
 * @type {(kind: string, cost: Cost, process: string, heading: string, whole?: number) => HTMLElement[]}
 */
export function ownerList(kind, cost, process, heading, whole) {
  const selection = select({ kind, cost, process });
  const largest = (/** @type {string} */ by) =>
    group(selection, selection.chosen, by)
      .sort((a, b) => b.value - a.value)
      .slice(0, MAX_OWNERS);
  const explained = (/** @type {{value: number}[]} */ rows) =>
    sum(rows.map((row) => row.value)) / selection.total;
  const lines = largest("owner");
  const functions = explained(lines) < 2 / 3 ? largest("function") : lines;
  const isByFunction = explained(functions) >= explained(lines) + 1 / 4;
  const total = whole ?? selection.total;
  const link = (/** @type {number} */ leaf) => {
    const [[tag], call] = [tagsOf(leaf), calls[leaves.owner[leaf]]];
    if (!isByFunction) return ownerLink(leaf, tag && html("span", { class: "tag" }, tag));
    const onclick = () => update({ site: String(leaf) });
    return html(
      "button",
      { class: "link", onclick },
      html("code", { title: call.function }, call.name),
      faint(" all its lines"),
    );
  };
  const row = (/** @type {typeof lines[0]} */ { leaf, value }) =>
    html(
      "li",
      {},
      html("b", { "data-value": value }, bytes(value)),
      bar(value / total, cost === "lost" ? "bad" : kind),
      faint(percent(value, total)),
      link(leaf),
      cost === "reachable" && chain(leaf),
      cost === "peak" && !isByFunction && !process && via(leaf),
    );
  const rows = (isByFunction ? functions : lines).map(row);
  return rows.length
    ? [html("h2", {}, heading + scope(kind, process)), html("ol", { class: "owners" }, rows)]
    : [];
}

/** The owners that explain `processes`, of which one may be picked. @type {(run: Run, processes: Process[], process: string) => HTMLElement | false} */
export function owners(run, processes, process) {
  // Accelerator memory is scarce, so its owners are listed although another kind is larger.
  const scarce = ["tensor", "device", "managed"].find((kind) => kinds.includes(kind) && data.kind !== "gpu");
  const lists = [...new Set([data.kind, scarce ?? data.kind])].flatMap((kind) => {
    const whole = run.isFiltered
      ? sum(processes.map((each) => each.memory[kind]?.peak_bytes ?? 0))
      : undefined;
    const peak = `Who owns the ${kind} peak${scope(kind, process).includes("summed") ? "s" : ""}`;
    return [
      ...(run.untouched.includes(kind)
        ? ownerList(kind, "resident", process, `Who owns the ${kind} that is in RSS`)
        : []),
      ...ownerList(kind, "peak", process, peak, whole),
    ];
  });
  if (run.isFragmented && data.costs.includes("pinned"))
    lists.unshift(...ownerList("heap", "pinned", process, "Whose blocks keep freed memory in RSS"));
  return lists.length > 0 && html("section", { id: "owners" }, lists);
}
