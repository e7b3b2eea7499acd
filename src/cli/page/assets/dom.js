// Builds elements and patches them into the page.
//
// Every draw builds the whole page anew and then changes only the nodes that differ, so focus, scroll positions,
// typed text and selected text survive an update. Strings only ever become text nodes or attribute values.

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | (Leaf | Leaf[])[]} Child */
/** @typedef {{[Name in keyof HTMLElementEventMap]?: (event: HTMLElementEventMap[Name]) => void}} Handlers */
/**
 * Attributes by name. Those that are false or undefined are left out. `key` tells siblings apart from one draw to
 * the next, and `on` has the event handlers, which must find their element through the event.
 * @typedef {{key?: string, on?: Handlers, [name: string]: string | number | boolean | undefined | Handlers}} Props
 */

/** @type {WeakMap<EventTarget, Handlers>} */
const handlers = new WeakMap();
/** @type {WeakMap<Node, string>} */
const keys = new WeakMap();

/** @param {Event} event */
function dispatch(event) {
  const own = event.currentTarget && handlers.get(event.currentTarget);
  /** @type {Record<string, (event: Event) => void> | undefined} */ (own)?.[event.type]?.(event);
}

/** @param {Element} element @param {Handlers} on */
function listen(element, on) {
  handlers.set(element, on);
  for (const type of Object.keys(on)) element.addEventListener(type, dispatch);
}

/** @param {Element} element @param {string} name @param {string} value */
function setAttribute(element, name, value) {
  // The content security policy forbids the style attribute, but allows the object model.
  if (name === "style" && element instanceof HTMLElement) element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** @param {Element} element @param {Props} props @param {Child[]} children */
function fill(element, { key, on, ...attributes }, children) {
  if (key !== undefined) keys.set(element, key);
  if (on) listen(element, on);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) setAttribute(element, name, value === true ? "" : String(value));
  }
  for (const child of children.flat(2)) if (child) element.append(child);
  return element;
}

/**
 * Makes an HTML element.
 * @param {string} tag
 * @param {Props} props
 * @param {Child[]} children
 */
export function h(tag, props = {}, ...children) {
  return fill(document.createElement(tag), props, children);
}

/**
 * Makes an SVG element.
 * @param {string} tag
 * @param {Props} props
 * @param {Child[]} children
 */
export function svg(tag, props = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), props, children);
}

/** @param {Node} old @param {Node} fresh */
function patch(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // Whether a <details> is open is the reader's choice.
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  if (old instanceof HTMLInputElement && fresh instanceof HTMLInputElement) {
    if (old.type === "radio") old.checked = fresh.checked;
    else if (old.value !== fresh.value) old.value = fresh.value;
  }
  listen(old, handlers.get(fresh) ?? {});
  patchChildren(old, fresh);
}

/**
 * Names each child by its tag, its key, and how many like it came before.
 * @param {Element} parent
 */
function identify(parent) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  return new Map(
    Array.from(parent.childNodes, (node) => {
      const kind = `${node.nodeName} ${keys.get(node) ?? ""}`;
      const count = (seen.get(kind) ?? 0) + 1;
      seen.set(kind, count);
      return [`${count} ${kind}`, node];
    }),
  );
}

/** @param {Element} old @param {Element} fresh */
function patchChildren(old, fresh) {
  const [present, wanted] = [identify(old), identify(fresh)];
  for (const [name, node] of present) if (!wanted.has(name)) node.remove();
  let next = old.firstChild;
  for (const [name, node] of wanted) {
    const kept = present.get(name);
    if (kept) patch(kept, node);
    if (kept && kept === next) next = kept.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

/** @type {() => Child[]} */
let page = () => [];

/**
 * Sets the function that describes the page.
 * @param {() => Child[]} describe
 */
export function mount(describe) {
  page = describe;
  redraw();
}

/** Brings the page up to date. */
export function redraw() {
  const focused = document.activeElement;
  patchChildren(document.body, h("body", {}, ...page()));
  // An element that moved among its siblings has lost the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

/**
 * Moves the focus to the first element that matches.
 * @param {string} selector
 */
export function focus(selector) {
  const element = document.querySelector(selector);
  if (element instanceof HTMLElement) element.focus();
}

/**
 * The place in a list to which an arrow key, Home or End leads. It is undefined for any other key.
 * @param {KeyboardEvent} event @param {"horizontal" | "vertical"} axis @param {number} index @param {number} length
 */
export function step(event, axis, index, length) {
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey) return undefined;
  const [back, forth] = axis === "horizontal" ? ["ArrowLeft", "ArrowRight"] : ["ArrowUp", "ArrowDown"];
  const target = { [back]: index - 1, [forth]: index + 1, Home: 0, End: length - 1 }[event.key];
  if (target === undefined) return undefined;
  event.preventDefault();
  return Math.max(0, Math.min(length - 1, target));
}

/** The width that the page's content has, in pixels. */
export function contentWidth() {
  return document.body.clientWidth - 48;
}
