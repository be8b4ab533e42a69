// The line above the graph: where it is zoomed to, and what its shares are of.

import { IDLE, PARKED, RESTING } from "./data.js";
import { byId, make } from "./dom.js";
import { amount, percent } from "./format.js";
/** @import { Frame } from "./tree.js" */

/** The most frames that it names, if they fit. */
const CRUMBS = 6;

/**
 * @param {Frame} zoom
 * @param {(frame: Frame) => void} zoomTo
 */
export function showBreadcrumb(zoom, zoomTo) {
  const [root, ...inner] = zoom.lineage;
  const { data, channels, channelWeight } = zoom.tree.selected;
  const whole = amount(data, root.width);
  const share = zoom.parent ? `${amount(data, zoom.width)}, ${percent(zoom.width, root.width)} of ${whole}` : whole;
  const idleChannel = channels.includes(PARKED) || channels.includes(RESTING) ? RESTING : IDLE;
  const idle = !data.noise && !channels.includes(idleChannel) && channelWeight[idleChannel];
  byId("shown").textContent = share;
  byId("hidden-idle").textContent = idle ? `${amount(data, idle)} idle is hidden` : "";

  const nav = byId("breadcrumb");
  const hadFocus = nav.contains(document.activeElement);
  const crumb = (/** @type {Frame} */ frame) =>
    Object.assign(make("button", "", frame.name), { title: frame.name, onclick: () => zoomTo(frame) });
  for (let count = Math.min(inner.length, CRUMBS); count >= Math.min(inner.length, 1); count--) {
    const gap = inner.length > count ? [make("span", "", "…")] : [];
    nav.replaceChildren(crumb(root), ...gap, ...inner.slice(inner.length - count).map(crumb));
    if (nav.scrollWidth <= nav.clientWidth) break;
  }
  if (hadFocus) byId("flame").focus();
}
