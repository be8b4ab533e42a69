// Whether a change is more than noise: the test of query/diff, for any set of rows.

/** @import { Noise } from "./data.js" */
/** @import { Tally } from "./selection.js" */

/**
 * A tally's growth beyond what is common to all functions, and how much of that noise could explain.
 * @param {Noise} noise
 * @param {Tally} tally
 * @param {number} func Whose time it is, or -1 for the whole. That and a command are judged with no common factor.
 * @param {"self" | "total"} part
 */
export function judge({ bound, quantum, capacity, common, spreads, totalSpread, commands }, tally, func, part) {
  const isWhole = func < 0 || commands.includes(func);
  const factor = isWhole ? 1 : common;
  const weight = [tally.weight[0] * factor, tally.weight[1]];
  const variance = [tally.variance[0] * factor ** 2, tally.variance[1]];
  const steps = [0, 1].map((i) => {
    const scale = i ? 1 : factor / common;
    const [one, most] = [quantum[i] * scale, capacity[i] * scale];
    return (variance[i] * Math.max(0, 1 - weight[i] / most) + one ** 2) / (weight[i] + one);
  });
  const mean = (weight[0] * steps[1] + weight[1] * steps[0]) / (steps[0] + steps[1]);
  const terms = steps.map((step, i) => (weight[i] ? (weight[i] / step) * Math.log(weight[i] / mean) : 0));
  const [change, surprise] = [weight[1] - weight[0], terms[0] + terms[1]];
  const sampling =
    surprise > 1e-6
      ? Math.abs(change) * Math.sqrt(bound / surprise)
      : Math.sqrt(2 * bound * mean * (steps[0] + steps[1]));
  const spread = isWhole ? totalSpread : (spreads[func]?.[part === "self" ? 0 : 1] ?? 0);
  const margin = Math.hypot(sampling, spread * (weight[0] + weight[1]));
  return { change, margin, isReal: Math.abs(change) > margin };
}
