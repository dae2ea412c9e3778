// The page of a Python program whose line 2 keeps what the `json` module parsed.

import assert from "node:assert/strict";
import { box, check, press } from "./browser.js";

await check({
  async "the owner is the program's line, with the library that it called"(page) {
    assert.match(
      await page.locator("#owners li").first().textContent(),
      /parse.*program\.py:2via json \(loads\)/,
    );
  },

  async "native frames come and go among Python's"(page) {
    const counts = async (frames) => {
      await press(page, "Frames", frames);
      return [await box(page, "parse").count(), Math.sign(await box(page, "__libc_start_main").count())];
    };
    assert.deepEqual(await counts("Python frames"), [1, 0]);
    assert.deepEqual(await counts("All frames"), [1, 1]);
  },
});
