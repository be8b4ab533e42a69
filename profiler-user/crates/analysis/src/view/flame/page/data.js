// The profile that `spent` put in the page. data.rs writes these shapes.

/**
 * @typedef {"user" | "kernel" | "group" | "wait"} Kind
 * A "group" stands for a command, process or thread, and a "wait" ends the stack of a thread that was off the CPU.
 *
 * @typedef {{name: string, module: string, kind: Kind}} Func
 * @typedef {{command: number, process: number, thread: number}} Thread The sites that stand for it in each grouping.
 * @typedef {{site: number, waker: string, wakerStack: number}} Cause
 *
 * @typedef {object} Data
 * @property {string} title
 * @property {string[]} facts
 * @property {string[]} notes
 * @property {string} unit "ns", or what the event counts.
 * @property {Func[]} functions
 * @property {string[]} files
 * @property {{func: number[], file: number[], line: number[], inlined: number[]}} sites A site is a line of a function.
 * @property {Record<number, string>} source The text of some sites.
 * @property {number} kernelSite Stands for a stack whose frames are all hidden.
 * @property {{up: number[], site: number[]}} stacks A tree. A node's parent is `up` places before it; node 0 is empty.
 * @property {Thread[]} threads
 * @property {Cause[]} causes Entry 0 stands for none.
 * @property {string[]} channels What the time divides into: the three states, or before and after.
 * @property {{stack: number[], thread: number[], cause: number[], channel: number[], weight: number[]}} rows
 * @property {Time | null} time
 * @property {Noise | null} noise Set in a diff.
 *
 * @typedef {object} Time Each entry of `row`, `bucket` and `weight` is one row's part of one bucket.
 * @property {number} startNs
 * @property {number} endNs
 * @property {number} bucketNs
 * @property {number | null} clockMs The wall clock at time 0, where the axis should show it.
 * @property {number[]} row
 * @property {number[]} bucket
 * @property {number[]} weight
 *
 * @typedef {{bound: number, quantum: number[], capacity: number[], variance: number[]}} Noise `variance` is by row.
 */

/**
 * @param {string} packed JSON, gzipped, in base64.
 * @returns {Promise<Data>}
 */
export function unpack(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/**
 * @param {Data} data
 * @param {number} site
 */
export function functionAt(data, site) {
  return data.functions[data.sites.func[site]];
}

/**
 * The sites of a stack, from its leaf to its root.
 * @param {Data} data
 * @param {number} stack
 */
export function sitesOf(data, stack) {
  const sites = [];
  for (let node = stack; node; node -= data.stacks.up[node]) sites.push(data.stacks.site[node]);
  return sites;
}

/** @param {Time} time */
export function bucketCount(time) {
  return Math.max(1, Math.ceil((time.endNs - time.startNs) / time.bucketNs));
}
