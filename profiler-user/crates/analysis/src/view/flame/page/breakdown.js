// Divides the time of a frame, or of a function, by line, caller, callee and wait.

import { Tally } from "./selection.js";
/** @import { Selected } from "./selection.js" */
/** @import { Frame } from "./tree.js" */

/** @typedef {{key: number, rows: number[], weight: number}} Part */

/** The rows of each key. A row counts once for a key, however often recursion repeats it. */
class Parts {
  /** @type {Map<number, Part>} */
  #parts = new Map();
  #weights;

  /** @param {Selected} selected */
  constructor(selected) {
    this.#weights = selected.weight;
  }

  /**
   * @param {number} key
   * @param {number} row
   */
  add(key, row) {
    const part = this.#parts.get(key);
    if (!part) {
      this.#parts.set(key, { key, rows: [row], weight: this.#weights[row] });
    } else if (part.rows.at(-1) !== row) {
      part.rows.push(row);
      part.weight += this.#weights[row];
    }
  }

  /** The heaviest first. */
  get ranked() {
    return [...this.#parts.values()].sort((a, b) => b.weight - a.weight);
  }
}

export class Breakdown {
  total = new Tally();
  self = new Tally();
  #lastRow = -1;

  /** @param {Selected} selected */
  constructor(selected) {
    this.selected = selected;
    /** By site. */
    this.lines = new Parts(selected);
    /** By function. */
    this.callers = new Parts(selected);
    this.callees = new Parts(selected);
    /** By the wait's function. */
    this.waits = new Parts(selected);
    this.wakers = new Parts(selected);
    /** By cause. */
    this.causes = new Parts(selected);
  }

  /** @param {Frame} frame */
  static ofFrame(frame) {
    const { tree, rows, depth } = frame;
    const breakdown = new Breakdown(tree.selected);
    for (let i = 0; i < rows.length; i++) breakdown.#add(rows[i], tree.place(rows[i], depth));
    return breakdown;
  }

  /**
   * @param {Selected} selected
   * @param {number} wanted
   */
  static ofFunction(selected, wanted) {
    const breakdown = new Breakdown(selected);
    const { start, func } = selected.paths;
    for (const row of selected.rows) {
      for (let at = start[row]; at < start[row + 1]; at++) if (func[at] === wanted) breakdown.#add(row, at);
    }
    return breakdown;
  }

  /**
   * @param {number} row
   * @param {number} at The frame's place in the paths; -1 for the root.
   */
  #add(row, at) {
    const { selected } = this;
    const { start, line, site, func } = selected.paths;
    const { rows, sites, causes, functions } = selected.data;
    if (row !== this.#lastRow) selected.add(this.total, row);
    this.#lastRow = row;
    const cause = rows.cause[row];
    const leaf = start[row + 1] - 1;
    if (cause) {
      this.waits.add(func[leaf], row);
      this.causes.add(cause, row);
      if (causes[cause].waker) this.wakers.add(causes[cause].waker, row);
    }

    if (at === leaf) selected.add(this.self, row);
    if (at < 0 || functions[func[at]].kind === "group" || (cause && at === leaf)) {
      // It has no lines of its own, so it gets the line that each stack was running, or that entered the kernel.
      if (line[row] >= 0 && sites.line[line[row]]) this.lines.add(line[row], row);
      return;
    }
    if (sites.line[site[at]]) this.lines.add(site[at], row);
    if (at > start[row]) this.callers.add(func[at - 1], row);
    if (at < leaf - Number(cause > 0)) this.callees.add(func[at + 1], row);
  }
}
