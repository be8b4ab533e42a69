// The labels of time under the strip and above the lanes.

import { moment } from "./format.js";
/** @import { Time } from "./data.js" */

const LABEL_WIDTH = 90;
const SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400];
/** In microseconds. */
const STEPS = [
  ...[1, 10, 100, 1e3, 1e4, 1e5].flatMap((power) => [power, 2 * power, 5 * power]),
  ...SECONDS.map((seconds) => seconds * 1e6),
];

/**
 * Marks round moments, in the context's font and colour.
 * @param {CanvasRenderingContext2D} context
 * @param {Time} time
 * @param {number[]} span
 * @param {{left: number, top: number, width: number}} box
 */
export function drawAxis(context, time, [start, end], { left, top, width }) {
  const least = ((end - start) * LABEL_WIDTH) / width;
  const step = STEPS.find((step) => step >= least) ?? Math.ceil(least / 86400e6) * 86400e6;
  const clock = (time.clockMs ?? 0) * 1000;
  for (let at = Math.ceil((clock + start) / step) * step - clock; at < end; at += step) {
    const x = ((at - start) / (end - start)) * width;
    const label = moment(time, at, step);
    context.fillRect(left + Math.round(x), top, 1, 6);
    if (x + 4 + context.measureText(label).width < width) context.fillText(label, left + x + 4, top + 9);
  }
}
