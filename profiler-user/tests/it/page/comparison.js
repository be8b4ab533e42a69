// The page of a diff, on tests/workloads/budget.c and edited.c.

import assert from "node:assert/strict";
import { colourOf } from "./chromium.js";
import { assertTime, atEachWidth, cutOff, pickRow, readJson, rowOf, section, tableRows, text } from "./reading.js";

async function redAndBlue(page) {
  const [red, , blue] = await colourOf(page, "parse");
  assert(process.argv[4] === "slower" ? red > blue + 20 : blue > red + 20, `parse is ${red} red and ${blue} blue`);
  const unchanged = await colourOf(page, "solve");
  assert(Math.max(...unchanged) - Math.min(...unchanged) < 15, `${unchanged} should be grey`);
  const [first] = await tableRows(page);
  assert.equal(first.Function, "parse");
  assert.match(first.Change, /^[+−]\d+ ms$/);
  assert.match((await rowOf(page, "solve")).Change, /^(~|0)/);
  const after = await text(page, "#shown");
  await page.click("#before");
  assert.notEqual(await text(page, "#shown"), after);
}

async function movedLines(page) {
  await pickRow(page, "solve");
  const lines = (await section(page, "Hottest lines")).split("\n").map((line) => line.trim());
  assert.match(lines[0], /^(~.*|0)\s+edited\.c:121/);
  assert.match(lines[1], /^(~.*|0)\s+edited\.c:131/);
  assert.equal(await page.locator('h3:text-is("Hottest lines") + table :is(.more, .less)').count(), 0, `${lines}`);
}

async function renamedProgram(page) {
  await page.selectOption("#group", "command");
  await page.click("#before");
  const [red, , blue] = await colourOf(page, "parse");
  assert(blue > red + 20, `parse is ${red} red and ${blue} blue`);
  await page.keyboard.press("G");
  await page.keyboard.press("ArrowDown");
  assert.match(await text(page, "#details"), /^renamed\s+Total \d+ ms → \d+ ms \(−/);
}

async function agreesWithTheTerminal(page) {
  for (const { label, self } of readJson("diff.json").functions.filter((it) => ["parse", "solve"].includes(it.label))) {
    const row = await rowOf(page, label);
    assertTime(row.Noise, self.noise);
    assert.equal(/^[+−]/.test(row.Change), self.significant);
  }
}

async function narrowAndWide(page) {
  await atEachWidth(page, async (width) => {
    const column = await page.locator("#functions th", { hasText: "Function" }).boundingBox();
    assert(column.width >= 200, `the function column has ${column.width} px of ${width}`);
    assert.deepEqual(await cutOff(page, "#functions .number, #details td"), []);
  });
}

export const diff = [redAndBlue];
export const edited = [movedLines, renamedProgram, agreesWithTheTerminal, narrowAndWide];
