// The timeline: a lane for each thread, and what the mouse and the keys do there.

import { THREAD_CHANNELS } from "./data.js";
import { byId, freshContext, hideTooltip, make, showTooltip } from "./dom.js";
import { duration, percent, spanText } from "./format.js";
import { lanesOf } from "./lanes.js";
import { AXIS_HEIGHT, LANE_HEIGHT, markedStretches, paintLanes } from "./painter.js";
import { isKept } from "./selection.js";
import { describeGap } from "./wait.js";
/** @import { Data, Time } from "./data.js" */
/** @import { Lane } from "./lanes.js" */
/** @import { Palette } from "./palette.js" */
/** @import { Update, View } from "./view.js" */

/** In microseconds. */
const NARROWEST_WINDOW = 20;
/** A pointer that moves fewer pixels than this has clicked. */
const LEAST_DRAG = 4;

/**
 * A window of about this span that lies within the recording. It is empty if it has all of it.
 * @param {Time} time
 * @param {number} start
 * @param {number} length
 */
function windowOf(time, start, length) {
  const size = Math.max(NARROWEST_WINDOW, Math.round(length));
  const first = Math.round(Math.max(time.start, Math.min(time.end - size, start)));
  return size >= time.end - time.start ? [] : [first, first + size];
}

/**
 * A window that shows a range with some of the time around it.
 * @param {Time} time
 * @param {number[]} range
 */
export function windowAround(time, [start, end]) {
  return start === undefined ? [] : windowOf(time, start - (end - start) / 4, (end - start) * 1.5);
}

/**
 * Cells that are whole buckets cannot be split, so a range grows to their edges.
 * @param {Time} time
 * @param {number[]} moments
 */
export function rangeBetween(time, moments) {
  const step = time.isExact ? 1 : time.bucket;
  const [first, last] = moments
    .map((at) => (Math.max(time.start, Math.min(time.end, at)) - time.start) / step)
    .sort((a, b) => a - b);
  const start = time.start + Math.min(Math.floor(first) * step, time.end - time.start - 1);
  return [start, Math.max(start + 1, Math.min(time.end, time.start + Math.ceil(last) * step))];
}

/**
 * The change that selects a slow stretch.
 * @param {Time} time
 * @param {Time["stretches"][number]} stretch
 * @param {View} view
 * @returns {Partial<View>}
 */
export function onStretch(time, { site, start, end }, view) {
  const isOnPath = view.path >= 0 && time.paths.some((path) => path.site === site);
  const [thread, path] = isOnPath ? [-1, site] : [site, -1];
  const range = [Math.max(start, time.start), Math.min(end, time.end)];
  return { range, window: windowAround(time, range), command: -1, process: -1, thread, path, zoom: [], wait: [] };
}

export class Timeline {
  #canvas = /** @type {HTMLCanvasElement} */ (byId("lanes"));
  #scroller = byId("lanes-scroller");
  #data;
  #time;
  #update;
  #all;
  /** Those that the menus keep. @type {Lane[]} */
  #lanes = [];
  /** @type {Lane | undefined} */
  #cursor;
  /** @type {{x: number, at: number, pans: boolean, range: number[], hasMoved: boolean} | undefined} */
  #drag;
  /** @type {{view: View, palette: Palette} | undefined} */
  #scene;

  /**
   * @param {Data} data
   * @param {Time} time
   * @param {Update} update
   */
  constructor(data, time, update) {
    this.#data = data;
    this.#time = time;
    this.#update = update;
    this.#all = lanesOf(data, time);
    const canvas = this.#canvas;
    new ResizeObserver(() => this.#draw()).observe(this.#scroller);
    this.#scroller.onscroll = canvas.onfocus = canvas.onblur = () => this.#draw();
    canvas.onpointerdown = (event) => {
      if (event.button) return;
      canvas.setPointerCapture(event.pointerId);
      const pans = event.shiftKey || event.offsetY < AXIS_HEIGHT;
      this.#drag = { x: event.offsetX, at: this.#momentAt(event.offsetX), pans, range: [], hasMoved: false };
    };
    canvas.onpointermove = (event) => (this.#drag ? this.#dragTo(event) : this.#describe(event));
    canvas.onpointerup = (event) => {
      const drag = this.#drag;
      this.#drag = undefined;
      if (drag?.range.length) update({ range: drag.range });
      else if (drag && !drag.hasMoved) this.#click(event);
    };
    canvas.onpointercancel = () => (this.#drag = undefined);
    canvas.onpointerleave = hideTooltip;
    canvas.addEventListener("wheel", (event) => this.#turnWheel(event), { passive: false });
    canvas.onkeydown = (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || !this.#press(event)) return;
      event.preventDefault();
      event.stopPropagation();
    };
    byId("lanes-in").onclick = () => this.#zoom(0.5);
    byId("lanes-out").onclick = () => this.#zoom(2);
    byId("lanes-all").onclick = () => update({ window: [] });
  }

  /** @param {number[]} wait As a view has it. */
  gapOf([site, index]) {
    return this.#all.find((lane) => lane.site === site)?.gap(index);
  }

  /**
   * @param {View} view
   * @param {Palette} palette
   */
  show(view, palette) {
    const before = this.#scene?.view;
    this.#scene = { view, palette };
    byId("timeline").hidden = !view.lanes;
    if (view.command !== before?.command || view.process !== before.process || view.path !== before.path) {
      const path = this.#path;
      const isOnPath = (/** @type {Lane} */ { site }) =>
        site === path?.site ? 2 : Number(site in (path?.pieces ?? {}));
      const kept = this.#all.filter(({ threads }) => threads.some((it) => isKept(it, view, ["command", "process"])));
      this.#lanes = kept.sort((a, b) => isOnPath(b) - isOnPath(a));
      byId("lanes-extent").style.height = `${AXIS_HEIGHT + this.#lanes.length * LANE_HEIGHT}px`;
    }
    const site = view.wait[0] !== before?.wait[0] ? view.wait[0] : view.thread !== before?.thread ? view.thread : -1;
    this.#moveTo(this.#lanes.find((lane) => lane.site === site));
    this.#draw();
  }

  get #path() {
    return this.#time.paths.find(({ site }) => site === this.#scene?.view.path);
  }

  get #span() {
    return this.#scene?.view.window.length ? this.#scene.view.window : [this.#time.start, this.#time.end];
  }

  get #box() {
    const left = Math.round(Math.min(170, this.#canvas.clientWidth / 5));
    return { left, width: Math.max(1, this.#canvas.clientWidth - left), height: this.#canvas.clientHeight };
  }

  /** @param {number} x */
  #momentAt(x) {
    const [[start, end], { left, width }] = [this.#span, this.#box];
    return start + ((x - left) / width) * (end - start);
  }

  /** @param {MouseEvent} event */
  #under({ offsetX, offsetY }) {
    const y = offsetY - AXIS_HEIGHT;
    const lane = y < 0 ? undefined : this.#lanes[Math.floor((y + this.#scroller.scrollTop) / LANE_HEIGHT)];
    const [from, to] = [offsetX - 1, offsetX + 1].map((x) => this.#momentAt(x));
    const isName = offsetX < this.#box.left;
    const stretch = markedStretches(this.#time).find(
      ({ site, start, end }) => site === lane?.site && start < to && end > from,
    );
    const isOnMark = (y + this.#scroller.scrollTop) % LANE_HEIGHT < 4;
    const gap = isName || (stretch && isOnMark) ? undefined : lane?.gapWithin(from, to);
    return { lane, isName, gap, stretch: isName ? undefined : stretch, span: [from, to] };
  }

  /** @param {MouseEvent} event */
  #describe(event) {
    const { lane, isName, gap, stretch, span } = this.#under(event);
    this.#canvas.style.cursor = !lane ? "grab" : isName || gap || stretch ? "pointer" : "";
    if (!lane) return hideTooltip();
    const name = make("div", "faint", lane.name);
    if (isName)
      return showTooltip(event, [make("b", "", lane.name), make("div", "faint", "Click to keep only this thread")]);
    if (gap) {
      const { name: what, ender } = describeGap(this.#data, gap);
      const length = make("div", "", duration(gap.end - gap.start), ender && `, ended by ${ender}`);
      return showTooltip(event, [make("b", "", what), name, length]);
    }
    if (stretch) return showTooltip(event, [make("b", "", "A slow stretch"), name, make("div", "", stretch.text)]);
    const [before, after] = [new Float64Array(THREAD_CHANNELS), new Float64Array(THREAD_CHANNELS)];
    lane.sumsAt(span[0], before);
    lane.sumsAt(span[1], after);
    const states = this.#data.channels.map((state, i) =>
      after[i] > before[i]
        ? make(
            "span",
            "",
            make("i", state),
            `${state} ${percent(after[i] - before[i], Math.max(span[1] - span[0], after[i] - before[i]))}`,
          )
        : "",
    );
    showTooltip(event, [make("b", "", spanText(this.#time, span)), name, make("div", "", ...states)]);
  }

  /** @param {MouseEvent} event */
  #click(event) {
    const { lane, isName, gap, stretch } = this.#under(event);
    hideTooltip();
    if (!lane || !this.#scene) return;
    this.#cursor = lane;
    if (isName) this.#toggleThread(lane);
    else if (gap) this.#update({ wait: [gap.site, gap.index], tables: true });
    else this.#update(stretch ? onStretch(this.#time, stretch, this.#scene.view) : { wait: [] });
  }

  /** @param {Lane} lane */
  #toggleThread({ site }) {
    this.#update({ thread: this.#scene?.view.thread === site ? -1 : site });
  }

  /** @param {MouseEvent} event */
  #dragTo({ offsetX }) {
    const drag = this.#drag;
    if (!drag || !(drag.hasMoved ||= Math.abs(offsetX - drag.x) >= LEAST_DRAG)) return;
    hideTooltip();
    if (drag.pans) return this.#pan(drag.at - this.#momentAt(offsetX));
    drag.range = rangeBetween(this.#time, [drag.at, this.#momentAt(offsetX)]);
    this.#draw();
  }

  /** @param {WheelEvent} event */
  #turnWheel(event) {
    const { deltaX, deltaY, offsetX, ctrlKey, metaKey, shiftKey } = event;
    if (ctrlKey || metaKey) this.#zoom(Math.exp(Math.max(-0.5, Math.min(0.5, deltaY / 200))), this.#momentAt(offsetX));
    else if (shiftKey || Math.abs(deltaX) > Math.abs(deltaY))
      this.#pan(this.#momentAt(deltaX || deltaY) - this.#momentAt(0));
    else return;
    event.preventDefault();
  }

  /** @param {number} by */
  #pan(by) {
    const [start, end] = this.#span;
    this.#update({ window: windowOf(this.#time, start + by, end - start) }, "pan");
  }

  /**
   * @param {number} factor
   * @param {number} [fixed] The moment that stays in its place. By default it is what is selected, if that is in sight.
   */
  #zoom(factor, fixed) {
    const [start, end] = this.#span;
    const gap = this.gapOf(this.#scene?.view.wait ?? []);
    const middles = [gap ? [gap.start, gap.end] : [], this.#scene?.view.range ?? []].map(
      ([from, to]) => (from + to) / 2,
    );
    fixed ??= middles.find((middle) => middle > start && middle < end) ?? (start + end) / 2;
    this.#update({ window: windowOf(this.#time, fixed - (fixed - start) * factor, (end - start) * factor) }, "zoom");
  }

  /**
   * Returns whether the key was one of the timeline's.
   * @param {KeyboardEvent} event
   */
  #press({ key, shiftKey }) {
    const lane = this.#lanes.find((lane) => lane === this.#cursor) ?? this.#lanes[0];
    const [start, end] = this.#span;
    const gap = this.gapOf(this.#scene?.view.wait ?? []);
    const step = key === "ArrowLeft" || key === "ArrowUp" ? -1 : 1;
    if (!lane) return false;
    if (key === "ArrowUp" || key === "ArrowDown") {
      this.#moveTo(this.#lanes[this.#lanes.indexOf(lane) + step]);
      this.#draw();
    } else if (key === "ArrowLeft" || key === "ArrowRight") {
      if (shiftKey || !lane.gaps) this.#pan((step * (end - start)) / 10);
      else
        this.#stepToGap(
          lane,
          gap?.site === lane.site ? gap.index + step : lane.indexFrom(step > 0 ? start : end - 1),
          step,
        );
    } else if (key === "+" || key === "=" || key === "-") this.#zoom(key === "-" ? 2 : 0.5);
    else if (key === "Enter")
      this.#update({ range: rangeBetween(this.#time, gap ? [gap.start, gap.end] : [start, end]) });
    else if (key === " ") this.#toggleThread(lane);
    else return false;
    return true;
  }

  /**
   * Selects the next gap that is wide enough to be seen.
   * @param {Lane} lane
   * @param {number} index
   * @param {number} step
   */
  #stepToGap(lane, index, step) {
    const [start, end] = this.#span;
    const least = (2 * (end - start)) / this.#box.width;
    const first = lane.gap(index) ?? (step < 0 ? lane.gap(index - 1) : undefined);
    let gap = first;
    while (gap && gap.end - gap.start < least) gap = lane.gap(gap.index + step);
    if (!(gap ??= first)) return;
    const isInSight = gap.end > start && gap.start < end;
    const window = windowOf(this.#time, isInSight ? start : gap.start - (end - start) / 4, end - start);
    this.#update({ wait: [gap.site, gap.index], window, tables: true }, "wait");
  }

  /** @param {Lane | undefined} lane */
  #moveTo(lane) {
    if (!lane) return;
    this.#cursor = lane;
    const [top, scroller] = [this.#lanes.indexOf(lane) * LANE_HEIGHT, this.#scroller];
    scroller.scrollTop = Math.min(
      top,
      Math.max(scroller.scrollTop, top + AXIS_HEIGHT + LANE_HEIGHT - scroller.clientHeight),
    );
  }

  #draw() {
    if (!this.#scene?.view.lanes) return;
    const { view, palette } = this.#scene;
    this.#canvas.style.height = `${this.#scroller.clientHeight}px`;
    const cursor = this.#lanes.find((lane) => lane === this.#cursor) ?? this.#lanes[0];
    paintLanes(freshContext(this.#canvas), {
      time: this.#time,
      lanes: this.#lanes,
      scroll: this.#scroller.scrollTop,
      span: this.#span,
      range: this.#drag?.range.length ? this.#drag.range : view.range,
      box: this.#box,
      gap: this.gapOf(view.wait),
      cursor: this.#canvas.matches(":focus-visible") ? cursor : undefined,
      path: this.#path,
      view,
      palette,
    });
  }
}
