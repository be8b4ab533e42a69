// The profile that `spent` put in the page. data.rs writes these shapes.

/**
 * @typedef {"user" | "kernel" | "group" | "wait"} Kind
 * A "group" stands for a command, process or thread, and a "wait" ends the stack of a thread that was off the CPU.
 *
 * @typedef {{name: string, module: string, kind: Kind}} Func
 * @typedef {{command: number, process: number, thread: number}} Thread The sites that stand for it in each grouping.
 * @typedef {{site: number, object: string, waker: number, wakerThread: string, wakerStack: number}} Cause
 *
 * @typedef {object} Data
 * @property {string} title
 * @property {string[]} facts
 * @property {string[]} notes
 * @property {string} lead The sentence that names the cause, or empty.
 * @property {boolean} opensOnGoroutines
 * @property {string} unit "ns", or what the event counts.
 * @property {Func[]} functions
 * @property {string[]} files
 * @property {{func: number[], file: number[], line: number[], flags: number[]}} sites A site is a line of a function.
 * @property {Record<number, string>} source The text of some sites.
 * @property {number} kernelSite Stands for a stack whose frames are all hidden.
 * @property {string | null} frames The value of `--frames` to open with, if there is a runtime.
 * @property {{up: Int32Array, site: Int32Array}} stacks A tree. A node's parent is `up` places before it; node 0 is empty.
 * @property {Thread[]} threads
 * @property {Cause[]} causes Entry 0 stands for none.
 * @property {string[]} wakers Entry 0 stands for none.
 * @property {string[]} channels What the time divides into: four for threads and two for goroutines, or before and after.
 * @property {Record<"stack" | "thread" | "cause" | "channel", Int32Array> & {weight: Float64Array}} rows
 * @property {Time | null} time
 * @property {Noise | null} noise Set in a diff.
 *
 * @typedef {object} Time Every time is in microseconds.
 * @property {number} start
 * @property {number} end
 * @property {number} bucket The length of a bar of the strip.
 * @property {number} interval What one sample, or one short wait, stands for.
 * @property {boolean} isExact Each cell is one sample or wait, and not a row's part of a bucket.
 * @property {number | null} clockMs The wall clock at time 0, where the axis should show it.
 * @property {number[][]} active The spans in which the recording ran.
 * @property {Cells} cells
 * @property {Gaps[]} lanes Empty unless it is exact.
 * @property {{site: number, start: number, end: number, text: string}[]} stretches The slowest first.
 * @property {Path[]} paths
 * @property {boolean} opensOnPath The first path was asked for.
 *
 * @typedef {{row: Int32Array} & Record<"start" | "length" | "weight", Float64Array>} Cells When the rows' time was spent.
 *
 * @typedef {object} Gaps A thread's times off the CPU.
 * @property {number} site The thread's.
 * @property {number} start
 * @property {number[]} lengths For each gap: the run before it, its blocked part and its runnable part. Then a last run.
 * @property {number[]} row For each gap: one more than the row that has its stack, or 0.
 * @property {number[]} waker For each gap: the site of the thread that ended it, or 0.
 * @property {number[]} flags
 *
 * @typedef {object} Path A thread's critical path.
 * @property {number} site The thread's.
 * @property {string} note
 * @property {Cells} cells
 * @property {Record<number, number[]>} pieces By thread's site: when it joins and leaves the path, in turn.
 *
 * @typedef {object} Noise As query/diff has it.
 * @property {number} bound
 * @property {number[]} quantum
 * @property {number[]} capacity
 * @property {number} common The factor by which all functions changed alike.
 * @property {number[]} variance By row.
 * @property {Record<number, number[]>} spreads By function: the spread between runs, of its self time and its total.
 * @property {number} totalSpread
 * @property {number[]} commands The functions that stand for commands.
 * @property {number[]} edited The functions whose lines cannot be compared.
 */

export const [RUNNING, RUNNABLE, BLOCKED, IDLE, PARKED, RESTING] = [0, 1, 2, 3, 4, 5];
export const CHANNELS = 6;
/** The channels of threads come first. Goroutines are never shown with them, as their time is no thread's. */
export const THREAD_CHANNELS = 4;
/** What each channel counts for where threads are ranked. One that only sleeps comes after one that works. */
export const BUSYNESS = [3, 3, 1, 0, 1, 0];
export const SITE = { inlined: 1, served: 2, notApp: 4, notNative: 8, neverApp: 16 };
export const GAP = { ending: 7, idle: 8, followsLoss: 16, throttled: 32, borrowed: 64 };

/**
 * Turns differences into their running sums.
 * @param {number[]} values
 */
function accumulate(values) {
  for (let i = 1; i < values.length; i++) values[i] += values[i - 1];
}

/** Reads what `Data::to_bytes` writes. */
class Reader {
  #bytes;
  #at = 0;

  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.#bytes = bytes;
  }

  #number() {
    const bytes = this.#bytes;
    let at = this.#at++;
    if (bytes[at] < 128) return (bytes[at] << 25) >> 25;
    let value = 0;
    let scale = 1;
    for (; bytes[at] > 127; scale *= 128) value += (bytes[at++] & 127) * scale;
    this.#at = at + 1;
    // The last byte has the sign.
    return value + ((bytes[at] << 25) >> 25) * scale;
  }

  integers() {
    return this.#fill(new Int32Array(this.#number()));
  }

  floats() {
    return this.#fill(new Float64Array(this.#number()));
  }

  /**
   * @template {Int32Array | Float64Array} T
   * @param {T} column
   */
  #fill(column) {
    const unit = this.#number();
    for (let i = 0, value = 0; i < column.length;) {
      const difference = this.#number();
      const count = difference ? 1 : this.#number();
      value += unit * difference;
      if (count > 16) column.fill(value, i, (i += count));
      else for (const end = i + count; i < end; i++) column[i] = value;
    }
    return column;
  }

  /** @returns {Data} Without its columns. */
  json() {
    const length = this.#number();
    return JSON.parse(new TextDecoder().decode(this.#bytes.subarray(this.#at, (this.#at += length))));
  }
}

/**
 * @param {string} packed Gzipped, in base64.
 * @returns {Promise<Data>}
 */
export async function unpack(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const plain = new Response(new Response(bytes).body?.pipeThrough(new DecompressionStream("gzip")));
  const read = new Reader(new Uint8Array(await plain.arrayBuffer()));
  const data = read.json();
  const [up, site, stack, thread, cause, channel] = Array.from({ length: 6 }, () => read.integers());
  data.stacks = { up, site };
  data.rows = { stack, thread, cause, channel, weight: read.floats() };
  for (const owner of data.time ? [data.time, ...data.time.paths] : []) {
    owner.cells = { row: read.integers(), start: read.floats(), length: read.floats(), weight: read.floats() };
  }
  for (const path of data.time?.paths ?? []) Object.values(path.pieces).forEach(accumulate);
  return data;
}

/**
 * @param {Data} data
 * @param {number} site
 */
export function functionAt(data, site) {
  return data.functions[data.sites.func[site]];
}

/**
 * By thread, and then by channel.
 * @param {Data} data
 * @param {Float64Array} weights By row.
 */
export function sumsByThread({ threads, rows: { thread, channel } }, weights) {
  const sums = new Float64Array(threads.length * CHANNELS);
  for (let row = 0; row < weights.length; row++) sums[thread[row] * CHANNELS + channel[row]] += weights[row];
  return threads.map((_, at) => sums.subarray(at * CHANNELS, (at + 1) * CHANNELS));
}

/** @param {Time} time */
export function bucketCount(time) {
  return Math.max(1, Math.ceil((time.end - time.start) / time.bucket));
}

/**
 * How many of these ascending values are at most `value`.
 * @param {ArrayLike<number>} values
 * @param {number} value
 */
export function countUpTo(values, value) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}
