// The selector that searching and browsing share.

import { h } from "../dom.js";
import { normalizeText } from "../format.js";
import { createCameraInput, createIdentityInput } from "./autocomplete.js";
import { createField, createInput } from "./controls.js";
import { createDateTimeInput } from "./date-time.js";
import { createWarning } from "./regions.js";

const SELECTOR = ["identity", "camera", "exclude_camera", "track", "since", "until"];

export const getSelector = (page) =>
  Object.fromEntries(SELECTOR.filter((name) => page.query.has(name)).map((name) => [name, page.query.getAll(name)]));

export const isFiltered = (page) => SELECTOR.some((name) => page.query.has(name));

export const createTimeFilterWarning = (page) =>
  (page.query.has("since") || page.query.has("until")) && createWarning("Images with no time of capture are left out while Since or Until is set.");

export function createSelectorFields(page) {
  const getAttributes = (name, placeholder) => ({ value: page.query.get(name), placeholder });
  const createTimeField = (label, name) =>
    createField(label, createDateTimeInput(name, { label, value: page.query.get(name), isUpperBound: name === "until" }));
  return [
    createField("Only identity", createIdentityInput(page, "identity", getAttributes("identity", "Anyone"))),
    createField("Only camera", createCameraInput(page, "camera", getAttributes("camera", "Any"))),
    createField("Not camera", createCameraInput(page, "exclude_camera", getAttributes("exclude_camera", "None"))),
    createField("Only track", createInput("track", getAttributes("track", "Any"))),
    createTimeField("Since", "since"),
    createTimeField("Until", "until"),
  ];
}

function getControlValue({ type, name, value, form }) {
  if (type === "checkbox") return new FormData(form).getAll(name); // Several may share a name.
  return type === "text" ? normalizeText(value) : value;
}

/** Each change is written to the URL under its field's name, and then `onChange` is called. */
export function createOptionsForm(page, onChange, ...content) {
  function onchange({ target }) {
    page.updateQuery({ [target.name]: getControlValue(target), cursor: null });
    onChange();
  }
  return h("form.options", { onchange, onsubmit: (event) => event.preventDefault() }, content);
}
