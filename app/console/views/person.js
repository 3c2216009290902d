// One person: their tracks, and corrections by hand.

import { registerUndo } from "../actions.js";
import { createIdentityInput } from "../components/autocomplete.js";
import { createButton, createDescriptionList, createField } from "../components/controls.js";
import { openFormDialog } from "../components/dialogs.js";
import { createIcon } from "../components/icons.js";
import { eraseSelection } from "../components/image-actions.js";
import { showNotification } from "../components/notifications.js";
import { createPagination } from "../components/pagination.js";
import { createEmptyState, createHeading, createRegion, createSection } from "../components/regions.js";
import { createLanes } from "../components/timeline.js";
import { assertPersonUnchanged, createRecordSelection, createTrackTile, getPersonTitle, listTrackIds, showTrackImages } from "../components/tracks.js";
import { h } from "../dom.js";
import { formatCount, formatDateTime, formatDuration } from "../format.js";
import { navigateTo, rerenderView } from "../route.js";

const PAGE_SIZE = 200;
const MAX_PROBE_IMAGES = 6;

function openNameDialog(page, person) {
  openFormDialog({
    title: `Name ${getPersonTitle(person)}`,
    body: createField("Identity", createIdentityInput(page, "identity", { value: person.identity }),
      `Labels all ${formatCount(person.image_count, "image")}. A person who already has this name is merged into this one. Leave it empty to remove the labels.`),
    submitLabel: "Save",
    async onSubmit({ identity }) {
      if (!identity && person.identity == null) return;
      await assertPersonUnchanged(page, person);
      const trackIds = await listTrackIds(page, person);
      const namedPerson = await page.api.patch(`people/${person.id}`, { identity: identity || null });
      registerUndo(page, identity ? `Named ${identity}.` : "Removed the labels.", async () => {
        await assertPersonUnchanged(page, namedPerson);
        const hasMerged = namedPerson.track_count > trackIds.length;
        const { id } = hasMerged ? await page.api.post("people/split", { person: person.id, tracks: trackIds }) : person;
        await page.api.patch(`people/${id}`, { identity: person.identity });
      });
      rerenderView();
    },
  });
}

function openSplitDialog(page, person, tracks) {
  const isLabelled = tracks.some((track) => track.identity != null);
  openFormDialog({
    title: `Split off ${formatCount(tracks.length, "track")}`,
    body: h("p", "They become a new person, and linking never joins the two again.", isLabelled && ` They lose the label ${person.identity} if a remaining track has it.`),
    submitLabel: "Split",
    async onSubmit() {
      const { id } = await page.api.post("people/split", { person: person.id, tracks: tracks.map((track) => track.id) });
      const message = `Moved ${formatCount(tracks.length, "track")} to person ${id}.`;
      if (isLabelled) showNotification(message); // A merge would not restore their labels.
      else registerUndo(page, message, () => page.api.post("people/merge", { into: person.id, sources: [id] }));
      rerenderView();
    },
  });
}

function openEraseDialog(page, person) {
  openFormDialog({
    title: `Erase ${getPersonTitle(person)}?`,
    body: h("p", `${formatCount(person.image_count, "image")} in ${formatCount(person.track_count, "track")} will be erased for good, with their vectors and events.`),
    submitLabel: "Erase",
    danger: true,
    focusCancel: true,
    async onSubmit() {
      await assertPersonUnchanged(page, person);
      await eraseSelection(page, { person: [person.id] });
      navigateTo(page.buildLink("people"));
    },
  });
}

function createTrackLanes(page, tracks) {
  const visits = tracks.filter((track) => track.first_seen)
    .map((track) => ({ track, camera: track.camera, start: track.first_seen, end: track.last_seen, images: track.image_count }));
  return visits.length > 0 && h("div.card", { "data-action-scope": true }, createLanes(visits, ({ track }) => showTrackImages(page, track)));
}

export async function renderPersonView(page) {
  const id = page.query.get("id");
  const person = /^\d+$/.test(id) && await page.api.get(`people/${id}`).catch((error) => {
    if (error.status !== 404) throw error;
  });
  if (!person) return createEmptyState("people", "There is no such person", "They were merged or erased.", h("a.button", { href: page.buildLink("people") }, "All people"));
  const selection = createRecordSelection("Selected tracks", (tracks) => tracks.length < person.track_count
    ? createButton("Split off", () => openSplitDialog(page, person, tracks), { kind: "primary", requiredRole: "write" })
    : h("span.quiet", "At least one track must remain"));
  const searchLink = h("a.button", createIcon("search"), "Find more");
  const list = createRegion(async () => {
    const { items, next } = await page.api.get("tracks", { person: id, order: "newest", limit: PAGE_SIZE, cursor: page.query.get("cursor") });
    searchLink.href = page.buildLink("search", { image: items.slice(0, MAX_PROBE_IMAGES).map((track) => track.cover) });
    items.sort((a, b) => (Date.parse(a.first_seen) || 0) - (Date.parse(b.first_seen) || 0));
    return [
      createTrackLanes(page, items),
      h("p.quiet", "Select any that show someone else, to split them off."),
      h("div.tiles", items.map((track) => createTrackTile(page, track, selection))),
      createPagination(page, next, list),
    ];
  });
  const summary = `${person.identity == null ? "" : `Person ${person.id} · `}${formatCount(person.image_count, "image")} in ${formatCount(person.track_count, "track")}`;
  return [
    createHeading(getPersonTitle(person), summary,
      createButton(person.identity == null ? "Name" : "Rename", () => openNameDialog(page, person), { kind: "primary", requiredRole: "write" }),
      searchLink,
      createButton("Erase person", () => openEraseDialog(page, person), { kind: "danger", requiredRole: "write" })),
    person.first_seen && h("div.card", createDescriptionList([
      ["First seen", formatDateTime(person.first_seen)],
      ["Last seen", formatDateTime(person.last_seen)],
      ["In view", formatDuration(person.dwell_seconds)],
      ["Cameras", person.cameras.join(" → ")],
    ])),
    createSection("Tracks", list),
    selection.bar,
  ];
}
