// What is being looked at. It lives in the URL's fragment, so links, reloads and Back keep it.

import { data, kinds } from "#page/data";

const DEFAULTS = {
  kind: data.kind,
  cost: /** @type {string} */ (data.cost),
  view: "callers",
  frames: "own",
  search: "",
  // Each direction has its own zoom, which narrows the other direction too.
  zoom: "",
  inverted: "",
  owner: "",
  group: "owner",
  sort: "",
  site: "",
  // A kill is about one process, so the page opens on that one.
  process: String(data.run?.kill?.process ?? ""),
  from: String(data.run?.opening[0] ?? ""),
  at: String(data.run?.opening[1] ?? ""),
  range: "change",
  lines: "totals",
  figure: "",
  theme: "auto",
};
/** @typedef {typeof DEFAULTS} State */
const NAMES = /** @type {(keyof State)[]} */ (Object.keys(DEFAULTS));

/** @param {string} value */
const isLeaf = (value) => /^\d+$/.test(value) && Number(value) < data.leaves.node.length;

/** Each makes a value from a URL safe to use. @type {Partial<Record<keyof State, (value: string) => boolean>>} */
const CHECKS = {
  kind: (value) => kinds.includes(value),
  cost: (value) => data.costs.some((cost) => cost === value),
  view: (value) => value === "inverted",
  frames: (value) => value === "all" || value === "python",
  range: (value) => value === "highest",
  lines: (value) => value === "owners",
  owner: isLeaf,
  group: (value) => value === "site" || value === "function",
  site: isLeaf,
  process: (value) =>
    value === "" || (/^\d+$/.test(value) && Number(value) < (data.run?.processes.length ?? 0)),
  from: (value) => Number.isFinite(Number(value)),
  at: (value) => Number.isFinite(Number(value)),
};

function read() {
  const [given, found] = [new URLSearchParams(location.hash.slice(1)), { ...DEFAULTS }];
  for (const name of NAMES) {
    const value = given.get(name);
    if (value !== null && (CHECKS[name]?.(value) ?? true)) found[name] = value;
  }
  return found;
}

/** @type {Readonly<State>} */
export let state = read();
/** @type {[(keyof State)[], () => void][]} */
const watchers = [];

/** The change that undoes every zoom. */
export const UNZOOMED = { zoom: "", inverted: "", owner: "" };

/** Picks the process at this place, or all for none. @param {string} process */
export const pickProcess = (process) => update({ process, from: "", at: "" });

/** The id of the section that the URL's view is of, if it is of one. */
export function linkedSection() {
  const isSet = (/** @type {keyof State} */ name) => state[name] !== DEFAULTS[name];
  if (/** @type {const} */ (["from", "at", "lines"]).some(isSet)) return "timeline";
  if (/** @type {const} */ (["owner", "group", "sort"]).some(isSet)) return "sites";
  if (/** @type {const} */ (["kind", "cost", "view", "frames", "search", "zoom", "inverted"]).some(isSet))
    return "calls";
  return isSet("figure") ? "ranks" : undefined;
}

/** Calls `react` now, and whenever one of `names` changes. @type {(names: (keyof State)[], react: () => void) => void} */
export function watch(names, react) {
  watchers.push([names, react]);
  react();
}

/** @param {State} next */
function become(next) {
  const old = state;
  state = next;
  for (const [names, react] of watchers) {
    if (names.some((name) => old[name] !== next[name])) react();
  }
}

/** Changes the view. A `passing` change makes no step in the browser's history. @param {Partial<State>} change */
export function update(change, passing = false) {
  become({ ...state, ...change });
  const changed = NAMES.filter((name) => state[name] !== DEFAULTS[name]);
  const fragment = `#${new URLSearchParams(changed.map((name) => [name, state[name]]))}`;
  try {
    if (fragment !== (location.hash || "#"))
      history[passing ? "replaceState" : "pushState"](null, "", fragment);
  } catch {
    // A sandboxed frame has no history, and Safari limits how often it may change.
  }
}

addEventListener("popstate", () => become(read()));
