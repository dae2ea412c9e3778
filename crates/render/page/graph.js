// The boxes of a flame graph. A box's children are worked out only when it is wide enough to show them.

import { ROOT, calls, data, leaves, nodeCalls, parents, place } from "#page/data";

/** @import { Selection } from "#page/selection" */
/** @import { Shape } from "#page/shape" */

/**
 * @typedef {object} Box
 * @property {number} call The first call in its function.
 * @property {number} value
 * @property {number} base
 * @property {Box | null} parent
 * @property {Int32Array} members Pairs of a place in the graph's `values` and the node that it has reached.
 * @property {Box[] | null} children
 */

/** For each call, the first in the same function. */
export const functionOf = (() => {
  /** @type {Map<string, number>} */
  const firsts = new Map();
  return calls.map((call, index) => {
    // Each Python file has its own `<module>`.
    const name = call.python ? `${call.function} ${call.file}` : call.function;
    return firsts.get(name) ?? (firsts.set(name, index), index);
  });
})();

const nodeFunctions = new Int32Array(nodeCalls).map((call) => functionOf[call]);
// Working room for `Graph.children`. Those by call are zero between its calls.
const under = new Int32Array(2 * Math.max(parents.length, leaves.node.length));
const cursors = new Int32Array(calls.length);
const [sumOfValues, sumOfBases] = [new Float64Array(calls.length), new Float64Array(calls.length)];

/** For each node, the sum of the leaves under it. @type {(amounts: ArrayLike<number>) => Float64Array} */
function sums(amounts) {
  const inclusive = new Float64Array(parents.length);
  for (let leaf = 0; leaf < amounts.length; leaf++) inclusive[leaves.node[leaf]] += amounts[leaf];
  for (let node = parents.length - 1; node > ROOT; node--) inclusive[parents[node]] += inclusive[node];
  return inclusive;
}

/** The modules of the program's code, first those through which most memory was held at the peaks. */
export function heaviestModules() {
  const inclusive = sums(leaves.peak);
  const ofCalls = new Float64Array(calls.length);
  nodeCalls.forEach((call, node) => (ofCalls[call] = Math.max(ofCalls[call], inclusive[node])));
  const heaviest = [...calls.keys()]
    .filter((call) => calls[call].role === "code" && !calls[call].python)
    .sort((a, b) => ofCalls[b] - ofCalls[a]);
  return [...new Set(heaviest.map((call) => calls[call].module))];
}

/** Marks every node under a marked one. @param {Uint8Array} marks */
function inherit(marks) {
  for (let node = ROOT + 1; node < parents.length; node++) marks[node] |= marks[parents[node]];
  return marks;
}

/** @typedef {{calls: boolean[], nodes: Uint8Array, hasLeaf: (leaf: number) => boolean}} Found */

/** The functions that have a call with `text` in any of its names, the nodes of those calls and under them, and the leaves that match. @param {string} text @returns {Found} */
export function search(text) {
  const wanted = text.trim().toLowerCase();
  const has = (/** @type {string | null} */ name) => Boolean(name?.toLowerCase().includes(wanted));
  const matches = calls.map(
    (call, index) =>
      index > 0 && [call.function, `${call.name} ${place(call)}`, call.file, call.module].some(has),
  );
  const functions = calls.map(() => false);
  matches.forEach((isMatch, call) => (functions[functionOf[call]] ||= isMatch));
  const nodes = inherit(new Uint8Array(parents.length).map((_, node) => Number(matches[nodeCalls[node]])));
  const [tags, regions] = [data.tags.map(has), data.regionPaths.map((path) => has(path.join(" › ")))];
  return {
    calls: functions,
    nodes,
    hasLeaf: (leaf) =>
      Boolean(nodes[leaves.node[leaf]] || tags[leaves.tag[leaf]] || regions[leaves.regions[leaf]]),
  };
}

/** `values` and `bases` are by node, or in the inverted view by leaf. */
export class Graph {
  /** @param {Selection} selection @param {Shape} shape @param {boolean} isInverted */
  constructor(selection, shape, isInverted) {
    const { chosen, values, bases, total, baseTotal, compares } = selection;
    this.selection = selection;
    this.shape = shape;
    this.isInverted = isInverted;
    this.values = isInverted ? values : sums(values);
    this.bases = isInverted ? bases : compares ? sums(bases) : new Float64Array(parents.length);
    const members = new Int32Array(isInverted ? 2 * chosen.length : 2);
    if (isInverted) chosen.forEach((leaf, index) => (members[2 * index] = leaf));
    /** @type {Box} */
    this.root = { call: 0, value: total, base: baseTotal, parent: null, members, children: null };
  }

  /** Puts what lies directly under `box` in `under`, as pairs like its members, and returns their length. @param {Box} box */
  #gather({ members, parent }) {
    const [{ values, bases }, { nearest, firstChild, nextSibling }] = [this, this.shape];
    let length = 0;
    for (let index = 0; index < members.length; index += 2) {
      if (this.isInverted) {
        const node = nearest[parent ? parents[members[index + 1]] : leaves.node[members[index]]];
        if (node === ROOT) continue;
        under[length++] = members[index];
        under[length++] = node;
      } else {
        for (let node = firstChild[members[index]]; node !== ROOT; node = nextSibling[node]) {
          if (!values[node] && !bases[node]) continue;
          under[length++] = node;
          under[length++] = node;
        }
      }
    }
    return length;
  }

  /** The children of `parent`, the widest first. @param {Box} parent */
  children(parent) {
    if (parent.children) return parent.children;
    // A counting sort by function, since a box may have hundreds of thousands of members.
    const length = this.#gather(parent);
    /** @type {number[]} */
    const functions = [];
    for (let index = 0; index < length; index += 2) {
      const call = nodeFunctions[under[index + 1]];
      if (!cursors[call]) functions.push(call);
      cursors[call] += 2;
      sumOfValues[call] += this.values[under[index]];
      sumOfBases[call] += this.bases[under[index]];
    }
    const sorted = new Int32Array(length);
    let end = 0;
    const boxes = functions.map((call) => {
      const members = sorted.subarray(end, end + cursors[call]);
      [cursors[call], end] = [end, end + cursors[call]];
      return { call, value: sumOfValues[call], base: sumOfBases[call], parent, members, children: null };
    });
    for (let index = 0; index < length; index += 2) {
      const call = nodeFunctions[under[index + 1]];
      sorted[cursors[call]++] = under[index];
      sorted[cursors[call]++] = under[index + 1];
    }
    for (const call of functions) cursors[call] = sumOfValues[call] = sumOfBases[call] = 0;
    parent.children = boxes.filter((box) => box.value).sort((a, b) => b.value - a.value);
    return parent.children;
  }

  /** The box at an `address`, or the last one on the way there. @param {string} address */
  find(address) {
    let box = this.root;
    for (const call of address.split(".")) {
      const next = this.children(box).find((child) => child.call.toString(36) === call);
      if (!next) break;
      box = next;
    }
    return box;
  }

  /** The outermost box under `top` that is `found`, on the stack of the largest leaf that is. @param {Box} top @param {Found} found */
  firstMatch(top, found) {
    const { chosen, values } = this.selection;
    const matching = this.leavesOf(top, chosen).filter((leaf) => found.nodes[leaves.node[leaf]]);
    if (matching.length === 0) return undefined;
    const largest = matching.reduce((a, b) => (values[b] > values[a] ? b : a));
    const { nearest } = this.shape;
    const functions = [];
    for (let node = nearest[leaves.node[largest]]; node !== ROOT; node = nearest[parents[node]])
      functions.push(nodeFunctions[node]);
    const end = this.find(
      (this.isInverted ? functions : functions.reverse()).map((call) => call.toString(36)).join("."),
    );
    return lineage(end)
      .slice(lineage(top).length - 1)
      .find((box) => found.calls[box.call]);
  }

  /** Those of `candidates` whose stacks pass through `box`. @param {Box} box @param {Int32Array} candidates */
  leavesOf(box, candidates) {
    if (!box.parent) return candidates;
    if (this.isInverted) {
      const [wanted, { nearest }] = [lineage(box).slice(1), this.shape];
      return candidates.filter((leaf) => {
        let node = nearest[leaves.node[leaf]];
        for (const { call } of wanted) {
          if (nodeFunctions[node] !== call) return false;
          node = nearest[parents[node]];
        }
        return true;
      });
    }
    const marks = new Uint8Array(parents.length);
    box.members.forEach((node) => (marks[node] = 1));
    inherit(marks);
    return candidates.filter((leaf) => marks[leaves.node[leaf]]);
  }
}

/** The boxes from the root to `box`. @param {Box} box */
export function lineage(box) {
  const boxes = [box];
  while (box.parent) boxes.push((box = box.parent));
  return boxes.reverse();
}

/** What [`Graph.find`] takes. @param {Box} box */
export const addressOf = (box) =>
  lineage(box)
    .slice(1)
    .map((each) => each.call.toString(36))
    .join(".");
