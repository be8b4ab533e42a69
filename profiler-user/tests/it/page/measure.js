// Usage: node measure.js PAGE.html
// Prints, as JSON, how long a flame page takes to open and to zoom, each until its pixels are presented.

import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { pointAt, withPage } from "./chromium.js";

const OPENINGS = 3;
const url = pathToFileURL(process.argv[2]).href;
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** Runs in the page before its own script. A task queued from an animation frame runs once that frame is painted. */
function installClocks() {
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
  window.opened = new Promise((done) => {
    new MutationObserver(() => done(painted())).observe(document, { subtree: true, attributeFilter: ["data-ready"] });
  });
  addEventListener("click", ({ timeStamp }) => (window.zoomed = painted().then((now) => now - timeStamp)), true);
}

await withPage(async (page) => {
  await page.addInitScript(installClocks);
  const openings = [];
  const zooms = [];
  for (let opening = 0; opening < OPENINGS; opening++) {
    await page.goto("about:blank");
    await page.goto(url);
    openings.push(await page.evaluate(() => window.opened));
    // In, deeper and deeper, and then all the way out.
    for (const depth of [1, 3, 5, 8, 12, 16, 0]) {
      const before = page.url();
      const { x, y } = await pointAt(page, depth, 0.01 + 0.3 * opening);
      await page.mouse.click(x, y);
      const took = await page.evaluate(() => window.zoomed);
      if (page.url() !== before) zooms.push(took);
    }
  }
  assert(zooms.length > 0, "no click reached a frame");
  const figures = {
    open_ms: median(openings),
    open_max_ms: Math.max(...openings),
    zoom_ms: median(zooms),
    zoom_max_ms: Math.max(...zooms),
    zooms: zooms.length,
  };
  console.log(JSON.stringify(figures, (_, value) => (typeof value === "number" ? Math.round(value) : value)));
});
