// The colours of the two canvases. The hue tells the state, and whether a frame is the kernel's.

import { changeOf, isBeyondNoise } from "./noise.js";
/** @import { Frame } from "./tree.js" */

/** For running, runnable and blocked: the OKLCH hue of user frames, and of the kernel's. */
const HUES = [
  { user: 48, kernel: 95 },
  { user: 152, kernel: 188 },
  { user: 248, kernel: 292 },
];

export class Palette {
  /** @param {boolean} dark */
  constructor(dark) {
    this.dark = dark;
    this.page = dark ? "#14161b" : "#ffffff";
    this.panel = dark ? "#1b1e25" : "#f6f7f9";
    this.text = dark ? "#f6f7fa" : "#1c2029";
    this.faint = dark ? "#959dad" : "#656d7c";
    this.neutral = dark ? "#353b47" : "#e1e4ea";
    this.accent = dark ? "#ff9557" : "#cf4a12";
    this.match = dark ? "#b02fc2" : "#ee9bfa";
    this.states = dark ? ["#d9793a", "#45a06b", "#4a88cf"] : ["#f29a5c", "#6cc08b", "#74aee8"];
    this.font = getComputedStyle(document.body).fontFamily;
  }

  /**
   * The colour of a frame's name. Code is light in both themes.
   * @param {Frame} frame
   */
  ink(frame) {
    const { noise, functions } = frame.tree.selected.data;
    return !noise && ["user", "kernel"].includes(functions[frame.func]?.kind) ? "#1c2029" : this.text;
  }

  /** @param {Frame} frame */
  fill(frame) {
    const { noise, functions } = frame.tree.selected.data;
    if (noise) {
      // Time can move between a function and its callees, and leave its total as it was.
      const tally = isBeyondNoise(noise, frame.total) ? frame.total : frame.self;
      if (!isBeyondNoise(noise, tally)) return this.neutral;
      const strength = Math.sqrt(Math.abs(changeOf(tally)) / Math.max(...frame.total.weight));
      const lightness = this.dark ? 0.38 + 0.16 * strength : 0.92 - 0.16 * strength;
      return `oklch(${lightness} ${0.03 + 0.14 * strength} ${changeOf(tally) > 0 ? 25 : 255})`;
    }
    const kind = functions[frame.func]?.kind ?? "group";
    if (kind === "group") return this.neutral;
    const { weight } = frame.total;
    const state = weight.indexOf(Math.max(...weight));
    if (kind === "wait") return `oklch(${this.dark ? 0.36 : 0.93} 0.045 ${HUES[state].user})`;
    // Neighbours differ a little, and a function keeps its shade wherever it is.
    const shade = ((Math.imul(frame.func + 1, 0x9e3779b1) >>> 28) - 7.5) / 7.5;
    const lightness = (kind === "kernel" ? 0.87 : 0.82) - (this.dark ? 0.08 : 0) + 0.025 * shade;
    const chroma = state ? 0.09 : 0.12;
    return `oklch(${lightness} ${chroma} ${HUES[state][kind] + (state ? 4 : 8) * shade})`;
  }
}
