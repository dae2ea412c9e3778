// The page of programs/running/moments.c with "slow": 1,024 small sites that never change are folded in its moments.

import assert from "node:assert/strict";
import { check, jump, row, value, values } from "./browser.js";

await check({
  async "what was folded is neither freed nor new"(page) {
    await jump(page, "from=0.5&at=1.8");
    const change = await value(page, "#change");
    assert.equal((await row(page, "sites", "site_leak"))[1], change);
    assert.deepEqual((await values(page.locator("#sites td:nth-child(3)"))).filter(Boolean), [change]);
    assert.match(await page.textContent("#calls"), /are shown with their callers/);
  },
});
