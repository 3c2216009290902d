// Buttons, labelled fields and tables.

import { runAction } from "../actions.js";
import { createElementId, h } from "../dom.js";
import { describeMissingRole, hasRole } from "../session.js";
import { createIcon } from "./icons.js";
import { showNotification } from "./notifications.js";

/** Runs `action` through `runAction`. Shows an error instead if the key lacks `requiredRole`. */
export function createButton(label, action, { kind, icon: name, key, requiredRole = "read" } = {}) {
  const isIconOnly = kind === "bare";
  const element = h(kind ? `button.${kind}` : "button", {
    type: "button",
    title: hasRole(requiredRole) ? isIconOnly && label : describeMissingRole(requiredRole),
    "aria-label": isIconOnly && label,
    "aria-keyshortcuts": key,
    async onclick() {
      if (!hasRole(requiredRole)) return showNotification(describeMissingRole(requiredRole), { isError: true });
      await runAction(element, action);
    },
  }, name && createIcon(name), !isIconOnly && label, key && h("kbd", { "aria-hidden": "true" }, key));
  element.classList.toggle("locked", !hasRole(requiredRole));
  return element;
}

export function createField(label, control, hint) {
  const target = control.matches("input, select, textarea") ? control : control.querySelector("input");
  target.id = createElementId();
  if (hint) target.setAttribute("aria-describedby", `${target.id}-hint`);
  return h("div.field", h("label", { for: target.id }, label), control, hint && h("small", { id: `${target.id}-hint` }, hint));
}

export const createInput = (name, attributes = {}) => h("input", { name, autocomplete: "off", maxlength: 500, ...attributes });

/** Options are [value, text]. An unlisted `selectedValue` is added, so the form shows the active value. */
export function createSelect(name, options, selectedValue) {
  const isListed = selectedValue == null || options.some(([value]) => `${value}` === `${selectedValue}`);
  return h("select", { name }, [...options, ...(isListed ? [] : [[selectedValue, selectedValue]])].map(([value, text]) =>
    h("option", { value, selected: `${value}` === `${selectedValue}` }, text)));
}

export const createToggle = (label, attributes) =>
  h("label.toggle", h("input", { type: "checkbox", role: "switch", ...attributes }), label);

/** Creates tab links. `titles` maps each tab's name to its label. */
export const createTabs = (titles, current, buildHref) =>
  h("div.tabs", Object.entries(titles).map(([name, title]) => h("a", { href: buildHref(name), "data-name": name, "aria-current": name === current && "true" }, title)));

export const createTable = (label, headings, rows) =>
  h("div.card.scroll", { tabindex: 0, role: "group", "aria-label": label }, h(headings.length > 4 ? "table.stackable" : "table",
    h("thead", h("tr", headings.map((text) => h("th", { scope: "col" }, text)))),
    h("tbody", rows.map((cells) => h("tr", cells.map((cell, index) => h("td", { "data-label": typeof headings[index] === "string" && headings[index] }, cell)))))));

/** Pairs of a term and its value. Those without a value are left out. */
export const createDescriptionList = (pairs) =>
  h("dl.facts", pairs.filter(([, value]) => value || value === 0).map(([term, value]) => h("div", h("dt", term), h("dd", value))));
