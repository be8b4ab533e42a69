// The call tree. A frame finds its children only when asked, so the cost follows what is on the screen.

import { Tally } from "./selection.js";
/** @import { Selected } from "./selection.js" */

export class Tree {
  /**
   * @param {Selected} selected
   * @param {boolean} inverted
   */
  constructor(selected, inverted) {
    this.selected = selected;
    this.inverted = inverted;
    /** The rows, in an order that keeps each frame's together. */
    this.order = selected.rows.slice();
    this.root = new Frame(this, null, -1);
    this.root.count = this.order.length;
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
  /** Its rows are `count` entries of the tree's order, from `first`. */
  first = 0;
  count = 0;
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

  get rows() {
    return this.tree.order.subarray(this.first, this.first + this.count);
  }

  get total() {
    return (this.#total ??= this.tree.selected.tally(this.rows));
  }

  get self() {
    const { tree } = this;
    const tally = new Tally();
    for (const row of this.rows) {
      if (tree.place(row, this.depth) === tree.selected.paths.leaf[row]) tree.selected.add(tally, row);
    }
    return tally;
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

  /** The depth of the deepest frame under it. */
  get reach() {
    const { paths, width } = this.tree.selected;
    return this.rows.reduce(
      (most, row) => (width[row] ? Math.max(most, paths.start[row + 1] - paths.start[row]) : most),
      0,
    );
  }

  /** The widest first. */
  get children() {
    return (this.#children ??= this.#divide());
  }

  /** Sorts this frame's rows by their next function, with those that end here last. */
  #divide() {
    const { tree } = this;
    const { paths, width } = tree.selected;
    const rows = this.rows.slice();
    const rest = new Frame(tree, this, -1);
    /** @type {Map<number, Frame>} */
    const byFunction = new Map();
    /** @type {Frame[]} */
    const owners = new Array(rows.length);
    let owner = rest;
    for (let i = 0; i < rows.length; i++) {
      const at = tree.place(rows[i], this.depth + 1);
      const func = at < 0 ? -1 : paths.func[at];
      if (func !== owner.func) {
        const known = func < 0 ? rest : byFunction.get(func);
        owner = known ?? new Frame(tree, this, func);
        if (!known) byFunction.set(func, owner);
      }
      owner.count++;
      owner.width += width[rows[i]];
      owners[i] = owner;
    }
    const children = [...byFunction.values()].sort((a, b) => b.width - a.width || a.func - b.func);
    let end = this.first;
    for (const child of [...children, rest]) child.first = end += child.count;
    for (let i = rows.length - 1; i >= 0; i--) tree.order[--owners[i].first] = rows[i];
    return children;
  }
}
