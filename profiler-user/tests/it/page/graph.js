// The flame graph and its tables, on tests/workloads/acts.c and a Python program.

import assert from "node:assert/strict";
import { clickFrame, colourOf, hoverFrame, openFlame } from "./chromium.js";
import {
  HOSTILE,
  assertNear,
  assertTime,
  pickRow,
  press,
  readJson,
  reopen,
  rowOf,
  section,
  tableRows,
  text,
} from "./reading.js";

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
  assert.deepEqual((await tableRows(page)).map((row) => row.Function).sort(), ["early", "shared"]);
  await page.fill("#search", "alert(1");
  assertNear(await text(page, "#matched"), 20);
}

async function kernelSwitch(page) {
  const hasKernel = async () => (await tableRows(page)).some((row) => row.Module === "[kernel]");
  const total = await text(page, "#shown");
  assert(await hasKernel());
  assert.notDeepEqual(await colourOf(page, "do_syscall_64"), await colourOf(page, "read_zeroes"));
  await page.click("#kernel");
  assert(!(await hasKernel()));
  assert.equal(await text(page, "#shown"), total);
  assertNear((await tableRows(page)).find((row) => row.Module.startsWith("libc")).Self, 20);
}

async function timeRange(page) {
  const { x, y, width } = await page.locator("#strip").boundingBox();
  // The middle half of the slices in which `early` ran.
  const { rows, duration_ns } = readJson("slices.json");
  const slices = rows
    .filter((row) => row.function === "early")
    .map((row) => [row.start_ns, row.end_ns])
    .flat();
  const [first, last] = [Math.min(...slices), Math.max(...slices)].map((ns) => x + (width * ns) / duration_ns);
  await page.mouse.move(first + (last - first) / 4, y + 20);
  await page.mouse.down();
  await page.mouse.move(last - (last - first) / 4, y + 20, { steps: 3 });
  await page.mouse.up();
  await reopen(page);
  assertNear((await rowOf(page, "early")).Total, 96);
  assert.equal(await rowOf(page, "late"), undefined);
  await page.click("#range");
  assertNear((await rowOf(page, "late")).Total, 20);
}

async function invertedAndTable(page) {
  await page.click("#inverted");
  await clickFrame(page, "shared");
  assert.match(await text(page, "#breadcrumb"), /shared$/);
  await clickFrame(page, "late");
  assert.match(await text(page, "#breadcrumb"), /shared\s*late$/);

  await page.getByRole("button", { name: "Function" }).click();
  const names = (await tableRows(page)).map((row) => row.Function.toLowerCase());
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
  const name = (await tableRows(page)).map((row) => row.Function).find((name) => name.startsWith(HOSTILE));
  assert(name.endsWith("漢") && !name.includes("\x1b"));
  await clickFrame(page, name);
  assert((await text(page, "#breadcrumb")).endsWith(name));
  assert.match(await section(page, "Hottest lines"), /<img src=y>/);
  assert.equal(await page.locator("img").count(), 0);
}

async function mistypedLink(page) {
  await openFlame(page, `${page.url()}#zoom=99999.x&range=9.2&group=up&func=99999&sort=%&thread=99&path=7&wait=1.1`);
  assertNear((await rowOf(page, "early")).Total, 40);
}

async function waits(page) {
  const [running, blocked] = [await colourOf(page, "early"), await colourOf(page, "await_end")];
  assert(running[0] > running[2] || running[1] > running[0], `${running} should be orange, or green on a busy machine`);
  assert(blocked[2] > blocked[0], `${blocked} should be blue`);
  await clickFrame(page, "await_end");
  assert.match(await section(page, "Waits"), /read.*pipe/);
  assert.match(await section(page, "Woken by"), /announce_end ← main/);

  await page.keyboard.press("Escape");
  await press(page, "2", "3");
  await assert.rejects(hoverFrame(page, "await_end"));
  await page.click("#blocked");
  const waiter = page.locator("#thread option", { hasText: "<i>" });
  await page.selectOption("#thread", await waiter.getAttribute("value"));
  assert(parseFloat((await rowOf(page, "await_end")).Total) > 90);
  assert.equal(await rowOf(page, "early"), undefined);
}

async function nothingLeft(page) {
  await page.click("#running");
  await page.getByRole("button", { name: "Reset them" }).click();
  assertNear((await rowOf(page, "early")).Total, 40);
}

async function framesSwitch(page) {
  assert.equal(await page.inputValue("#frames"), "app");
  for (const frames of ["app", "all", "native"]) {
    const report = readJson(`${frames}.json`);
    const shown = await tableRows(page);
    assertTime(await text(page, "#shown"), report.total);
    for (const { label, self, total_share } of report.rows.slice(0, 5)) {
      const row = shown.find((row) => row.Function === label);
      assertTime(row["Self time"], self);
      assert(Math.abs(parseFloat(row.Total) - 100 * total_share) < 0.051, `${label} with ${frames} frames`);
    }
    await page.fill("#search", "^price$");
    assert.equal(Boolean(await rowOf(page, "price")), frames !== "native");
    await page.keyboard.press("Escape");
    await page.keyboard.press("f");
  }
}

async function sharedTrunk(page) {
  await hoverFrame(page, "price");
  await page.click("#above");
  await hoverFrame(page, "all");
}

async function oneCommand(page) {
  const picture = () => page.locator("#strip").evaluate((canvas) => canvas.toDataURL());
  const whole = await picture();
  await clickFrame(page, "budget");
  assert.notEqual(await picture(), whole);
  await page.selectOption(
    "#command",
    await page.locator("#command option", { hasText: /^acts/ }).getAttribute("value"),
  );
  assert((await rowOf(page, "early")) && !(await rowOf(page, "solve")));
}

export const commands = [oneCommand];
export const cpu = [
  zoom,
  search,
  kernelSwitch,
  timeRange,
  invertedAndTable,
  keyboard,
  hostileName,
  mistypedLink,
  nothingLeft,
];
export const waiting = [waits];
export const frames = [framesSwitch, sharedTrunk];
