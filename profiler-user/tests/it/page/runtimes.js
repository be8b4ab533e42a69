// Goroutines, on tests/workloads/parked.go, and a tokio service, on tasks.rs.

import assert from "node:assert/strict";
import { hoverFrame } from "./chromium.js";
import { assertTime, atEachWidth, press, readJson, rowOf, tableRows, text } from "./reading.js";

const pressed = (page) =>
  page
    .locator("#channels, #goroutines")
    .locator("[aria-pressed=true]")
    .evaluateAll((all) => all.map(({ id }) => id));

async function goroutinesAreApartFromThreads(page) {
  assert.match(await text(page, "#lead"), /[Gg]oroutines .*parked .*mutex in main\.onMutex/);
  assert.deepEqual(await pressed(page), ["parked"]);
  assertTime(await text(page, "#shown"), readJson("parked.json").total);
  assertTime(await text(page, "#hidden-idle"), readJson("all-parked.json").total - readJson("parked.json").total);
  assert.match(await text(page, "footer"), /Goroutines are sampled: ±/);
  await hoverFrame(page, "main.onMutex");
  assert(!(await rowOf(page, "main.consume")));
  await press(page, "6");
  assert(await rowOf(page, "main.consume"));

  await press(page, "1", "l");
  assert.deepEqual(await pressed(page), ["running", "runnable", "blocked"]);
  assertTime(await text(page, "#shown"), readJson("threads.json").total);
  assert((await rowOf(page, "main.count")) && !(await rowOf(page, "main.onMutex")));
  await page.click("#parked");
  await atEachWidth(page, () => hoverFrame(page, "main.onMutex"));
}

async function opensOnOwnCode(page) {
  assert.match(await text(page, "#lead"), /tasks held up the executor/);
  const { y } = await hoverFrame(page, "tasks::compact_logs");
  assert(y - (await page.locator("#flame").boundingBox()).y < 100 && !(await page.isVisible("#above")));

  await press(page, "2", "3");
  const [report, shown] = [readJson("app.json"), await tableRows(page)];
  for (const { label, self } of report.rows.slice(0, 3))
    assertTime(shown.find((row) => row.Function === label)["Self time"], self);
  assert.equal(shown.length, report.rows.length);
}

export const goroutines = [goroutinesAreApartFromThreads];
export const tasks = [opensOnOwnCode];
