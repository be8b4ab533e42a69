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
 * @param {Data} data
 * @param {View} view
 * @returns {Paths}
 */
export function layOutPaths(data, view) {
  const { sites, functions, rows, threads, causes, kernelSite } = data;
  const { up, site: siteOf } = data.stacks;
  const funcOf = new Uint32Array(sites.func);
  const inKernel = funcOf.map((func) => Number(functions[func].kind === "kernel"));
  const shown = shownSites(data, view);
  const isServed = new Uint8Array(up.length);
  const depths = shown.map(() => new Uint32Array(up.length));
  for (let node = 1; node < up.length; node++) {
    const parent = node - up[node];
    isServed[node] = isServed[parent] | Number((sites.flags[siteOf[node]] & SITE.served) > 0);
    depths[0][node] = depths[0][parent] + shown[0][siteOf[node]];
    depths[1][node] = depths[1][parent] + shown[1][siteOf[node]];
  }

  const grouped = Number(view.group !== "none");
  const groups = threads.map((thread) => (grouped ? thread[/** @type {keyof Thread} */ (view.group)] : 0));
  const twin = findTwins(data, groups);
  const count = twin.length;
  const start = new Uint32Array(count + 1);
  for (let row = 0; row < count; row++) {
    const stack = rows.stack[row];
    const frames = grouped + Math.max(depths[isServed[stack]][stack], 1) + Number(rows.cause[row] > 0);
    start[row + 1] = start[row] + (twin[row] === row ? frames : 0);
  }

  const [site, func] = [new Uint32Array(start[count]), new Uint32Array(start[count])];
  const line = new Int32Array(count).fill(-1);
  for (let row = 0; row < count; row++) {
    if (twin[row] !== row) continue;
    const stack = rows.stack[row];
    const isShown = shown[isServed[stack]];
    let at = start[row + 1];
    if (rows.cause[row]) site[--at] = causes[rows.cause[row]].site;
    if (!depths[isServed[stack]][stack]) site[--at] = kernelSite;
    for (let node = stack; node; node -= up[node]) {
      if (!isShown[siteOf[node]]) continue;
      site[--at] = siteOf[node];
      if (line[row] < 0 && !inKernel[site[at]]) line[row] = site[at];
    }
    if (grouped) site[at - 1] = groups[rows.thread[row]];
  }
  for (let at = 0; at < site.length; at++) func[at] = funcOf[site[at]];
  return { start, twin, line, site, func };
}
