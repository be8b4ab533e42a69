// What each thread did at each moment, as running sums: any span of time then takes two lookups.

import {
  BLOCKED,
  BUSYNESS,
  THREAD_CHANNELS,
  GAP,
  IDLE,
  RUNNABLE,
  RUNNING,
  bucketCount,
  countUpTo,
  functionAt,
  sumsByThread,
} from "./data.js";
/** @import { Data, Gaps, Thread, Time } from "./data.js" */

/**
 * Blocked from `start` to `woken`, and then runnable until `end`. `row` has its stack, unless it is -1.
 * @typedef {{site: number, index: number, start: number, woken: number, end: number, row: number, waker: number, flags: number}} Gap
 *
 * At `THREAD_CHANNELS * i + channel`, `sums` has the microseconds in that channel up to `edges[i]`.
 * @typedef {{edges: Float64Array, sums: Float64Array}} Course
 */

/**
 * @param {Gaps} gaps
 * @returns {Course}
 */
function exactCourse({ start, lengths, flags }) {
  const edges = new Float64Array(lengths.length + 1);
  const sums = new Float64Array(edges.length * THREAD_CHANNELS);
  edges[0] = start;
  for (let i = 0; i < lengths.length; i++) {
    const [part, gapFlags] = [i % 3, flags[Math.floor(i / 3)] ?? 0];
    edges[i + 1] = edges[i] + lengths[i];
    sums.copyWithin((i + 1) * THREAD_CHANNELS, i * THREAD_CHANNELS, (i + 1) * THREAD_CHANNELS);
    // Where records were lost, the lane is empty.
    if (part === 0 && gapFlags & GAP.followsLoss) continue;
    const channel = part === 0 ? RUNNING : part === 2 ? RUNNABLE : gapFlags & GAP.idle ? IDLE : BLOCKED;
    sums[(i + 1) * THREAD_CHANNELS + channel] += lengths[i];
  }
  return { edges, sums };
}

export class Lane {
  /** @type {Course | undefined} */
  #course;
  #makeCourse;
  busy = 0;
  /** Under each name that it had. @type {Thread[]} */
  threads = [];

  /**
   * @param {number} site
   * @param {string} name
   * @param {Gaps | undefined} gaps
   * @param {() => Course} estimate What stands in for the gaps.
   */
  constructor(site, name, gaps, estimate) {
    this.site = site;
    this.name = name;
    this.gaps = gaps;
    this.#makeCourse = gaps ? () => exactCourse(gaps) : estimate;
  }

  get course() {
    return (this.#course ??= this.#makeCourse());
  }

  /**
   * Fills `into` with the time in each channel up to a moment.
   * @param {number} moment
   * @param {Float64Array} into
   */
  sumsAt(moment, into) {
    const { edges, sums } = this.course;
    const next = Math.max(1, Math.min(edges.length - 1, countUpTo(edges, moment)));
    const part = Math.max(0, Math.min(1, (moment - edges[next - 1]) / (edges[next] - edges[next - 1] || 1)));
    for (let channel = 0; channel < THREAD_CHANNELS; channel++) {
      const before = sums[(next - 1) * THREAD_CHANNELS + channel];
      into[channel] = before + part * (sums[next * THREAD_CHANNELS + channel] - before);
    }
  }

  /**
   * @param {number} index
   * @returns {Gap | undefined}
   */
  gap(index) {
    const { gaps, site } = this;
    if (!gaps || index < 0 || index >= gaps.row.length) return undefined;
    const [start, woken, end] = this.course.edges.subarray(3 * index + 1, 3 * index + 4);
    return {
      site,
      index,
      start,
      woken,
      end,
      row: gaps.row[index] - 1,
      waker: gaps.waker[index],
      flags: gaps.flags[index],
    };
  }

  /**
   * The index of the first gap that ends after a moment.
   * @param {number} moment
   */
  indexFrom(moment) {
    return Math.floor(Math.max(0, countUpTo(this.course.edges, moment) - 1) / 3);
  }

  /**
   * The gap that takes most of a span.
   * @param {number} from
   * @param {number} to
   */
  gapWithin(from, to) {
    let [best, most] = [/** @type {Gap | undefined} */ (undefined), 0];
    for (let index = this.indexFrom(from), gap; (gap = this.gap(index)) && gap.start < to; index++) {
      const overlap = Math.min(gap.end, to) - Math.max(gap.start, from);
      if (overlap > most) [best, most] = [gap, overlap];
    }
    return best;
  }
}

/**
 * Returns what gives a thread's course from the cells, bucket by bucket.
 * @param {Data} data
 * @param {Time} time
 */
function estimator({ rows, threads, unit }, time) {
  const { cells } = time;
  const count = bucketCount(time);
  const edges = Float64Array.from({ length: count + 1 }, (_, i) => Math.min(time.start + i * time.bucket, time.end));
  /** @type {Map<number, Float64Array> | undefined} */
  let bySite;
  const addUp = () => {
    /** @type {Map<number, Float64Array>} */
    const all = new Map(threads.map(({ thread }) => [thread, new Float64Array(edges.length * THREAD_CHANNELS)]));
    const byThread = threads.map(({ thread }) => /** @type {Float64Array} */ (all.get(thread)));
    let most = 1;
    for (let cell = 0; cell < cells.row.length; cell++) {
      const row = cells.row[cell];
      if (rows.channel[row] >= THREAD_CHANNELS) continue;
      const bucket = Math.min(count - 1, Math.floor((cells.start[cell] - time.start) / time.bucket));
      const sums = byThread[rows.thread[row]];
      most = Math.max(most, (sums[(bucket + 1) * THREAD_CHANNELS + rows.channel[row]] += cells.weight[cell]));
    }
    // An event that is no clock fills a lane where it was most frequent.
    const scale = unit === "ns" ? 1e-3 : time.bucket / most;
    for (const sums of all.values()) {
      for (let i = THREAD_CHANNELS; i < sums.length; i++) sums[i] = sums[i] * scale + sums[i - THREAD_CHANNELS];
    }
    return all;
  };
  return (/** @type {number} */ site) => ({
    edges,
    sums: /** @type {Float64Array} */ ((bySite ??= addUp()).get(site)),
  });
}

/**
 * A lane for each thread, the busy ones first.
 * @param {Data} data
 * @param {Time} time
 */
export function lanesOf(data, time) {
  const { rows, threads } = data;
  const [exact, estimate] = [new Map(time.lanes.map((gaps) => [gaps.site, gaps])), estimator(data, time)];
  /** @type {Map<number, Lane>} */
  const lanes = new Map();
  const sums = sumsByThread(data, rows.weight);
  threads.forEach((thread, at) => {
    // It stands for goroutines.
    if (sums[at].subarray(THREAD_CHANNELS).some(Boolean)) return;
    const site = thread.thread;
    const lane = lanes.get(site) ?? new Lane(site, functionAt(data, site).name, exact.get(site), () => estimate(site));
    lanes.set(site, lane);
    lane.threads.push(thread);
    sums[at].forEach((sum, channel) => (lane.busy += BUSYNESS[channel] * sum));
  });
  return [...lanes.values()].sort((a, b) => b.busy - a.busy || a.site - b.site);
}
