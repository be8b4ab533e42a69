// Building the page. Names come from traced processes, so they only ever become text nodes.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/**
 * A table cell with a bar behind its text.
 * @param {string} text
 * @param {number} share From 0 to 1.
 */
export function barCell(text, share) {
  const cell = make("td", "number bar", text);
  cell.style.setProperty("--share", `${100 * (share || 0)}%`);
  return cell;
}

/** What each row does when it is chosen. @type {WeakMap<Element, () => void>} */
const choices = new WeakMap();

/**
 * Lets a click or Enter choose a table row. It must be in a pane that {@link setUpRowKeys} knows.
 * @param {HTMLElement} row
 * @param {() => void} choose
 */
export function choosable(row, choose) {
  row.tabIndex = -1;
  row.onclick = choose;
  choices.set(row, choose);
  return row;
}

/**
 * Makes a pane one stop for Tab. The arrow keys move among its rows, and never leave it.
 * @param {HTMLElement} pane
 */
export function setUpRowKeys(pane) {
  pane.addEventListener("keydown", (event) => {
    /** @type {HTMLElement[]} */
    const rows = [...pane.querySelectorAll(/** @type {"tr"} */ ("tr[tabindex]"))];
    const at = rows.findIndex((row) => row === event.target);
    /** @type {Record<string, number>} */
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, Home: -Infinity, End: Infinity };
    if (event.key === "Enter" && at >= 0) choices.get(rows[at])?.();
    else if (rows.length && Object.hasOwn(steps, event.key) && !event.altKey) {
      rows[Math.max(0, Math.min(rows.length - 1, at + steps[event.key]))].focus();
    } else return;
    event.preventDefault();
  });
}

/**
 * Replaces what is in a pane. If the focus was in there, the pane keeps it.
 * @param {HTMLElement} pane
 * @param {(Node | string)[]} children
 */
export function refill(pane, ...children) {
  const hadFocus = pane.contains(document.activeElement);
  pane.replaceChildren(...children);
  if (hadFocus) pane.focus({ preventScroll: true });
  pane.scrollTop = 0;
}

/**
 * @param {string} label
 * @param {() => void} act
 */
export function button(label, act) {
  return Object.assign(make("button", "action", label), { onclick: act });
}

/**
 * Clears a canvas and matches it to the screen's pixels. Drawing is then in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 */
export function freshContext(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  // Without ligatures, which would turn the x of 0x10 into a times sign.
  context.textRendering = "optimizeSpeed";
  context.textBaseline = "middle";
  return context;
}

/**
 * @param {MouseEvent} event
 * @param {Node[]} content
 */
export function showTooltip(event, content) {
  const tooltip = byId("tooltip");
  tooltip.replaceChildren(...content);
  tooltip.hidden = false;
  const below = event.clientY + 18;
  const fits = below + tooltip.offsetHeight < innerHeight;
  tooltip.style.left = `${Math.max(4, Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 8))}px`;
  tooltip.style.top = `${fits ? below : event.clientY - tooltip.offsetHeight - 8}px`;
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}
