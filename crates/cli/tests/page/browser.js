// Opens a report in Chromium, or in Firefox if BROWSER says `firefox`. Any error, dialog or request for another file is kept as a complaint.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import playwright from "playwright-core";

const { chromium, _bidiFirefox: firefox } = playwright;
const QUIET = [
  "--disable-gpu",
  "--disable-quic",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

export const isFirefox = process.env.BROWSER === "firefox";

/** Starts the browser on PATH, or the one that CHROMIUM or FIREFOX names. Playwright drives a stock Firefox by WebDriver BiDi. */
export function launch() {
  const name = isFirefox ? "${FIREFOX:-firefox-esr}" : "${CHROMIUM:-chromium}";
  const executablePath = execFileSync("sh", ["-c", `command -v "${name}"`], { encoding: "utf8" }).trim();
  return isFirefox
    ? firefox.launch({ executablePath, channel: "moz-firefox" })
    : chromium.launch({ executablePath, args: QUIET });
}

export async function open(browser, file, fragment = "", options = {}) {
  const page = await browser.newPage({
    viewport: { width: 1280, height: 900 },
    offline: !isFirefox,
    ...options,
  });
  const [url, complaints] = [pathToFileURL(file).href, []];
  page.on("console", (message) => complaints.push(message.text()));
  page.on("pageerror", (error) => complaints.push(error.stack));
  page.on("dialog", (dialog) => (complaints.push(dialog.message()), dialog.dismiss()));
  page.on(
    "request",
    (request) =>
      request.isNavigationRequest() || request.url().startsWith("data:") || complaints.push(request.url()),
  );
  await page.goto(url + fragment);
  await ready(page).catch((error) => assert.fail([...complaints, error].join("\n")));
  return { page, complaints };
}

export const ready = (page) => page.waitForSelector("body[data-ready]", { state: "attached" });

/** Runs each of `checks` on `page.html`, freshly loaded. */
export async function check(checks) {
  const browser = await launch();
  const { page, complaints } = await open(browser, "page.html");
  const url = page.url();
  for (const [name, run] of Object.entries(checks)) {
    try {
      await run(page);
      assert.deepEqual(complaints, []);
    } catch (error) {
      console.error(`FAILED: ${name}\n`, error, complaints);
      process.exitCode = 1;
    }
    complaints.length = 0;
    // The query makes it another document, which is quicker to load than another tab.
    await page.goto(`${url}?after=${encodeURIComponent(name)}`);
    await ready(page);
  }
  await browser.close();
}

/** Goes to another fragment of the page. Over BiDi, `goto` would wait for a load that never comes. */
export const jump = (page, fragment) =>
  page.evaluate(
    (hash) => new Promise((done) => (addEventListener("hashchange", () => done()), (location.hash = hash))),
    fragment,
  );

export const json = (file) => JSON.parse(readFileSync(file, "utf8"));

/** The exact figures of the elements that `locator` finds. */
export const values = (locator) =>
  locator.evaluateAll((elements) => elements.map((element) => Number(element.dataset.value)));

export const value = async (page, selector) =>
  Number(await page.locator(selector).getAttribute("data-value"));

export const press = (page, group, name) =>
  page.getByRole("group", { name: group, exact: true }).getByRole("button", { name, exact: true }).click();

export const box = (page, name) => page.locator(".box").getByText(name, { exact: true });

/** The figures in the row of a section's table that has `text`. */
export const row = (page, section, text) =>
  values(page.locator(`#${section} tbody tr`, { hasText: text }).locator("[data-value]"));

/** Each button of the flame graph, the field of the JSON's sites, and that of its processes. */
export const COSTS = [
  ["At the peak", "at_peak_bytes", "peak_bytes"],
  ["Live at the end", "live_bytes", "live_bytes"],
  ["Allocations", "allocations", "allocations"],
  ["Allocated", "allocated_bytes", "allocated_bytes"],
  ["Temporaries", "temporaries", "temporaries"],
];

export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/** Asserts that each cost of each of `kinds` has the total of the JSON `report`, in both directions and in the table. */
export async function assertTotals(page, report, kinds) {
  for (const kind of kinds) {
    if (kinds.length > 1) await press(page, "Kind", kind);
    for (const [label, , field] of COSTS) {
      const total = sum(report.processes.map((process) => process.memory[kind]?.[field] ?? 0));
      // In the page's own turn, since a real click waits for frames to be drawn.
      const found = await page.evaluate((label) => {
        const click = (text) =>
          [...document.querySelectorAll("#calls button")]
            .find((button) => button.textContent === text)
            .click();
        const figures = (selector) =>
          [...document.querySelectorAll(selector)].map((element) => Number(element.dataset.value));
        const roots = ["Inverted", "Callers first"].map(
          (view) => (click(label), click(view), figures("#readout b")[0] ?? 0),
        );
        const more = document.querySelector("#sites .more");
        while (!more.hidden) more.click();
        return [...figures("#total"), ...roots, figures("#sites td:nth-child(2)").reduce((a, b) => a + b, 0)];
      }, label);
      assert.deepEqual(found, [total, total, total, total], `${kind} ${field}`);
    }
  }
}
