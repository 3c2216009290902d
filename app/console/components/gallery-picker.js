// A dialog that picks one stored image without leaving the view.

import { h } from "../dom.js";
import { createCameraInput, createIdentityInput } from "./autocomplete.js";
import { createButton, createField } from "./controls.js";
import { openDialog } from "./dialogs.js";
import { createEmptyState, createRegion } from "./regions.js";
import { createThumbnail } from "./thumbnails.js";

const PAGE_SIZE = 24;

/** Calls `onPick` with the id of the chosen gallery image. */
export function openGalleryPicker(page, onPick) {
  const cursors = [];
  function pickImage(id) {
    dialog.close();
    onPick(id);
  }
  const createTile = ({ id, identity, camera }) => h("figure.tile",
    h("button", { type: "button", onclick: () => pickImage(id) }, createThumbnail(page, id)),
    h("figcaption", h(identity ? "span" : "span.quiet", identity ?? "Unlabelled"), camera && h("small", camera)));
  const createPageButton = (label, updateCursors) => createButton(label, () => {
    updateCursors();
    return list.replace();
  });
  function oninput() {
    cursors.length = 0;
    list.replace();
  }
  const filters = h("form.pairs", { oninput, onsubmit: (event) => event.preventDefault() },
    createField("Only identity", createIdentityInput(page, "identity", { placeholder: "Anyone" })),
    createField("Only camera", createCameraInput(page, "camera", { placeholder: "Any" })));
  const list = createRegion(async () => {
    const selector = Object.fromEntries(new FormData(filters));
    const { items, next } = await page.api.get("gallery", { ...selector, order: "newest", limit: PAGE_SIZE, cursor: cursors.at(-1) });
    if (!items.length) return createEmptyState("search", "No images here", "None passes the filters.");
    return [
      h("div.tiles", items.map(createTile)),
      h("div.row.centre",
        cursors.length > 0 && createPageButton("Previous page", () => cursors.pop()),
        next && createPageButton("Next page", () => cursors.push(next))),
    ];
  });
  const dialog = openDialog("Pick an image", h("div.stack", filters, list));
  dialog.classList.add("wide", "tall");
}
