// What the reader has chosen, and its form in the URL's fragment.

/** @import { Data } from "./data.js" */

/**
 * @typedef {object} View
 * @property {boolean} inverted
 * @property {boolean} kernel
 * @property {string} group "none", "command", "process" or "thread".
 * @property {number[]} channels Those that give frames their width.
 * @property {number} process A process's site, or -1 for all.
 * @property {number} thread A thread's site, or -1 for all.
 * @property {number[]} range The first bucket and the one after the last; empty for all.
 * @property {number[]} zoom The functions from the root to the frame that fills the width.
 * @property {number} func The function picked in a table, or -1.
 * @property {string} search
 * @property {string} sort A column's name; with "-" before it, in reverse.
 * @property {boolean} tables
 * @property {string} theme "light", "dark", or empty for the system's.
 *
 * @typedef {(change: Partial<View>, history?: "push" | "replace") => void} Update
 */

/**
 * @param {Data} data
 * @returns {View}
 */
export function defaultView(data) {
  const commands = new Set(data.threads.map((thread) => thread.command));
  return {
    inverted: false,
    kernel: true,
    // A rebuilt program may have another name, and would then match nothing.
    group: commands.size > 1 && !data.noise ? "command" : "none",
    channels: data.noise ? [1] : [0, 1, 2],
    process: -1,
    thread: -1,
    range: [],
    zoom: [],
    func: -1,
    search: "",
    sort: data.noise ? "Change" : "Self",
    tables: true,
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
 * @returns {View}
 */
export function fromFragment(fragment, defaults) {
  const given = new URLSearchParams(fragment.slice(1));
  const entries = Object.entries(defaults).map(([key, usual]) => {
    const text = given.get(key);
    if (text === null) return [key, usual];
    if (typeof usual === "string") return [key, text];
    if (typeof usual === "boolean") return [key, text === "true"];
    if (typeof usual === "number") return [key, /^\d+$/.test(text) ? Number(text) : usual];
    return [key, (text.match(/\d+/g) ?? []).map(Number)];
  });
  /** @type {View} */
  const view = Object.fromEntries(entries);
  if (!["none", "command", "process", "thread"].includes(view.group)) view.group = defaults.group;
  if (view.range.length !== 2 || view.range[0] >= view.range[1]) view.range = [];
  return view;
}
