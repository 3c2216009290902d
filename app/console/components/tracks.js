// Tiles of tracks, their selection, and the merge dialog that the People and Person views share.

import { assertUnchanged, registerUndo, runAction } from "../actions.js";
import { runConcurrently } from "../api.js";
import { h, setChildren } from "../dom.js";
import { formatCount, formatDateTime, formatDuration, formatShortDateTime } from "../format.js";
import { createButton } from "./controls.js";
import { openDialog, openFormDialog } from "./dialogs.js";
import { showNotification } from "./notifications.js";
import { createThumbnail } from "./thumbnails.js";

const MAX_DIALOG_IMAGES = 200;
const MAX_MERGE_THUMBNAILS = 24;

export const getPersonTitle = ({ id, identity }) => identity ?? `Person ${id}`;

/** Throws a stale-state error if `person` has been renamed, or has gained or lost a track. */
export async function assertPersonUnchanged(page, person) {
  assertUnchanged(getPersonTitle(person), person, await page.api.get(`people/${person.id}`), ["identity", "track_count"]);
}

/** Returns a toolbar and the checkboxes that fill it. `createActions` gets the selected records. */
export function createRecordSelection(label, createActions) {
  const records = new Map();
  const bar = h("div.selection", { role: "toolbar", "aria-label": label, hidden: true });
  function updateBar() {
    bar.hidden = !records.size;
    setChildren(bar, h("strong", `${records.size} selected`), createActions([...records.values()]), createButton("Clear selection", clear, { icon: "close", kind: "bare" }));
  }
  function clear() {
    records.clear();
    for (const checkbox of document.querySelectorAll("main .tile > input")) checkbox.checked = false;
    updateBar();
  }
  const createCheckbox = (key, record) => h("input", {
    type: "checkbox", "aria-label": `Select ${key}`, checked: records.has(key),
    onchange({ target }) {
      target.checked ? records.set(key, record) : records.delete(key);
      updateBar();
    },
  });
  return { bar, clear, createCheckbox };
}

export async function showTrackImages(page, track) {
  const { items, next } = await page.api.get(`tracks/${track.id}/images`, { limit: MAX_DIALOG_IMAGES });
  if (page.signal.aborted) return;
  const createTile = ({ id, captured_at }) => h("figure.tile", createThumbnail(page, id), h("figcaption", h("small", captured_at && new Date(captured_at).toLocaleTimeString())));
  openDialog(`Track ${track.id}`,
    h("p.quiet", [track.camera, formatDateTime(track.first_seen), `${next ? `the first ${items.length} of ` : ""}${formatCount(track.image_count, "image")}`].filter(Boolean).join(" · ")),
    h("div.tiles", items.map(createTile))).classList.add("wide");
}

export function createTrackTile(page, track, selection) {
  const { id, cover, camera, first_seen, last_seen, image_count, identity, person_id } = track;
  return h("figure.tile",
    selection.createCheckbox(`track ${id}`, track),
    h("button", { type: "button", "aria-label": `Images of track ${id}`, onclick: (event) => runAction(event.currentTarget, () => showTrackImages(page, track)) }, createThumbnail(page, cover)),
    h("figcaption",
      h("span", { title: camera }, camera ?? "No camera"),
      person_id == null && identity && h("small", { title: identity }, identity),
      h("small", formatShortDateTime(first_seen) || "No time"),
      first_seen && h("small", formatDuration((Date.parse(last_seen) - Date.parse(first_seen)) / 1000)),
      h("small", formatCount(image_count, "image"))));
}

export const listTrackIds = async (page, person) => (await page.api.all("tracks", { person: person.id })).map(({ id }) => id);

/** Merges `people` and the unlinked `tracks` into the person who is named, or else the oldest. */
export function openMergeDialog(page, people, tracks, onMerge) {
  const [into, ...sources] = people.toSorted((a, b) => (a.identity == null) - (b.identity == null) || a.id - b.id);
  const tiles = [...people.map((person) => [person.cover, getPersonTitle(person)]), ...tracks.map((track) => [track.cover, `Track ${track.id}`])];
  openFormDialog({
    title: `Merge into ${getPersonTitle(into)}`,
    body: [
      h("div.strip", tiles.slice(0, MAX_MERGE_THUMBNAILS).map(([cover, title]) => h("figure.tile", createThumbnail(page, cover, { lazy: false }), h("figcaption", h("span", { title }, title))))),
      h("p", "They become one person, and linking keeps them together."),
    ],
    submitLabel: "Merge",
    async onSubmit() {
      await runConcurrently(people, (person) => assertPersonUnchanged(page, person));
      const trackIdGroups = [...(await Promise.all(sources.map((person) => listTrackIds(page, person)))), ...tracks.map(({ id }) => [id])];
      await page.api.post("people/merge", { into: into.id, sources: sources.map(({ id }) => id), tracks: tracks.map(({ id }) => id) });
      const message = `Merged into ${getPersonTitle(into)}.`;
      if ([...sources, ...tracks].some(({ identity }) => identity != null)) showNotification(message); // A split would remove their labels.
      else registerUndo(page, message, () => runConcurrently(trackIdGroups, (ids) => page.api.post("people/split", { person: into.id, tracks: ids }), 1));
      onMerge();
    },
  });
}
