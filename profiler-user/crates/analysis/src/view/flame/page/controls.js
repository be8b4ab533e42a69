// The header, the toolbar, the breadcrumb and the keys.

import { functionAt } from "./data.js";
import { byId, make } from "./dom.js";
import { amount, moment, percent } from "./format.js";
/** @import { Data } from "./data.js" */
/** @import { Found, Selected } from "./selection.js" */
/** @import { Frame } from "./tree.js" */
/** @import { Update, View } from "./view.js" */

/** How many of the innermost frames the breadcrumb names. */
const CRUMBS = 6;

const searchField = /** @type {HTMLInputElement} */ (byId("search"));
const menu = (/** @type {string} */ id) => /** @type {HTMLSelectElement} */ (byId(id));

/** @param {View} view */
export function isDark(view) {
  return view.theme ? view.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}

/**
 * Fills a menu with processes or threads, the heaviest first.
 * @param {Data} data
 * @param {"process" | "thread"} level
 * @param {number} process Keeps only the threads of this one, unless it is -1.
 */
function fillMenu(data, level, process) {
  /** @type {Map<number, number>} */
  const weights = new Map();
  data.rows.thread.forEach((index, row) => {
    const thread = data.threads[index];
    if (process >= 0 && thread.process !== process) return;
    weights.set(thread[level], (weights.get(thread[level]) ?? 0) + data.rows.weight[row]);
  });
  menu(level).replaceChildren(new Option(level === "process" ? "All processes" : "All threads", "-1"));
  for (const [site, weight] of [...weights].sort((a, b) => b[1] - a[1])) {
    menu(level).add(new Option(`${functionAt(data, site).name} · ${amount(data, weight)}`, String(site)));
  }
  menu(level).hidden = weights.size < 2 || Boolean(data.noise);
}

/**
 * @param {Data} data
 * @param {() => View} current
 * @param {Update} update
 */
export function setUpControls(data, current, update) {
  document.title = `${data.title} – spent`;
  byId("title").textContent = byId("title").title = data.title;
  byId("facts").textContent = byId("facts").title = data.facts.join("  ·  ");
  byId("notes").append(...data.notes.map((note) => make("div", "", note)));
  byId("notes").hidden = !data.notes.length;
  byId("time").hidden = !data.time;
  byId("scale").hidden = !data.noise;
  const kernelSwitch = /** @type {HTMLElement} */ (byId("kernel").parentElement);
  kernelSwitch.hidden = !data.functions.some(({ kind }) => kind === "kernel");
  /** @type {HTMLElement} */ (kernelSwitch.querySelector("i")).hidden = Boolean(data.noise);
  fillMenu(data, "process", -1);
  // Two runs share no process or thread IDs.
  if (data.noise) menu("group").length = 2;

  const toggleChannel = (/** @type {number} */ channel) => {
    if (channel >= data.channels.length) return;
    const { channels } = current();
    const toggled = [0, 1, 2].filter((other) => channels.includes(other) !== (other === channel));
    update({ channels: data.noise ? [channel] : toggled });
  };
  const present = new Set(data.rows.channel);
  data.channels.forEach((name, channel) => {
    const label = name[0].toUpperCase() + name.slice(1);
    const button = make("button", "", data.noise ? "" : make("i", name), label, make("span", "faint"));
    button.id = name;
    button.title = `${data.noise ? "Take the widths from this side" : "Show or hide this time"} (${channel + 1})`;
    button.hidden = !data.noise && !present.has(channel);
    button.onclick = () => toggleChannel(channel);
    byId("channels").append(button);
  });

  /** @type {Record<string, () => void>} */
  const keys = {
    "/": () => searchField.select(),
    "?": () => /** @type {HTMLDialogElement} */ (byId("help")).showModal(),
    i: () => update({ inverted: !current().inverted, zoom: [] }),
    k: () => update({ kernel: !current().kernel }),
    g: () => {
      const { options, selectedIndex } = menu("group");
      update({ group: options[(selectedIndex + 1) % options.length].value, zoom: [] });
    },
    t: () => update({ tables: !current().tables }, "replace"),
    d: () => update({ theme: isDark(current()) ? "light" : "dark" }, "replace"),
    1: () => toggleChannel(0),
    2: () => toggleChannel(1),
    3: () => toggleChannel(2),
    Escape: () => {
      const { search, zoom, func } = current();
      update(search ? { search: "" } : zoom.length || func >= 0 ? { zoom: [], func: -1 } : { range: [] });
    },
  };
  addEventListener("keydown", (event) => {
    if (!isForPage(event) || !Object.hasOwn(keys, event.key)) return;
    event.preventDefault();
    keys[event.key]();
  });

  byId("top-down").onclick = () => current().inverted && keys.i();
  byId("inverted").onclick = () => !current().inverted && keys.i();
  byId("kernel").onclick = keys.k;
  byId("theme").onclick = keys.d;
  byId("help-button").onclick = keys["?"];
  byId("range").onclick = () => update({ range: [] });
  menu("group").onchange = () => update({ group: menu("group").value, zoom: [] });
  menu("process").onchange = () => update({ process: Number(menu("process").value), thread: -1 });
  menu("thread").onchange = () => update({ thread: Number(menu("thread").value) });
  searchField.oninput = () => update({ search: searchField.value }, "replace");
  searchField.onkeydown = ({ key }) => {
    if (key === "Escape") update({ search: "" }, "replace");
    if (key === "Escape" || key === "Enter") byId("flame").focus();
  };

  const splitter = byId("splitter");
  splitter.onpointerdown = (event) => splitter.setPointerCapture(event.pointerId);
  splitter.onpointermove = (event) => {
    if (!splitter.hasPointerCapture(event.pointerId)) return;
    byId("panes").style.height = `${Math.max(60, byId("panes").getBoundingClientRect().bottom - event.clientY)}px`;
  };
}

/**
 * False for a key that belongs to the browser, or to a field, a menu or the dialog.
 * @param {KeyboardEvent} event
 */
export function isForPage({ ctrlKey, metaKey, altKey, target }) {
  return !ctrlKey && !metaKey && !altKey && !(target instanceof Element && target.closest("input, select, dialog"));
}

/**
 * @param {Data} data
 * @param {View} view
 */
export function showThreadMenu(data, view) {
  fillMenu(data, "thread", view.process);
}

/**
 * @param {View} view
 * @param {Selected} selected
 * @param {Found} found
 */
export function showControls(view, { data, total, channelWeight }, found) {
  document.documentElement.dataset.theme = view.theme;
  byId("top-down").ariaPressed = String(!view.inverted);
  byId("inverted").ariaPressed = String(view.inverted);
  byId("kernel").ariaPressed = String(view.kernel);
  data.channels.forEach((name, channel) => {
    byId(name).ariaPressed = String(view.channels.includes(channel));
    /** @type {Node} */ (byId(name).lastChild).textContent = amount(data, channelWeight[channel]);
  });
  menu("group").value = view.group;
  menu("process").value = String(view.process);
  menu("thread").value = String(view.thread);
  if (searchField.value !== view.search) searchField.value = view.search;
  byId("matched").textContent = found ? `${percent(found.width, total.width)} matched` : "";
  byId("panes").hidden = byId("splitter").hidden = !view.tables;
  const { time } = data;
  byId("range").hidden = !time || !view.range.length;
  if (time) byId("range").textContent = `${view.range.map((bucket) => moment(time, bucket)).join(" – ")}  ✕`;
}

/**
 * @param {Frame} zoom
 * @param {(frame: Frame) => void} zoomTo
 */
export function showBreadcrumb(zoom, zoomTo) {
  const [root, ...inner] = zoom.lineage;
  const crumb = (/** @type {Frame} */ frame) =>
    Object.assign(make("button", "", frame.name), { title: frame.name, onclick: () => zoomTo(frame) });
  const gap = inner.length > CRUMBS ? [make("span", "", "…")] : [];
  byId("breadcrumb").replaceChildren(crumb(root), ...gap, ...inner.slice(-CRUMBS).map(crumb));
  const { data } = zoom.tree.selected;
  const whole = amount(data, root.width);
  byId("shown").textContent = zoom.parent
    ? `${amount(data, zoom.width)}, ${percent(zoom.width, root.width)} of ${whole}`
    : whole;
}
