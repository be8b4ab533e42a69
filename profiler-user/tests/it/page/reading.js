// What a reader sees on a flame page.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { openFlame } from "./chromium.js";

export const HOSTILE = "</script><img src=x onerror=alert(1)>";
export const WIDTHS = [640, 960, 1440];

export const readJson = (name) => JSON.parse(readFileSync(name));
// The driver's own `page.url()` lags behind the page.
export const address = (page) => page.evaluate(() => location.href);
export const reopen = async (page) => openFlame(page, await address(page));
export const text = (page, selector) => page.locator(selector).first().innerText();
export const section = (page, heading) => page.locator(`#details h3:text-is("${heading}") + table`).innerText();
export const focused = (page) => page.evaluate(() => document.activeElement.closest("[id]")?.id);

/** Each row's cells by their headings. */
export const tableRows = (page) =>
  page.locator("#functions").evaluate((table) => {
    // The table adds rows as it is scrolled.
    const [pane, { scrollTop }] = [table.parentElement, table.parentElement];
    for (let count = 0; count < table.rows.length; pane.dispatchEvent(new Event("scroll"))) {
      [count, pane.scrollTop] = [table.rows.length, pane.scrollHeight];
    }
    pane.scrollTop = scrollTop;
    const [head, ...rows] = [...table.rows].map((row) => [...row.cells].map((cell) => cell.textContent));
    return rows.map((cells) => Object.fromEntries(cells.map((cell, i) => [head[i], cell])));
  });
export const rowOf = async (page, name) => (await tableRows(page)).find((row) => row.Function === name);
export const pickRow = (page, name) => page.locator("#functions").getByText(name, { exact: true }).click();

export async function press(page, ...keys) {
  for (const key of keys) await page.keyboard.press(key);
}

export function assertNear(figure, expected) {
  assert(Math.abs(parseFloat(figure) - expected) <= 6, `${figure} should be near ${expected}`);
}

/** The first time in a text is this many nanoseconds, to its three digits. */
export function assertTime(shown, ns) {
  const [, figure, unit] = shown.replace("−", "-").match(/(-?[\d.]+) (ns|µs|ms|s)/);
  const read = figure * { ns: 1, µs: 1e3, ms: 1e6, s: 1e9 }[unit];
  assert(Math.abs(read - ns) <= 0.006 * Math.abs(ns) + 1, `${shown} should be ${ns} ns`);
}

/** The texts of those elements in sight that are cut off. */
export const cutOff = (page, selector) =>
  page
    .locator(selector)
    .evaluateAll((all) =>
      all
        .filter((it) => it.checkVisibility() && it.scrollWidth > it.clientWidth + 1)
        .map((it) => it.textContent.slice(0, 80)),
    );

/** Runs `check` at each width, in both themes. Nothing may reach past the window. */
export async function atEachWidth(page, check) {
  for (const [index, width] of WIDTHS.entries()) {
    await page.setViewportSize({ width, height: 900 });
    await page.emulateMedia({ colorScheme: index % 2 ? "dark" : "light" });
    await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
    assert.deepEqual(await cutOff(page, "html"), [], `at ${width} px`);
    await check(width);
  }
}
