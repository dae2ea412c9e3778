// The page of `programs/leaks/keepers.c`.

import assert from "node:assert/strict";
import { box, check, json, press, ready, value, values } from "./browser.js";

const { heap } = json("report.json").processes[0].memory;

await check({
  async "what is lost comes first, with what hangs from it beneath"(page) {
    assert.equal(await page.locator("main section").first().getAttribute("id"), "lost");
    assert.equal(await value(page, '[data-figure="lost"]'), 4024);
    assert.deepEqual(await values(page.locator("#lost [data-value]")), [3024, 1000]);
    assert.match(
      await page.textContent("#lost"),
      /lose_tree.*3 blocks indirectly, from make_leaf.*lose_buffer/,
    );
  },

  async "a site that is still reachable has its chain, in the list and with its stack"(page) {
    const chain = /kept by the global cache\+8 in program.*through make_table.*through make_node.*3 blocks/;
    assert.equal(await value(page, '[data-figure="still reachable"]'), heap.reachable_bytes);
    assert.match(await page.locator("#reachable li").first().textContent(), chain);
    await page.locator("#sites").getByText("make_value").click();
    assert.match(await page.textContent("#detail"), chain);
    await page.locator("#detail .chain").getByText("make_table").click();
    assert.match(await page.locator("#detail ol li").first().textContent(), /^make_table/);
  },

  async "the flame graph divides the heap into lost and still reachable"(page) {
    await press(page, "Kind", "mapped");
    await press(page, "Figure", "Lost");
    assert.equal(await value(page, "#total"), 4024);
    assert.deepEqual([await box(page, "make_leaf").count(), await box(page, "make_value").count()], [1, 0]);
    await press(page, "Figure", "Still reachable");
    assert.equal(await value(page, "#total"), heap.live_bytes - 4024);
  },

  async "without a scan there is no such figure, and the page says why"(page) {
    await page.goto(new URL("unscanned.html#cost=lost", page.url()).href);
    await ready(page);
    assert.match(await page.textContent("#findings"), /no scan: the scan was turned off/);
    assert.equal(await page.locator('#lost, [data-figure="lost"], button[value="lost"]').count(), 0);
  },
});
