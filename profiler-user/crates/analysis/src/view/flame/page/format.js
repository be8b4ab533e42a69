// Numbers as text.

/** @import { Data, Time } from "./data.js" */

/** @param {number} value */
function threeDigits(value) {
  return value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
}

/**
 * @param {Data} data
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

/**
 * The moment at which a bucket starts, as precise as `buckets` of them make necessary.
 * @param {Time} time
 * @param {number} bucket
 * @param {number} buckets
 */
export function moment(time, bucket, buckets = 1) {
  const ns = Math.min(time.startNs + bucket * time.bucketNs, time.endNs);
  const step = buckets * time.bucketNs;
  const digits = Math.max(0, Math.ceil(-Math.log10(step / 1e9) - 1e-9));
  if (time.clockMs === null) return `${(ns / 1e9).toFixed(digits)} s`;
  return new Date(time.clockMs + ns / 1e6).toLocaleString([], {
    weekday: time.endNs - time.startNs > 86400e9 ? "short" : undefined,
    hour: "2-digit",
    minute: "2-digit",
    second: step < 60e9 ? "2-digit" : undefined,
    fractionalSecondDigits: digits ? /** @type {1 | 2 | 3} */ (Math.min(digits, 3)) : undefined,
    hourCycle: "h23",
  });
}
