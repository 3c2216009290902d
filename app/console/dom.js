// Builds elements. Strings become text nodes, so no name is ever read as markup.

const filterChildren = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

function buildElement(create, selector, args) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag);
  element.classList.add(...classes);
  const attributes = args[0]?.constructor === Object ? args.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, args);
}

/** `h("a.quiet", {href}, "text")`. The attributes are optional, and empty children are skipped. */
export const h = (selector, ...args) => buildElement((tag) => document.createElement(tag), selector, args);

export const svg = (selector, ...args) =>
  buildElement((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, args);

export function setChildren(element, ...children) {
  element.replaceChildren(...filterChildren(children));
  return element;
}

let lastId = 0;
export const createElementId = () => `e${++lastId}`;

/** Returns whether a key or paste event targets a field or a dialog rather than the view. */
export const isForFieldOrDialog = (event) =>
  Boolean(document.querySelector("dialog[open]")) ||
  Boolean(event.target.closest?.("input:not([type=checkbox]), select, textarea"));
