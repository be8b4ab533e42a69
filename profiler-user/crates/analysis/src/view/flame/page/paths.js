// Each row's stack laid out flat, with the frames that the switches keep, so that every question is one scan.

import { SITE } from "./data.js";
/** @import { Data, Thread } from "./data.js" */
/** @import { View } from "./view.js" */

/**
 * Row r's frames, from the root, are at `start[r]` up to `start[r + 1]` in `site` and `func`.
 * The last has its self time. `line[r]` is its innermost site outside the kernel, or -1.
 * Threads share their stacks, so a row may have no frames, and give its weight to the earlier row `twin[r]`.
 * @typedef {object} Paths
 * @property {Uint32Array} start
 * @property {Uint32Array} twin
 * @property {Int32Array} line
 * @property {Uint32Array} site
 * @property {Uint32Array} func
 */

/**
 * By site, whether it is shown: in a stack of native code, and in one that has frames that a runtime serves.
 * @param {Data} data
 * @param {View} view
 */
function shownSites({ sites, functions }, { kernel, frames }) {
  const dropped = { native: [SITE.notNative, SITE.notNative], app: [SITE.neverApp, SITE.neverApp | SITE.notApp] }[
    frames
  ] ?? [0, 0];
  return dropped.map((flag) => {
    const shown = new Uint8Array(sites.func.length);
    for (let site = 0; site < shown.length; site++) {
      shown[site] = Number((kernel || functions[sites.func[site]].kind !== "kernel") && !(sites.flags[site] & flag));
    }
    return shown;
  });
}

/**
 * The sites of a stack that the switches keep, from its leaf to its root.
 * @param {Data} data
 * @param {View} view
 * @param {number} stack
 */
export function sitesOf(data, view, stack) {
  const sites = [];
  for (let node = stack; node; node -= data.stacks.up[node]) sites.push(data.stacks.site[node]);
  const isServed = sites.some((site) => data.sites.flags[site] & SITE.served);
  const shown = shownSites(data, view)[Number(isServed)];
  return sites.filter((site) => shown[site]);
}

/**
 * For each row, an earlier one with its stack that is drawn and counted the same way, or else itself.
 * @param {Data} data
 * @param {number[]} groups By thread.
 */
function findTwins({ stacks, rows }, groups) {
  const lastByStack = new Int32Array(stacks.up.length).fill(-1);
  const twin = new Uint32Array(rows.stack.length);
  for (let row = 0; row < twin.length; row++) {
    const last = lastByStack[rows.stack[row]];
    const isAlike =
      last >= 0 &&
      rows.cause[last] === rows.cause[row] &&
      rows.channel[last] === rows.channel[row] &&
      groups[rows.thread[last]] === groups[rows.thread[row]];
    twin[row] = lastByStack[rows.stack[row]] = isAlike ? last : row;
  }
  return twin;
}

/**
 * By node: whether its stack has frames that a runtime serves, and how many of its frames each of `shown` keeps.
 * @param {Data} data
 * @param {Uint8Array[]} shown
 */
function measureStacks({ stacks: { up, site }, sites: { flags } }, [shownIfNative, shownIfServed]) {
  const isServed = new Uint8Array(up.length);
  const [native, served] = [new Uint32Array(up.length), new Uint32Array(up.length)];
  for (let node = 1; node < up.length; node++) {
    const parent = node - up[node];
    isServed[node] = isServed[parent] | Number((flags[site[node]] & SITE.served) > 0);
    native[node] = native[parent] + shownIfNative[site[node]];
    served[node] = served[parent] + shownIfServed[site[node]];
  }
  return { isServed, depths: [native, served] };
}

/**
 * @param {Data} data
 * @param {Uint32Array} twin
 * @param {ReturnType<typeof measureStacks>} stacks
 * @param {number} grouped 1 if a row starts with its group.
 */
function startsOf({ rows }, twin, { isServed, depths }, grouped) {
  const start = new Uint32Array(twin.length + 1);
  for (let row = 0; row < twin.length; row++) {
    const stack = rows.stack[row];
    const frames = grouped + Math.max(depths[isServed[stack]][stack], 1) + Number(rows.cause[row] > 0);
    start[row + 1] = start[row] + (twin[row] === row ? frames : 0);
  }
  return start;
}

/**
 * @param {Data} data
 * @param {View} view
 * @returns {Paths}
 */
export function layOutPaths(data, view) {
  const { sites, functions, rows, threads, causes, kernelSite } = data;
  const { up, site: siteOf } = data.stacks;
  const funcOf = new Uint32Array(sites.func);
  const shown = shownSites(data, view);
  const { isServed, depths } = measureStacks(data, shown);
  const grouped = Number(view.group !== "none");
  const groups = threads.map((thread) => (grouped ? thread[/** @type {keyof Thread} */ (view.group)] : 0));
  const twin = findTwins(data, groups);
  const start = startsOf(data, twin, { isServed, depths }, grouped);

  const [site, func] = [new Uint32Array(start[twin.length]), new Uint32Array(start[twin.length])];
  const line = new Int32Array(twin.length).fill(-1);
  /** @type {(at: number, what: number) => void} */
  const put = (at, what) => {
    func[at] = funcOf[(site[at] = what)];
  };
  // By node: where its frames end in an earlier row. Most of a stack can be copied from there.
  const ends = shown.map(() => new Uint32Array(up.length));
  /** @param {number} row */
  const layOut = (row) => {
    let node = rows.stack[row];
    const kind = isServed[node];
    const first = start[row] + grouped;
    const end = first + depths[kind][node];
    if (grouped) put(first - 1, groups[rows.thread[row]]);
    if (end === first) put(first, kernelSite);
    if (rows.cause[row]) put(start[row + 1] - 1, causes[rows.cause[row]].site);
    let at = end;
    for (; node && !ends[kind][node]; node -= up[node]) {
      ends[kind][node] = at;
      if (shown[kind][siteOf[node]]) put(--at, siteOf[node]);
    }
    for (let from = ends[kind][node]; at > first;) {
      site[--at] = site[--from];
      func[at] = func[from];
    }
    for (at = end - 1; at >= first && functions[func[at]].kind === "kernel";) at--;
    if (at >= first) line[row] = site[at];
  };
  for (let row = 0; row < twin.length; row++) if (twin[row] === row) layOut(row);
  return { start, twin, line, site, func };
}
