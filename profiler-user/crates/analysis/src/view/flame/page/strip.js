// The time strip: how much happened when, and the range that the rest of the page shows.

import { bucketCount } from "./data.js";
import { byId, freshContext, hideTooltip, make, showTooltip } from "./dom.js";
import { amount, moment } from "./format.js";
/** @import { Time } from "./data.js" */
/** @import { Palette } from "./palette.js" */
/** @import { Found, Selected } from "./selection.js" */
/** @import { Update } from "./view.js" */

const BARS_HEIGHT = 42;
const MATCHED = 3;

export class Strip {
  #canvas = /** @type {HTMLCanvasElement} */ (byId("strip"));
  #time;
  #count;
  /** By bucket: the weight of each state outside the search's matches, then that of the matches. @type {number[][]} */
  #bars = [];
  /** @type {number[]} */
  #range = [];
  /** The bucket at which a drag began. @type {number | null} */
  #anchor = null;
  /** @type {{selected: Selected, found: Found, palette: Palette} | undefined} */
  #scene;

  /**
   * @param {Time} time
   * @param {Update} update
   */
  constructor(time, update) {
    this.#time = time;
    this.#count = bucketCount(time);
    const canvas = this.#canvas;
    new ResizeObserver(() => this.#draw()).observe(canvas);
    let pressedAt = 0;
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      pressedAt = event.offsetX;
      this.#anchor = this.#bucketAt(event);
    };
    canvas.onpointermove = (event) => {
      const bucket = this.#bucketAt(event);
      if (this.#anchor === null) return this.#describe(event, bucket);
      hideTooltip();
      this.#range = [Math.min(this.#anchor, bucket), Math.max(this.#anchor, bucket) + 1];
      this.#draw();
    };
    canvas.onpointerup = (event) => {
      this.#anchor = null;
      update({ range: Math.abs(event.offsetX - pressedAt) < 3 ? [] : this.#range });
    };
    canvas.onpointerleave = hideTooltip;
    canvas.onkeydown = (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!step || event.altKey) return;
      event.stopPropagation();
      update({ range: this.#stepped(step, event.shiftKey) }, "replace");
    };
  }

  /**
   * @param {Selected} selected
   * @param {Found} found
   * @param {number[]} range
   * @param {Palette} palette
   */
  show(selected, found, range, palette) {
    if (selected !== this.#scene?.selected || found !== this.#scene.found) {
      const { row: rows, bucket, weight } = this.#time;
      this.#bars = Array.from({ length: this.#count }, () => [0, 0, 0, 0]);
      rows.forEach((row, cell) => {
        const part = found?.rows[row] ? MATCHED : selected.data.rows.channel[row];
        if (selected.switchedOn[row]) this.#bars[bucket[cell]][part] += weight[cell];
      });
    }
    this.#scene = { selected, found, palette };
    this.#range = range;
    this.#draw();
  }

  /**
   * @param {number} step
   * @param {boolean} resize
   */
  #stepped(step, resize) {
    if (!this.#range.length) return [0, Math.ceil(this.#count / 10)];
    const [first, end] = this.#range;
    const next = [resize ? first : first + step, end + step];
    return next[0] >= 0 && next[0] < next[1] && next[1] <= this.#count ? next : this.#range;
  }

  /** @param {MouseEvent} event */
  #bucketAt({ offsetX }) {
    return Math.max(0, Math.min(this.#count - 1, Math.floor((offsetX / this.#canvas.clientWidth) * this.#count)));
  }

  /**
   * @param {MouseEvent} event
   * @param {number} bucket
   */
  #describe(event, bucket) {
    if (!this.#scene) return;
    const weight = this.#bars[bucket].reduce((sum, part) => sum + part);
    showTooltip(event, [
      make("b", "", `${moment(this.#time, bucket)} – ${moment(this.#time, bucket + 1)}`),
      make("div", "", amount(this.#scene.selected.data, weight)),
      make("div", "faint", "Drag to select a range"),
    ]);
  }

  #draw() {
    if (!this.#scene) return;
    const { palette } = this.#scene;
    const context = freshContext(this.#canvas);
    const width = this.#canvas.clientWidth;
    const step = width / this.#count;
    const [first, end] = this.#range.length ? this.#range : [0, this.#count];
    context.fillStyle = palette.panel;
    context.fillRect(0, 0, width, BARS_HEIGHT);

    const tallest = Math.max(...this.#bars.map((parts) => parts.reduce((sum, part) => sum + part)), 1);
    this.#bars.forEach((parts, bucket) => {
      context.globalAlpha = bucket >= first && bucket < end ? 1 : 0.25;
      const [left, right] = [bucket, bucket + 1].map((edge) => Math.round(edge * step));
      let y = BARS_HEIGHT;
      for (const part of [MATCHED, 0, 1, 2]) {
        const height = ((BARS_HEIGHT - 3) * parts[part]) / tallest;
        context.fillStyle = palette.states[part] ?? palette.match;
        context.fillRect(left, (y -= height), right - left - (step > 4 ? 1 : 0), height);
      }
    });
    context.globalAlpha = 1;
    if (this.#range.length) {
      context.strokeStyle = palette.accent;
      context.lineWidth = 1.5;
      context.strokeRect(first * step, 0.75, (end - first) * step, BARS_HEIGHT - 1.5);
    }

    context.font = `11px ${palette.font}`;
    context.fillStyle = palette.faint;
    const every = [1, 2, 5, 10, 20, 50].find((buckets) => buckets * step >= 90) ?? 100;
    for (let bucket = 0; bucket * step < width - 50; bucket += every) {
      context.fillRect(Math.round(bucket * step), BARS_HEIGHT, 1, 5);
      context.fillText(moment(this.#time, bucket, every), bucket * step + 4, BARS_HEIGHT + 10);
    }
  }
}
