// The colours of the canvases. The hue tells the state, and whether a frame is the kernel's.

import { IDLE, RESTING } from "./data.js";
import { judge } from "./noise.js";
/** @import { Frame } from "./tree.js" */

/** For each channel: the OKLCH hue of user frames, and of the kernel's. */
const HUES = [
  { user: 48, kernel: 95 },
  { user: 152, kernel: 188 },
  { user: 248, kernel: 292 },
  { user: 260, kernel: 292 },
  { user: 320, kernel: 320 },
  { user: 320, kernel: 320 },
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
    this.states = dark
      ? ["#d9793a", "#45a06b", "#4a88cf", "#3a414e", "#a872bd", "#3a414e"]
      : ["#f29a5c", "#6cc08b", "#74aee8", "#d9dde5", "#cf9be0", "#d9dde5"];
    /** The same, as the pixels of an image. */
    this.statePixels = new Uint32Array(
      Uint8Array.from(
        this.states.flatMap((colour) => `${colour}ff`.match(/\w\w/g) ?? []),
        (hex) => parseInt(hex, 16),
      ).buffer,
    );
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
      const ofTotal = judge(noise, frame.total, frame.func, "total");
      const { change, isReal } = ofTotal.isReal ? ofTotal : judge(noise, frame.self, frame.func, "self");
      if (!isReal) return this.neutral;
      const strength = Math.min(1, Math.sqrt(Math.abs(change) / Math.max(...frame.total.weight)));
      const lightness = this.dark ? 0.38 + 0.16 * strength : 0.92 - 0.16 * strength;
      return `oklch(${lightness} ${0.03 + 0.14 * strength} ${change > 0 ? 25 : 255})`;
    }
    const kind = functions[frame.func]?.kind ?? "group";
    if (kind === "group") return this.neutral;
    const { weight } = frame.total;
    const state = weight.indexOf(Math.max(...weight));
    if (kind === "wait")
      return `oklch(${this.dark ? 0.36 : 0.93} ${[IDLE, RESTING].includes(state) ? 0.01 : 0.045} ${HUES[state].user})`;
    // Neighbours differ a little, and a function keeps its shade wherever it is.
    const shade = ((Math.imul(frame.func + 1, 0x9e3779b1) >>> 28) - 7.5) / 7.5;
    const lightness = (kind === "kernel" ? 0.87 : 0.82) - (this.dark ? 0.08 : 0) + 0.025 * shade;
    const chroma = [0.12, 0.09, 0.09, 0.025, 0.08, 0.02][state];
    return `oklch(${lightness} ${chroma} ${HUES[state][kind] + (state ? 4 : 8) * shade})`;
  }
}
