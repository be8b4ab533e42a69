// The menus that keep one command, process or thread, a critical path or a slow stretch.

import { functionAt } from "./data.js";
import { byId } from "./dom.js";
import { amount } from "./format.js";
import { isKept } from "./selection.js";
import { onStretch } from "./timeline.js";
import { LEVELS } from "./view.js";
/** @import { Data } from "./data.js" */
/** @import { Selected } from "./selection.js" */
/** @import { Update, View } from "./view.js" */

export const menu = (/** @type {string} */ id) => /** @type {HTMLSelectElement} */ (byId(id));

/**
 * The change that shows a thread's critical path, or none for -1. A path runs through other threads, so it keeps all.
 * @param {number} path
 */
export function onPath(path) {
  return { path, command: -1, process: -1, thread: -1, zoom: [] };
}

/**
 * @param {Data} data
 * @param {() => View} current
 * @param {Update} update
 */
export function setUpMenus(data, current, update) {
  const { time } = data;
  const [paths, stretches] = [time?.paths ?? [], time?.stretches ?? []];
  for (const { site } of paths) menu("path").add(new Option(`Path of ${functionAt(data, site).name}`, String(site)));
  stretches.forEach(({ site, text }, index) => {
    menu("stretch").add(new Option(`${text} · ${functionAt(data, site).name}`, String(index)));
  });
  menu("path").hidden = !paths.length;
  menu("stretch").hidden = !stretches.length;
  menu("frames").hidden = !data.frames;
  // Two runs share no process or thread IDs.
  if (data.noise) menu("group").length = 2;

  /** @type {Record<string, (value: string) => Partial<View>>} */
  const changes = {
    frames: (frames) => ({ frames, zoom: [] }),
    group: (group) => ({ group, zoom: [] }),
    command: (site) => ({ command: Number(site), process: -1, thread: -1 }),
    process: (site) => ({ process: Number(site), thread: -1 }),
    thread: (site) => ({ thread: Number(site) }),
    path: (site) => onPath(Number(site)),
    stretch: (index) =>
      time && index ? onStretch(time, stretches[Number(index)], current()) : { range: [], window: [], thread: -1 },
  };
  for (const [id, change] of Object.entries(changes)) menu(id).onchange = () => update(change(menu(id).value));
}

/**
 * Lists the commands, processes and threads by the time that the switches show, the busiest first.
 * @param {Selected} selected
 * @param {View} view
 */
export function fillMenus({ data, byThread }, view) {
  LEVELS.forEach((level, depth) => {
    /** @type {Map<number, {shown: number, busy: number}>} */
    const sums = new Map();
    data.threads.forEach((thread, index) => {
      if (!isKept(thread, view, LEVELS.slice(0, depth)) && thread[level] !== view[level]) return;
      const { shown, busy } = sums.get(thread[level]) ?? { shown: 0, busy: 0 };
      sums.set(thread[level], { shown: shown + byThread[index].shown, busy: busy + byThread[index].busy });
    });
    const ranked = [...sums].sort(([, a], [, b]) => b.busy - a.busy || b.shown - a.shown);
    const options = ranked
      .filter(([site, { shown }]) => shown > 0 || site === view[level])
      .map(([site, { shown }]) => new Option(`${functionAt(data, site).name} · ${amount(data, shown)}`, String(site)));
    menu(level).length = 1;
    for (const option of options) menu(level).add(option);
    menu(level).hidden = (sums.size < 2 && view[level] < 0) || (Boolean(data.noise) && depth > 0);
  });
}

/**
 * @param {Data} data
 * @param {View} view
 */
export function showMenus({ time }, view) {
  for (const id of /** @type {const} */ (["frames", "group", "path", ...LEVELS])) menu(id).value = String(view[id]);
  const stretch = time?.stretches.findIndex(({ start, end }) => start === view.range[0] && end === view.range[1]) ?? -1;
  menu("stretch").value = stretch < 0 ? "" : String(stretch);
  for (const id of ["path", "stretch", ...LEVELS]) menu(id).classList.toggle("narrows", menu(id).selectedIndex > 0);
}
