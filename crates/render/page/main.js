// Puts the page together.

import { comparison } from "#page/comparison";
import { data, kinds, processLabel } from "#page/data";
import { detail } from "#page/detail";
import { choice, fill, goTo, html, visible } from "#page/dom";
import { explorer } from "#page/explorer";
import { findings, outcome } from "#page/findings";
import { footprint } from "#page/footprint";
import { job } from "#page/job";
import { linkedSection, pickProcess, state, update, watch } from "#page/state";
import { timeline } from "#page/timeline";

const { run, title } = data;
const theme = choice(
  "Theme",
  [
    ["auto", "Auto"],
    ["light", "Light"],
    ["dark", "Dark"],
  ],
  (name) => update({ theme: name }, true),
);
watch(["theme"], () => {
  theme.show(state.theme);
  document.documentElement.dataset.theme = state.theme;
});

/** @param {Run} run */
function processPicker({ report: { processes }, processes: extras }) {
  const picker = html(
    "select",
    { "aria-label": "Process", onchange: () => pickProcess(picker.value) },
    html("option", { value: "" }, "All processes"),
    [...processes.entries()]
      .sort(([, a], [, b]) => (a.rank ?? Infinity) - (b.rank ?? Infinity) || 0)
      .map(([value, process]) =>
        html("option", { value }, `${processLabel(process)}, ${extras[value].ending}`),
      ),
  );
  watch(["process"], () => (picker.value = state.process));
  return processes.length > 1 && picker;
}

const main = html("main");
const heading = html(
  "div",
  {},
  html("h1", { title }, title || "(unknown command)"),
  html("p", { id: "outcome" }, run ? outcome(run) : "What changed"),
);
document.title = visible(`memline: ${title}`);
document.body.append(
  html(
    "header",
    { class: "top" },
    html("span", { class: "logo" }, "memline"),
    heading,
    run && processPicker(run),
    theme.element,
  ),
  main,
);

if (data.comparison) fill(main, comparison(data.comparison));
if (run) fill(main, findings(run), job(run));
if (run?.processes.length) timeline(run, main);
if (kinds.length) explorer(main);
if (run?.processes.length) main.append(footprint(run));
goTo(linkedSection() ?? "");
detail();
document.body.dataset.ready = "";
