// The timeline's section. A click picks a moment, and a drag a range.

import { figureLabel, figuresOf, processLabel, seriesOf } from "#page/data";
import { choice, fill, focus, html, key, note, section, svg } from "#page/dom";
import { highestBetween, nearest } from "#page/moments";
import { DASHES, PLOT_HEIGHT, TOP, plot } from "#page/plot";
import { timed } from "#page/selection";
import { ownerLink } from "#page/sites";
import { state, update, watch } from "#page/state";
import { bytes, time } from "#page/units";

/** @import { Layer } from "#page/plot" */

/** Whether the end of the range that the keys move is its first. */
let movesFirst = false;

/** @type {(moments: Moment[], one: string, other: string, passing?: boolean) => void} */
function pick(moments, one, other, passing = false) {
  const [first, last] = [one, other]
    .map((seconds) => nearest(moments, seconds)?.seconds ?? NaN)
    .sort((a, b) => a - b);
  movesFirst = Number(other) < Number(one);
  if (moments.length)
    update({ from: first === last ? "" : String(first), at: String(last), sort: "" }, passing);
}

/** @type {(event: KeyboardEvent, moments: Moment[]) => void} */
function press(event, moments) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (event.key === "Escape") update({ from: "", at: "" });
  if (!step || event.altKey) return;
  event.preventDefault();
  const ends = [state.from || state.at, state.at];
  const [anchor, moving] = movesFirst ? ends.reverse() : ends;
  const now = nearest(moments, moving);
  const next = String(
    (now ? (moments[moments.indexOf(now) + step] ?? now) : moments.at(step > 0 ? 0 : -1))?.seconds,
  );
  pick(moments, event.shiftKey ? anchor || next : next, next, true);
}

/** @type {(run: Run, parent: HTMLElement) => void} */
export function timeline(run, parent) {
  const { processes } = run.report;
  const moments = () => run.processes[timed(state.process)].moments;
  const [legend, hint, band] = [
    html("div", { class: "keys" }),
    html("span", { class: "hint" }),
    svg("rect", { class: "band", y: TOP, height: PLOT_HEIGHT }),
  ];
  const mark = svg("circle", { class: "highest", cy: TOP, r: 4 });
  const lines = choice(
    "Lines",
    [
      ["totals", "Totals"],
      ["owners", "By owner"],
    ],
    (lines) => update({ lines }),
  );
  /** @type {ReturnType<typeof plot> | undefined} */
  let shown;
  let dragStart = "";
  const pointed = (/** @type {PointerEvent} */ event) =>
    String(shown?.secondsAt(event.clientX - area.getBoundingClientRect().left));
  /** @type {HTMLElement} */
  const area = html("div", {
    class: "chart",
    tabindex: 0,
    role: "application",
    "aria-label": "Timeline. Arrow keys pick a moment, with Shift a range; Escape clears it.",
    onpointerdown: (event) => {
      // The peak's owners are known exactly, which no moment's are.
      if (event.target.matches(".summit, .caption"))
        return update({ from: "", at: "", cost: "peak", sort: "" });
      area.setPointerCapture(event.pointerId);
      dragStart = pointed(event);
      pick(moments(), dragStart, dragStart);
    },
    onpointermove: (event) =>
      dragStart ? pick(moments(), dragStart, pointed(event), true) : showLegend(Number(pointed(event))),
    onlostpointercapture: () => (dragStart = ""),
    onpointerleave: () => showLegend(),
    onkeydown: (event) => press(event, moments()),
  });
  const element = section(
    "timeline",
    "Timeline",
    html("div", { class: "controls beside" }, lines.element),
    area,
    html("div", { class: "legend" }, legend, hint),
  );
  parent.append(element);

  /** @param {number} [at] */
  function showLegend(at) {
    const process = processes[timed(state.process)];
    const moment = moments().indexOf(/** @type {Moment} */ (nearest(moments(), String(at ?? ""))));
    const layerKey = (/** @type {Layer} */ { leaf, colour, sizes }) =>
      html(
        "span",
        {},
        key(colour, ""),
        leaf === undefined ? "others" : ownerLink(leaf),
        moment >= 0 && ` ${bytes(sizes[moment])}`,
      );
    const index = process.timeline.seconds.findIndex((seconds) => at !== undefined && seconds >= at);
    const entry = (/** @type {string} */ figure) => {
      const size = seriesOf(process, figure)[index];
      const sample = svg("line", {
        class: "series",
        style: `color:var(--${figure})`,
        x2: 22,
        y1: 2,
        y2: 2,
        "stroke-dasharray": DASHES[figure],
      });
      const label = figureLabel(figure) + (typeof size === "number" ? ` ${bytes(size)}` : "");
      return html("span", { class: "key" }, svg("svg", { width: 22, height: 4 }, sample), label);
    };
    fill(legend, shown?.layers.length ? shown.layers.map(layerKey) : figuresOf([process]).map(entry));
  }
  function showPick() {
    const [first, last] = [nearest(moments(), state.from), nearest(moments(), state.at)];
    const [left, right] = [first ?? last, last].map((moment) =>
      moment && shown ? shown.x(moment.seconds) : -9,
    );
    band.setAttribute("x", String(left));
    band.setAttribute("width", String(Math.max(right - left, 1)));
    const highest =
      first && last && highestBetween(processes[timed(state.process)], moments(), first, last, state.kind);
    mark.setAttribute("cx", String(highest && shown ? shown.x(highest.seconds) : -9));
    const clear = html("button", { onclick: () => (focus(area), update({ from: "", at: "" })) }, "Clear");
    if (last) fill(hint, `${first ? `${time(first.seconds)} to ` : ""}${time(last.seconds)} `, clear);
    else if (moments().length) fill(hint, "Click for who held memory then; drag for what grew.");
    else fill(hint, "This page has no moments of this process; a report with --pid or --rank may.");
  }
  function draw() {
    const process = processes[timed(state.process)];
    fill(
      /** @type {Element} */ (element.firstChild),
      processes.length > 1 ? `Timeline of ${processLabel(process)}` : "Timeline",
    );
    lines.show(state.lines);
    shown = process.timeline.seconds.length > 1 ? plot(run, area.clientWidth) : undefined;
    shown?.chart.append(band, mark);
    fill(area, shown?.chart ?? note("This process ended too soon to be sampled over time."));
    legend.hidden = hint.hidden = !shown;
    showLegend();
    showPick();
  }
  watch(["process", "kind", "lines"], draw);
  watch(["from", "at"], showPick);
  addEventListener("resize", draw);
}
