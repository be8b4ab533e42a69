// Opens a page in the headless Chromium that is on the PATH, and uses it as a person would.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

const ROW_HEIGHT = 20;

/** Runs `use` with a page. Fails on any console error, dialog or request for something other than a local file. */
export async function withPage(use) {
  const executablePath = process.env.PATH.split(delimiter)
    .map((folder) => join(folder, "chromium"))
    .find(existsSync);
  assert(executablePath, "chromium is not on the PATH");
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  try {
    const page = await browser.newPage({ viewport: { width: 1400, height: 900 } });
    const faults = [];
    page.on("console", (message) => ["error", "warning"].includes(message.type()) && faults.push(message.text()));
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("request", (request) => request.isNavigationRequest() || faults.push(`requested ${request.url()}`));
    page.on("dialog", (dialog) => {
      faults.push(`opened a dialog: ${dialog.message()}`);
      return dialog.dismiss();
    });
    try {
      return await use(page);
    } finally {
      assert.deepEqual(faults, []);
    }
  } finally {
    await browser.close();
  }
}

export async function openFlame(page, url) {
  await page.goto("about:blank");
  await page.goto(url);
  await page.waitForSelector("body[data-ready]");
}

/** The point of the graph at this row, and this share of its width. */
export async function pointAt(page, depth, across) {
  const box = await page.locator("#flame").boundingBox();
  return { x: box.x + across * box.width, y: box.y + (depth + 0.5) * ROW_HEIGHT };
}

/** Finds a frame by what its tooltip says, and leaves the pointer on it. */
export async function hoverFrame(page, name) {
  const point = await page.locator("#flame").evaluate(
    (canvas, [name, rowHeight]) => {
      const box = canvas.getBoundingClientRect();
      const tooltip = document.getElementById("tooltip");
      for (let y = box.top + rowHeight / 2; y < box.bottom; y += rowHeight) {
        for (let x = box.left + 10; x < box.right; x += 40) {
          canvas.dispatchEvent(new MouseEvent("mousemove", { clientX: x, clientY: y }));
          if (!tooltip.hidden && tooltip.firstChild.textContent === name) return { x, y };
        }
      }
      return null;
    },
    [name, ROW_HEIGHT],
  );
  assert(point, `no frame ${name} is drawn`);
  await page.mouse.move(point.x, point.y);
  return point;
}

export async function clickFrame(page, name) {
  const { x, y } = await hoverFrame(page, name);
  await page.mouse.click(x, y);
}

/** The red, green and blue of a frame, above its label. */
export async function colourOf(page, name) {
  const { x, y } = await hoverFrame(page, name);
  return page.locator("#flame").evaluate(
    (canvas, [x, y]) => {
      const box = canvas.getBoundingClientRect();
      const copy = new OffscreenCanvas(1, 1).getContext("2d");
      copy.drawImage(canvas, Math.round(box.left - x), Math.round(box.top - y + 8));
      return [...copy.getImageData(0, 0, 1, 1).data.slice(0, 3)];
    },
    [x, y],
  );
}
