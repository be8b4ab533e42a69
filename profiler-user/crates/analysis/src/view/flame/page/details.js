// The pane that describes one frame or function.

import { SITE, functionAt } from "./data.js";
import { barCell, byId, choosable, make, refill } from "./dom.js";
import { amount, percent, signedAmount } from "./format.js";
import { judge } from "./noise.js";
import { sitesOf } from "./paths.js";
import { Tally } from "./selection.js";
/** @import { Breakdown, Part } from "./breakdown.js" */
/** @import { Data } from "./data.js" */
/** @import { Selected } from "./selection.js" */
/** @import { Update, View } from "./view.js" */

/** The rows of a list, before it is opened in full, and after. */
const [FIRST_ROWS, MOST_ROWS] = [6, 200];

/**
 * A change in red or blue; within the noise, in grey after a tilde.
 * @param {Data} data
 * @param {ReturnType<typeof judge>} verdict
 */
export function changeText(data, { change, margin, isReal }) {
  const text = signedAmount(data, Math.round(change));
  const span = isReal
    ? make("span", change > 0 ? "more" : "less", text)
    : make("span", "faint", text.replace(/^[+−]/, "~$&"));
  return Object.assign(span, { title: `The noise is ±${amount(data, margin)}` });
}

/**
 * The lines of figures that describe a frame or a function.
 * @param {Selected} selected
 * @param {number} func
 * @param {{total: Tally, self: Tally}} tallies
 */
export function figures({ data, total: all }, func, { total, self }) {
  const parts = /** @type {const} */ ([
    ["total", total],
    ["self", self],
  ]).filter(([, tally]) => tally.weight.some(Boolean));
  const spans = parts.map(([part, tally]) => {
    const label = make("span", "faint", part === "self" ? "Self " : "Total ");
    if (!data.noise)
      return make("span", "", label, `${amount(data, tally.width)} · ${percent(tally.width, all.width)}`);
    const [before, after] = tally.weight.map((weight) => amount(data, weight));
    return make(
      "span",
      "",
      label,
      `${before} → ${after} (`,
      changeText(data, judge(data.noise, tally, func, part)),
      ")",
    );
  });
  if (data.noise) return [spans];
  spans.push(make("span", "faint", `of ${amount(data, all.width)} shown`));
  const states = data.channels.map((state, i) =>
    make("span", "", make("i", state), `${state} ${amount(data, total.weight[i])}`),
  );
  return total.weight[0] === total.width ? [spans] : [spans, states.filter((_, i) => total.weight[i])];
}

/**
 * @param {string} heading
 * @param {HTMLElement[]} rows
 */
export function section(heading, rows) {
  return rows.length ? make("div", "", make("h3", "", heading), make("table", "", make("tbody", "", ...rows))) : "";
}

/**
 * `parser.c:12`, or empty.
 * @param {Data} data
 * @param {number} site
 */
export function placeOf({ files, sites }, site) {
  const file = files[sites.file[site]];
  return sites.line[site] ? `${file.slice(file.lastIndexOf("/") + 1)}:${sites.line[site]}` : "";
}

/**
 * The part of a waker's stack that tells something, from its leaf.
 * @param {Data} data
 * @param {View} view
 * @param {number} stack
 */
export function wakerSites(data, view, stack) {
  const sites = sitesOf(data, view, stack);
  const user = sites.filter((site) => functionAt(data, site).kind !== "kernel");
  // How the kernel wakes a thread is the same every time; an interrupt has nothing else to show.
  return user.length ? user : sites;
}

/**
 * @param {Selected} selected
 * @param {{rows: number[]}[]} parts
 */
function sumOf(selected, parts) {
  const sum = new Tally();
  for (const { rows } of parts) for (const row of rows) selected.add(sum, row);
  return sum;
}

/**
 * @param {Breakdown} breakdown
 * @param {number} func -1 for the root.
 * @param {View} view
 * @param {Update} update
 */
export function showDetails(breakdown, func, view, update) {
  const { selected, total } = breakdown;
  const { data } = selected;
  const { name, module, kind } = data.functions[func] ?? { name: "all", module: "", kind: "group" };
  const isEdited = (/** @type {number} */ func) => Boolean(data.noise?.edited.includes(func));

  /** @type {(tally: Tally, owner: number, ...label: (Node | string)[]) => HTMLElement} */
  const row = (tally, owner, ...label) => {
    const share = data.noise
      ? make("td", "number", changeText(data, judge(data.noise, tally, owner, "total")))
      : barCell(percent(tally.width, selected.total.width), tally.width / total.width);
    return make("tr", "", share, make("td", "", ...label));
  };

  /**
   * A list whose last row sums up the rest, and opens it.
   * @template {{rows: number[]}} Entry
   * @param {string} heading
   * @param {Entry[]} entries
   * @param {(entry: Entry, tally: Tally) => HTMLElement} rowOf
   */
  const list = (heading, entries, rowOf) => {
    /** @type {(first: number, end: number) => HTMLElement[]} */
    const rowsFrom = (first, end) => {
      const rest = entries.length > end + 1 ? entries.slice(end) : [];
      const rows = entries
        .slice(first, entries.length - rest.length)
        .map((entry) => rowOf(entry, sumOf(selected, [entry])));
      if (!rest.length) return rows;
      const sum = sumOf(selected, rest);
      const more = row(sum, func, make("span", "rest", `and ${rest.length} more`));
      // Its parts belong to different functions, whose noise differs.
      if (data.noise) more.children[0].replaceChildren(make("span", "faint", amount(data, sum.width)));
      const open = () => {
        const next = rowsFrom(end, end + MOST_ROWS);
        more.replaceWith(...next);
        (next[0].hasAttribute("tabindex") ? next[0] : byId("details")).focus();
      };
      return [...rows, choosable(more, open)];
    };
    return section(heading, rowsFrom(0, FIRST_ROWS));
  };

  /** @type {(part: Part, tally: Tally) => HTMLElement} */
  const functionRow = ({ key }, tally) =>
    choosable(row(tally, key, data.functions[key].name), () => update({ func: key, wait: [] }));

  /** @type {(part: Part, tally: Tally) => HTMLElement} */
  const lineRow = ({ key: site }, tally) => {
    const owner = data.sites.func[site];
    const remark = owner !== func ? data.functions[owner].name : data.sites.flags[site] & SITE.inlined ? "inlined" : "";
    const entry = row(
      tally,
      owner,
      placeOf(data, site),
      make("span", "faint", remark),
      make("code", "", data.source[site] ?? ""),
    );
    if (isEdited(owner)) entry.children[0].replaceChildren(amount(data, tally.width));
    entry.title = `${data.files[data.sites.file[site]]}:${data.sites.line[site]}`;
    return entry;
  };
  const lines = breakdown.lines.ranked.filter(
    (part) => !isEdited(data.sites.func[part.key]) || sumOf(selected, [part]).width,
  );

  const causes = breakdown.causes.ranked.map(({ key, rows }) => ({ ...data.causes[key], rows }));
  const withObject = causes.filter(({ object }) => object && kind === "wait");
  const objects = [...Map.groupBy(withObject, ({ object }) => object)]
    .map(([object, parts]) => ({
      object,
      rows: parts.flatMap(({ rows }) => rows),
      width: sumOf(selected, parts).width,
    }))
    .sort((a, b) => b.width - a.width);
  /** @type {(part: Part, tally: Tally) => HTMLElement} */
  const wakerRow = ({ key }, tally) => {
    const sites = wakerSites(data, view, causes.find(({ waker }) => waker === key)?.wakerStack ?? 0);
    const stack = sites.map((site) => functionAt(data, site).name).join(" ← ");
    return row(
      tally,
      func,
      data.wakers[key].replaceAll("`", ""),
      Object.assign(make("div", "stack", stack), { title: stack }),
    );
  };

  const callers = list("Callers", breakdown.callers.ranked, functionRow);
  const callees = list("Callees", breakdown.callees.ranked, functionRow);
  const noLines = kind === "user" && !lines.length && total.width > 0;
  refill(
    byId("details"),
    make("h2", "", name, make("span", "faint", module, view.func < 0 ? "" : " · on every stack")),
    ...figures(selected, func, breakdown).map((line) => make("p", "", ...line)),
    noLines ? make("p", "faint", "No source lines: this code has no debug information.") : "",
    isEdited(func) ? make("p", "faint", "This function was edited, so its lines are not compared.") : "",
    kind === "wait" ? "" : list("Waits", breakdown.waits.ranked, functionRow),
    list("On", objects, ({ object }, tally) => row(tally, func, object)),
    list("Woken by", breakdown.wakers.ranked, wakerRow),
    list("Hottest lines", lines, lineRow),
    make("div", callers && callees ? "pair" : "", callers, callees),
  );
}
