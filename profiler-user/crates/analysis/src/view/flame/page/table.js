// The sortable table of functions.

import { barCell, byId, choosable, make } from "./dom.js";
import { amount, percent } from "./format.js";
import { changeText } from "./details.js";
import { changeOf, isBeyondNoise } from "./noise.js";
/** @import { Found, Selected } from "./selection.js" */
/** @import { Update, View } from "./view.js" */

const ROWS_AT_A_TIME = 100;

/**
 * @typedef {ReturnType<Selected["byFunction"]>[number]} Entry
 * A column of numbers sorts from the largest, and one of text from A.
 * @typedef {{name: string, text?: boolean, key: (entry: Entry) => number | string, cell: (entry: Entry) => Node}} Column
 */

/**
 * @param {Selected} selected
 * @returns {Column[]}
 */
function columnsOf({ data, total }) {
  const { noise } = data;
  /** @type {(name: string, key: (entry: Entry) => number) => Column} */
  const weights = (name, key) => ({ name, key, cell: (entry) => make("td", "number", amount(data, key(entry))) });
  /** @type {(name: string, part: "self" | "total") => Column} */
  const shares = (name, part) => ({
    name,
    key: (entry) => entry[part].width,
    cell: (entry) => barCell(percent(entry[part].width, total.width), entry[part].width / total.width),
  });
  /** @type {(name: string, part: "self" | "total") => Column} */
  const changes = (name, part) => ({
    name,
    key: (entry) => {
      const size = Math.abs(changeOf(entry[part]));
      // Every real change comes before the noise.
      return noise && isBeyondNoise(noise, entry[part]) ? size : -1 / (1 + size);
    },
    cell: (entry) => make("td", "number", changeText(data, entry[part])),
  });
  /** @type {(name: string, field: "name" | "module", className: string) => Column} */
  const texts = (name, field, className) => ({
    name,
    text: true,
    key: (entry) => data.functions[entry.func][field].toLowerCase(),
    cell: (entry) => {
      const text = data.functions[entry.func][field];
      return Object.assign(make("td", className, text), { title: text });
    },
  });
  const numbers = noise
    ? [
        changes("Change", "self"),
        weights("Before", (entry) => entry.self.weight[0]),
        weights("After", (entry) => entry.self.weight[1]),
        changes("In total", "total"),
      ]
    : [
        shares("Self", "self"),
        shares("Total", "total"),
        weights(data.unit === "ns" ? "Time" : "Count", (entry) => entry.self.width),
      ];
  return [...numbers, texts("Function", "name", ""), texts("Module", "module", "faint")];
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
  const headHadFocus = table.querySelector("thead")?.contains(document.activeElement);
  const heads = columns.map((column) => {
    const button = make("button", "", column.name);
    button.onclick = () => update({ sort: sort === column.name ? `-${column.name}` : column.name }, "replace");
    const head = make("th", column.text ? "" : "number", button);
    if (column === sorted) head.ariaSort = ascending ? "ascending" : "descending";
    return head;
  });
  const body = make("tbody", "");
  const extend = () => {
    for (const { entry } of keyed.slice(body.rows.length, body.rows.length + ROWS_AT_A_TIME)) {
      const row = make("tr", "", ...columns.map((column) => column.cell(entry)));
      row.dataset.func = String(entry.func);
      body.append(choosable(row, () => update({ func: row.ariaCurrent === "true" ? -1 : entry.func })));
    }
  };
  extend();
  table.replaceChildren(make("thead", "", make("tr", "", ...heads)), body);
  if (headHadFocus) heads[columns.indexOf(sorted)].querySelector("button")?.focus();
  const pane = byId("table-pane");
  pane.scrollTop = 0;
  pane.onscroll = () => {
    if (pane.scrollTop + 2 * pane.clientHeight > pane.scrollHeight) extend();
  };
}

/** @param {View} view */
export function markTableRow({ func }) {
  byId("functions").querySelector("[aria-current]")?.removeAttribute("aria-current");
  byId("functions").querySelector(`[data-func="${func}"]`)?.setAttribute("aria-current", "true");
}
