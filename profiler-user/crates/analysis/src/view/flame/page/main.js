// Joins the parts. Every action changes the view, and `render` redoes only what depends on the change.

import { Breakdown } from "./breakdown.js";
import { isDark, isForPage, setUpControls, showBreadcrumb, showControls, showThreadMenu } from "./controls.js";
import { unpack } from "./data.js";
import { showDetails } from "./details.js";
import { byId } from "./dom.js";
import { Graph } from "./graph.js";
import { Palette } from "./palette.js";
import { Selected, layOutPaths } from "./selection.js";
import { Strip } from "./strip.js";
import { markTableRow, showTable } from "./table.js";
import { Tree } from "./tree.js";
import { defaultView, fromFragment, toFragment } from "./view.js";
/** @import { Data } from "./data.js" */
/** @import { Frame } from "./tree.js" */
/** @import { Update } from "./view.js" */

/** Returns a function that calls `compute` again only when the inputs for that name have changed. */
function memory() {
  /** @type {Map<string, {inputs: unknown[], value: unknown}>} */
  const kept = new Map();
  /** @type {<T>(name: string, inputs: unknown[], compute: () => T) => T} */
  return (name, inputs, compute) => {
    const last = kept.get(name);
    const value = last?.inputs.every((input, i) => input === inputs[i]) ? last.value : compute();
    kept.set(name, { inputs, value });
    return /** @type {ReturnType<typeof compute>} */ (value);
  };
}

/** @param {Data} data */
function start(data) {
  const defaults = defaultView(data);
  let view = fromFragment(location.hash, defaults);
  const remember = memory();
  /** The frame that the keys have moved to. @type {Frame | undefined} */
  let moved;

  /** @type {Update} */
  const update = (change, step = "push") => {
    view = { ...view, ...change };
    if (change.zoom) moved = undefined;
    render();
    const fragment = toFragment(view, defaults);
    if (fragment !== (location.hash || "#"))
      history[step === "push" ? "pushState" : "replaceState"](null, "", fragment);
  };
  const zoomTo = (/** @type {Frame} */ frame) => update({ zoom: frame.path, func: -1 });
  const graph = new Graph(zoomTo);
  const strip = data.time && new Strip(data.time, update);

  function render() {
    const { kernel, group, process, thread, inverted, search, sort } = view;
    const paths = remember("paths", [kernel, group], () => layOutPaths(data, view));
    const switches = [paths, process, thread, view.channels.join(), view.range.join()];
    const selected = remember("selected", switches, () => new Selected(data, view, paths));
    const tree = remember("tree", [selected, inverted], () => new Tree(selected, inverted));
    const found = remember("found", [selected, search], () => selected.search(search));
    const palette = remember("palette", [isDark(view)], () => new Palette(isDark(view)));
    const zoom = tree.find(view.zoom);
    const cursor = moved?.tree === tree ? moved : zoom;
    const func = view.func < data.functions.length ? view.func : -1;

    remember("threads", [process], () => showThreadMenu(data, view));
    showControls(view, selected, found);
    remember("breadcrumb", [zoom], () => showBreadcrumb(zoom, zoomTo));
    strip?.show(selected, found, view.range, palette);
    if (view.tables) {
      const entries = remember("entries", [selected], () => selected.byFunction());
      remember("table", [entries, found, sort], () => showTable(selected, entries, found, sort, update));
      markTableRow(view);
      const breakdown = remember(cursor.parent || func >= 0 ? "breakdown" : "whole", [cursor, func], () =>
        func < 0 ? Breakdown.ofFrame(cursor) : Breakdown.ofFunction(selected, func),
      );
      remember("details", [breakdown], () => showDetails(breakdown, func < 0 ? cursor.func : func, view, update));
    }
    graph.show({ zoom, cursor, func, found, palette });
    return { zoom, cursor };
  }

  setUpControls(data, () => view, update);
  addEventListener("keydown", (event) => {
    if (!isForPage(event)) return;
    if (event.key.startsWith("Arrow")) {
      moved = graph.neighbour(event.key) ?? moved;
      byId("flame").focus({ preventScroll: true });
      update({ func: -1 }, "replace");
    } else if (event.key === "Enter" && event.target === byId("flame")) {
      zoomTo(render().cursor);
    } else if (event.key === "Backspace") {
      const { zoom } = render();
      zoomTo(zoom.parent ?? zoom);
    } else {
      return;
    }
    event.preventDefault();
  });
  addEventListener("popstate", () => update(fromFragment(location.hash, defaults), "replace"));
  matchMedia("(prefers-color-scheme: dark)").onchange = render;
  render();
  document.body.dataset.ready = "true";
}

unpack(byId("profile").textContent ?? "")
  .then(start)
  .catch((error) => {
    byId("title").textContent = `This page is damaged, or needs a browser from 2024 or later: ${error}`;
    throw error;
  });
