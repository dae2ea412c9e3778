// One process's memory over time, with its regions. A click picks a moment, and a drag a range.

import { data, figureLabel, figuresOf, processLabel, seriesOf } from "#page/data";
import { fill, html, note, section, svg } from "#page/dom";
import { nearest } from "#page/selection";
import { state, update, watch } from "#page/state";
import { bytes, highest, time } from "#page/units";

const [LEFT, RIGHT, TOP, PLOT_HEIGHT, AXIS_HEIGHT, REGION_HEIGHT] = [62, 8, 12, 150, 22, 20];
const MAX_REGION_DEPTH = 3;
const MIN_LABEL_PIXELS = 28;
/** Lines differ by more than their colour. @type {Record<string, string>} */
const DASHES = {
  rss: "5 3",
  gpu: "1 3",
  mapped: "9 2",
  arena: "7 2 1 2",
  tensor: "6 2",
  pinned: "2 2",
  managed: "12 5",
  registered: "4 2 1 2 1 2",
};

/** Up to about `count` round values from `from` to `to`. @type {(from: number, to: number, count: number, base: number) => number[]} */
function ticks(from, to, count, base) {
  const least = (to - from) / count;
  const unit = base ** Math.floor(Math.log(least) / Math.log(base));
  const step = ([1, 2, 5, 10, 20, 50, 128, 256, 512].find((times) => unit * times >= least) ?? base) * unit;
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, index) => (first + index) * step);
}

/** The stretches for which a label was seen at `depth`. @type {(moments: Moment[], depth: number, end: number) => {label: string, from: number, to: number}[]} */
function stretches(moments, depth, end) {
  /** @type {{label: string, from: number, to: number}[]} */
  const found = [];
  for (const [index, moment] of moments.entries()) {
    const [label, to] = [data.regionPaths[moment.regions][depth], moments[index + 1]?.seconds ?? end];
    const last = found.at(-1);
    if (last && last.label === label && last.to === moment.seconds) last.to = to;
    else if (label !== undefined) found.push({ label, from: moment.seconds, to });
  }
  return found;
}

/** @type {(moments: Moment[], depth: number, end: number, x: (seconds: number) => number) => SVGElement[]} */
function regionRow(moments, depth, end, x) {
  const y = TOP + PLOT_HEIGHT + AXIS_HEIGHT + depth * REGION_HEIGHT;
  return stretches(moments, depth, end).map(({ label, from, to }) =>
    svg(
      "svg",
      { class: "region", x: x(from), y, width: Math.max(x(to) - x(from) - 1, 1), height: REGION_HEIGHT - 2 },
      svg("title", {}, label),
      svg("rect", { width: "100%", height: "100%", rx: 3 }),
      x(to) - x(from) >= MIN_LABEL_PIXELS && svg("text", { x: 5, y: 13 }, label),
    ),
  );
}

/** @type {(run: Run, width: number) => {chart: SVGElement, x: (seconds: number) => number, secondsAt: (x: number) => number}} */
function plot(run, width) {
  const [process, { start, moments }] = [
    run.report.processes[Number(state.process)],
    run.processes[Number(state.process)],
  ];
  const { seconds } = process.timeline;
  const [end, shown] = [seconds.at(-1) ?? start, figuresOf([process])];
  const span = Math.max(end - start, 1e-6);
  const most = Math.max(1024, 1.1 * highest(shown.flatMap((figure) => seriesOf(process, figure))));
  const x = (/** @type {number} */ at) => LEFT + ((at - start) / span) * (width - LEFT - RIGHT);
  const y = (/** @type {number} */ size) => TOP + PLOT_HEIGHT * (1 - size / most);
  const line = (/** @type {string} */ figure) => {
    // A point is the highest value since the one before.
    const steps = seriesOf(process, figure).flatMap((size, index) =>
      size === null
        ? []
        : [
            [x(seconds[index - 1] ?? start), y(size)],
            [x(seconds[index]), y(size)],
          ],
    );
    const [points, style] = [steps.join(" "), `color:var(--${figure})`];
    const floor = `${steps.at(-1)?.[0] ?? 0},${y(0)} ${steps[0]?.[0] ?? 0},${y(0)}`;
    return [
      figure === state.kind && svg("polygon", { class: "area", style, points: `${points} ${floor}` }),
      svg("polyline", { class: "series", style, points, "stroke-dasharray": DASHES[figure] }),
    ];
  };
  const summit = () => {
    const series = seriesOf(process, state.kind);
    const size = highest(series);
    if (!size) return [];
    const index = series.indexOf(size);
    const middle = x(((seconds[index - 1] ?? start) + seconds[index]) / 2);
    return [
      svg("circle", { class: "summit", style: `color:var(--${state.kind})`, cx: middle, cy: y(size), r: 5 }),
      svg(
        "text",
        { class: "caption", x: middle, y: y(size) - 9, "text-anchor": middle > width / 2 ? "end" : "start" },
        `${state.kind} peak ${bytes(size)}`,
      ),
    ];
  };
  const depths = Math.min(
    MAX_REGION_DEPTH,
    highest(moments.map((moment) => data.regionPaths[moment.regions].length)),
  );
  const bottom = TOP + PLOT_HEIGHT + AXIS_HEIGHT;
  const chart = svg(
    "svg",
    { width, height: bottom + depths * REGION_HEIGHT },
    ticks(0, most, 5, 1024).flatMap((size) => [
      svg("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(size), y2: y(size) }),
      svg("text", { x: LEFT - 8, y: y(size) + 4, "text-anchor": "end" }, bytes(size).replace(/\.0+ /, " ")),
    ]),
    ticks(start, start + span, width / 90, 10)
      .filter((at) => x(at) < width - 24)
      .map((at) => svg("text", { x: x(at), y: bottom - 7, "text-anchor": "middle" }, time(at))),
    shown.flatMap(line),
    summit(),
    depths > 0 && svg("text", { x: LEFT - 8, y: bottom + 13, "text-anchor": "end" }, "regions"),
    Array.from({ length: depths }, (_, depth) => regionRow(moments, depth, end, x)).flat(),
  );
  return { chart, x, secondsAt: (left) => start + ((left - LEFT) / (width - LEFT - RIGHT)) * span };
}

/** @type {(moments: Moment[], one: string, other: string, passing?: boolean) => void} */
function pick(moments, one, other, passing = false) {
  const [first, last] = [one, other]
    .map((seconds) => nearest(moments, seconds)?.seconds ?? NaN)
    .sort((a, b) => a - b);
  if (moments.length)
    update({ from: first === last ? "" : String(first), at: String(last), sort: "" }, passing);
}

/** @type {(event: KeyboardEvent, moments: Moment[]) => void} */
function press(event, moments) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (event.key === "Escape") update({ from: "", at: "" });
  if (!step || event.altKey) return;
  event.preventDefault();
  const now = nearest(moments, state.at);
  const next = String(
    (now ? (moments[moments.indexOf(now) + step] ?? now) : moments.at(step > 0 ? 0 : -1))?.seconds,
  );
  pick(moments, event.shiftKey ? state.from || state.at || next : next, next, true);
}

/** @type {(run: Run, parent: HTMLElement) => void} */
export function timeline(run, parent) {
  const { processes } = run.report;
  const moments = () => run.processes[Number(state.process)].moments;
  const [legend, hint, band] = [
    html("div", { class: "legend" }),
    html("span", { class: "hint" }),
    svg("rect", { class: "band", y: TOP, height: PLOT_HEIGHT }),
  ];
  const picker = html(
    "select",
    { "aria-label": "Process", onchange: () => update({ process: picker.value, from: "", at: "" }) },
    processes.map((process, value) =>
      html("option", { value }, `${processLabel(process)}, ${run.processes[value].ending}`),
    ),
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
  parent.append(
    section(
      "timeline",
      "Timeline",
      html("div", { class: "controls beside" }, processes.length > 1 && picker),
      area,
      legend,
    ),
  );

  /** @param {number} [at] */
  function showLegend(at) {
    const process = processes[Number(state.process)];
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
    fill(legend, figuresOf([process]).map(entry), hint);
  }
  function showPick() {
    const [first, last] = [nearest(moments(), state.from), nearest(moments(), state.at)];
    const [left, right] = [first ?? last, last].map((moment) =>
      moment && shown ? shown.x(moment.seconds) : -9,
    );
    band.setAttribute("x", String(left));
    band.setAttribute("width", String(Math.max(right - left, 1)));
    const clear = html("button", { onclick: () => update({ from: "", at: "" }) }, "Clear");
    if (last) fill(hint, `${first ? `${time(first.seconds)} to ` : ""}${time(last.seconds)} `, clear);
    else if (moments().length) fill(hint, "Click for who held memory then; drag for what grew.");
    else fill(hint, "This page has no moments of this process; a report with --pid or --rank may.");
  }
  function draw() {
    picker.value = state.process;
    shown =
      processes[Number(state.process)].timeline.seconds.length > 1 ? plot(run, area.clientWidth) : undefined;
    shown?.chart.append(band);
    fill(area, shown?.chart ?? note("This process ended too soon to be sampled over time."));
    legend.hidden = !shown;
    showLegend();
    showPick();
  }
  watch(["process", "kind"], draw);
  watch(["from", "at"], showPick);
  addEventListener("resize", draw);
}
