// Numbers as text.

/** @import { Data, Time } from "./data.js" */

/** @param {number} value */
function threeDigits(value) {
  return value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
}

/**
 * @param {{unit: string}} data
 * @param {number} weight
 */
export function amount({ unit }, weight) {
  if (!weight) return "0";
  const suffixes =
    unit === "ns" ? [" ns", " µs", " ms", " s"] : ["", "k", "M", "G", "T"].map((size) => `${size} ${unit}`);
  let step = 0;
  for (; weight >= 999.5 && step < suffixes.length - 1; step++) weight /= 1000;
  return (step ? threeDigits(weight) : weight.toFixed(0)) + suffixes[step];
}

/**
 * @param {Data} data
 * @param {number} change
 */
export function signedAmount(data, change) {
  return (change > 0 ? "+" : change < 0 ? "−" : "") + amount(data, Math.abs(change));
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  return share > 0 && share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

/** @param {number} micros */
export function duration(micros) {
  return amount({ unit: "ns" }, micros * 1000);
}

/**
 * A moment, with as many digits as tell it from one that is `step` later. Both are in microseconds.
 * @param {Time} time
 * @param {number} at
 * @param {number} step
 */
export function moment(time, at, step) {
  const digits = Math.max(0, Math.min(6, Math.ceil(6 - Math.log10(step) - 1e-9)));
  if (time.clockMs === null) return `${(at / 1e6).toFixed(digits)} s`;
  return new Date(time.clockMs + at / 1e3).toLocaleString([], {
    weekday: time.end - time.start > 86400e6 ? "short" : undefined,
    hour: "2-digit",
    minute: "2-digit",
    second: step < 60e6 ? "2-digit" : undefined,
    fractionalSecondDigits: digits ? /** @type {1 | 2 | 3} */ (Math.min(digits, 3)) : undefined,
    hourCycle: "h23",
  });
}

/**
 * @param {Time} time
 * @param {number[]} span
 */
export function spanText(time, [start, end]) {
  return [start, end].map((at) => moment(time, at, Math.max(1, (end - start) / 20))).join(" – ");
}
