// Usage: node browser.js SCENARIO PAGE.html
// The pages are of tests/workloads/acts.c, budget.c and hot_line.c, and the expected figures come from there.

import assert from "node:assert/strict";
import { pathToFileURL } from "node:url";
import { clickFrame, colourOf, hoverFrame, openFlame, withPage } from "./chromium.js";

const HOSTILE = "</script><img src=x onerror=alert(1)>";

// The driver's own `page.url()` lags behind the page.
const reopen = async (page) => openFlame(page, await page.evaluate(() => location.href));
const text = (page, selector) => page.locator(selector).first().innerText();
const tableRows = (page) =>
  page
    .locator("#functions tbody tr")
    .evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));
const rowOf = async (page, name) => (await tableRows(page)).find((cells) => cells.at(-2) === name);
const pickRow = (page, name) => page.locator("#functions").getByText(name, { exact: true }).click();
const section = (page, heading) => page.locator(`#details h3:text-is("${heading}") + table`).innerText();

function assertNear(figure, expected) {
  assert(Math.abs(parseFloat(figure) - expected) <= 6, `${figure} should be near ${expected}`);
}

async function zoom(page) {
  await clickFrame(page, "early");
  assert.match(await text(page, "#breadcrumb"), /main\s*early$/);
  assertNear((await text(page, "#shown")).split(", ")[1], 40);
  assert.match(await section(page, "Hottest lines"), /acts\.c:\d+\s*shared\(400 \* MS\);/);
  await assert.rejects(hoverFrame(page, "late"));

  await reopen(page);
  assert.match(await text(page, "#breadcrumb"), /early$/);
  await page.locator("#breadcrumb").getByText("main", { exact: true }).click();
  await hoverFrame(page, "late");
  await page.goBack();
  await page.waitForFunction(() => document.getElementById("breadcrumb").textContent.endsWith("early"));
}

async function search(page) {
  await page.keyboard.press("/");
  await page.keyboard.type("^(early|shared)$");
  assertNear(await text(page, "#matched"), 60);
  assert.deepEqual((await tableRows(page)).map((cells) => cells.at(-2)).sort(), ["early", "shared"]);
  await page.fill("#search", "alert(1");
  assertNear(await text(page, "#matched"), 20);
}

async function kernelSwitch(page) {
  const hasKernel = async () => (await tableRows(page)).some((cells) => cells.at(-1) === "[kernel]");
  const total = await text(page, "#shown");
  assert(await hasKernel());
  assert.notDeepEqual(await colourOf(page, "do_syscall_64"), await colourOf(page, "read_zeroes"));
  await page.click("#kernel");
  assert(!(await hasKernel()));
  assert.equal(await text(page, "#shown"), total);
  assertNear((await tableRows(page)).find((cells) => cells.at(-1).startsWith("libc"))[0], 20);
}

async function timeRange(page) {
  const { x, y, width } = await page.locator("#strip").boundingBox();
  // Not from the very start, where the program is still being loaded.
  await page.mouse.move(x + width / 12, y + 20);
  await page.mouse.down();
  await page.mouse.move(x + width / 6, y + 20, { steps: 3 });
  await page.mouse.up();
  await reopen(page);
  assertNear((await rowOf(page, "early"))[1], 96);
  assert.equal(await rowOf(page, "late"), undefined);
  await page.click("#range");
  assertNear((await rowOf(page, "late"))[1], 20);
}

async function invertedAndTable(page) {
  await page.click("#inverted");
  await clickFrame(page, "shared");
  assert.match(await text(page, "#breadcrumb"), /shared$/);
  await clickFrame(page, "late");
  assert.match(await text(page, "#breadcrumb"), /shared\s*late$/);

  await page.getByRole("button", { name: "Function" }).click();
  const names = (await tableRows(page)).map((cells) => cells.at(-2).toLowerCase());
  assert.deepEqual(names, names.toSorted());
  await page.getByRole("button", { name: "Total" }).click();
  await pickRow(page, "shared");
  const [, early, late] = (await section(page, "Callers")).match(/([\d.]+)%\s+early\s+([\d.]+)%\s+late/);
  assertNear(early, 40);
  assertNear(late, 20);
  await pickRow(page, "late");
  assert.match(await section(page, "Callees"), /shared/);
}

async function keyboard(page) {
  for (let depth = 0; depth < 10 && !(await text(page, "#details h2")).startsWith("early"); depth++) {
    await page.keyboard.press("ArrowDown");
  }
  await page.keyboard.press("Enter");
  assert.match(await text(page, "#breadcrumb"), /early$/);
  await page.keyboard.press("Backspace");
  assert.match(await text(page, "#breadcrumb"), /main$/);
  await page.keyboard.press("Escape");
  assert.equal(await text(page, "#breadcrumb"), "all");

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.keyboard.press("d");
  await reopen(page);
  assert.notEqual(await background(), light);
}

async function hostileName(page) {
  const name = (await tableRows(page)).map((cells) => cells.at(-2)).find((name) => name.startsWith(HOSTILE));
  assert(name.endsWith("漢") && !name.includes("\x1b"));
  await clickFrame(page, name);
  assert((await text(page, "#breadcrumb")).endsWith(name));
  assert.match(await section(page, "Hottest lines"), /<img src=y>/);
  assert.equal(await page.locator("img").count(), 0);
}

async function mistypedLink(page) {
  await openFlame(page, `${page.url()}#zoom=99999.x&range=9.2&group=up&func=99999&sort=%&thread=no`);
  assertNear((await rowOf(page, "early"))[1], 40);
}

async function waits(page) {
  const [running, blocked] = [await colourOf(page, "early"), await colourOf(page, "await_end")];
  assert(running[0] > running[2] || running[1] > running[0], `${running} should be orange, or green on a busy machine`);
  assert(blocked[2] > blocked[0], `${blocked} should be blue`);
  await clickFrame(page, "await_end");
  assert.match(await section(page, "Waits"), /read.*pipe/);
  assert.match(await section(page, "Woken by"), /announce_end ← main/);

  await page.keyboard.press("Escape");
  await page.click("#blocked");
  await assert.rejects(hoverFrame(page, "await_end"));
  await page.click("#blocked");
  const waiter = page.locator("#thread option", { hasText: "<i>" });
  await page.selectOption("#thread", await waiter.getAttribute("value"));
  assert(parseFloat((await rowOf(page, "await_end"))[1]) > 90);
  assert.equal(await rowOf(page, "early"), undefined);
}

async function redAndBlue(page) {
  const [red, , blue] = await colourOf(page, "parse");
  assert(process.argv[4] === "slower" ? red > blue + 20 : blue > red + 20, `parse is ${red} red and ${blue} blue`);
  const unchanged = await colourOf(page, "solve");
  assert(Math.max(...unchanged) - Math.min(...unchanged) < 15, `${unchanged} should be grey`);
  const [first] = await tableRows(page);
  assert.equal(first.at(-2), "parse");
  assert.match(first[0], /^[+−]\d+ ms$/);
  assert.match((await rowOf(page, "solve"))[0], /^(~|0)/);
  const after = await text(page, "#shown");
  await page.click("#before");
  assert.notEqual(await text(page, "#shown"), after);
}

const flameScenarios = {
  cpu: [zoom, search, kernelSwitch, timeRange, invertedAndTable, keyboard, hostileName, mistypedLink],
  waits: [waits],
  diff: [redAndBlue],
};

async function sourcePages(page, url) {
  await page.goto(url);
  await page.locator("#lines a").first().click();
  assert.match(await text(page, ":target"), /the hot line/);
  assert.match(await text(page, "main"), /with <b>markup<\/b>/);
  await page.goBack();
  await page.locator("#code a").first().click();
  assert.match(await text(page, "main"), /div\s+r/);
}

async function stillPicture(page, url) {
  await page.goto(url);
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

const [scenario, path] = process.argv.slice(2);
const url = pathToFileURL(path).href;
await withPage(async (page) => {
  if (scenario === "source") return sourcePages(page, url);
  if (scenario === "svg") return stillPicture(page, url);
  for (const step of flameScenarios[scenario]) {
    await openFlame(page, url);
    await step(page);
  }
});
