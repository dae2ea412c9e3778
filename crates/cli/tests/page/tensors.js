// The page of torch_cache.cpp's story `churn`.

import assert from "node:assert/strict";
import { assertTotals, check, json, row } from "./browser.js";

const report = json("report.json");

await check({
  "tensors have the JSON's totals": (page) => assertTotals(page, report, ["tensor", "device"]),

  async "tensors own the device, and stand beside what their cache reserved"(page) {
    const [{ name, memory, reserved_peak_bytes }] = report.processes[0].devices;
    const figures = await row(page, "devices", name);
    assert.ok(
      figures.includes(memory.tensor.peak_bytes) && figures.includes(reserved_peak_bytes),
      figures.join(),
    );
    assert.ok(figures.includes(memory.tensor.peak_bytes / reserved_peak_bytes), figures.join());
    assert.match(await page.textContent("#owners"), /Who owns the tensor peak/);
  },
});
