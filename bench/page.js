#!/usr/bin/env node
// Measures the HTML report of the Python workload: its size, and the times to make it, to open it and to answer.
// Needs `scripts/need-node chromium python3` and `cargo build --release`. Exits with 1 if memline misses a target.
// Usage: bench/page.js [MEMLINE]

import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { launch, open } from "../crates/cli/tests/page/browser.js";

const RUNS = 5;
const HERE = fileURLToPath(new URL(".", import.meta.url));
const MEMLINE = resolve(process.argv[2] ?? join(HERE, "../target/release/memline"));
/** What is clicked in turn: a selector, and the text of the element if it is not the first. */
const CLICKS = [
  ["#calls button", "Allocations"],
  [".box", "python_ast.py"],
  ["#sites th button", "Allocated"],
  ["#calls button", "Inverted"],
  [".box:nth-child(2)"],
  ["#calls button", "Allocated"],
  ["#calls button", "Callers first"],
  ["#calls button", "All frames"],
  ["#sites button", "By call stack"],
  ["#sites th button", "Temporaries"],
  ["#calls button", "Temporaries"],
  ["#calls button", "Python frames"],
  ["#timeline button", "By owner"],
  ["#sites .link"],
];

const folder = mkdtempSync(join(tmpdir(), "memline-page-"));

/** Runs memline, and returns the seconds that it took. @param {...string} words */
function memline(...words) {
  const [began, env] = [performance.now(), { ...process.env, PYTHONMALLOC: "malloc", PYTHONHASHSEED: "0" }];
  execFileSync(MEMLINE, words, { cwd: folder, env, stdio: "ignore" });
  return (performance.now() - began) / 1000;
}

/** In the page: the milliseconds from a click until its frame has been drawn. @param {string[]} target */
async function answer([selector, text]) {
  const drawn = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const element = [...document.querySelectorAll(selector)].find((each) => !text || each.textContent === text);
  element.scrollIntoView({ block: "center" });
  await drawn().then(drawn);
  const began = performance.now();
  element.click();
  await drawn();
  return performance.now() - began;
}

/** @param {number[]} numbers */
const median = (numbers) => [...numbers].sort((a, b) => a - b)[numbers.length >> 1];

/** @type {(label: string, figure: number, target?: number) => void} */
function show(label, figure, target = Infinity) {
  console.log(`${figure.toFixed(2).padStart(10)}  ${label}${figure > target ? `: over ${target}` : ""}`);
  if (figure > target) process.exitCode = 1;
}

memline("run", "-o", "profile", "--", "/usr/bin/python3", join(HERE, "workloads/python_ast.py"));
const report = (/** @type {string} */ format) =>
  memline("report", "profile", "--format", format, "-o", `report.${format}`);
const pairs = Array.from({ length: RUNS }, () => ["json", "html"].map(report));
const [json, html] = [0, 1].map((side) => median(pairs.map((pair) => pair[side])));
const { sites, omitted_sites } = JSON.parse(readFileSync(join(folder, "report.json"), "utf8"));
show("thousand sites", (sites.length + omitted_sites) / 1000);
show("MiB of HTML", statSync(join(folder, "report.html")).size / 2 ** 20, 10);
show("s for the JSON", json);
show("s for the page", html);
show("times as long", html / json, 2);

const [browser, openings, answers] = [await launch(), [], CLICKS.map(() => [])];
for (let run = 0; run < RUNS; run++) {
  const { page, complaints } = await open(browser, join(folder, "report.html"));
  openings.push(
    await page.evaluate(
      () => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now())))),
    ),
  );
  for (const [index, target] of CLICKS.entries()) answers[index].push(await page.evaluate(answer, target));
  if (complaints.length) throw new Error(complaints.join("\n"));
  await page.close();
}
await browser.close();
rmSync(folder, { recursive: true });
show("s to open", median(openings) / 1000, 2);
CLICKS.forEach((target, index) => show(`ms for a click on ${target.join(" ")}`, median(answers[index]), 100));
