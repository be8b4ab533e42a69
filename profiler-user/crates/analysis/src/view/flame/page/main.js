// Joins the parts. Every action changes the view, and `render` redoes only what depends on the change.

import { showBreadcrumb } from "./breadcrumb.js";
import { Breakdown } from "./breakdown.js";
import { isDark, isForPage, setUpControls, showControls } from "./controls.js";
import { unpack } from "./data.js";
import { showDetails } from "./details.js";
import { byId } from "./dom.js";
import { Graph } from "./graph.js";
import { Steps } from "./history.js";
import { fillMenus, setUpMenus, showMenus } from "./menus.js";
import { Palette } from "./palette.js";
import { layOutPaths } from "./paths.js";
import { Selected } from "./selection.js";
import { Strip } from "./strip.js";
import { markTableRow, showTable } from "./table.js";
import { Timeline } from "./timeline.js";
import { Tree } from "./tree.js";
import { defaultView, fromFragment, toFragment } from "./view.js";
import { showWait } from "./wait.js";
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
  const { time } = data;
  const defaults = defaultView(data);
  let view = fromFragment(location.hash, defaults, data);
  const remember = memory();
  /** The frame that the keys have moved to. @type {Frame | undefined} */
  let moved;

  const steps = new Steps((fragment) => {
    [view, moved] = [fromFragment(fragment, defaults, data), undefined];
    render();
  });
  /** @type {Update} */
  const update = (change, gesture) => {
    view = { ...view, ...change };
    if (change.zoom) moved = undefined;
    render();
    steps.record(toFragment(view, defaults), gesture);
  };
  const zoomTo = (/** @type {Frame} */ frame) => update({ zoom: frame.path, func: -1, wait: [] });
  const graph = new Graph(zoomTo);
  const strip = time && new Strip(time, update);
  const timeline = time && new Timeline(data, time, update);

  function render() {
    const { kernel, frames, group, command, process, thread, path, inverted, search, sort, func } = view;
    const focused = document.activeElement;
    const paths = remember("paths", [kernel, frames, group], () => layOutPaths(data, view));
    const switches = [paths, command, process, thread, path, view.channels.join(), view.range.join()];
    const selected = remember("selected", switches, () => new Selected(data, view, paths));
    const tree = remember("tree", [selected, inverted], () => new Tree(selected, inverted));
    const found = remember("found", [selected, search], () => selected.search(search));
    const palette = remember("palette", [isDark(view)], () => new Palette(isDark(view)));
    const zoom = tree.find(view.zoom);
    const cursor = moved?.tree === tree ? moved : zoom;

    remember("menus", [selected], () => fillMenus(selected, view));
    showMenus(data, view);
    showControls(view, selected, found);
    timeline?.show(view, palette);
    remember("breadcrumb", [zoom, innerWidth], () => showBreadcrumb(zoom, zoomTo));
    if (strip) {
      const marked = remember("marked", [found, zoom, func], () => {
        if (found) return found.rows;
        return func >= 0 ? selected.rowsWith((other) => other === func) : zoom.parent && zoom.everyRow;
      });
      strip.show(selected, marked, view, palette);
    }
    if (view.tables) {
      const entries = remember("entries", [selected], () => selected.byFunction());
      remember("table", [entries, found, sort], () => showTable(selected, entries, found, sort, update));
      markTableRow(view);
      remember("details", [cursor, func, view.wait.join()], () => {
        const gap = timeline?.gapOf(view.wait);
        if (time && gap) return showWait(data, time, gap, view, update);
        const breakdown = remember(cursor.parent || func >= 0 ? "breakdown" : "whole", [cursor, func], () =>
          func < 0 ? Breakdown.ofFrame(cursor) : Breakdown.ofFunction(selected, func),
        );
        showDetails(breakdown, func < 0 ? cursor.func : func, view, update);
      });
    }
    const scene = { zoom, cursor, func, found, palette };
    remember("graph", Object.values(scene), () => graph.show(scene));
    if (focused?.isConnected && !focused.checkVisibility()) byId("flame").focus({ preventScroll: true });
    return scene;
  }

  setUpControls(
    data,
    () => view,
    () => Boolean(render().zoom.parent),
    update,
  );
  setUpMenus(data, () => view, update);
  byId("reset").onclick = () => {
    update({ ...defaults, theme: view.theme });
    byId("flame").focus();
  };
  addEventListener("keydown", (event) => {
    if (!isForPage(event)) return;
    const isForGraph = event.target === byId("flame") || event.target === document.body;
    if (event.key.startsWith("Arrow") && isForGraph) {
      moved = graph.neighbour(event.key) ?? moved;
      byId("flame").focus({ preventScroll: true });
      update({ func: -1, wait: [] });
    } else if (event.key === "Enter" && isForGraph) {
      zoomTo(render().cursor);
    } else if (event.key === "Backspace") {
      const { zoom } = render();
      zoomTo(zoom.parent ?? zoom);
    } else {
      return;
    }
    event.preventDefault();
  });
  for (const ending of ["focusout", "pointerup"]) addEventListener(ending, () => steps.end());
  addEventListener("resize", render);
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
