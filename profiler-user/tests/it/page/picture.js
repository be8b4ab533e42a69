// The SVG flame graph, on tests/workloads/acts.c.

import assert from "node:assert/strict";
import { HOSTILE } from "./reading.js";

export async function svg(page) {
  const frames = await page.evaluate(() =>
    [...document.querySelectorAll("#frames > g")].map((frame) => ({
      title: frame.querySelector("title").textContent,
      fill: frame.querySelector("rect").getAttribute("fill").match(/\d+/g).map(Number),
      width: parseFloat(frame.querySelector("rect").getAttribute("width")),
    })),
  );
  const widestFirst = frames.toSorted((a, b) => b.width - a.width);
  const fill = (name) => widestFirst.find(({ title }) => title.startsWith(name)).fill;
  const strongest = (name) => ["red", "green", "blue"][fill(name).indexOf(Math.max(...fill(name)))];
  assert.deepEqual(["running (", "runnable (", "blocked (", "await_end ("].map(strongest), [
    "red",
    "green",
    "blue",
    "blue",
  ]);
  // Shades of one colour differ by the same amount in all three parts.
  const hue = (name) => fill(name).map((part) => part - fill(name)[0]);
  assert.deepEqual(hue("await_end ("), hue("blocked ("));
  assert.notDeepEqual(hue("do_syscall_64 ("), hue("blocked ("));
  assert(frames.some(({ title }) => title.startsWith(HOSTILE)));
  assert.equal(await page.locator("img").count(), 0);
}
