// What is lost, and who keeps what is still reachable.

import { data, processLabel } from "#page/data";
import { bar, faint, html, note, section } from "#page/dom";
import { ownerLink } from "#page/sites";
import { bytes, counted, percent, sum } from "#page/units";

/** @import { Child } from "#page/dom" */

/** The sum of a figure over the heaps that were scanned. @type {(processes: Process[], field: LostField) => number} */
export const scannedTotal = (processes, field) =>
  sum(processes.map((process) => process.memory.heap?.[field] ?? 0));

/** What keeps the lost figures from being the whole truth, in a sentence each. @param {Process[]} processes */
export function scanDoubts(processes) {
  const unscanned = processes.filter(
    ({ leak_scan, dismissed }) => !dismissed && !["done", "exec", "not_seen"].includes(leak_scan.state),
  );
  const unheld = processes.find((process) => process.leak_scan.unheld_threads);
  const others = unscanned.length > 1 ? ` and ${unscanned.length - 1} more` : "";
  const whose = (/** @type {Process} */ process) =>
    processes.length > 1 ? ` of ${processLabel(process)}` : "";
  return [
    ...unscanned.slice(0, 1).map((first) => `no scan${whose(first)}${others}: ${first.leak_scan.message}`),
    ...(unheld
      ? [
          `what is lost is uncertain: the scan could not stop ${counted(unheld.leak_scan.unheld_threads ?? 0, "thread")}${whose(unheld)}`,
        ]
      : []),
  ];
}

/** The chain from a root to a block of `leaf`, as a list. @param {number} leaf */
export function chain(leaf) {
  const found = data.run?.leaks?.chains[leaf];
  if (!found) return null;
  const { root, mapping, through, omittedBlocks } = found;
  return html(
    "ul",
    { class: "beneath chain" },
    html("li", {}, faint("kept by "), root, mapping !== null && [" from ", ownerLink(mapping)]),
    through.map(([step, blocks]) =>
      html("li", {}, faint("through "), ownerLink(step), blocks > 1 && faint(` · ${blocks} blocks`)),
    ),
    omittedBlocks > 0 && html("li", {}, faint(`through ${counted(omittedBlocks, "more block")}`)),
  );
}

/** @param {Lost} lost */
function parts({ bytes: all, direct, indirect }) {
  const amount = (/** @type {LostPart} */ part) => `${bytes(part.bytes)} in ${counted(part.blocks, "block")}`;
  const rest = all - direct.bytes - sum(indirect.map((part) => part.bytes));
  return html(
    "ul",
    { class: "beneath" },
    direct.blocks > 0 && html("li", {}, faint(`${amount(direct)} directly`)),
    indirect.map((part) => html("li", {}, faint(`${amount(part)} indirectly, from `), ownerLink(part.leaf))),
    rest > 0 && html("li", {}, faint(`${bytes(rest)} indirectly, from smaller owners`)),
  );
}

/** @type {(rows: [leaf: number, value: number, beneath: Child][], rest: [number, number], whole: number, colour: string) => Child[]} */
const list = (rows, [more, rest], whole, colour) => [
  html(
    "ol",
    { class: "owners" },
    rows.map(([leaf, value, beneath]) =>
      html(
        "li",
        {},
        html("b", { "data-value": value }, bytes(value)),
        bar(value / whole, colour),
        faint(percent(value, whole)),
        ownerLink(leaf),
        beneath,
      ),
    ),
  ),
  more > 0 && note(`And ${bytes(rest)} of ${counted(more, "smaller owner")}.`),
];

/** The sections of what is lost and of what is still reachable, where there is any. @param {Run} run */
export function leakSections({ leaks, report: { processes } }) {
  if (!leaks) return [];
  const { lost, reachable, rest } = leaks;
  return [
    lost.length > 0 &&
      section(
        "lost",
        "Lost: no pointer leads to these blocks",
        list(
          lost.map((owner) => [owner.direct.leaf, owner.bytes, parts(owner)]),
          rest[0],
          scannedTotal(processes, "lost_bytes"),
          "bad",
        ),
      ),
    reachable.length > 0 &&
      section(
        "reachable",
        "Still reachable at exit, and who keeps it",
        list(
          reachable.map(({ leaf, bytes }) => [leaf, bytes, chain(leaf)]),
          rest[1],
          scannedTotal(processes, "reachable_bytes"),
          "heap",
        ),
      ),
  ];
}
