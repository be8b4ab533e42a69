// The header, the toolbar's switches and the keys.

import { BLOCKED, IDLE, RUNNABLE, RUNNING, THREAD_CHANNELS } from "./data.js";
import { byId, make, setUpRowKeys } from "./dom.js";
import { amount, duration, percent, spanText } from "./format.js";
import { menu, onPath } from "./menus.js";
import { FRAMES } from "./view.js";
/** @import { Data } from "./data.js" */
/** @import { Found, Selected } from "./selection.js" */
/** @import { Update, View } from "./view.js" */

const searchField = /** @type {HTMLInputElement} */ (byId("search"));

/** In sampling intervals. */
const BRIEF_RANGE = 20;

/** @param {string} text */
function warn(text) {
  /** @type {Node} */ (byId("notes").lastChild).textContent = text;
}

/** @param {View} view */
export function isDark(view) {
  return view.theme ? view.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
}

/**
 * @param {Data} data
 * @param {() => View} current
 * @param {() => boolean} isZoomed A view may name frames that the switches have since hidden.
 * @param {Update} update
 */
export function setUpControls(data, current, isZoomed, update) {
  document.title = `${data.title} – spent`;
  document.body.classList.toggle("diff", Boolean(data.noise));
  byId("title").textContent = byId("title").title = data.title;
  byId("facts").textContent = byId("facts").title = data.facts.join("  ·  ");
  byId("lead").append(make("b", "", data.noise ? "Total " : "Cause "), data.lead);
  byId("lead").hidden = !data.lead;
  byId("notes").append(...data.notes.map((note) => make("div", "", note)), make("div", "warning"));
  byId("time").hidden = byId("lanes-switch").hidden = !data.time;
  byId("scale").hidden = !data.noise;
  byId("kernel").hidden = !data.functions.some(({ kind }) => kind === "kernel");
  /** @type {HTMLElement} */ (byId("kernel").querySelector("i")).hidden = Boolean(data.noise);

  const toggleChannel = (/** @type {number} */ channel) => {
    if (channel >= data.channels.length || byId(data.channels[channel]).hidden) return;
    const { channels } = current();
    const toggled = [...data.channels.keys()].filter((other) => channels.includes(other) !== (other === channel));
    const isOfThreads = (/** @type {number} */ other) => other < THREAD_CHANNELS;
    if (data.noise) update({ channels: [channel] });
    else if (channels.every((other) => isOfThreads(other) === isOfThreads(channel))) update({ channels: toggled });
    else
      update({ channels: channel < IDLE ? [RUNNING, RUNNABLE, BLOCKED] : [channel], zoom: [], thread: -1, path: -1 });
  };
  data.channels.forEach((name, channel) => {
    const label =
      { parked: "Parked goroutines", resting: "Idle goroutines" }[name] ?? name[0].toUpperCase() + name.slice(1);
    const button = make("button", "", data.noise ? "" : make("i", name), label, make("span", "faint"));
    button.id = name;
    button.title = `${data.noise ? "Take the widths from this side" : "Show or hide this time"} (${channel + 1})`;
    button.hidden = !data.noise && !data.rows.channel.includes(channel);
    button.onclick = () => toggleChannel(channel);
    byId(channel < THREAD_CHANNELS ? "channels" : "goroutines").append(button);
  });
  for (const group of ["channels", "goroutines"])
    byId(group).hidden = !byId(group).querySelector("button:not([hidden])");

  /** @type {(id: string, change: Partial<View>) => void} */
  const focusOn = (id, change) => {
    update(change);
    byId(id).focus();
  };
  /** @type {Record<string, () => void>} */
  const keys = {
    "/": () => searchField.select(),
    "?": () => /** @type {HTMLDialogElement} */ (byId("help")).showModal(),
    i: () => update({ inverted: !current().inverted, zoom: [] }),
    k: () => !byId("kernel").hidden && update({ kernel: !current().kernel }),
    g: () => {
      const { options, selectedIndex } = menu("group");
      update({ group: options[(selectedIndex + 1) % options.length].value, zoom: [] });
    },
    f: () =>
      data.frames && update({ frames: FRAMES[(FRAMES.indexOf(current().frames) + 1) % FRAMES.length], zoom: [] }),
    c: () => {
      const [{ path, thread }, paths] = [current(), data.time?.paths ?? []];
      const wanted = thread < 0 ? paths[0] : paths.find(({ site }) => site === thread);
      if (path >= 0 || wanted) update(onPath(path < 0 && wanted ? wanted.site : -1));
      else if (paths.length) warn("This page lacks that thread's path; make one with spent flame --critical-path=TID.");
    },
    l: () => data.time && update({ lanes: !current().lanes }),
    t: () => update({ tables: !current().tables }),
    d: () => update({ theme: isDark(current()) ? "light" : "dark" }),
    G: () => byId("flame").focus(),
    L: () => data.time && focusOn("lanes", { lanes: true }),
    T: () => focusOn("table-pane", { tables: true }),
    D: () => focusOn("details", { tables: true }),
    1: () => toggleChannel(0),
    2: () => toggleChannel(1),
    3: () => toggleChannel(2),
    4: () => toggleChannel(3),
    5: () => toggleChannel(4),
    6: () => toggleChannel(5),
    Escape: () => {
      const { search, wait, func, range, window } = current();
      if (search) update({ search: "" });
      else if (wait.length) update({ wait: [] });
      else if (isZoomed() || func >= 0) update({ zoom: [], func: -1 });
      else if (range.length || window.length) update({ range: [], window: [] });
      else update({ command: -1, process: -1, thread: -1 });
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
  byId("lanes-switch").onclick = keys.l;
  byId("range").onclick = () => {
    update({ range: [], window: [] });
    byId("strip").focus();
  };
  for (const pane of ["table-pane", "details"]) setUpRowKeys(byId(pane));
  searchField.oninput = () => update({ search: searchField.value }, "search");
  searchField.onkeydown = ({ key }) => {
    if (key === "Escape") update({ search: "" });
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
 * False for a key that belongs to the browser, a field or the dialog.
 * @param {KeyboardEvent} event
 */
export function isForPage({ ctrlKey, metaKey, altKey, target }) {
  return !ctrlKey && !metaKey && !altKey && !(target instanceof Element && target.closest("input, dialog"));
}

/**
 * @param {View} view
 * @param {Selected} selected
 * @param {Found} found
 */
export function showControls(view, { data, total, channelWeight, path }, found) {
  document.documentElement.dataset.theme = view.theme;
  byId("top-down").ariaPressed = String(!view.inverted);
  byId("inverted").ariaPressed = String(view.inverted);
  byId("kernel").ariaPressed = String(view.kernel);
  data.channels.forEach((name, channel) => {
    byId(name).ariaPressed = String(view.channels.includes(channel));
    /** @type {Node} */ (byId(name).lastChild).textContent = amount(data, channelWeight[channel]);
  });
  const isNarrowed = view.range.length > 0 || Math.max(view.command, view.process, view.thread) >= 0;
  byId("lead").classList.toggle("of-all", isNarrowed || Boolean(path) !== Boolean(data.time?.opensOnPath));
  byId("lanes-switch").ariaPressed = String(view.lanes);
  const isBrief = data.time && view.range[1] - view.range[0] < BRIEF_RANGE * data.time.interval;
  const rough =
    isBrief && `Each sample stands for ${duration(data.time?.interval ?? 0)}, so the times in this range are rough.`;
  warn([path?.note, rough].filter(Boolean).join(" "));
  if (searchField.value !== view.search) searchField.value = view.search;
  byId("matched").textContent = found ? `${percent(found.width, total.width)} matched` : "";
  byId("panes").hidden = byId("splitter").hidden = !view.tables;
  const { time } = data;
  byId("range").hidden = !time || !view.range.length;
  if (time && view.range.length) byId("range").textContent = `${spanText(time, view.range)}  ✕`;
}
