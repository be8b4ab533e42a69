// Draws the timeline's lanes. Each column of pixels shows the states of its span of time, stacked.

import { drawAxis } from "./axis.js";
import { THREAD_CHANNELS, countUpTo } from "./data.js";
/** @import { Path, Time } from "./data.js" */
/** @import { Gap, Lane } from "./lanes.js" */
/** @import { Palette } from "./palette.js" */
/** @import { View } from "./view.js" */

export const [LANE_HEIGHT, AXIS_HEIGHT] = [17, 18];
const BAR_HEIGHT = LANE_HEIGHT - 4;

/**
 * @typedef {object} Picture
 * @property {Time} time
 * @property {Lane[]} lanes
 * @property {number} scroll In pixels.
 * @property {number[]} span The time that is in sight.
 * @property {number[]} range
 * @property {{left: number, width: number, height: number}} box The part of the canvas that is not names.
 * @property {Gap | undefined} gap The selected one.
 * @property {Lane | undefined} cursor The one that has the keyboard.
 * @property {Path | undefined} path
 * @property {View} view
 * @property {Palette} palette
 */

/**
 * The slowest few get a bar above their lane.
 * @param {Time} time
 */
export function markedStretches(time) {
  return time.stretches.slice(0, 5);
}

/**
 * @param {Lane} lane
 * @param {Picture} picture
 * @param {ImageData} image One lane's bar.
 */
function paintBar(lane, { span: [start, end], palette }, image) {
  const { width } = image;
  const pixels = new Uint32Array(image.data.buffer).fill(0);
  const step = (end - start) / width;
  let [before, after] = [new Float64Array(THREAD_CHANNELS), new Float64Array(THREAD_CHANNELS)];
  lane.sumsAt(start, before);
  for (let x = 0; x < width; x++, [before, after] = [after, before]) {
    lane.sumsAt(start + (x + 1) * step, after);
    for (let channel = 0, share = 0, y = 0; channel < THREAD_CHANNELS; channel++) {
      const part = (after[channel] - before[channel]) / step;
      share += part;
      // A short turn in a long wait must not vanish.
      const top = Math.min(BAR_HEIGHT, Math.max(Math.round(share * BAR_HEIGHT), y + Number(part > 1e-3)));
      for (; y < top; y++) pixels[(BAR_HEIGHT - 1 - y) * width + x] = palette.statePixels[channel];
    }
  }
}

/**
 * Fades the time in which a lane is not on the critical path.
 * @param {number[]} edges When it joins and leaves the path, in turn.
 * @param {Picture} picture
 * @param {ImageData} image
 */
function fadeOffPath(edges, { span: [start, end] }, { width, data }) {
  for (let x = 0, passed = countUpTo(edges, start); x < width; x++) {
    const before = passed;
    passed = countUpTo(edges, start + ((x + 1) * (end - start)) / width);
    if (passed > before || passed % 2) continue;
    for (let y = 0; y < BAR_HEIGHT; y++) data[4 * (y * width + x) + 3] >>= 2;
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Picture} picture
 */
export function paintLanes(context, picture) {
  const { time, lanes, scroll, span, range, box, gap, cursor, path, view, palette } = picture;
  const xOf = (/** @type {number} */ at) =>
    box.left + Math.max(-2, Math.min(box.width + 2, ((at - span[0]) / (span[1] - span[0])) * box.width));
  const yOf = (/** @type {number} */ index) => AXIS_HEIGHT + index * LANE_HEIGHT - scroll;
  const bar = new OffscreenCanvas(box.width, BAR_HEIGHT);
  const image = new ImageData(box.width, BAR_HEIGHT);
  context.imageSmoothingEnabled = false;
  context.font = `11px ${palette.font}`;

  for (let index = Math.floor(scroll / LANE_HEIGHT); index < lanes.length && yOf(index) < box.height; index++) {
    const [lane, y] = [lanes[index], yOf(index)];
    paintBar(lane, picture, image);
    if (path) fadeOffPath(path.pieces[lane.site] ?? [], picture, image);
    bar.getContext("2d", { willReadFrequently: true })?.putImageData(image, 0, 0);
    context.globalAlpha = view.thread < 0 || view.thread === lane.site ? 1 : 0.4;
    context.drawImage(bar, box.left, y + 2);
    context.globalAlpha = 1;
    context.fillStyle = view.thread === lane.site ? palette.accent : palette.text;
    context.fillText(fitted(context, lane.name, box.left - 10), 3, y + LANE_HEIGHT / 2 + 0.5);
    context.strokeStyle = palette.accent;
    if (lane === cursor) context.strokeRect(0.5, y + 0.5, box.left - 5, LANE_HEIGHT - 1);
  }

  context.save();
  context.beginPath();
  context.rect(box.left, AXIS_HEIGHT, box.width, box.height);
  context.clip();
  /** @type {(from: number, to: number) => void} */
  const veil = (from, to) => context.fillRect(xOf(from), 0, Math.max(0, xOf(to) - xOf(from)), box.height);
  context.fillStyle = palette.page;
  time.active.slice(1).forEach(([resumed], i) => veil(time.active[i][1], resumed));
  context.fillStyle = context.strokeStyle = palette.text;
  const indexOf = (/** @type {number} */ site) => lanes.findIndex((lane) => lane.site === site);
  for (const { site, start, end } of markedStretches(time)) {
    if (indexOf(site) >= 0) context.fillRect(xOf(start), yOf(indexOf(site)), Math.max(2, xOf(end) - xOf(start)), 2);
  }
  if (range.length) {
    [context.fillStyle, context.globalAlpha] = [palette.page, 0.6];
    veil(-Infinity, range[0]);
    veil(range[1], Infinity);
    [context.fillStyle, context.globalAlpha] = [palette.accent, 1];
    for (const edge of range) context.fillRect(Math.round(xOf(edge)) - 1, 0, 1.5, box.height);
  }
  if (gap && indexOf(gap.site) >= 0) {
    const y = yOf(indexOf(gap.site));
    context.lineWidth = 2;
    context.strokeRect(xOf(gap.start), y + 2, Math.max(2, xOf(gap.end) - xOf(gap.start)), BAR_HEIGHT);
    if (indexOf(gap.waker) >= 0) {
      const [x, from] = [xOf(gap.woken), yOf(indexOf(gap.waker)) + LANE_HEIGHT / 2];
      context.fillStyle = palette.text;
      context.fillRect(x - 0.75, from, 1.5, y + LANE_HEIGHT / 2 - from);
      context.beginPath();
      context.arc(x, from, 3.5, 0, 2 * Math.PI);
      context.fill();
    }
  }
  context.restore();

  context.clearRect(0, 0, box.left + box.width, AXIS_HEIGHT);
  context.fillStyle = palette.faint;
  drawAxis(context, time, span, { left: box.left, top: 0, width: box.width });
}

/**
 * Keeps the end of a thread's name, which has its ID.
 * @param {CanvasRenderingContext2D} context
 * @param {string} name
 * @param {number} room
 */
function fitted(context, name, room) {
  const short = name.replace(/\(tid (\d+)\)$/, "$1");
  const [letters, id] = [[...short.slice(0, short.lastIndexOf(" "))], short.slice(short.lastIndexOf(" "))];
  let text = short;
  while (context.measureText(text).width > room && letters.pop()) text = `${letters.join("")}…${id}`;
  return text;
}
