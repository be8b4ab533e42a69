// The rows that the switches keep, with their weights.

import { BUSYNESS, CHANNELS, sumsByThread } from "./data.js";
import { LEVELS } from "./view.js";
/** @import { Cells, Data, Thread } from "./data.js" */
/** @import { Paths } from "./paths.js" */
/** @import { View } from "./view.js" */

/** Weight and sampling variance, by channel. */
export class Tally {
  weight = [0, 0, 0, 0, 0, 0];
  variance = [0, 0];
  /** The weight of the channels that are switched on. */
  width = 0;
}

/** A weight for each channel, and a variance for each side of a diff. */
const SUMS = CHANNELS + 2;

/** A tally that stays in a flat array, since of most functions only the width is read. */
class FlatTally {
  #sums;
  #at;
  width = 0;

  /**
   * @param {Float64Array} sums
   * @param {number} at
   * @param {number[]} channels Those that are switched on.
   */
  constructor(sums, at, channels) {
    this.#sums = sums;
    this.#at = at;
    for (let i = 0; i < channels.length; i++) this.width += sums[at + channels[i]];
  }

  get weight() {
    return [...this.#sums.subarray(this.#at, this.#at + CHANNELS)];
  }

  get variance() {
    return [0, 1].map((side) => this.#sums[this.#at + CHANNELS + side]);
  }
}

/**
 * By row: its weight within a range of time.
 * @param {Cells} cells
 * @param {number[]} range
 * @param {number} rowCount
 */
function weightsWithin({ row, start, length, weight }, [first = -Infinity, end = Infinity], rowCount) {
  const sums = new Float64Array(rowCount);
  for (let cell = 0; cell < row.length; cell++) {
    const [from, size] = [start[cell], length[cell]];
    const overlap = Math.min(from + size, end) - Math.max(from, first);
    if (size ? overlap > 0 : from >= first && from < end) sums[row[cell]] += weight[cell] * (size ? overlap / size : 1);
  }
  return sums;
}

/** @type {<T>(items: T[], valueOf: (item: T, index: number) => number) => number} */
const sumOver = (items, valueOf) => items.reduce((sum, item, index) => sum + valueOf(item, index), 0);

/** @param {Float64Array} values */
function placesAboveZero(values) {
  const places = new Uint32Array(values.length);
  let count = 0;
  for (let at = 0; at < values.length; at++) if (values[at] > 0) places[count++] = at;
  return places.subarray(0, count);
}

/**
 * Whether the menus of these levels keep a thread.
 * @param {Thread} thread
 * @param {View} view
 * @param {readonly (keyof Thread)[]} levels
 */
export function isKept(thread, view, levels) {
  return levels.every((level) => view[level] < 0 || thread[level] === view[level]);
}

export class Selected {
  /**
   * @param {Data} data
   * @param {View} view
   * @param {Paths} paths
   */
  constructor(data, view, paths) {
    const { rows, time, threads, noise } = data;
    const count = rows.weight.length;
    this.data = data;
    this.paths = paths;
    this.channels = view.channels;
    this.path = time?.paths.find(({ site }) => site === view.path);
    this.cells = (this.path ?? time)?.cells;
    const isPart = this.cells && (this.path || view.range.length);
    const inRange = this.cells && isPart ? weightsWithin(this.cells, view.range, count) : rows.weight;

    const threadKept = threads.map((thread) => Number(isKept(thread, view, LEVELS)));
    const channelOn = data.channels.map((_, channel) => Number(view.channels.includes(channel)));
    /** By row, with that of its twins: the weight of the chosen threads, within the time range. */
    this.weight = new Float64Array(count);
    this.variance = new Float64Array(noise ? count : 0);
    /** By row: whether the switches keep it, whatever the time range. */
    this.switchedOn = new Uint8Array(count);
    /** By row: what it adds to a frame's width. */
    this.width = new Float64Array(count);
    this.#addRows(inRange, threadKept, channelOn);

    const sums = sumsByThread(data, inRange);
    /** By channel, with those that are switched off. */
    this.channelWeight = BUSYNESS.map((_, channel) =>
      sumOver(sums, (sum, thread) => threadKept[thread] * sum[channel]),
    );
    /** By thread, whatever the menus keep: the weight that is switched on, and how busy that makes it. */
    this.byThread = sums.map((sum) => ({
      shown: sumOver(view.channels, (channel) => sum[channel]),
      busy: sumOver(view.channels, (channel) => BUSYNESS[channel] * sum[channel]),
    }));
    // A diff draws one side, and colours it by both.
    this.rows = placesAboveZero(noise ? this.weight : this.width);
    this.total = this.tally(this.rows);
  }

  /**
   * @param {Float64Array} inRange By row.
   * @param {number[]} threadKept
   * @param {number[]} channelOn
   */
  #addRows(inRange, threadKept, channelOn) {
    const { weight, width, variance, switchedOn } = this;
    const [{ thread, channel }, { noise }, { twin }] = [this.data.rows, this.data, this.paths];
    for (let row = 0; row < twin.length; row++) {
      if (!threadKept[thread[row]]) continue;
      weight[twin[row]] += inRange[row];
      if ((switchedOn[row] = channelOn[channel[row]])) width[twin[row]] += inRange[row];
      if (noise) variance[twin[row]] += noise.variance[row];
    }
  }

  /**
   * @param {Tally} tally
   * @param {number} row
   */
  add(tally, row) {
    const channel = this.data.rows.channel[row];
    tally.width += this.width[row];
    tally.weight[channel] += this.weight[row];
    if (this.data.noise) tally.variance[channel] += this.variance[row];
  }

  /** @param {Uint32Array} rows */
  tally(rows) {
    const { channel } = this.data.rows;
    const sums = new Float64Array(SUMS);
    for (let i = 0; i < rows.length; i++) sums[channel[rows[i]]] += this.weight[rows[i]];
    if (this.data.noise) for (const row of rows) sums[CHANNELS + channel[row]] += this.variance[row];
    const { weight, variance, width } = new FlatTally(sums, 0, this.channels);
    return Object.assign(new Tally(), { weight, variance, width });
  }

  /** Self and total for each function and wait that is on a stack. Recursion counts once. */
  byFunction() {
    const { start, func } = this.paths;
    const { functions, rows, noise } = this.data;
    // This visits every frame of every stack, so it adds into flat arrays and not into tallies.
    const [selfSums, totalSums] = [0, 1].map(() => new Float64Array(functions.length * SUMS));
    const lastRow = new Int32Array(functions.length).fill(-1);
    for (let i = 0; i < this.rows.length; i++) {
      const row = this.rows[i];
      const channel = rows.channel[row];
      const weight = this.weight[row];
      const variance = noise ? this.variance[row] : 0;
      const end = start[row + 1];
      for (let at = start[row]; at < end; at++) {
        if (lastRow[func[at]] === row) continue;
        lastRow[func[at]] = row;
        totalSums[func[at] * SUMS + channel] += weight;
        if (variance) totalSums[func[at] * SUMS + CHANNELS + channel] += variance;
      }
      selfSums[func[end - 1] * SUMS + channel] += weight;
      if (variance) selfSums[func[end - 1] * SUMS + CHANNELS + channel] += variance;
    }
    const present = [...functions.keys()].filter((func) => lastRow[func] >= 0 && functions[func].kind !== "group");
    return present.map((func) => ({
      func,
      self: new FlatTally(selfSums, func * SUMS, this.channels),
      total: new FlatTally(totalSums, func * SUMS, this.channels),
    }));
  }

  /**
   * Marks the rows whose frames pass a test, whatever the time range.
   * @param {(start: number, end: number) => boolean} test It gets the frames' places in the paths.
   */
  rowsWhere(test) {
    const { start, twin } = this.paths;
    const rows = new Uint8Array(twin.length);
    for (let row = 0; row < rows.length; row++) {
      rows[row] = twin[row] === row ? Number(test(start[row], start[row + 1])) : rows[twin[row]];
    }
    return rows;
  }

  /** @param {(func: number) => unknown} isWanted */
  rowsWith(isWanted) {
    const { func } = this.paths;
    return this.rowsWhere((start, end) => {
      for (let at = start; at < end; at++) if (isWanted(func[at])) return true;
      return false;
    });
  }

  /**
   * Marks the functions whose names match, and the rows that have one of them.
   * @param {string} query
   */
  search(query) {
    if (!query) return null;
    const matches = matcher(query);
    const functions = Uint8Array.from(this.data.functions, ({ name }) => Number(matches(name)));
    const rows = this.rowsWith((func) => functions[func]);
    return { functions, rows, width: this.rows.reduce((sum, row) => sum + rows[row] * this.width[row], 0) };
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
