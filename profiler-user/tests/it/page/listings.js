// The pages of `annotate`, on tests/workloads/hot_line.c and getters.cpp.

import assert from "node:assert/strict";
import { atEachWidth, cutOff, text } from "./reading.js";

const rowWith = (page, words) => page.locator("tr", { hasText: words }).first();
const assertWhole = (page) => atEachWidth(page, async () => assert.deepEqual(await cutOff(page, "td"), []));

/** The contrast of an element's text against its row, as WCAG defines it. */
const contrastOf = (cell) =>
  cell.evaluate((cell) => {
    const context = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
    const luminanceOver = (colour) => {
      context.fillStyle = colour;
      context.fillRect(0, 0, 1, 1);
      const linear = [...context.getImageData(0, 0, 1, 1).data].map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
      return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05;
    };
    luminanceOver(getComputedStyle(document.body).backgroundColor);
    const pair = [getComputedStyle(cell.parentElement).backgroundColor, getComputedStyle(cell).color].map(
      luminanceOver,
    );
    return Math.max(...pair) / Math.min(...pair);
  });

export async function source(page) {
  await assertWhole(page);
  await page.locator("#lines a").first().click();
  assert.match(await text(page, ":target"), /the hot line/);
  assert.match(await text(page, "main"), /with <b>markup<\/b>/);
  await atEachWidth(page, async () => assert((await contrastOf(page.locator(":target .label"))) >= 4.5));

  await rowWith(page, "the real call").getByRole("link", { name: "calls work" }).click();
  assert.match(await text(page, ":target"), /a warm line/);
  await rowWith(page, "the hot line").getByRole("link", { name: "asm" }).click();
  assert.match(await text(page, "main"), /div\s+r/);
  assert.equal(await page.locator(":target").count(), 1);
  await rowWith(page, "the hot line").getByRole("link").click();
  assert.match(await text(page, ":target"), /the hot line/);

  await rowWith(page, "the real call").getByRole("link", { name: "asm" }).click();
  const note = rowWith(page, /call +0x\w+work/).getByRole("link", { name: "work" });
  await page.setViewportSize({ width: 960, height: 120 });
  const isCovered = await note.evaluate((note) => {
    scrollBy(0, note.getBoundingClientRect().top - 10);
    const { x, y } = note.getBoundingClientRect();
    return Boolean(document.elementFromPoint(x + 2, y + 2).closest("nav"));
  });
  assert(isCovered, "a note shows through the bar");
  await page.setViewportSize({ width: 960, height: 900 });
  await note.click();
  assert.equal(await text(page, "h1"), "work");
}

export async function counts(page) {
  await assertWhole(page);
  for (const method of ["::store(", "::holds("]) assert.match(await rowWith(page, method).innerText(), /^1\s+1 of 1\s/);
  await rowWith(page, "::holds(").getByRole("link").first().click();
  assert.match(await text(page, ":target"), /items\.count/);
  await rowWith(page, "shelf.store(").getByRole("link", { name: /calls/ }).click();
  assert.match(await text(page, "h1"), /::store\(/);
  await page.locator(".origin a").first().click();
  assert.match(await text(page, ":target"), /items\[key\]/);
  await page.locator(":target").getByRole("link", { name: "asm" }).click();
  assert.match(await text(page, "h1"), /::store\(/);
}
