// Draws one process's memory over time, as totals or stacked by owner, with its regions.

import { data, figuresOf, includes, leaves, seriesOf } from "#page/data";
import { svg } from "#page/dom";
import { timed } from "#page/selection";
import { state } from "#page/state";
import { bytes, highest, sum, time } from "#page/units";

export const [TOP, PLOT_HEIGHT] = [12, 150];
const [LEFT, RIGHT, AXIS_HEIGHT, REGION_HEIGHT] = [62, 8, 22, 20];
/** So many owners have a layer of their own, and a colour. */
const LAYERS = 6;
const MAX_REGION_DEPTH = 3;
const MIN_LABEL_PIXELS = 28;
/** Lines differ by more than their colour. @type {Record<string, string>} */
export const DASHES = {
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

/** @typedef {{leaf: number | undefined, colour: string, sizes: number[]}} Layer */

/** The owners of `kind` that held most over the moments, and then all others as one. @type {(process: ProcessExtra, kind: string) => Layer[]} */
function layersOf({ heldLeaves, moments }, kind) {
  /** @type {Map<number, {leaf: number, sizes: number[]}>} */
  const owners = new Map();
  moments.forEach((moment, index) => {
    for (const [place, held] of moment.held) {
      const [leaf] = heldLeaves[place];
      if (!includes(kind, leaves.kind[leaf])) continue;
      const owner = owners.get(leaves.owner[leaf]) ?? { leaf, sizes: moments.map(() => 0) };
      owner.sizes[index] += held;
      owners.set(leaves.owner[leaf], owner);
    }
  });
  const weighed = [...owners.values()].map((owner) => ({
    ...owner,
    weight: highest(owner.sizes) + sum(owner.sizes) / moments.length,
  }));
  const named = weighed.sort((a, b) => b.weight - a.weight).slice(0, LAYERS);
  const rest = moments.map(({ live }, index) =>
    Math.max((live[kind] ?? 0) - sum(named.map(({ sizes }) => sizes[index])), 0),
  );
  const layers = named.map(({ leaf, sizes }, index) => ({ leaf, sizes, colour: `layer-${index + 1}` }));
  return highest(rest) ? [...layers, { leaf: undefined, colour: "runtime", sizes: rest }] : layers;
}

/** @type {(run: Run, width: number) => {chart: SVGElement, layers: Layer[], x: (seconds: number) => number, secondsAt: (x: number) => number}} */
export function plot(run, width) {
  const [process, extra] = [run.report.processes[timed(state.process)], run.processes[timed(state.process)]];
  const { start, moments } = extra;
  const layers = state.lines === "owners" ? layersOf(extra, state.kind) : [];
  const { seconds } = process.timeline;
  const [end, shown] = [seconds.at(-1) ?? start, layers.length ? [state.kind] : figuresOf([process])];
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
      figure === state.kind &&
        !layers.length &&
        svg("polygon", { class: "area", style, points: `${points} ${floor}` }),
      svg("polyline", { class: "series", style, points, "stroke-dasharray": DASHES[figure] }),
    ];
  };
  let floors = moments.map(() => 0);
  const layer = (/** @type {Layer} */ { colour, sizes }) => {
    const edge = () => moments.map((moment, index) => [x(moment.seconds), y(floors[index])]);
    const lower = edge();
    floors = floors.map((floor, index) => floor + sizes[index]);
    return svg("polygon", {
      class: "layer",
      style: `fill:var(--${colour})`,
      points: [...edge(), ...lower.reverse()].join(" "),
    });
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
    layers.map(layer),
    shown.flatMap(line),
    summit(),
    depths > 0 && svg("text", { x: LEFT - 8, y: bottom + 13, "text-anchor": "end" }, "regions"),
    Array.from({ length: depths }, (_, depth) => regionRow(moments, depth, end, x)).flat(),
  );
  return { chart, layers, x, secondsAt: (left) => start + ((left - LEFT) / (width - LEFT - RIGHT)) * span };
}
