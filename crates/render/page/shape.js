// The tree of calls as it is drawn: whole, without the language runtimes' inner frames, or with Python's alone.

import { ROOT, calls, nodeCalls, parents } from "#page/data";

/**
 * @typedef {object} Shape
 * @property {Int32Array} nearest For each node, itself if it is drawn, or else its nearest caller that is.
 * @property {Int32Array} firstChild With `nextSibling`, a list of a node's children that ends with the root.
 * @property {Int32Array} nextSibling
 */

/**
 * Marks the runtimes' frames around the program's code, such as those that start a thread or grow a vector.
 * The function that the program called stays, and so does a stack with nothing else in it.
 */
function plumbing() {
  const [isCode, isRuntime] = ["code", "runtime"].map((role) =>
    Uint8Array.from(calls, (call) => Number(call.role === role)),
  );
  const [above, below, marks] = [0, 1, 2].map(() => new Uint8Array(parents.length));
  for (let node = parents.length - 1; node > ROOT; node--)
    below[parents[node]] |= below[node] | isCode[nodeCalls[node]];
  for (let node = ROOT + 1; node < parents.length; node++) {
    const isCalled = isCode[nodeCalls[parents[node]]];
    above[node] = above[parents[node]] | isCalled;
    if (isRuntime[nodeCalls[node]] && !isCalled) marks[node] = above[node] | below[node];
  }
  return marks;
}

/** @type {(hidden: Uint8Array | undefined) => Shape} */
function shapeWithout(hidden) {
  const [nearest, firstChild, nextSibling] = [0, 1, 2].map(() => new Int32Array(parents.length));
  for (let node = ROOT + 1; node < parents.length; node++) {
    const parent = nearest[parents[node]];
    nearest[node] = hidden?.[node] ? parent : node;
    if (nearest[node] === node) {
      nextSibling[node] = firstChild[parent];
      firstChild[parent] = node;
    }
  }
  return { nearest, firstChild, nextSibling };
}

/** Marks the native frames of the stacks that have Python's. */
function amongPython() {
  const isPython = (/** @type {number} */ node) => Number(Boolean(calls[nodeCalls[node]].python));
  const [above, below, marks] = [0, 1, 2].map(() => new Uint8Array(parents.length));
  for (let node = parents.length - 1; node > ROOT; node--)
    below[parents[node]] |= below[node] | isPython(node);
  for (let node = ROOT + 1; node < parents.length; node++) {
    above[node] = above[parents[node]] | isPython(parents[node]);
    if (!isPython(node)) marks[node] = above[node] | below[node];
  }
  return marks;
}

export const hasPython = calls.some((call) => call.python);

/** @type {Record<string, Shape>} */
export const shapes = {
  all: shapeWithout(undefined),
  own: shapeWithout(plumbing()),
  python: shapeWithout(hasPython ? amongPython() : undefined),
};
