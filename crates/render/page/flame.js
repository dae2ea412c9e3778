// Draws a flame graph, from the top down, and lets the pointer and the keys move in it.

import { calls } from "#page/data";
import { fill, html, key, note, visible } from "#page/dom";
import { addressOf, heaviestModules, lineage } from "#page/graph";
import { update } from "#page/state";
import { percent, signed } from "#page/units";

/** @import { Box, Graph } from "#page/graph" */

const ROW_PIXELS = 22;
const MIN_BOX_PIXELS = 4;
const MIN_LABEL_PIXELS = 28;
const CHARACTER_PIXELS = 7.5;
/** The room that a box needs beside its name to show its figure. */
const FIGURE_PIXELS = 110;
/** Rows are drawn until there are this many, or this many boxes, or none has room for a name. Asking for more multiplies both. */
const FIRST_ROWS = 24;
const FIRST_BOXES = 600;
const SHOWN_ANCESTORS = 2;
const MODULE_COLOURS = 4;

/** The modules that have a colour of their own. */
const modules = heaviestModules().slice(0, MODULE_COLOURS);

/** @type {(box: Box, compares: boolean) => string} */
function colour({ call, value, base }, compares) {
  if (compares) {
    const strength = Math.sqrt(Math.abs(value - base) / Math.max(value, base, 1));
    return `color-mix(in oklab, var(--${value > base ? "grew" : "shrank"}) ${Math.round(100 * strength)}%, var(--mark))`;
  }
  const { role, module, python } = calls[call];
  if (role !== "code") return `var(--${role})`;
  return `color-mix(in oklab, var(--${python ? "python" : `module-${modules.indexOf(module) + 1}`}) ${100 - ((call * 7) % 4) * 9}%, var(--card))`;
}

/** A Python file's own code goes by the file's name. @param {Call} call */
const labelOf = ({ name, python, module }) => (python && name === "<module>" ? module : name);

export class Flame {
  /** @type {Map<Element, Box>} */
  #boxes = new Map();
  /** @type {Map<Box, HTMLElement>} */
  #elements = new Map();
  #allowance = 1;
  /** @type {{graph: Graph, top: Box, found: boolean[] | undefined, cursor: Box} | undefined} */
  #shown;
  #area = html("div", {
    class: "flame",
    tabindex: 0,
    role: "application",
    "aria-label": "Flame graph. Arrow keys move, Enter zooms in, and Escape zooms out.",
    onclick: (event) => this.#zoom(this.#boxes.get(event.target)),
    onpointerover: (event) => this.#point(this.#boxes.get(event.target)),
    onkeydown: (event) => this.#press(event),
  });
  #readout = html("p", { class: "readout", id: "readout", "aria-live": "polite" });
  #footer = html("div", { class: "legend" });
  element = html("div", {}, this.#readout, this.#area, this.#footer);

  /** Shows `graph` zoomed to `top`, with the calls that were `found` marked. @param {Graph} graph @param {Box} top @param {boolean[] | undefined} found */
  show(graph, top, found, allowance = 1) {
    this.#shown = { graph, top, found, cursor: top };
    this.#allowance = allowance;
    this.#boxes.clear();
    this.#elements.clear();
    if (!top.value)
      return (
        fill(this.#readout),
        fill(this.#footer),
        fill(this.#area, note("There is nothing of this sort."))
      );

    const above = lineage(top).slice(0, -1);
    const ancestors = above.filter((_, index) => index === 0 || index >= above.length - SHOWN_ANCESTORS);
    const pixels = (this.#area.clientWidth || innerWidth) / top.value;
    const drawn = ancestors.map((box, row) => this.#draw(box, row, 0, 1, top.value * pixels, "above"));
    let [level, row] = [[{ box: top, start: 0 }], ancestors.length];
    for (; level.length && row < FIRST_ROWS * allowance && drawn.length < FIRST_BOXES * allowance; row++) {
      if (allowance === 1 && level.every(({ box }) => box.value * pixels < MIN_LABEL_PIXELS)) break;
      const next = [];
      for (const { box, start } of level) {
        drawn.push(this.#draw(box, row, start / top.value, box.value / top.value, box.value * pixels, ""));
        let childStart = start;
        for (const child of graph.children(box)) {
          if (child.value * pixels < MIN_BOX_PIXELS) break;
          next.push({ box: child, start: childStart });
          childStart += child.value;
        }
      }
      level = next;
    }
    fill(this.#area, html("div", { style: `height:${row * ROW_PIXELS}px` }, drawn));
    const deeper = () => this.show(graph, top, found, this.#allowance * 3);
    fill(
      this.#footer,
      this.#legend(),
      level.length > 0 && html("button", { onclick: deeper }, "Show deeper calls"),
    );
    this.#point(top);
  }

  /** Whether a box that the search found is drawn wide enough for its name. */
  showsMatch() {
    return [...this.#elements].some(
      ([box, element]) => this.#shown?.found?.[box.call] && element.textContent,
    );
  }

  #legend() {
    if (this.#shown?.graph.selection.compares)
      return [key("grew", "grew"), key("mark", "unchanged"), key("shrank", "shrank")];
    const shown = [...this.#boxes.values()]
      .map((box) => calls[box.call])
      .filter((call) => call.role === "code");
    const keys = modules.map(
      (name, index) => shown.some((call) => call.module === name) && key(`module-${index + 1}`, name),
    );
    const hasOthers = shown.some((call) => !call.python && !modules.includes(call.module));
    return [
      shown.some((call) => call.python) && key("python", "Python"),
      ...keys,
      hasOthers && key("module-0", "other modules"),
      key("runtime", "language runtime"),
    ];
  }

  /** @param {Box} box @param {number} row @param {number} left @param {number} width @param {number} pixels @param {string} sort */
  #draw(box, row, left, width, pixels, sort) {
    const element = document.createElement("div");
    const { found, graph } = this.#shown ?? {};
    element.className = `box ${sort} ${found ? (found[box.call] ? "found" : "passed") : ""}`;
    const fillColour = colour(box, Boolean(graph?.selection.compares));
    element.style.cssText = `top:${row * ROW_PIXELS}px;left:${100 * left}%;width:${100 * width}%;background:${fillColour}`;
    const name = labelOf(calls[box.call]);
    if (pixels >= MIN_LABEL_PIXELS) element.textContent = visible(name);
    if (graph && pixels >= name.length * CHARACTER_PIXELS + FIGURE_PIXELS) {
      const { compares, format } = graph.selection;
      const change = box.value - box.base;
      // A box as wide as its caller's would only repeat it.
      if (box.value !== box.parent?.value && change)
        element.dataset.note = compares ? signed(change, format) : format(box.value);
    }
    this.#boxes.set(element, box);
    this.#elements.set(box, element);
    return element;
  }

  /** @param {Box | undefined | null} box */
  #point(box) {
    if (!box || !this.#shown || !this.#elements.has(box)) return;
    this.#elements.get(this.#shown.cursor)?.classList.remove("cursor");
    this.#elements.get(box)?.classList.add("cursor");
    this.#shown.cursor = box;
    const [call, { format, total, compares }] = [calls[box.call], this.#shown.graph.selection];
    const change = compares ? `, ${signed(box.value - box.base, format)}` : "";
    const figure = html(
      "b",
      { "data-value": box.value },
      `${format(box.value)} (${percent(box.value, total)})${change}`,
    );
    fill(
      this.#readout,
      figure,
      " ",
      html("code", {}, call.function),
      " ",
      html("span", { class: "faint" }, call.module),
    );
  }

  /** @param {Box | undefined | null} box */
  #zoom(box) {
    if (box) update({ [this.#shown?.graph.isInverted ? "inverted" : "zoom"]: addressOf(box) });
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (!this.#shown) return;
    const { graph, top, cursor } = this.#shown;
    const siblings = cursor.parent ? graph.children(cursor.parent) : [];
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowUp: () => this.#point(cursor.parent),
      ArrowDown: () => this.#point(graph.children(cursor)[0]),
      ArrowLeft: () => this.#point(siblings[siblings.indexOf(cursor) - 1]),
      ArrowRight: () => this.#point(siblings[siblings.indexOf(cursor) + 1]),
      Enter: () => this.#zoom(cursor),
      Backspace: () => this.#zoom(top.parent),
      Escape: () => this.#zoom(graph.root),
    };
    if (event.key in actions && !event.altKey) {
      event.preventDefault();
      actions[event.key]();
    }
  }
}
