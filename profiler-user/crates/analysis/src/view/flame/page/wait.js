// The pane that describes one wait of the timeline: its stack, and who ended it.

import { GAP, functionAt } from "./data.js";
import { placeOf, section, wakerSites } from "./details.js";
import { button, byId, choosable, make, refill } from "./dom.js";
import { duration, spanText } from "./format.js";
import { sitesOf } from "./paths.js";
/** @import { Data, Time } from "./data.js" */
/** @import { Gap } from "./lanes.js" */
/** @import { Update, View } from "./view.js" */

/** By the number in a gap's flags. */
const ENDINGS = [
  "something that was not seen, or that had not come when the recording ended",
  "a task that is not on this page",
  "a timer",
  "the network",
  "the disk",
  "an interrupt",
];

/**
 * @param {Data} data
 * @param {Gap} gap
 */
export function describeGap(data, { start, woken, row, waker, flags }) {
  const cause = row < 0 ? undefined : data.causes[data.rows.cause[row]];
  const ownCause = flags & GAP.borrowed ? undefined : cause;
  const delay = flags & GAP.throttled ? "throttled by CPU quota" : "waiting for a CPU";
  const byTask = (flags & GAP.ending) === 1 && ownCause?.wakerThread;
  return {
    name: woken === start ? delay : cause ? functionAt(data, cause.site).name : "a wait with no stack",
    delay,
    ownCause,
    ender: woken === start ? "" : waker ? functionAt(data, waker).name : byTask || ENDINGS[flags & GAP.ending],
  };
}

/**
 * @param {Data} data
 * @param {Time} time
 * @param {Gap} gap
 * @param {View} view
 * @param {Update} update
 */
export function showWait(data, time, gap, view, update) {
  const { site, start, woken, end, row, waker, flags } = gap;
  const { name, delay, ownCause, ender } = describeGap(data, gap);
  const stackRows = (/** @type {number[]} */ sites) =>
    sites.map((site) => {
      const cell = make("td", "", functionAt(data, site).name, make("span", "faint", placeOf(data, site)));
      return choosable(make("tr", "", cell), () => update({ func: data.sites.func[site], wait: [] }));
    });
  const sites = row < 0 ? [] : sitesOf(data, view, data.rows.stack[row]);
  const isKernel = (/** @type {number} */ site) => functionAt(data, site).kind === "kernel";
  const kernel = sites.every(isKernel) ? [] : sites.filter(isKernel);
  const state = flags & GAP.idle ? "idle" : "blocked";
  const wakerStack = ownCause ? stackRows(wakerSites(data, view, ownCause.wakerStack)) : [];
  refill(
    byId("details"),
    make("h2", "", name, make("span", "faint", functionAt(data, site).name)),
    make(
      "p",
      "",
      woken > start ? make("span", "", make("i", state), `${state} ${duration(woken - start)}`) : "",
      end > woken ? make("span", "", make("i", "runnable"), `${delay} ${duration(end - woken)}`) : "",
      make("span", "faint", spanText(time, [start, end])),
    ),
    ownCause?.object ? make("p", "", `${woken > start ? "On" : "It was"} ${ownCause.object}`) : "",
    make(
      "p",
      "actions",
      button("Show only this time", () => update({ range: [start, Math.max(end, start + 1)], zoom: [] })),
      waker && woken > start
        ? button("Show what the waker did meanwhile", () =>
            update({ range: [start, woken], command: -1, process: -1, thread: waker, path: -1, zoom: [] }),
          )
        : "",
    ),
    flags & GAP.borrowed
      ? make("p", "faint", "It was too short to get a stack. This is another's at the same call.")
      : "",
    make(
      "div",
      "pair",
      section("Stack", stackRows(sites.slice(kernel.length))),
      ender ? section("Woken by", [make("tr", "", make("td", "", make("b", "", ender))), ...wakerStack]) : "",
    ),
    section("In the kernel", stackRows(kernel)),
  );
}
