// The call tree. A frame finds its children only when asked, so the cost follows what is on the screen.

import { Tally } from "./selection.js";
/** @import { Selected } from "./selection.js" */

const NO_ROWS = new Uint32Array();

export class Tree {
  /**
   * @param {Selected} selected
   * @param {boolean} inverted
   */
  constructor(selected, inverted) {
    this.selected = selected;
    this.inverted = inverted;
    const { length } = selected.data.functions;
    /** By function, and all 0 between uses. */
    this.scratch = { counts: new Uint32Array(length), widths: new Float64Array(length) };
    /** For each row of the frame that is being divided: its next function. */
    this.next = new Int32Array(selected.rows.length);
    this.root = new Frame(this, null, -1);
    this.root.rows = selected.rows;
    this.root.width = selected.total.width;
  }

  /**
   * Where a row's frame at this depth is in the paths, or -1. The root has depth 0, and no place.
   * @param {number} row
   * @param {number} depth
   */
  place(row, depth) {
    const { start } = this.selected.paths;
    if (depth < 1 || depth > start[row + 1] - start[row]) return -1;
    return this.inverted ? start[row + 1] - depth : start[row] + depth - 1;
  }

  /**
   * Follows functions from the root, as far as they lead.
   * @param {number[]} path
   */
  find(path) {
    let frame = this.root;
    for (const func of path) {
      const child = frame.children.find((child) => child.func === func);
      if (!child?.width) break;
      frame = child;
    }
    return frame;
  }
}

export class Frame {
  /** @type {Frame[] | undefined} */
  #children;
  /** @type {Tally | undefined} */
  #total;
  /** @type {Tally | undefined} */
  #self;
  /** The rows that pass through it, in order, so that scans go through memory in order too. @type {Uint32Array} */
  rows = NO_ROWS;
  width = 0;

  /**
   * @param {Tree} tree
   * @param {Frame | null} parent
   * @param {number} func
   */
  constructor(tree, parent, func) {
    this.tree = tree;
    this.parent = parent;
    this.func = func;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
  }

  get name() {
    return this.parent ? this.tree.selected.data.functions[this.func].name : "all";
  }

  get total() {
    if (this.#total) return this.#total;
    const { selected } = this.tree;
    // Most profiles have one channel, and this saves a pass over the rows for each level of the graph.
    const only = selected.data.noise ? -1 : selected.total.weight.indexOf(selected.total.width);
    if (only < 0 || selected.total.weight.some((weight, channel) => weight && channel !== only))
      return (this.#total = selected.tally(this.rows));
    this.#total = new Tally();
    this.#total.width = this.#total.weight[only] = this.width;
    return this.#total;
  }

  get self() {
    if (this.#self) return this.#self;
    const { tree, rows, depth } = this;
    this.#self = new Tally();
    for (let i = 0; i < rows.length; i++) {
      if (tree.place(rows[i], depth) === tree.selected.paths.start[rows[i] + 1] - 1)
        tree.selected.add(this.#self, rows[i]);
    }
    return this.#self;
  }

  /** The frames from the root to this one. */
  get lineage() {
    const frames = [];
    for (let frame = /** @type {Frame | null} */ (this); frame; frame = frame.parent) frames.push(frame);
    return frames.reverse();
  }

  /** What `Tree.find` takes. */
  get path() {
    return this.lineage.slice(1).map((frame) => frame.func);
  }

  /** Marks the rows that pass through it, whatever the time range. */
  get everyRow() {
    const { path, tree } = this;
    const { func } = tree.selected.paths;
    return tree.selected.rowsWhere((start, end) => {
      if (end - start < path.length) return false;
      for (let i = path.length - 1; i >= 0; i--)
        if (func[tree.inverted ? end - 1 - i : start + i] !== path[i]) return false;
      return true;
    });
  }

  /** The depth down to which the wide frames under it do not branch. */
  get trunkDepth() {
    /** @type {(frame: Frame) => number} */
    const endOf = (frame) => {
      while (frame.children[0]?.width >= 0.9 * frame.width) frame = frame.children[0];
      return frame.depth;
    };
    const wide = this.children.filter((child) => child.width >= 0.15 * this.width);
    const isCovered = wide.reduce((sum, child) => sum + child.width, 0) >= 0.7 * this.width;
    return wide.length && isCovered ? Math.min(...wide.map(endOf)) : this.depth;
  }

  /** The depth of the deepest frame under it. */
  get reach() {
    const { paths, width } = this.tree.selected;
    const { rows } = this;
    let most = 0;
    for (let i = 0; i < rows.length; i++) {
      if (width[rows[i]]) most = Math.max(most, paths.start[rows[i] + 1] - paths.start[rows[i]]);
    }
    return most;
  }

  /** The widest first. */
  get children() {
    return (this.#children ??= this.#divide());
  }

  /** Deals this frame's rows out by their next function: a counting sort. */
  #divide() {
    const { tree, rows, depth } = this;
    const { paths, width } = tree.selected;
    const { counts, widths } = tree.scratch;
    const { next } = tree;
    const children = [];
    const { inverted } = tree;
    const { start, func: funcs } = paths;
    for (let i = 0; i < rows.length; i++) {
      const first = start[rows[i]];
      const end = start[rows[i] + 1];
      const func = (next[i] = depth >= end - first ? -1 : funcs[inverted ? end - 1 - depth : first + depth]);
      if (func < 0) continue;
      if (counts[func]++ === 0) children.push(new Frame(tree, this, func));
      widths[func] += width[rows[i]];
    }
    const dealt = new Uint32Array(rows.length);
    let end = 0;
    for (const child of children) {
      child.width = widths[child.func];
      child.rows = dealt.subarray(end, end + counts[child.func]);
      counts[child.func] = end;
      end += child.rows.length;
    }
    for (let i = 0; i < rows.length; i++) if (next[i] >= 0) dealt[counts[next[i]]++] = rows[i];
    for (const { func } of children) counts[func] = widths[func] = 0;
    return children.sort((a, b) => b.width - a.width || a.func - b.func);
  }
}
