// Makes elements. Text only ever becomes a text node or an attribute's value, so it cannot become markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => void)>} Attributes */

const UNPRINTABLE = /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu;

/** `text` with control characters, and those that reorder a line, written as escapes. @param {string} text */
export const visible = (text) =>
  text.replace(UNPRINTABLE, (c) => (c === "\n" ? "\\n" : `\\u{${c.charCodeAt(0).toString(16)}}`));

/** Gives the focus to `element`, which Tab may otherwise pass over. @param {Element | null} element */
export function focus(element) {
  if (!(element instanceof HTMLElement)) return;
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus({ preventScroll: true });
}

/** Replaces the children of `parent`, which takes the focus if one of them had it. @type {(parent: Element, ...children: (Child | Child[])[]) => void} */
export function fill(parent, ...children) {
  const hadFocus = parent.isConnected && parent.contains(document.activeElement);
  parent.replaceChildren();
  for (const child of children.flat()) {
    if (child) parent.append(typeof child === "string" ? visible(child) : child);
  }
  if (hadFocus && !parent.contains(document.activeElement)) focus(parent);
}

/** Brings the section with `id` into view, and gives it the focus. @param {string} id */
export function goTo(id) {
  const element = id ? document.getElementById(id) : null;
  element?.scrollIntoView();
  focus(element);
}

/** @type {<E extends Element>(element: E, attributes: Attributes, children: (Child | Child[])[]) => E} */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== undefined) element.setAttribute(name, visible(String(value)));
  }
  fill(element, ...children);
  return element;
}

/** @type {<T extends keyof HTMLElementTagNameMap>(tag: T, attributes?: Attributes, ...children: (Child | Child[])[]) => HTMLElementTagNameMap[T]} */
export const html = (tag, attributes = {}, ...children) =>
  furnish(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: (Child | Child[])[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(id: string, heading: string, ...children: (Child | Child[])[]) => HTMLElement} */
export const section = (id, heading, ...children) =>
  html("section", { id }, html("h2", {}, heading), ...children);

/** @param {...Child} children */
export const note = (...children) => html("p", { class: "note" }, ...children);

/** @param {string} text */
export const faint = (text) => html("span", { class: "faint" }, text);

/** memline's own words, in which backticks mark a command. @param {string} text */
export const prose = (text) =>
  text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));

/** @type {(share: number, colour?: string) => HTMLElement} */
export const bar = (share, colour = "accent") =>
  html(
    "span",
    { class: "bar" },
    html("i", { style: `width:${Math.min(100, 100 * share || 0)}%;background:var(--${colour})` }),
  );

/** A colour's key in a legend. @type {(colour: string, label: string) => HTMLElement} */
export const key = (colour, label) =>
  html("span", { class: "key" }, html("i", { style: `background:var(--${colour})` }), label);

/**
 * A row of buttons of which one is pressed. `show` presses one.
 * @param {string} label
 * @param {[value: string, text: string][]} options
 * @param {(value: string) => void} choose
 */
export function choice(label, options, choose) {
  const buttons = options.map(([value, text]) =>
    html("button", { value, onclick: () => choose(value) }, text),
  );
  return {
    element: html("div", { class: "choice", role: "group", "aria-label": label }, buttons),
    show: (/** @type {string} */ value) =>
      buttons.forEach((button) => button.setAttribute("aria-pressed", String(button.value === value))),
  };
}
