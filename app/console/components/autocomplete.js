// Inputs that autocomplete the gallery's identities and cameras.

import { createElementId, h, setChildren } from "../dom.js";
import { createInput } from "./controls.js";

function createAutocompleteInput(name, attributes, fetchNames) {
  const list = h("datalist", { id: createElementId() });
  const control = createInput(name, { list: list.id, ...attributes });
  async function updateOptions() {
    const prefix = control.value;
    const names = await fetchNames(prefix).catch(() => []); // Typing works without them.
    if (prefix === control.value) setChildren(list, names.map((item) => h("option", { value: item.name })));
  }
  control.addEventListener("focus", updateOptions);
  control.addEventListener("input", (event) => event.inputType && updateOptions());
  return h("div", control, list);
}

export const createIdentityInput = (page, name, attributes) =>
  createAutocompleteInput(name, attributes, async (cursor) => (await page.api.get("identities", { cursor, limit: 20 })).items);

export function createCameraInput(page, name, attributes) {
  let cameras;
  return createAutocompleteInput(name, attributes, () => (cameras ??= page.api.all("cameras")));
}

/** Returns the first gallery image of `identity`, else its first probe, else undefined. */
export async function fetchFirstImage(page, identity) {
  const pages = await Promise.all(["gallery", "probes"].map((path) => page.api.get(path, { identity, limit: 1 })));
  return pages.flatMap(({ items }) => items)[0];
}
