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

/**
 * Lets a click or Enter choose a table row, and the arrow keys reach its neighbours.
 * @param {HTMLElement} row
 * @param {() => void} choose
 */
export function choosable(row, choose) {
  row.tabIndex = 0;
  row.onclick = choose;
  row.onkeydown = (event) => {
    if (event.key === "Enter") choose();
    else if (event.key === "ArrowDown") /** @type {HTMLElement | null} */ (row.nextElementSibling)?.focus();
    else if (event.key === "ArrowUp") /** @type {HTMLElement | null} */ (row.previousElementSibling)?.focus();
    else return;
    event.preventDefault();
    event.stopPropagation();
  };
  return row;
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
