// What the reader has chosen, and its form in the URL's fragment.

import { BLOCKED, IDLE, PARKED, RESTING, RUNNABLE, RUNNING, THREAD_CHANNELS } from "./data.js";
/** @import { Data } from "./data.js" */

/**
 * @typedef {object} View
 * @property {boolean} inverted
 * @property {boolean} kernel
 * @property {string} frames "all", "app" or "native".
 * @property {string} group "none", "command", "process" or "thread".
 * @property {number[]} channels Those that give frames their width.
 * @property {number} command A command's site, or -1 for all.
 * @property {number} process A process's site, or -1 for all.
 * @property {number} thread A thread's site, or -1 for all.
 * @property {number} path The site of the thread whose critical path is shown, or -1.
 * @property {number[]} range The time that is selected, in microseconds; empty for all.
 * @property {number[]} window The time that the lanes show; empty for all.
 * @property {number[]} wait The selected wait: its thread's site, and its place among that thread's gaps. Or empty.
 * @property {number[]} zoom The functions from the root to the frame that fills the width.
 * @property {number} func The function picked in a table, or -1.
 * @property {string} search
 * @property {string} sort A column's name; with "-" before it, in reverse.
 * @property {boolean} tables
 * @property {boolean} lanes
 * @property {string} theme "light", "dark", or empty for the system's.
 *
 * Changes in a row with the same `gesture`, such as the letters of one search, are one step for Back.
 * @typedef {(change: Partial<View>, gesture?: string) => void} Update
 */

export const LEVELS = /** @type {const} */ (["command", "process", "thread"]);
export const FRAMES = ["app", "all", "native"];

/**
 * @param {Data} data
 * @returns {View}
 */
export function defaultView(data) {
  const { time, noise } = data;
  const commands = new Set(data.threads.map((thread) => thread.command));
  const isAllIdle = data.rows.channel.every((channel) => channel >= IDLE);
  // A critical path adds up to the wall time only with its idle time.
  const idle = isAllIdle || time?.opensOnPath ? [IDLE] : [];
  const goroutines = [data.opensOnGoroutines && data.rows.channel.includes(PARKED) ? PARKED : RESTING];
  return {
    inverted: false,
    kernel: true,
    frames: data.frames ?? "all",
    group: commands.size > 1 ? "command" : "none",
    channels: noise ? [1] : data.opensOnGoroutines ? goroutines : [RUNNING, RUNNABLE, BLOCKED, ...idle],
    command: -1,
    process: -1,
    thread: -1,
    path: time?.opensOnPath ? time.paths[0].site : -1,
    range: [],
    window: [],
    wait: [],
    zoom: [],
    func: -1,
    search: "",
    sort: noise ? "Change" : "Self",
    tables: true,
    lanes: Boolean(time?.isExact) && !data.opensOnGoroutines,
    theme: "",
  };
}

/**
 * @param {View} view
 * @param {View} defaults
 */
export function toFragment(view, defaults) {
  const text = (/** @type {unknown} */ value) => (Array.isArray(value) ? value.join(".") : String(value));
  const usual = new Map(Object.entries(defaults));
  const changed = Object.entries(view).filter(([key, value]) => text(value) !== text(usual.get(key)));
  return `#${new URLSearchParams(changed.map(([key, value]) => [key, text(value)]))}`;
}

/**
 * A link may be mistyped, or made for an older page of the same name: what makes no sense is ignored.
 * @param {string} fragment
 * @param {View} defaults
 * @param {Data} data
 * @returns {View}
 */
export function fromFragment(fragment, defaults, { channels, threads, functions, time, noise }) {
  const given = new URLSearchParams(fragment.slice(1));
  const entries = Object.entries(defaults).map(([key, usual]) => {
    const text = given.get(key);
    if (text === null) return [key, usual];
    if (typeof usual === "string") return [key, text];
    if (typeof usual === "boolean") return [key, text === "true"];
    if (typeof usual === "number") return [key, /^-?\d+$/.test(text) ? Number(text) : usual];
    return [key, (text.match(/\d+/g) ?? []).map(Number)];
  });
  /** @type {View} */
  const view = Object.fromEntries(entries);
  view.channels = [...channels.keys()].filter((channel) => view.channels.includes(channel));
  if (view.channels[0] < THREAD_CHANNELS) view.channels = view.channels.filter((channel) => channel < THREAD_CHANNELS);
  if (!["none", ...(noise ? ["command"] : LEVELS)].includes(view.group)) view.group = defaults.group;
  if (!FRAMES.includes(view.frames)) view.frames = defaults.frames;
  if (noise && !["0", "1"].includes(view.channels.join())) view.channels = defaults.channels;
  for (const level of LEVELS) if (!threads.some((thread) => thread[level] === view[level])) view[level] = -1;
  if (!functions[view.func]) view.func = -1;
  if (!time?.paths.some((path) => path.site === view.path)) view.path = -1;
  for (const key of /** @type {const} */ (["range", "window"])) {
    const span = time ? view[key].map((moment) => Math.max(time.start, Math.min(time.end, moment))) : [];
    view[key] = span.length === 2 && span[0] < span[1] ? span : [];
  }
  const lane = time?.lanes.find(({ site }) => site === view.wait[0]);
  if (!lane || !(view.wait[1] < lane.row.length)) view.wait = [];
  return view;
}
