// The sortable table of functions.

import { changeText } from "./details.js";
import { barCell, byId, choosable, make } from "./dom.js";
import { amount, percent } from "./format.js";
import { judge } from "./noise.js";
/** @import { Found, Selected } from "./selection.js" */
/** @import { Update, View } from "./view.js" */

const ROWS_AT_A_TIME = 60;

/**
 * @typedef {ReturnType<Selected["byFunction"]>[number]} Entry
 * A column of numbers sorts from the largest, and one of text from A. A narrow table leaves out those with a `spare`.
 * @typedef {object} Column
 * @property {string} name
 * @property {string} [title]
 * @property {boolean} [text]
 * @property {string} [spare]
 * @property {(entry: Entry) => number | string} key
 * @property {(entry: Entry) => HTMLElement} cell
 */

/**
 * @param {Selected} selected
 * @returns {Column[]}
 */
function columnsOf({ data, total }) {
  const { noise } = data;
  const meanings = { self: "in the function itself", total: "in the function and all that it calls" };
  /** @type {(name: string, key: (entry: Entry) => number) => Column} */
  const weights = (name, key) => ({ name, key, cell: (entry) => make("td", "number", amount(data, key(entry))) });
  /** @type {(name: string, part: "self" | "total") => Column} */
  const shares = (name, part) => ({
    name,
    title: `The share of the ${amount(data, total.width)} shown that is ${meanings[part]}`,
    key: (entry) => entry[part].width,
    cell: (entry) => barCell(percent(entry[part].width, total.width), entry[part].width / total.width),
  });
  /** @type {Column[]} */
  const texts = [
    {
      name: "Function",
      text: true,
      key: ({ func }) => data.functions[func].name.toLowerCase(),
      cell: ({ func, total: { weight } }) => {
        const { name, kind } = data.functions[func];
        const mark = kind === "wait" && !noise ? make("i", data.channels[weight.indexOf(Math.max(...weight))]) : "";
        return Object.assign(make("td", "", mark, name), { title: name });
      },
    },
    {
      name: "Module",
      text: true,
      spare: "first",
      key: ({ func }) => data.functions[func].module.toLowerCase(),
      cell: ({ func }) =>
        Object.assign(make("td", "faint", data.functions[func].module), { title: data.functions[func].module }),
    },
  ];
  if (!noise) {
    const own = weights(data.unit === "ns" ? "Self time" : "Self count", (entry) => entry.self.width);
    return [shares("Self", "self"), { ...own, spare: "last" }, shares("Total", "total"), ...texts];
  }
  /** @type {(name: string, part: "self" | "total") => Column} */
  const changes = (name, part) => ({
    name,
    title: `The change ${meanings[part]}`,
    key: (entry) => {
      const { change, isReal } = judge(noise, entry[part], entry.func, part);
      // Every real change comes before the noise.
      return isReal ? Math.abs(change) : -1 / (1 + Math.abs(change));
    },
    cell: (entry) => make("td", "number", changeText(data, judge(noise, entry[part], entry.func, part))),
  });
  const margin = (/** @type {Entry} */ entry) => judge(noise, entry.self, entry.func, "self").margin;
  return [
    changes("Change", "self"),
    { name: "Noise", key: margin, cell: (entry) => make("td", "number faint", `±${amount(data, margin(entry))}`) },
    { ...weights("Before", (entry) => entry.self.weight[0]), spare: "first" },
    { ...weights("After", (entry) => entry.self.weight[1]), spare: "first" },
    changes("+Callees", "total"),
    ...texts,
  ];
}

/**
 * @param {Selected} selected
 * @param {Entry[]} entries
 * @param {Found} found
 * @param {string} sort
 * @param {Update} update
 */
export function showTable(selected, entries, found, sort, update) {
  const columns = columnsOf(selected);
  const sorted = columns.find((column) => column.name === sort.replace("-", "")) ?? columns[0];
  const ascending = Boolean(sorted.text) !== sort.startsWith("-");
  const keyed = entries
    .filter((entry) => !found || found.functions[entry.func])
    .map((entry) => ({ entry, key: sorted.key(entry) }));
  keyed.sort((a, b) =>
    a.key === b.key ? b.entry.total.width - a.entry.total.width : a.key < b.key === ascending ? -1 : 1,
  );

  const table = byId("functions");
  const pane = byId("table-pane");
  const headHadFocus = table.querySelector("thead")?.contains(document.activeElement);
  const hadFocus = table.contains(document.activeElement);
  /** @type {(cell: HTMLElement, column: Column) => HTMLElement} */
  const marked = (cell, { spare }) => {
    if (spare) cell.dataset.spare = spare;
    return cell;
  };
  const heads = columns.map((column) => {
    const button = make("button", "", column.name);
    button.onclick = () => update({ sort: sort === column.name ? `-${column.name}` : column.name });
    button.title = column.title ?? "";
    const head = make("th", column.text ? "" : "number", button);
    if (column === sorted) head.ariaSort = ascending ? "ascending" : "descending";
    return marked(head, column);
  });
  const body = make("tbody", "");
  const extend = () => {
    for (const { entry } of keyed.slice(body.rows.length, body.rows.length + ROWS_AT_A_TIME)) {
      const row = make("tr", "", ...columns.map((column) => marked(column.cell(entry), column)));
      row.dataset.func = String(entry.func);
      if (row.dataset.func === table.dataset.picked) row.ariaCurrent = "true";
      body.append(choosable(row, () => update({ func: row.ariaCurrent === "true" ? -1 : entry.func, wait: [] })));
    }
  };
  extend();
  table.replaceChildren(make("thead", "", make("tr", "", ...heads)), body);
  if (headHadFocus) heads[columns.indexOf(sorted)].querySelector("button")?.focus();
  else if (hadFocus) pane.focus();
  pane.scrollTop = 0;
  pane.onscroll = () => {
    if (pane.scrollTop + 2 * pane.clientHeight > pane.scrollHeight) extend();
  };
}

/** @param {View} view */
export function markTableRow({ func }) {
  byId("functions").dataset.picked = String(func);
  byId("functions").querySelector("[aria-current]")?.removeAttribute("aria-current");
  byId("functions").querySelector(`[data-func="${func}"]`)?.setAttribute("aria-current", "true");
}
