// The time strip: how much happened when, and the range that the rest of the page shows.

import { drawAxis } from "./axis.js";
import { CHANNELS, bucketCount } from "./data.js";
import { byId, freshContext, hideTooltip, make, showTooltip } from "./dom.js";
import { amount, spanText } from "./format.js";
import { rangeBetween, windowAround } from "./timeline.js";
/** @import { Time } from "./data.js" */
/** @import { Palette } from "./palette.js" */
/** @import { Selected } from "./selection.js" */
/** @import { Update, View } from "./view.js" */

const BARS_HEIGHT = 36;
/** The parts of a bar: each channel of the marked rows, and then of the others. */
const PARTS = 2 * CHANNELS;

/**
 * The weight of each part of each bucket.
 * @param {Time} time
 * @param {Selected} selected
 * @param {Uint8Array | null} marked By row.
 */
function barsOf(time, { cells, switchedOn, data }, marked) {
  const count = bucketCount(time);
  // A long wait adds to the slope where it starts and takes from it where it ends, so it costs no more than a short one.
  const [bars, slopes] = [0, 1].map(() => new Float64Array((count + 1) * PARTS));
  const { row: rows, start, length, weight } = cells ?? time.cells;
  for (let cell = 0; cell < rows.length; cell++) {
    const row = rows[cell];
    if (!switchedOn[row]) continue;
    const part = data.rows.channel[row] + (marked && !marked[row] ? CHANNELS : 0);
    const from = (start[cell] - time.start) / time.bucket;
    const to = Math.min(count, from + length[cell] / time.bucket);
    const first = Math.min(count - 1, Math.floor(from));
    const last = Math.ceil(to) - 1;
    if (last <= first) {
      bars[first * PARTS + part] += weight[cell];
      continue;
    }
    const rate = weight[cell] / (to - from);
    bars[first * PARTS + part] += rate * (first + 1 - from);
    bars[last * PARTS + part] += rate * (to - last);
    slopes[(first + 1) * PARTS + part] += rate;
    slopes[last * PARTS + part] -= rate;
  }
  for (let i = PARTS; i < bars.length; i++) bars[i] += slopes[i] += slopes[i - PARTS];
  return Array.from({ length: count }, (_, bucket) => bars.subarray(bucket * PARTS, (bucket + 1) * PARTS));
}

const sumOfParts = (/** @type {Float64Array} */ parts) => parts.reduce((sum, part) => sum + part);

export class Strip {
  #canvas = /** @type {HTMLCanvasElement} */ (byId("strip"));
  #time;
  /** @type {Float64Array[]} */
  #bars = [];
  /** @type {number[]} */
  #range = [];
  /** The moment at which a drag began. @type {number | null} */
  #anchor = null;
  /** @type {{selected: Selected, marked: Uint8Array | null, view: View, palette: Palette} | undefined} */
  #scene;

  /**
   * @param {Time} time
   * @param {Update} update
   */
  constructor(time, update) {
    this.#time = time;
    const canvas = this.#canvas;
    /** @type {(range: number[], gesture?: string) => void} */
    const select = (range, gesture) => update({ range, window: windowAround(time, range) }, gesture);
    new ResizeObserver(() => this.#draw()).observe(canvas);
    let pressedAt = 0;
    canvas.onpointerdown = (event) => {
      if (event.button) return;
      canvas.setPointerCapture(event.pointerId);
      pressedAt = event.offsetX;
      this.#anchor = this.#momentAt(event);
    };
    canvas.onpointermove = (event) => {
      if (this.#anchor === null) return this.#describe(event);
      hideTooltip();
      this.#range = rangeBetween(time, [this.#anchor, this.#momentAt(event)]);
      this.#draw();
    };
    canvas.onpointercancel = () => (this.#anchor = null);
    canvas.onpointerup = (event) => {
      if (this.#anchor === null) return;
      this.#anchor = null;
      select(Math.abs(event.offsetX - pressedAt) < 3 ? [] : this.#range);
    };
    canvas.onpointerleave = hideTooltip;
    canvas.onkeydown = (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (step && !event.altKey) select(this.#stepped(step, event.shiftKey), "range");
    };
  }

  /**
   * @param {Selected} selected
   * @param {Uint8Array | null} marked The rows that stand out: those of a search, a zoom or a picked function.
   * @param {View} view
   * @param {Palette} palette
   */
  show(selected, marked, view, palette) {
    if (selected !== this.#scene?.selected || marked !== this.#scene.marked) {
      this.#bars = barsOf(this.#time, selected, marked);
    }
    this.#scene = { selected, marked, view, palette };
    this.#range = view.range;
    this.#draw();
  }

  /**
   * @param {number} direction
   * @param {boolean} resize
   */
  #stepped(direction, resize) {
    const time = this.#time;
    const [first, end] = this.#range;
    if (first === undefined) return rangeBetween(time, [time.start, time.start + (time.end - time.start) / 10]);
    const step = direction * time.bucket * Math.ceil((end - first) / time.bucket / 8);
    const shift = Math.max(time.start - first, Math.min(time.end - end, step));
    const next = resize ? [first, Math.min(time.end, end + step)] : [first + shift, end + shift];
    return next[0] < next[1] ? rangeBetween(time, next) : this.#range;
  }

  /** @param {MouseEvent} event */
  #momentAt({ offsetX }) {
    const { start, end } = this.#time;
    return start + (offsetX / this.#canvas.clientWidth) * (end - start);
  }

  /** @param {MouseEvent} event */
  #describe(event) {
    const { start, end, bucket } = this.#time;
    const index = Math.floor((this.#momentAt(event) - start) / bucket);
    if (!this.#scene || !this.#bars[index]) return;
    showTooltip(event, [
      make("b", "", spanText(this.#time, [start + index * bucket, Math.min(end, start + (index + 1) * bucket)])),
      make("div", "", amount(this.#scene.selected.data, Math.round(sumOfParts(this.#bars[index])))),
      make("div", "faint", "Drag to select a range"),
    ]);
  }

  #draw() {
    if (!this.#scene) return;
    const [{ palette, view }, time] = [this.#scene, this.#time];
    const context = freshContext(this.#canvas);
    const width = this.#canvas.clientWidth;
    const xOf = (/** @type {number} */ at) => Math.min(width, ((at - time.start) / (time.end - time.start)) * width);
    context.fillStyle = palette.panel;
    context.fillRect(0, 0, width, BARS_HEIGHT);

    const tallest = Math.max(...this.#bars.map(sumOfParts), 1);
    const space = Number(width / this.#bars.length > 4);
    this.#bars.forEach((parts, bucket) => {
      const [left, right] = [bucket, bucket + 1].map((edge) => Math.round(xOf(time.start + edge * time.bucket)));
      let y = BARS_HEIGHT;
      parts.forEach((weight, part) => {
        const height = ((BARS_HEIGHT - 3) * weight) / tallest;
        if (height <= 0) return;
        context.fillStyle = part >= CHANNELS ? palette.neutral : view.search ? palette.match : palette.states[part];
        context.fillRect(left, (y -= height), right - left - space, height);
      });
    });
    if (this.#range.length) {
      const [left, right] = this.#range.map(xOf);
      [context.fillStyle, context.globalAlpha] = [palette.panel, 0.7];
      context.fillRect(0, 0, left, BARS_HEIGHT);
      context.fillRect(right, 0, width - right, BARS_HEIGHT);
      [context.strokeStyle, context.globalAlpha, context.lineWidth] = [palette.accent, 1, 1.5];
      context.strokeRect(left, 0.75, right - left, BARS_HEIGHT - 1.5);
    }
    context.fillStyle = palette.faint;
    if (view.lanes && view.window.length) {
      const [left, right] = view.window.map(xOf);
      context.fillRect(left, BARS_HEIGHT, Math.max(2, right - left), 3);
    }
    context.font = `11px ${palette.font}`;
    drawAxis(context, time, [time.start, time.end], { left: 0, top: BARS_HEIGHT + 1, width });
  }
}
