// Whether a change is more than sampling noise: the test of query/diff/noise.rs, for any set of rows.

/** @import { Noise } from "./data.js" */
/** @import { Tally } from "./selection.js" */

/**
 * @param {Noise} noise
 * @param {Tally} tally
 */
export function isBeyondNoise({ bound, quantum, capacity }, { weight, variance }) {
  const steps = [0, 1].map(
    (i) => (variance[i] * Math.max(0, 1 - weight[i] / capacity[i]) + quantum[i] ** 2) / (weight[i] + quantum[i]),
  );
  const mean = (weight[0] * steps[1] + weight[1] * steps[0]) / (steps[0] + steps[1]);
  const terms = steps.map((step, i) => (weight[i] ? (weight[i] / step) * Math.log(weight[i] / mean) : 0));
  return terms[0] + terms[1] > bound;
}

/** @param {Tally} tally */
export function changeOf(tally) {
  return tally.weight[1] - tally.weight[0];
}
