// The pane that describes one frame or function.

import { functionAt, sitesOf } from "./data.js";
import { barCell, byId, choosable, make } from "./dom.js";
import { amount, percent, signedAmount } from "./format.js";
import { changeOf, isBeyondNoise } from "./noise.js";
/** @import { Breakdown } from "./breakdown.js" */
/** @import { Data } from "./data.js" */
/** @import { Selected, Tally } from "./selection.js" */
/** @import { Update, View } from "./view.js" */

/**
 * A change in red or blue; within the noise, in grey after a tilde.
 * @param {Data} data
 * @param {Tally} tally
 */
export function changeText(data, tally) {
  const text = signedAmount(data, changeOf(tally));
  if (data.noise && isBeyondNoise(data.noise, tally)) return make("span", changeOf(tally) > 0 ? "more" : "less", text);
  return Object.assign(make("span", "faint", changeOf(tally) ? `~${text}` : text), { title: "Within sampling noise" });
}

/**
 * The lines of figures that describe a frame or a function.
 * @param {Selected} selected
 * @param {Tally} total
 * @param {Tally} self
 */
export function figures({ data, total: all }, total, self) {
  const parts = Object.entries({ Total: total, Self: self }).filter(([, tally]) => tally.weight.some(Boolean));
  const spans = parts.map(([name, tally]) => {
    const label = make("span", "faint", `${name} `);
    if (!data.noise)
      return make("span", "", label, `${percent(tally.width, all.width)} · ${amount(data, tally.width)}`);
    const [before, after] = tally.weight.map((weight) => amount(data, weight));
    return make("span", "", label, `${before} → ${after} (`, changeText(data, tally), ")");
  });
  if (data.noise || total.weight[0] === total.width) return [spans];
  const states = data.channels.map((state, i) =>
    make("span", "", make("i", state), `${state} ${amount(data, total.weight[i])}`),
  );
  return [spans, states.filter((_, i) => total.weight[i])];
}

/**
 * @param {string} heading
 * @param {HTMLElement[]} rows
 */
function section(heading, rows) {
  return rows.length ? make("div", "", make("h3", "", heading), make("table", "", make("tbody", "", ...rows))) : "";
}

/**
 * @param {Breakdown} breakdown
 * @param {number} func -1 for the root.
 * @param {View} view
 * @param {Update} update
 */
export function showDetails(breakdown, func, view, update) {
  const { selected, total, self } = breakdown;
  const { data } = selected;
  const { name, module, kind } = data.functions[func] ?? { name: "all", module: "", kind: "group" };

  /** @type {(tally: Tally, ...label: (Node | string)[]) => HTMLElement} */
  const row = (tally, ...label) => {
    const share = data.noise
      ? make("td", "number", changeText(data, tally))
      : barCell(percent(tally.width, selected.total.width), tally.width / total.width);
    const text = make("td", "", ...label);
    text.title = text.textContent ?? "";
    return make("tr", "", share, text);
  };
  /** @type {(entry: {key: number, tally: Tally}) => HTMLElement} */
  const functionRow = ({ key, tally }) => choosable(row(tally, data.functions[key].name), () => update({ func: key }));

  const lines = breakdown.lines.heaviest(6).map(({ key: site, tally }) => {
    const [file, line] = [data.files[data.sites.file[site]], data.sites.line[site]];
    const remark = kind === "group" ? functionAt(data, site).name : data.sites.inlined[site] ? "inlined" : "";
    const place = `${file.slice(file.lastIndexOf("/") + 1)}:${line}`;
    const entry = row(tally, place, make("span", "faint", remark), make("code", "", data.source[site] ?? ""));
    /** @type {HTMLElement} */ (entry.lastChild).title = `${file}:${line}`;
    return entry;
  });

  const wakers = breakdown.wakers.heaviest(4).flatMap(({ key, tally }) => {
    const { site, waker, wakerStack } = data.causes[key];
    const frames = sitesOf(data, wakerStack).map((site) => functionAt(data, site));
    const user = frames.filter((frame) => frame.kind !== "kernel");
    // How the kernel wakes a thread is the same every time; an interrupt has nothing else to show.
    const stack = (user.length || !view.kernel ? user : frames).map((frame) => frame.name).join(" ← ");
    const head = row(
      tally,
      waker,
      make("span", "faint", kind === "wait" ? "" : `ended ${functionAt(data, site).name}`),
    );
    return stack ? [head, make("tr", "", make("td", ""), make("td", "stack", stack))] : [head];
  });

  const callers = section("Callers", breakdown.callers.heaviest(8).map(functionRow));
  const callees = section("Callees", breakdown.callees.heaviest(8).map(functionRow));
  const noLines = kind === "user" && !lines.length && total.width > 0;
  const pane = byId("details");
  pane.replaceChildren(
    make("h2", "", name, make("span", "faint", module, view.func < 0 ? "" : " · on every stack")),
    ...figures(selected, total, self).map((line) => make("p", "", ...line)),
    noLines ? make("p", "faint", "No source lines: this code has no debug information.") : "",
    kind === "wait" ? "" : section("Waits", breakdown.waits.heaviest(5).map(functionRow)),
    section("Hottest lines", lines),
    section("Woken by", wakers),
    make("div", callers && callees ? "pair" : "", callers, callees),
  );
  pane.scrollTop = 0;
}
