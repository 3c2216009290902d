// Who came, when, for how long and through which cameras.

import { createButton } from "../components/controls.js";
import { createOptionsForm, createSelectorFields, getSelector, isFiltered } from "../components/filters.js";
import { createRunningJobList } from "../components/job-progress.js";
import { showNotification } from "../components/notifications.js";
import { createPagination } from "../components/pagination.js";
import { createEmptyState, createHeading, createNoImagesState, createRegion, createSection } from "../components/regions.js";
import { createThumbnail } from "../components/thumbnails.js";
import { createRecordSelection, createTrackTile, getPersonTitle, openMergeDialog } from "../components/tracks.js";
import { h } from "../dom.js";
import { formatCount, formatDateTime, formatDuration } from "../format.js";

const PAGE_SIZE = 48;
const MAX_UNLINKED_TRACKS = 30;

function createPersonCard(page, person, selection) {
  const { id, cover, cameras, first_seen, last_seen, dwell_seconds, track_count } = person;
  const [title, href] = [getPersonTitle(person), page.buildLink("person", { id })];
  return h("article.card.person", { "aria-label": `Person ${id}` },
    h("div.tile", selection.createCheckbox(`person ${id}`, person), h("a", { href, tabindex: -1 }, createThumbnail(page, cover))),
    h("div.stack",
      h("h2", h("a", { href, title }, title)),
      h("p", [first_seen && `${formatDuration(dwell_seconds)} in view`, formatCount(track_count, "track")].filter(Boolean).join(" · ")),
      first_seen ? [h("p.quiet", `First ${formatDateTime(first_seen)}`), h("p.quiet", `Last ${formatDateTime(last_seen)}`)] : h("p.quiet", "No times"),
      h("p.quiet", { title: cameras.join(" → ") }, cameras.join(" → "))));
}

export function renderPeopleView(page) {
  const description = "Who came, when, and for how long. Linking is an estimate, so correct what it gets wrong.";
  if (!page.gallery.images) return [createHeading("People", description), createNoImagesState(page)];
  function reloadList() {
    selection.clear();
    return list.reload();
  }
  const selection = createRecordSelection("Selected people and tracks", (records) => {
    const { people = [], tracks = [] } = Object.groupBy(records, (record) => ("track_count" in record ? "people" : "tracks"));
    if (people.length && records.length > 1) return createButton("Merge", () => openMergeDialog(page, people, tracks, reloadList), { kind: "primary", requiredRole: "write" });
    return h("span.quiet", people.length ? "Select another to merge them" : "Select the person to add them to");
  });
  const running = createRunningJobList(page, ["link"], (job) => {
    if (job.status === "succeeded") showNotification("The tracks are linked.");
    else showNotification(job.error ?? "The job was cancelled.", { isError: true });
    page.updateQuery({ cursor: null });
    reloadList();
  });
  const exportLink = h("a.button", { download: true }, "Export visits");
  const list = createRegion(async () => {
    const query = { ...getSelector(page), order: "newest" };
    exportLink.href = page.api.url("export/visits", getSelector(page));
    const [{ items, next }, unlinked] = await Promise.all([
      page.api.get("people", { ...query, limit: PAGE_SIZE, cursor: page.query.get("cursor") }),
      page.api.get("tracks", { ...query, linked: false, limit: MAX_UNLINKED_TRACKS }),
    ]);
    const emptyState = isFiltered(page)
      ? createEmptyState("search", "Nobody matches", "Clear a filter to see more.")
      : createEmptyState("people", "No people yet", "“Link tracks” starts a job that groups the gallery's tracks into people.");
    return [
      items.length ? [h("p.quiet", `${formatCount(items.length, "person", "people")}${next || page.query.has("cursor") ? " on this page" : ""}`), h("div.people", items.map((person) => createPersonCard(page, person, selection)))] : emptyState,
      createPagination(page, next, list),
      unlinked.items.length > 0 && createSection(unlinked.next ? "The newest tracks without a person" : "Tracks without a person",
        h("div.tiles", unlinked.items.map((track) => createTrackTile(page, track, selection)))),
    ];
  });
  const startLinking = async () => running.trackJob(await page.api.post("people/link"));
  return [
    createHeading("People", description, exportLink, createButton("Link tracks", startLinking, { icon: "people", kind: "primary", requiredRole: "write" })),
    running.element,
    createOptionsForm(page, list.replace, h("div.filters", createSelectorFields(page))),
    list,
    selection.bar,
  ];
}
