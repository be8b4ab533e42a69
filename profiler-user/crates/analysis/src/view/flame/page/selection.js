// The rows that the switches keep, each with its stack laid out flat, so that every question is one scan.

/** @import { Data, Thread } from "./data.js" */
/** @import { View } from "./view.js" */

/**
 * Row r's frames, from the root, are at `start[r]` up to `start[r + 1]` in `site` and `func`.
 * `leaf[r]` is the place of the frame that has its self time: the last that is no wait.
 * `line[r]` is its innermost site outside the kernel, or -1.
 * Threads share their stacks, so a row may have no frames, and give its weight to the earlier row `twin[r]`.
 * @typedef {object} Paths
 * @property {Uint32Array} start
 * @property {Uint32Array} twin
 * @property {Uint32Array} leaf
 * @property {Int32Array} line
 * @property {Uint32Array} site
 * @property {Uint32Array} func
 */

/**
 * For each row, an earlier one with its stack that is drawn and counted the same way, or else itself.
 * @param {Data} data
 * @param {(row: number) => number} groupOf
 */
function findTwins({ stacks, rows, noise }, groupOf) {
  const lastByStack = new Int32Array(stacks.up.length).fill(-1);
  const twin = new Uint32Array(rows.stack.length);
  for (let row = 0; row < twin.length; row++) {
    const last = lastByStack[rows.stack[row]];
    const isAlike = last >= 0 && rows.cause[last] === rows.cause[row] && rows.channel[last] === rows.channel[row];
    // Each row of a diff has its own variance.
    twin[row] = lastByStack[rows.stack[row]] = isAlike && groupOf(last) === groupOf(row) && !noise ? last : row;
  }
  return twin;
}

/**
 * @param {Data} data
 * @param {View} view
 * @returns {Paths}
 */
export function layOutPaths(data, view) {
  const { stacks, sites, functions, rows, threads, causes, kernelSite } = data;
  const inKernel = Uint8Array.from(sites.func, (func) => Number(functions[func].kind === "kernel"));
  const shown = inKernel.map((is) => Number(view.kernel || !is));
  const depth = new Uint32Array(stacks.up.length);
  for (let node = 1; node < depth.length; node++)
    depth[node] = depth[node - stacks.up[node]] + shown[stacks.site[node]];

  const grouped = Number(view.group !== "none");
  const groups = threads.map((thread) => (grouped ? thread[/** @type {keyof Thread} */ (view.group)] : 0));
  const twin = findTwins(data, (row) => groups[rows.thread[row]]);
  const start = new Uint32Array(rows.stack.length + 1);
  rows.stack.forEach((stack, row) => {
    const frames = grouped + Math.max(depth[stack], 1) + Number(rows.cause[row] > 0);
    start[row + 1] = start[row] + (twin[row] === row ? frames : 0);
  });

  const site = new Uint32Array(start[rows.stack.length]);
  const line = new Int32Array(rows.stack.length).fill(-1);
  const leaf = new Uint32Array(rows.stack.length);
  rows.stack.forEach((stack, row) => {
    if (twin[row] !== row) return;
    let at = start[row + 1];
    if (rows.cause[row]) site[--at] = causes[rows.cause[row]].site;
    leaf[row] = at - 1;
    if (!depth[stack]) site[--at] = kernelSite;
    for (let node = stack; node; node -= stacks.up[node]) {
      if (!shown[stacks.site[node]]) continue;
      site[--at] = stacks.site[node];
      if (line[row] < 0 && !inKernel[site[at]]) line[row] = site[at];
    }
    if (grouped) site[at - 1] = groups[rows.thread[row]];
  });
  const func = new Uint32Array(site.length);
  for (let at = 0; at < site.length; at++) func[at] = sites.func[site[at]];
  return { start, twin, leaf, line, site, func };
}

/** Weight and sampling variance, by channel. */
export class Tally {
  weight = [0, 0, 0];
  variance = [0, 0, 0];
  /** The weight of the channels that are switched on. */
  width = 0;
}

/** A weight and a variance for each channel. */
const SUMS = 6;

export class Selected {
  /**
   * @param {Data} data
   * @param {View} view
   * @param {Paths} paths
   */
  constructor(data, view, paths) {
    const { rows, time, threads } = data;
    this.data = data;
    this.paths = paths;
    this.channels = view.channels;

    const inRange = new Float64Array(rows.weight);
    if (time && view.range.length) {
      const [first, end] = view.range;
      inRange.fill(0);
      time.bucket.forEach((bucket, cell) => {
        if (bucket >= first && bucket < end) inRange[time.row[cell]] += time.weight[cell];
      });
    }

    const threadKept = threads.map(
      ({ process, thread }) =>
        (view.process < 0 || process === view.process) && (view.thread < 0 || thread === view.thread),
    );
    /** By row, with that of its twins: the weight of the chosen threads, within the time range. */
    this.weight = new Float64Array(inRange.length);
    /** By row: whether the switches keep it, whatever the time range. */
    this.switchedOn = new Uint8Array(inRange.length);
    /** By row: what it adds to a frame's width. */
    this.width = new Float64Array(inRange.length);
    /** By channel, with those that are switched off. */
    this.channelWeight = [0, 0, 0];
    for (let row = 0; row < inRange.length; row++) {
      if (!threadKept[rows.thread[row]]) continue;
      this.channelWeight[rows.channel[row]] += inRange[row];
      this.switchedOn[row] = Number(view.channels.includes(rows.channel[row]));
      this.weight[paths.twin[row]] += inRange[row];
      this.width[paths.twin[row]] += this.switchedOn[row] * inRange[row];
    }
    const kept = [];
    for (let row = 0; row < inRange.length; row++) {
      // A diff draws one side, and colours it by both.
      if (this.width[row] > 0 || (data.noise && threadKept[rows.thread[row]])) kept.push(row);
    }
    this.rows = new Uint32Array(kept);
    this.total = this.tally(this.rows);
  }

  /**
   * @param {Tally} tally
   * @param {number} row
   */
  add(tally, row) {
    const channel = this.data.rows.channel[row];
    tally.width += this.width[row];
    tally.weight[channel] += this.weight[row];
    if (this.data.noise) tally.variance[channel] += this.data.noise.variance[row];
  }

  /** @param {Uint32Array} rows */
  tally(rows) {
    const tally = new Tally();
    for (let i = 0; i < rows.length; i++) this.add(tally, rows[i]);
    return tally;
  }

  /** Self and total for each function that is on a stack. Recursion counts once. */
  byFunction() {
    const { start, leaf, func } = this.paths;
    const { functions, rows, noise } = this.data;
    // This visits every frame of every stack, so it adds into flat arrays and not into tallies.
    const [selfSums, totalSums] = [0, 1].map(() => new Float64Array(functions.length * SUMS));
    const lastRow = new Int32Array(functions.length).fill(-1);
    for (const row of this.rows) {
      const [channel, weight, variance] = [rows.channel[row], this.weight[row], noise ? noise.variance[row] : 0];
      for (let at = start[row], end = leaf[row]; at <= end; at++) {
        if (lastRow[func[at]] === row) continue;
        lastRow[func[at]] = row;
        totalSums[func[at] * SUMS + channel] += weight;
        totalSums[func[at] * SUMS + 3 + channel] += variance;
      }
      selfSums[func[leaf[row]] * SUMS + channel] += weight;
      selfSums[func[leaf[row]] * SUMS + 3 + channel] += variance;
    }
    /** @type {(sums: Float64Array, func: number) => Tally} */
    const tallyOf = (sums, func) => {
      const tally = new Tally();
      for (let channel = 0; channel < 3; channel++) {
        tally.weight[channel] = sums[func * SUMS + channel];
        tally.variance[channel] = sums[func * SUMS + 3 + channel];
        if (this.channels.includes(channel)) tally.width += tally.weight[channel];
      }
      return tally;
    };
    const present = [...functions.keys()].filter((func) => lastRow[func] >= 0 && functions[func].kind !== "group");
    return present.map((func) => ({ func, self: tallyOf(selfSums, func), total: tallyOf(totalSums, func) }));
  }

  /**
   * Marks the functions whose names match, and the rows that have one of them.
   * @param {string} query
   */
  search(query) {
    if (!query) return null;
    const matches = matcher(query);
    const functions = Uint8Array.from(this.data.functions, ({ name }) => Number(matches(name)));
    const { start, twin, func } = this.paths;
    const rows = new Uint8Array(this.weight.length);
    let width = 0;
    for (let row = 0; row < rows.length; row++) {
      rows[row] = rows[twin[row]];
      for (let at = start[row]; at < start[row + 1] && !rows[row]; at++) rows[row] = functions[func[at]];
      width += rows[row] * this.width[row];
    }
    return { functions, rows, width };
  }
}

/** @typedef {ReturnType<Selected["search"]>} Found */

/**
 * Names are full of brackets and stars, so a query matches as plain text too. A capital makes case matter.
 * @param {string} query
 * @returns {(name: string) => boolean}
 */
function matcher(query) {
  const exactCase = query !== query.toLowerCase();
  const asText = (/** @type {string} */ name) => (exactCase ? name : name.toLowerCase()).includes(query);
  try {
    const pattern = new RegExp(query, exactCase ? "" : "i");
    return (name) => pattern.test(name) || asText(name);
  } catch {
    return asText;
  }
}
