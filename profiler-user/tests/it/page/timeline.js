// The timeline, the idle switch and the critical path, on the loop and the chain of tests/workloads/requests.c.

import assert from "node:assert/strict";
import { clickFrame, openFlame } from "./chromium.js";
import {
  address,
  assertTime,
  atEachWidth,
  cutOff,
  focused,
  pickRow,
  press,
  readJson,
  reopen,
  rowOf,
  section,
  tableRows,
  text,
} from "./reading.js";

const [AXIS_HEIGHT, LANE_HEIGHT] = [18, 17];

/** The middle of a lane, at this share of the canvas's width. */
async function lanePoint(page, lane, across) {
  const box = await page.locator("#lanes").boundingBox();
  return [box.x + across * box.width, box.y + AXIS_HEIGHT + (lane + 0.5) * LANE_HEIGHT];
}

async function laneName(page, lane) {
  await page.mouse.move(...(await lanePoint(page, lane, 0.02)));
  return text(page, "#tooltip b");
}

/** The states whose colours a lane has. */
const laneStates = (page, lane) =>
  page.locator("#lanes").evaluate(
    (canvas, y) => {
      const copy = new OffscreenCanvas(canvas.width, 13).getContext("2d");
      copy.drawImage(canvas, 0, -y);
      const { data } = copy.getImageData(200, 0, canvas.width - 200, 13);
      const colours = new Set(
        Array.from({ length: data.length / 4 }, (_, i) => `rgb(${data.slice(4 * i, 4 * i + 3).join(", ")})`),
      );
      const swatches = [...document.querySelectorAll("#channels i")];
      return swatches
        .filter((swatch) => colours.has(getComputedStyle(swatch).backgroundColor))
        .map((swatch) => swatch.className);
    },
    AXIS_HEIGHT + lane * LANE_HEIGHT + 2,
  );

async function idleSwitch(page) {
  const { total, waits } = readJson("report.json");
  const idle = waits.filter((wait) => wait.for_work).reduce((sum, wait) => sum + wait.ns, 0);
  assertTime(await text(page, "#hidden-idle"), idle);
  assertTime(await text(page, "#shown"), total - idle);
  assert(!(await tableRows(page)).some((row) => row.Function.startsWith("idle")));
  assert.match(await text(page, "#thread option:nth-child(2)"), /^requests/);
  await page.click("#idle");
  assertTime(await text(page, "#shown"), total);
  assert.equal((await tableRows(page))[0].Function, "idle: condition variable in pooled");
  assert.match(await text(page, "#thread option:nth-child(2)"), /^requests/);
}

async function lanes(page) {
  assert.match(await laneName(page, 0), /^requests/);
  const busy = await laneStates(page, 0);
  assert(
    ["running", "blocked", "idle"].every((state) => busy.includes(state)),
    `${busy}`,
  );
  assert.match(await laneName(page, 4), /^(pooled|housekeeper)/);
  assert((await laneStates(page, 4)).includes("idle"));
}

async function slowStretch(page) {
  assert.match(await text(page, "#stretch option:nth-child(2)"), /median.*rebuild_index/);
  await page.selectOption("#stretch", "0");
  await reopen(page);
  assert(parseFloat((await rowOf(page, "rebuild_index")).Total) > 90);
  assert.equal(await page.inputValue("#stretch"), "0");

  // The stretch now has the middle two thirds of the lanes, so this is a range within it.
  await page.mouse.move(...(await lanePoint(page, 0, 0.45)));
  await page.mouse.down();
  await page.mouse.move(...(await lanePoint(page, 0, 0.65)), { steps: 3 });
  await page.mouse.up();
  assert.equal(await page.inputValue("#stretch"), "");
  assert(parseFloat((await rowOf(page, "rebuild_index")).Total) > 90);
}

async function backUndoesOneStep(page) {
  const look = async () => [
    await address(page),
    await page.inputValue("#search"),
    await text(page, "#place"),
    (await tableRows(page))[0],
  ];
  const steps = [
    () => press(page, "/", "h", "a", "n", "Enter"),
    () => page.focus("#strip").then(() => press(page, "ArrowRight", "ArrowRight", "ArrowRight")),
    () => press(page, "4"),
    () => page.getByRole("button", { name: "Total" }).click(),
    () => press(page, "L", "+", "+"),
    () => press(page, "L", "Shift+ArrowRight", "Shift+ArrowRight"),
    () => press(page, "G", "ArrowDown", "Enter"),
    () => press(page, "d"),
  ];
  const before = [];
  for (const step of steps) {
    // Leaving a control ends its gesture, and writes the address.
    await page.evaluate(() => document.activeElement.blur());
    before.push(await look());
    await step();
  }
  for (const expected of before.reverse()) {
    await page.evaluate(() =>
      new Promise((done) => (addEventListener("popstate", done, { once: true }), history.back())).then(() => {}),
    );
    assert.deepEqual(await look(), expected);
  }
}

async function keysAlone(page) {
  let presses = 0;
  for (; (await focused(page)) !== "details" && presses < 100; presses++) await press(page, "Tab");
  assert(presses < 35, `the list of waits is ${presses} presses away`);
  await press(page, "ArrowDown", "ArrowUp", "ArrowUp", "ArrowLeft");
  const wait = await page.evaluate(() => document.activeElement.lastChild.textContent);
  await press(page, "Enter");
  assert((await text(page, "#details h2")).startsWith(wait));
  assert.equal(await focused(page), "details");

  await press(page, "Escape", "T", "ArrowDown", "ArrowDown", "Enter", "End", "ArrowDown");
  assert.equal(await focused(page), "functions");
  assert((await text(page, "#details h2")).startsWith((await tableRows(page))[1].Function));

  const picture = () => page.locator("#flame").evaluate((canvas) => canvas.toDataURL());
  const unfocused = await picture();
  await press(page, "G");
  assert.notEqual(await picture(), unfocused);
}

async function laterStart(page) {
  await openFlame(page, (await address(page)).replace("flame.html", "later.html"));
  await page.focus("#strip");
  await press(page, "ArrowRight");
  assert.match(await text(page, "#range"), /^0\.150* s/);
}

async function narrowAndWide(page) {
  await clickFrame(page, "event_loop");
  await atEachWidth(page, async (width) => {
    const column = await page.locator("#functions th", { hasText: "Function" }).boundingBox();
    assert(column.width >= 200, `the function column has ${column.width} px of ${width}`);
    assert((await page.locator("#details").boundingBox()).height >= 200);
    assert.deepEqual(
      await cutOff(page, "#details td, #functions .number, #breadcrumb, #breadcrumb button, #toolbar"),
      [],
    );
    assert.match(await text(page, "#breadcrumb"), /main\s*event_loop$/);
    assert.match(await section(page, "Hottest lines"), /handle\(turn, silent\);/);
  });
}

async function oneWait(page) {
  await page.focus("#thread");
  await page.selectOption(
    "#thread",
    await page.locator("#thread option", { hasText: /^requests/ }).getAttribute("value"),
  );
  await press(page, "L");
  // The first waits are for the other threads to start.
  for (let wait = 0; wait < 40 && !(await text(page, "#details h2")).includes(" in ask"); wait++)
    await press(page, "ArrowRight");
  assert.match(await section(page, "Stack"), /ask[^]*main/);
  assert.match(await section(page, "Woken by"), /^server \(tid \d+\)[^]*server/);
  await reopen(page);
  await page.getByRole("button", { name: "Show what the waker did" }).click();
  assert((await rowOf(page, "server")) && !(await rowOf(page, "ask")));
}

async function clickOnWait(page) {
  let lane = 0;
  while (!(await laneName(page, lane)).startsWith("server")) lane++;
  // The server spends most of its time waiting for the worker.
  for (let across = 0.5; across < 0.9 && !/futex/.test(await text(page, "#details h2")); across += 0.007) {
    await page.mouse.click(...(await lanePoint(page, lane, across)));
  }
  assert.match(await section(page, "Woken by"), /^worker \(tid/);
}

async function wakersAsInReport(page) {
  const rows = readJson("wakers.json").rows.filter((row) => row.from === "ask" && row.waker?.comm === "server");
  const wait = (await tableRows(page)).find((row) => row.Function.endsWith(" in ask"));
  await pickRow(page, wait.Function);
  const [, share] = (await section(page, "Woken by")).match(/([\d.]+)%\s+server \(pid \d+\), which was in server/);
  const expected =
    (parseFloat(wait.Self) * rows.reduce((sum, row) => sum + row.self, 0)) /
    readJson("wakers.json")
      .rows.filter((row) => row.from === "ask")
      .reduce((sum, row) => sum + row.self, 0);
  assert(Math.abs(share - expected) < 0.2, `${share}% should be ${expected}`);
}

async function criticalPath(page) {
  const report = readJson("path.json");
  const assertIsPath = async () => {
    assertTime(await text(page, "#shown"), report.total);
    assert((await rowOf(page, "render")) && !(await rowOf(page, "decoy")));
  };
  assert(await rowOf(page, "decoy"));
  await press(page, "c", "4");
  await assertIsPath();
  await openFlame(page, (await address(page)).replace(/flame.html.*/, "path.html"));
  await assertIsPath();
  await press(page, "c");
  await reopen(page);
  assert(await rowOf(page, "decoy"));
}

export const loop = [idleSwitch, lanes, slowStretch, backUndoesOneStep, keysAlone, laterStart, narrowAndWide];
export const chain = [oneWait, clickOnWait, wakersAsInReport, criticalPath];
