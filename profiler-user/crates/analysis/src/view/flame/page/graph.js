// The flame graph. The canvas is as tall as its window, and only the rows in sight are laid out and drawn.

import { byId, freshContext, hideTooltip, make, showTooltip } from "./dom.js";
import { figures } from "./details.js";
/** @import { Palette } from "./palette.js" */
/** @import { Found } from "./selection.js" */
/** @import { Frame } from "./tree.js" */

const ROW_HEIGHT = 20;
/** Siblings narrower than this are drawn as one grey bar. */
const MIN_WIDTH = 1;
const MIN_LABEL_WIDTH = 26;

/**
 * @typedef {{frame: Frame, x: number, width: number}} Box
 * @typedef {{zoom: Frame, cursor: Frame, func: number, found: Found, palette: Palette}} Scene
 */

export class Graph {
  #canvas = /** @type {HTMLCanvasElement} */ (byId("flame"));
  #scroller = byId("scroller");
  /** @type {Box[]} */
  #boxes = [];
  /** @type {Scene | undefined} */
  #scene;

  /** @param {(frame: Frame) => void} zoomTo */
  constructor(zoomTo) {
    this.#scroller.onscroll = this.#canvas.onfocus = this.#canvas.onblur = () => this.#draw();
    byId("above").onclick = () => {
      this.#scroller.scrollTop = 0;
      this.#canvas.focus();
    };
    new ResizeObserver(() => this.#draw()).observe(this.#scroller);
    this.#canvas.onmouseleave = hideTooltip;
    this.#canvas.onmousemove = (event) => {
      const frame = this.#frameAt(event);
      this.#canvas.style.cursor = frame ? "pointer" : "";
      if (!frame) return hideTooltip();
      const { selected } = frame.tree;
      const module = make("div", "faint", selected.data.functions[frame.func]?.module ?? "");
      const lines = figures(selected, frame.func, frame).map((line) => make("div", "", ...line));
      showTooltip(event, [make("b", "", frame.name), module, ...lines]);
    };
    this.#canvas.onclick = (event) => {
      const frame = this.#frameAt(event);
      hideTooltip();
      if (frame) zoomTo(frame);
    };
  }

  /** @param {Scene} scene */
  show(scene) {
    const moved = scene.cursor !== this.#scene?.cursor;
    const isNewRoot = !scene.zoom.parent && scene.zoom !== this.#scene?.zoom;
    this.#scene = scene;
    byId("extent").style.height = `${(scene.zoom.reach + 1) * ROW_HEIGHT}px`;
    byId("empty").hidden = scene.zoom.width > 0;
    const top = scene.cursor.depth * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.#scroller;
    if (isNewRoot && scene.cursor === scene.zoom) {
      // A trunk that all stacks share would fill the first view.
      const trunk = scene.zoom.trunkDepth * ROW_HEIGHT;
      this.#scroller.scrollTop = trunk > clientHeight / 3 ? trunk - 2 * ROW_HEIGHT : 0;
    } else if (moved && (top < scrollTop || top + 2 * ROW_HEIGHT > scrollTop + clientHeight)) {
      this.#scroller.scrollTop = top - clientHeight / 3;
    }
    this.#draw();
  }

  /**
   * The frame that an arrow key leads to from the cursor, among those wide enough to be drawn.
   * @param {string} key
   */
  neighbour(key) {
    if (!this.#scene) return undefined;
    const { cursor, zoom } = this.#scene;
    const inSight = this.#boxes.find(({ frame }) => frame.depth * ROW_HEIGHT >= this.#scroller.scrollTop)?.frame;
    if (inSight && inSight.depth > cursor.depth) return inSight;
    if (key === "ArrowUp") return cursor.parent ?? undefined;
    if (key === "ArrowDown") {
      const next = cursor.depth < zoom.depth ? zoom.lineage[cursor.depth + 1] : cursor.children[0];
      return next?.width ? next : undefined;
    }
    const row = this.#boxes.map((box) => box.frame).filter((frame) => frame.depth === cursor.depth);
    return row[row.indexOf(cursor) + (key === "ArrowLeft" ? -1 : 1)];
  }

  /** @param {MouseEvent} event */
  #frameAt({ offsetX, offsetY }) {
    const depth = Math.floor((offsetY + this.#scroller.scrollTop) / ROW_HEIGHT);
    return this.#boxes.find(({ frame, x, width }) => frame.depth === depth && offsetX >= x && offsetX < x + width)
      ?.frame;
  }

  #draw() {
    if (!this.#scene) return;
    const { zoom, palette } = this.#scene;
    const { scrollTop, clientHeight } = this.#scroller;
    this.#canvas.style.height = `${Math.min(clientHeight, byId("extent").offsetHeight)}px`;
    const context = freshContext(this.#canvas);
    context.translate(0, -scrollTop);
    context.font = `11.5px ${palette.font}`;
    this.#boxes = [];
    const above = Math.floor(scrollTop / ROW_HEIGHT);
    Object.assign(byId("above"), { hidden: above < 2, textContent: `↑ ${above} rows above` });
    if (!zoom.width) return;

    const fullWidth = this.#canvas.clientWidth;
    const scale = fullWidth / zoom.width;
    const firstDepth = Math.floor(scrollTop / ROW_HEIGHT);
    const lastDepth = Math.floor((scrollTop + clientHeight) / ROW_HEIGHT);
    const pending = zoom.lineage.map((frame) => ({ frame, x: 0, width: fullWidth }));
    for (const box of pending) {
      const { frame } = box;
      if (frame.depth >= firstDepth && frame.depth <= lastDepth) this.#boxes.push(box);
      if (frame.depth < zoom.depth || frame.depth >= lastDepth) continue;
      let x = box.x;
      let narrow = 0;
      for (const child of frame.children) {
        const width = child.width * scale;
        if (width < MIN_WIDTH) {
          narrow += width;
        } else {
          pending.push({ frame: child, x, width });
          x += width;
        }
      }
      context.fillStyle = palette.neutral;
      if (narrow) context.fillRect(x, (frame.depth + 1) * ROW_HEIGHT, narrow, ROW_HEIGHT - 1);
    }
    for (const box of this.#boxes) drawBox(context, box, this.#scene);
    const cursor = this.#boxes.find(({ frame }) => frame === this.#scene?.cursor);
    if (!this.#canvas.matches(":focus-visible")) return;
    [context.strokeStyle, context.globalAlpha, context.lineWidth] = [palette.text, 1, 3];
    if (!cursor) return context.strokeRect(0, scrollTop, fullWidth, this.#canvas.clientHeight);
    const top = cursor.frame.depth * ROW_HEIGHT;
    context.strokeRect(cursor.x + 1.5, top + 1.5, Math.max(cursor.width - 4, 1), ROW_HEIGHT - 4);
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Box} box
 * @param {Scene} scene
 */
function drawBox(context, { frame, x, width }, { zoom, cursor, func, found, palette }) {
  const y = frame.depth * ROW_HEIGHT;
  const height = ROW_HEIGHT - 1;
  const inner = width - (width > 3 ? 1 : 0.5);
  const matched = found?.functions[frame.func];
  const dimmed = frame.depth < zoom.depth || (found && !matched);
  context.globalAlpha = dimmed ? 0.42 : 1;
  context.fillStyle = matched ? palette.match : palette.fill(frame);
  if (width < 8) {
    context.fillRect(x, y, inner, height);
  } else {
    context.beginPath();
    context.roundRect(x, y, inner, height, 2.5);
    context.fill();
  }

  // A frame that spent time in several states has the colour of the largest, and all of them along its edge.
  const { weight } = frame.total;
  if (width >= 8 && !frame.tree.selected.data.noise && Math.max(...weight) < 0.995 * frame.width) {
    let left = x;
    weight.forEach((part, state) => {
      context.fillStyle = palette.states[state];
      context.fillRect(left, y + height - 3, (inner * part) / frame.width, 3);
      left += (inner * part) / frame.width;
    });
  }

  context.globalAlpha = dimmed ? 0.7 : 1;
  context.strokeStyle = palette.text;
  context.fillStyle = dimmed || matched ? palette.text : palette.ink(frame);
  if (width >= MIN_LABEL_WIDTH)
    context.fillText(shortened(context, frame.name, inner - 8), x + 4, y + height / 2 + 0.5);
  if (frame.parent && (func < 0 ? frame === cursor : frame.func === func)) {
    context.lineWidth = 1.5;
    context.strokeRect(x + 0.75, y + 0.75, Math.max(inner - 1.5, 0), height - 1.5);
  }
}

/**
 * Makes a name fit. The end of a qualified name says the most, so template arguments and then scopes go first.
 * @param {CanvasRenderingContext2D} context
 * @param {string} name
 * @param {number} room
 */
function shortened(context, name, room) {
  const fits = (/** @type {string} */ text) => text.length * 3 < room && context.measureText(text).width <= room;
  if (fits(name)) return name;
  let short = name.slice(0, 2000);
  if (short.includes("::")) {
    for (let longer = ""; longer !== short;) [longer, short] = [short, short.replace(/(?<=\w)(::)?<[^<>]*>/g, "")];
    const scopes = short.replace(/(?<=\w)\(.*$/, "").split("::");
    // Rust's `{{closure}}` says nothing without its function.
    const closures = scopes.length - 1 - scopes.findLastIndex((scope) => !scope.startsWith("{"));
    while (scopes.length > 1 + closures && !fits(scopes.join("::"))) scopes.shift();
    while (scopes.length > 1 && !fits(scopes.join("::"))) scopes.pop();
    short = scopes.join("::");
    if (fits(short)) return short;
  }
  const letters = [...short].slice(0, room / 3);
  let count = Math.floor((letters.length * room) / context.measureText(`${letters.join("")}…`).width);
  while (count > 0 && !fits(`${letters.slice(0, count).join("")}…`)) count--;
  return count > 1 ? `${letters.slice(0, count).join("")}…` : "";
}
