// Unpacks the page's data, and names the things in it.

import { faint, html } from "#page/dom";

async function unpack() {
  const text = atob(document.getElementById("data")?.textContent ?? "");
  const packed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** @type {Data} */
export const data = await unpack();
export const { calls, parents, nodeCalls, leaves } = data;
export const ROOT = 0;

/** The leaf that stands for the sites that a moment of version 0.1.0 did not keep. */
export const REST = leaves.node.length;
{
  const name = "(smaller sites)";
  const call = calls.push({ function: name, name, file: null, line: null, module: "", role: "mark" }) - 1;
  parents.push(ROOT);
  leaves.node.push(nodeCalls.push(call) - 1);
  leaves.owner.push(call);
  leaves.tag.push(data.tags.push("") - 1);
  leaves.siteCount.push(0);
  leaves.branch.push(0);
}

export const KINDS = [
  "heap",
  "mapped",
  "device",
  "pinned",
  "managed",
  "registered",
  "gpu",
  "arena",
  "tensor",
];
const GPU_PARTS = new Set(["device", "pinned", "managed", "registered"]);

/** Whether the sites of `part` count in `kind`. @type {(kind: string, part: string) => boolean} */
export const includes = (kind, part) => kind === part || (kind === "gpu" && GPU_PARTS.has(part));

/** The numbers below `count` that are `wanted`. @type {(count: number, wanted: (index: number) => unknown) => Int32Array} */
export function indices(count, wanted) {
  const found = new Int32Array(count);
  let length = 0;
  for (let index = 0; index < count; index++) if (wanted(index)) found[length++] = index;
  return found.subarray(0, length);
}

const used = [...new Set(leaves.kind)];
/** The kinds that have sites. */
export const kinds = KINDS.filter((kind) => used.some((part) => includes(kind, part)));

/** A function of one text that remembers its results. @type {<T>(compute: (key: string) => T) => (key: string) => T} */
function remembered(compute) {
  const results = new Map();
  return (key) => results.get(key) ?? results.set(key, compute(key)).get(key);
}

/** Whether the sites of the process at this place can be shown alone. @param {string} process */
export const hasOwnFigures = (process) => process !== "" && Boolean(data.run?.processes[Number(process)].own);

/** The figures in the process at this place, if the page has them, and otherwise in all. @type {(process: string) => Figures} */
export const figuresIn = remembered((process) => {
  const own = process === "" ? null : data.run?.processes[Number(process)].own;
  if (!own) return leaves;
  const column = (/** @type {keyof Figures} */ name) => {
    const spread = new Float64Array(REST + 1);
    own.leaf.forEach((leaf, index) => (spread[leaf] = own[name][index]));
    return [name, spread];
  };
  return Object.fromEntries([...data.costs, /** @type {const} */ ("siteCount")].map(column));
});

const leavesByKey = remembered((key) => {
  const [kind, process] = key.split(" ");
  const { siteCount, resident, pinned } = figuresIn(process);
  const isUsed = (/** @type {number} */ leaf) => siteCount[leaf] || resident?.[leaf] || pinned?.[leaf];
  return indices(REST, (leaf) => isUsed(leaf) && includes(kind, leaves.kind[leaf]));
});

/** The leaves that have figures of `kind` in `process`. @type {(kind: string, process: string) => Int32Array} */
export const leavesOfKind = (kind, process) => leavesByKey(`${kind} ${process}`);

/** The tags and the regions of a leaf, as the page shows them. @param {number} leaf */
export const tagsOf = (leaf) => [
  data.tags[leaves.tag[leaf]],
  (data.regionPaths[leaves.regions[leaf]] ?? []).join(" › "),
];

/** The calls of a node, from the innermost outward. @param {number} node */
export function path(node) {
  const found = [];
  for (; node !== ROOT; node = parents[node]) found.push(nodeCalls[node]);
  return found;
}

/** @param {string} file */
const lastPart = (file) => file.slice(file.lastIndexOf("/") + 1);

/** A call's file and line, or else its module. @param {Call} call */
export function place(call) {
  if (call.file) return lastPart(call.file) + (call.line ? `:${call.line}` : "");
  return call.function.startsWith(`${call.module}+`) ? "" : call.module;
}

/** @param {Call} call */
export const callLabel = (call) => [
  html("code", { title: call.function }, call.name),
  " ",
  faint(place(call)),
];

/** @param {Process} process */
export function processLabel(process) {
  const program = lastPart(process.command[0] ?? "a process");
  return process.rank === null ? `${program} (pid ${process.pid})` : `rank ${process.rank} (${program})`;
}

/** @param {string} figure */
export const figureLabel = (figure) => (figure === "rss" ? "RSS" : figure);

/** A process's peak of a kind or of `rss`, if that is known. @type {(process: Process, figure: string) => number | null} */
export const peakOf = (process, figure) =>
  figure === "rss"
    ? (process.rss?.peak_bytes ?? null)
    : (process.memory[figure]?.peak_bytes ?? (process.seen ? 0 : null));

/** The same over time. @type {(process: Process, figure: string) => (number | null)[]} */
export const seriesOf = ({ timeline }, figure) =>
  figure === "rss" ? timeline.rss : (timeline.memory[figure] ?? []);

/** The kinds, and `rss`, of which any of `processes` had some. @param {Process[]} processes */
export const figuresOf = (processes) =>
  [...KINDS, "rss"].filter((figure) => processes.some((process) => peakOf(process, figure)));
