// Divides the time of a frame, or of a function, by line, caller, callee and wait.

import { Tally } from "./selection.js";
/** @import { Selected } from "./selection.js" */
/** @import { Frame } from "./tree.js" */

/** Tallies by key. A row counts once for a key, however often recursion repeats it. */
export class Tallies {
  /** @type {Map<number, {key: number, tally: Tally, weight: number, lastRow: number}>} */
  #entries = new Map();
  #selected;
  /** Neighbouring rows mostly have the same key. */
  #last = { key: -1, tally: new Tally(), weight: 0, lastRow: -1 };

  /** @param {Selected} selected */
  constructor(selected) {
    this.#selected = selected;
  }

  /**
   * @param {number} key
   * @param {number} row
   */
  add(key, row) {
    let entry = key === this.#last.key ? this.#last : this.#entries.get(key);
    if (!entry) this.#entries.set(key, (entry = { key, tally: new Tally(), weight: 0, lastRow: -1 }));
    if (entry.lastRow !== row) {
      this.#selected.add(entry.tally, row);
      entry.weight += this.#selected.weight[row];
    }
    entry.lastRow = row;
    this.#last = entry;
  }

  /** The heaviest first. */
  get ranked() {
    return [...this.#entries.values()].sort((a, b) => b.weight - a.weight);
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
    this.lines = new Tallies(selected);
    /** By function. */
    this.callers = new Tallies(selected);
    this.callees = new Tallies(selected);
    /** By the wait's function. */
    this.waits = new Tallies(selected);
    this.wakers = new Tallies(selected);
    /** By cause. */
    this.causes = new Tallies(selected);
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
