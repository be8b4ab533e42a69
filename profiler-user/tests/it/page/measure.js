// Usage: node measure.js PAGE.html zoom|pan
// Prints, as JSON, how long a flame page takes to open, and to zoom its graph or pan its timeline, each until its pixels are presented.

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
  for (const action of ["click", "keydown"]) {
    addEventListener(action, ({ timeStamp }) => (window.acted = painted().then((now) => now - timeStamp)), true);
  }
}

/** In, deeper and deeper, and then all the way out. */
async function zoom(page, opening) {
  const times = [];
  for (const depth of [1, 3, 5, 8, 12, 16, 0]) {
    const before = page.url();
    const { x, y } = await pointAt(page, depth, 0.01 + 0.3 * opening);
    await page.mouse.click(x, y);
    const took = await page.evaluate(() => window.acted);
    if (page.url() !== before) times.push(took);
  }
  return times;
}

/** With half of the recording in sight, and then less and less of it. */
async function pan(page) {
  const times = [];
  await page.focus("#lanes");
  for (let level = 0; level < 8; level++) {
    await page.keyboard.press("+");
    for (const key of ["Shift+ArrowRight", "Shift+ArrowRight", "Shift+ArrowLeft"]) {
      await page.keyboard.press(key);
      times.push(await page.evaluate(() => window.acted));
    }
  }
  assert.match(await page.evaluate(() => location.hash), /window=/);
  return times;
}

await withPage(async (page) => {
  await page.addInitScript(installClocks);
  const action = process.argv[3];
  const [openings, times] = [[], []];
  for (let opening = 0; opening < OPENINGS; opening++) {
    await page.goto("about:blank");
    await page.goto(url);
    openings.push(await page.evaluate(() => window.opened));
    times.push(...(await { zoom, pan }[action](page, opening)));
  }
  assert(times.length > 0, "no click reached a frame");
  const figures = {
    open_ms: median(openings),
    open_max_ms: Math.max(...openings),
    [`${action}_ms`]: median(times),
    [`${action}_max_ms`]: Math.max(...times),
  };
  console.log(JSON.stringify(figures, (_, value) => (typeof value === "number" ? Math.round(value) : value)));
});
