// The page of programs/mpi_job.c on four ranks.

import assert from "node:assert/strict";
import { assertTotals, check, json, press, row, values } from "./browser.js";

const report = json("report.json");
const ranks = [...report.processes].sort((a, b) => a.rank - b.rank);

await check({
  "the totals are summed over the ranks": (page) => assertTotals(page, report, ["heap", "mapped"]),

  async "each rank and the node have the JSON's peaks"(page) {
    assert.match(await page.textContent("#outcome"), /^4 ranks on 1 node/);
    assert.deepEqual(
      await values(page.locator(".rank b")),
      ranks.map((rank) => rank.memory.heap.peak_bytes),
    );
    const [{ host, memory }] = report.nodes;
    assert.deepEqual((await row(page, "ranks", host)).slice(0, 3), [
      4,
      memory.heap.joint_peak_bytes,
      memory.heap.sum_of_peaks_bytes,
    ]);
    assert.match(await page.textContent("#findings"), /Unevenrank 3/);
    await press(page, "Figure of the ranks", "RSS");
    assert.deepEqual(
      await values(page.locator(".rank b")),
      ranks.map((rank) => rank.rss.peak_bytes),
    );
  },

  async "of thousands of stacks, the table lists the highest"(page) {
    await press(page, "Rows", "By call stack");
    const column = () => values(page.locator("#sites td:nth-child(2)"));
    const first = await column();
    assert.equal(first[0], report.sites[0].at_peak_bytes);
    await page.locator("#sites .more").click();
    const more = await column();
    assert.deepEqual([more.length, more.slice(0, first.length)], [48, first]);
    assert.deepEqual(
      more,
      [...more].sort((a, b) => b - a),
    );
  },

  async "picking a rank narrows the tiles, the graph and the sites to it"(page) {
    assert.match(await page.textContent(".summary"), /summed over 4 processes/);
    for (const rank of [3, 1]) {
      await page.locator(".rank").nth(rank).click();
      const { peak_bytes } = ranks[rank].memory.heap;
      assert.deepEqual(
        await values(page.locator('[data-figure="heap peak"], #total, #readout b')),
        Array(3).fill(peak_bytes),
      );
    }
    assert.equal((await row(page, "sites", "site_block"))[0], 1 << 20);
    await page.getByLabel("Process").selectOption("");
    assert.match(await page.textContent(".summary"), /summed over 4 processes/);
  },

  async "a rank can be picked, and its moments are its own"(page) {
    for (const [rank, mebibytes] of [
      [3, 41],
      [1, 1],
    ]) {
      await page.locator(".rank").nth(rank).click();
      assert.match(await page.textContent("#stacks h2"), new RegExp(`in rank ${rank} `));
      const { seconds, memory } = ranks[rank].timeline;
      const turn = seconds[memory.heap.indexOf(ranks[rank].memory.heap.peak_bytes)];
      // Half a second before its turn, it was asleep with its block.
      await page.goto(`${page.url().replace(/(#|$)/, "#")}&at=${turn - 0.5}`);
      await page.locator(".summary", { hasText: `in rank ${rank} ` }).waitFor();
      assert.equal((await row(page, "sites", "site_block"))[0], mebibytes << 20);
    }
  },
});
