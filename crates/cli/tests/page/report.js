// The page of programs/pictures/story.c, whose header gives its figures.

import assert from "node:assert/strict";
import {
  assertTotals,
  box,
  check,
  isFirefox,
  json,
  jump,
  press,
  ready,
  row,
  value,
  values,
} from "./browser.js";

const report = json("report.json");
const [{ memory, rss, threads, timeline }] = report.processes;
const ODD = String.raw`=</script><b id=x>"a;b,'\n\u{1b}[2J#&é`;

const owners = (page) => page.locator("#sites tbody code").allTextContents();

/** Where `seconds` is on the timeline, whose plot leaves room for its labels. */
async function point(page, seconds) {
  await page.locator(".chart").scrollIntoViewIfNeeded();
  const { x, y, width } = await page.locator(".chart .grid").first().boundingBox();
  return [x + (width * seconds) / timeline.seconds.at(-1), y - 40];
}
const spike = timeline.seconds[timeline.memory.heap.indexOf(memory.heap.peak_bytes)];
const afterSpike = (share) => spike + share * (timeline.seconds.at(-1) - spike);

await check({
  async "it opens on the ending, the peaks, their owners and what grows"(page) {
    assert.match(await page.textContent("#outcome"), /exited with 0/);
    assert.equal(await value(page, '[data-figure="heap peak"]'), memory.heap.peak_bytes);
    assert.equal(await value(page, '[data-figure="mapped peak"]'), 20_480_000);
    assert.equal(await value(page, '[data-figure="RSS peak"]'), rss.peak_bytes);
    assert.deepEqual((await values(page.locator("#owners b"))).slice(0, 3), [90e6, 7e6, 2e6]);
    assert.deepEqual((await page.locator("#owners code").allTextContents()).slice(0, 3), [
      "site_spike",
      ODD,
      "site_leak",
    ]);
    const findings = await page.textContent("#findings");
    assert.equal(/Growing.*site_leak/.test(findings), report.growing_sites.length > 0);
    assert.match(findings, /Complete/);
  },

  "every kind and cost has the JSON's total": (page) => assertTotals(page, report, ["heap", "mapped"]),

  async "a zoom refilters the table, and the URL keeps it"(page) {
    await press(page, "Figure", "Allocations");
    assert.equal((await row(page, "sites", "site_scrap"))[0], 500);
    await box(page, "write_scraps").click();
    for (const then of [() => {}, () => page.reload().then(() => ready(page))]) {
      await then();
      assert.equal(await value(page, "#readout b"), 200);
      assert.deepEqual(await owners(page), ["site_scrap"]);
      assert.equal((await row(page, "sites", "site_scrap"))[0], 200);
    }
    await page.goBack();
    await box(page, "read_scraps").waitFor();
  },

  async "the inverted view joins a function's callers"(page) {
    await press(page, "Figure", "Temporaries");
    await press(page, "Direction", "Inverted");
    await box(page, "site_scrap").hover();
    assert.equal(await value(page, "#readout b"), 500);
    await box(page, "read_scraps").hover();
    assert.equal(await value(page, "#readout b"), 300);
  },

  async "inverting keeps the zoom, and a link opens on its view"(page) {
    await press(page, "Figure", "Allocations");
    await box(page, "write_scraps").click();
    await press(page, "Direction", "Inverted");
    assert.equal(await value(page, "#total"), 200);
    await page.goto(page.url().replace("#", "&linked#"));
    await ready(page);
    assert.ok(Math.abs((await page.locator("#calls").boundingBox()).y) < 450);
    await page.getByRole("button", { name: "Only through" }).click();
    assert.equal(await value(page, "#total"), memory.heap.allocations);
  },

  async "a search brings a narrow match into view"(page) {
    await press(page, "Figure", "Allocated");
    assert.equal(await box(page, "site_scrap").count(), 0);
    await page.getByLabel("Search").fill("site_scrap");
    await box(page, "site_scrap").first().waitFor();
  },

  async "a range has its highest moment, and the timeline can be stacked by owner"(page) {
    await jump(page, `from=${spike * 0.7}&at=${afterSpike(0.7)}`);
    assert.ok((await value(page, "#highest")) >= 90e6);
    await press(page, "Range", "Highest moment");
    assert.equal((await row(page, "sites", "site_spike"))[0], 90e6);
    await press(page, "Lines", "By owner");
    assert.deepEqual(
      (await page.locator("#timeline .keys code").allTextContents())
        .filter((name) => name !== "site_spike")
        .slice(0, 2),
      ["site_early", ODD],
    );
    assert.ok((await page.locator(".layer").count()) >= 3);
  },

  async "Shift and Left go on extending a range, and no button takes the focus away with it"(page) {
    const ends = () =>
      ["from", "at"].map((name) => Number(new URLSearchParams(new URL(page.url()).hash.slice(1)).get(name)));
    await page.locator(".chart").press("ArrowLeft");
    await page.keyboard.press("Shift+ArrowLeft");
    const [from, at] = ends();
    await page.keyboard.press("Shift+ArrowLeft");
    await page.waitForURL(() => ends()[0] < from);
    assert.equal(ends()[1], at);
    await page.getByRole("button", { name: "Clear" }).press("Enter");
    assert.equal(await page.evaluate(() => document.activeElement.className), "chart");
  },

  async "the runtime's frames are shown on request"(page) {
    assert.equal(await box(page, "_start").count(), 0);
    await press(page, "Frames", "All frames");
    await box(page, "_start").hover();
    assert.equal(await value(page, "#readout b"), memory.heap.peak_bytes);
  },

  async "a search counts each site once, and takes any text"(page) {
    await page.keyboard.type("/SPIKE");
    assert.equal(await value(page, "#found"), 90e6);
    assert.deepEqual(await page.locator(".box.found").allTextContents(), ["spike", "site_spike"]);
    await page.getByLabel("Search").fill("</script>");
    // That is in a function's name, and in the label of a region in which the leak went on.
    assert.deepEqual(await owners(page), [ODD, "site_leak"]);
    await page.getByLabel("Search").fill("story.c:16");
    assert.equal(await value(page, "#found"), 90e6);
  },

  async "the table sorts"(page) {
    await page.locator("#sites th").getByText("Allocations").click();
    assert.deepEqual((await owners(page)).slice(0, 2), ["site_scrap", "site_leak"]);
    await page.locator("#sites th").getByText("Allocations").click();
    assert.deepEqual((await owners(page)).slice(-2), ["site_leak", "site_scrap"]);
    await jump(page, "sort=Allocations");
    assert.equal((await owners(page))[0], "site_scrap");
  },

  async "the peak's mark leads to the exact figures"(page) {
    await press(page, "Figure", "Allocations");
    await page.locator(".summit").click();
    assert.equal(await value(page, "#total"), memory.heap.peak_bytes);
  },

  async "a filtered page has shares of the whole peak, and gives no all-clear"(page) {
    await page.goto(new URL("filtered.html", page.url()).href);
    await ready(page);
    assert.match(await page.locator("#owners li").first().textContent(), /MiB7%/);
    const findings = await page.textContent("#findings");
    assert.deepEqual([/Filtered/.test(findings), /Growth/.test(findings)], [true, false]);
  },

  async "a moment shows who held memory then, and a range what changed"(page) {
    await page.mouse.click(...(await point(page, spike * 0.7)));
    assert.equal((await row(page, "sites", "site_early"))[0], 30e6);
    await page.mouse.down();
    await page.mouse.move(...(await point(page, afterSpike(0.7))));
    await page.mouse.up();
    assert.deepEqual(await row(page, "sites", "site_early"), [0, -30e6, 30e6, 0]);
    assert.equal((await owners(page))[0], "site_leak");
    assert.ok((await value(page, "#change")) < -26e6);
    await page.getByRole("button", { name: "Clear" }).click();
    assert.equal(await value(page, "#total"), memory.heap.peak_bytes);
  },

  async "the keys work in the flame graph and on the timeline"(page) {
    await press(page, "Direction", "Inverted");
    await page.locator(".flame").focus();
    for (const key of ["ArrowDown", "ArrowRight", "Enter"]) await page.keyboard.press(key);
    assert.deepEqual(await owners(page), [ODD]);
    await page.keyboard.press("Escape");
    assert.equal(await value(page, "#readout b"), memory.heap.peak_bytes);
    await page.locator(".chart").press("ArrowLeft");
    assert.equal((await row(page, "sites", "</script>"))[0], 7e6);
    await page.keyboard.press("Shift+ArrowLeft");
    assert.ok((await value(page, "#change")) >= 0);
  },

  async "a site shows its stack and its source"(page) {
    await page.locator("#owners").getByText("site_spike").click();
    assert.deepEqual((await page.locator("#detail li code").allTextContents()).slice(0, 3), [
      "site_spike",
      "spike",
      "main",
    ]);
    assert.match(
      await page.locator("#detail .here").first().textContent(),
      /16 {2}SITE\(site_spike, 90000000\)/,
    );
    await page.keyboard.press("Escape");
    await page.locator("#detail").waitFor({ state: "hidden" });
  },

  async "a stack's panel has its owner's figures too"(page) {
    await press(page, "Figure", "Allocations");
    await page.locator("#sites").getByText("site_scrap").click();
    assert.deepEqual(await values(page.locator('#detail dt:text-is("Allocations") + dd')), [500, 300]);
    await page.getByRole("button", { name: "List them" }).click();
    assert.deepEqual(await owners(page), ["site_scrap", "site_scrap"]);
  },

  async "the ledger, the stacks and the regions are the JSON's"(page) {
    const parts = await values(page.locator("#ledger td:nth-child(2)"));
    assert.equal(
      parts.reduce((a, b) => a + b),
      rss.ledger.rss_bytes,
    );
    assert.deepEqual((await row(page, "stacks", "=</script><b id")).slice(0, 2), [
      threads[1].stack_peak_bytes,
      1 << 20,
    ]);
    assert.deepEqual((await row(page, "regions", "first")).slice(-2), [200, 2e6]);
    assert.deepEqual((await page.locator(".region text").allTextContents()).slice(-2), ["first", ODD]);
  },

  async "the program's text never becomes markup"(page) {
    assert.match(await page.title(), /<\/script><b id=x>/);
    assert.deepEqual([await page.locator("#x").count(), await page.locator("script").count()], [0, 3]);
  },

  async "a URL with nonsense in it opens the usual view"(page) {
    await jump(page, "kind=<b>&cost=constructor&zoom=zz.%&site=1e9&process=7&at=x&sort=-&figure=__proto__");
    await page.reload();
    await ready(page);
    assert.equal(await value(page, "#total"), memory.heap.peak_bytes);
  },

  async "it follows the theme, and fits a narrow window"(page) {
    const isDark = () =>
      page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]) < 128);
    assert.equal(await isDark(), false);
    // BiDi cannot change the system's scheme.
    await (isFirefox ? press(page, "Theme", "Dark") : page.emulateMedia({ colorScheme: "dark" }));
    assert.equal(await isDark(), true);
    await press(page, "Theme", "Light");
    assert.equal(await isDark(), false);
    await page.setViewportSize({ width: 360, height: 700 });
    await page.waitForFunction(() => document.documentElement.scrollWidth <= innerWidth);
    const isClipped = (element) =>
      element.getBoundingClientRect().right > innerWidth ||
      (element.clientWidth > 0 && element.scrollWidth > element.clientWidth + 1);
    for (const figure of await page.locator("td[data-value], b[data-value]").all())
      assert.equal(await figure.evaluate(isClipped), false);
  },
});
