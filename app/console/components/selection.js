// Tiles that can be selected, and the bar that acts on those that are.

import { runAction } from "../actions.js";
import { h, setChildren } from "../dom.js";
import { formatCount } from "../format.js";
import { createButton } from "./controls.js";
import { createHoldButton } from "./holds.js";
import { createIcon } from "./icons.js";
import { eraseImages, labelImages } from "./image-actions.js";
import { ID_PARAMETERS, showDetails } from "./image-details.js";
import { createCaption, createThumbnail } from "./thumbnails.js";

const ARROWS = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 };

function moveFocus(event) {
  const tile = event.target.closest(".tile");
  if (!tile || !(event.key in ARROWS) || event.altKey) return;
  const tiles = [...event.currentTarget.children];
  const columnCount = tiles.filter((candidate) => candidate.offsetTop === tiles[0].offsetTop).length;
  const step = ARROWS[event.key] * (/Up|Down/.test(event.key) ? columnCount : 1);
  tiles[tiles.indexOf(tile) + step]?.querySelector(event.target.localName)?.focus();
  event.preventDefault();
}

/**
 * The selection persists across pages of a list. `reload` renders the list again after a change, and
 * `createExtraButtons(records, onChange)` returns additional toolbar buttons.
 */
export function createSelection(page, { from = "gallery", reload, createExtraButtons = () => [] }) {
  const selectedRecords = new Map();
  const bar = h("div.selection", { role: "toolbar", "aria-label": "Selected images", hidden: true });
  const checkboxIds = new WeakMap();

  function setSelected(records, checked) {
    for (const record of records) checked ? selectedRecords.set(record.id, record) : selectedRecords.delete(record.id);
    for (const checkbox of document.querySelectorAll(".tile > input")) {
      if (checkboxIds.has(checkbox)) checkbox.checked = selectedRecords.has(checkboxIds.get(checkbox));
    }
    renderToolbar();
  }
  const clear = () => setSelected([...selectedRecords.values()], false);
  function onChange() {
    clear();
    reload();
  }

  function renderToolbar() {
    const records = [...selectedRecords.values()];
    const ids = [...selectedRecords.keys()];
    const idParameter = ID_PARAMETERS[from];
    bar.hidden = !records.length;
    setChildren(bar,
      h("strong", { role: "status" }, `${records.length.toLocaleString()} selected`),
      createButton("Label", () => labelImages(page, records, { from, onChange }), { icon: "label", kind: "primary", requiredRole: "write" }),
      createExtraButtons(records, onChange),
      h("a.button", { href: page.buildLink("search", { [idParameter]: ids }) }, createIcon("search"), "Find this person"),
      ids.length === 2 &&
        h("a.button", { href: page.buildLink("compare", { [`a_${idParameter}`]: ids[0], [`b_${idParameter}`]: ids[1] }) }, createIcon("compare"), "Compare"),
      createHoldButton(page, formatCount(ids.length, "image"), ids.map((image) => ({ image })), clear),
      createButton("Erase", () => eraseImages(page, records, onChange), { icon: "erase", kind: "danger", requiredRole: "write" }),
      createButton("Clear selection", clear, { icon: "close", kind: "bare" }));
  }

  /** `createOverlay(record)` returns the overlay for a record's thumbnail. */
  function createGrid(records, createOverlay = () => null) {
    let anchor = null;
    function toggleSelection(index, event) {
      const rangeEnd = event.shiftKey ? (anchor ?? index) : index;
      setSelected(records.slice(Math.min(index, rangeEnd), Math.max(index, rangeEnd) + 1), !selectedRecords.has(records[index].id));
      anchor = index;
    }
    const createTile = (record, index) => {
      const checkbox = h("input", {
        type: "checkbox", checked: selectedRecords.has(record.id), "aria-label": `Select image ${record.id}`,
        onclick: (event) => toggleSelection(index, event),
      });
      checkboxIds.set(checkbox, record.id);
      const handleClick = (event) =>
        selectedRecords.size ? toggleSelection(index, event) : runAction(event.currentTarget, () => showDetails(page, record.id, { from, onChange }));
      return h("figure.tile", checkbox,
        h("button", { type: "button", onclick: handleClick }, createThumbnail(page, record.id, { from }), createOverlay(record)),
        createCaption(page, record));
    };
    return h("div.tiles", { onkeydown: moveFocus, "data-action-scope": true }, records.map(createTile));
  }

  return { bar, createGrid, clear, select: (records) => setSelected(records, true) };
}
