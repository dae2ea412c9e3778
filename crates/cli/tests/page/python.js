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
    // The interpreter's start has no Python frame, so the C library's first frame is drawn in both views.
    const isBelowLibc = async (frames) => {
      await press(page, "Frames", frames);
      const [script, start] = await Promise.all(
        ["program.py", "__libc_start_main"].map((name) => box(page, name).first().boundingBox()),
      );
      return script.y > start.y;
    };
    assert.equal(await isBelowLibc("Python frames"), false);
    assert.equal(await isBelowLibc("All frames"), true);
  },
});
