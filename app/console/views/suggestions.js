// Groups of unlabelled images that look like one person.

import { registerUndo } from "../actions.js";
import { createIdentityInput } from "../components/autocomplete.js";
import { createButton, createField } from "../components/controls.js";
import { createForm } from "../components/dialogs.js";
import { applyLabelChanges } from "../components/image-actions.js";
import { createRunningJobList } from "../components/job-progress.js";
import { showNotification } from "../components/notifications.js";
import { createPagination } from "../components/pagination.js";
import { createEmptyState, createHeading, createNoImagesState, createRegion } from "../components/regions.js";
import { createThumbnail } from "../components/thumbnails.js";
import { h, setChildren } from "../dom.js";
import { formatCount } from "../format.js";

const PAGE_SIZE = 12;

/** A resolved card keeps its size, so that the next card's buttons never move under the pointer. */
function createCard(page, { id, images, cameras, score, resembles }, reloadList) {
  const excludedIds = new Set();
  const summary = h("h2");
  const updateSummary = () => setChildren(summary, formatCount(images.length - excludedIds.size, "image"), excludedIds.size > 0 && `, ${excludedIds.size} left out`);
  const createTile = (image) => h("label.tile.optional",
    h("input", {
      type: "checkbox", checked: true, "aria-label": `Include image ${image}`,
      onchange(event) {
        event.target.checked ? excludedIds.delete(image) : excludedIds.add(image);
        updateSummary();
      },
    }),
    createThumbnail(page, image));
  const outcome = h("span.row", { role: "status" });
  function setResolved(isResolved) {
    element.classList.toggle("resolved", isResolved);
    for (const control of element.querySelectorAll("input, button")) control.disabled = isResolved;
    setChildren(outcome);
  }
  function resolveCard(message, undo) {
    setResolved(true);
    const undoResolution = registerUndo(page, message, undo, { silent: true, refresh: () => (element.isConnected && !excludedIds.size ? setResolved(false) : reloadList()) });
    setChildren(outcome, h("strong", { title: message }, message), createButton("Undo", undoResolution, { icon: "undo" }));
  }
  async function rejectSuggestion() {
    await page.api.post(`suggestions/${id}/reject`);
    resolveCard("Rejected.", () => page.api.post(`suggestions/${id}/restore`));
  }
  const form = createForm({
    body: createField("Name", createIdentityInput(page, "identity", { required: true, placeholder: "Who is it?" })),
    submitLabel: "Accept",
    requiredRole: "write",
    others: [createButton("Reject", rejectSuggestion, { kind: "danger", requiredRole: "write" })],
    async onSubmit({ identity }) {
      await page.api.post(`suggestions/${id}/accept`, { identity, without: [...excludedIds] });
      const reverseChanges = images.filter((image) => !excludedIds.has(image)).map((image) => ({ record: { id: image, identity }, labels: { identity: null } }));
      resolveCard(`Labelled ${formatCount(reverseChanges.length, "image")} as ${identity}.`, () => applyLabelChanges(page, "gallery", reverseChanges));
      element.nextElementSibling?.querySelector("input[name=identity]")?.focus({ preventScroll: true });
    },
  });
  const cameraText = cameras > 0 && formatCount(cameras, "camera");
  const element = h("article.card.stack.suggestion", { "aria-label": `Suggestion ${id}` },
    h("div.row", updateSummary(), h("span.quiet", [cameraText, `score ${score.toFixed(3)}`].filter(Boolean).join(" · ")),
      resembles != null && [
        h("span", "Resembles ", h("a", { href: page.buildLink("identity", { name: resembles }) }, resembles)),
        createButton("Use that name", () => (form.elements.identity.value = resembles)),
      ]),
    h("div.members", h("div.strip", images.map(createTile)), outcome),
    form);
  return element;
}

export function renderSuggestionsView(page) {
  const description = "Unlabelled images that look like one person. Nothing is labelled until you accept it.";
  if (!page.gallery.images) return [createHeading("Suggestions", description), createNoImagesState(page)];
  const running = createRunningJobList(page, ["suggest"], (job) => {
    if (job.status === "succeeded") showNotification(`Found ${formatCount(job.result.suggestions, "suggestion")}.`);
    else showNotification(job.error ?? "The job was cancelled.", { isError: true });
    page.updateQuery({ cursor: null });
    list.reload();
  });
  const startSuggestionJob = async () => running.trackJob(await page.api.post("suggestions"));
  const list = createRegion(async () => {
    const { items, next } = await page.api.get("suggestions", { limit: PAGE_SIZE, cursor: page.query.get("cursor") });
    return [
      items.length ? items.map((suggestion) => createCard(page, suggestion, list.reload)) : createEmptyState("suggestions", "No suggestions are waiting", "“Find suggestions” starts a job that groups the unlabelled images."),
      createPagination(page, next, list),
    ];
  });
  return [createHeading("Suggestions", description, createButton("Find suggestions", startSuggestionJob, { icon: "suggestions", kind: "primary", requiredRole: "write" })), running.element, list];
}
