// One person: their timeline and images.

import { assertUnchanged } from "../actions.js";
import { RequestError } from "../api.js";
import { createIdentityInput, fetchFirstImage } from "../components/autocomplete.js";
import { createButton, createField, createInput } from "../components/controls.js";
import { openFormDialog } from "../components/dialogs.js";
import { createHoldButton, loadHoldBadge } from "../components/holds.js";
import { createIcon } from "../components/icons.js";
import { mergeIdentities, splitIdentity } from "../components/identity-actions.js";
import { eraseSelection } from "../components/image-actions.js";
import { showDetails } from "../components/image-details.js";
import { createPagination } from "../components/pagination.js";
import { createEmptyState, createHeading, createRegion, createSection } from "../components/regions.js";
import { createSelection } from "../components/selection.js";
import { createTimeline } from "../components/timeline.js";
import { h } from "../dom.js";
import { formatCount } from "../format.js";
import { navigateTo, parseLocation, rerenderView } from "../route.js";
import { PAGE_SIZE } from "./gallery.js";

const MAX_PROBE_IMAGES = 6;

/** If the URL is that of `previousName`, replaces it with that of `name`, so that Back skips an unused name. */
function replaceIdentityPage(page, previousName, name) {
  const { name: view, query } = parseLocation();
  if (view === "identity" && query.get("name") === previousName) history.replaceState(null, "", page.buildLink("identity", { name }));
}

function openRenameOrMergeDialog(page, name, { merging }) {
  const attributes = { required: true, value: merging ? null : name };
  openFormDialog({
    title: merging ? `Merge ${name}` : `Rename ${name}`,
    body: merging
      ? createField("Into the identity", createIdentityInput(page, "into", attributes), "All these images become that person's.")
      : createField("New name", createInput("into", attributes)),
    submitLabel: merging ? "Merge" : "Rename",
    async onSubmit({ into }) {
      if (into === name) return;
      const exists = Boolean(await fetchFirstImage(page, into));
      if (exists !== merging) throw new RequestError(exists ? `Someone is named ${into} already. Merge joins the two.` : `Nobody is named ${into}.`);
      const message = merging ? `Merged ${name} into ${into}.` : `Renamed ${name} to ${into}.`;
      await mergeIdentities(page, [name], into, { message, onUndo: () => replaceIdentityPage(page, into, name) });
      replaceIdentityPage(page, name, into);
      rerenderView();
    },
  });
}

function openSplitDialog(page, name, records, onChange) {
  openFormDialog({
    title: `Split off ${formatCount(records.length, "image")}`,
    body: createField("They show", createIdentityInput(page, "into", { required: true }), "A new name, or one that exists."),
    submitLabel: "Split",
    async onSubmit({ into }) {
      await splitIdentity(page, name, records.map(({ id }) => id), into, `Moved ${formatCount(records.length, "image")} to ${into}.`);
      onChange();
    },
  });
}

const countImages = (visits) => visits.reduce((sum, visit) => sum + visit.images, 0);

function eraseIdentity(page, name, images) {
  openFormDialog({
    title: `Erase ${name}?`,
    body: h("p", "Every image and probe with this name is erased for good, with its vectors and every track linked to this person."),
    submitLabel: "Erase",
    danger: true,
    focusCancel: true,
    async onSubmit() {
      assertUnchanged(`The images of ${name}`, { images }, { images: countImages(await page.api.all("timeline", { identity: name })) });
      await eraseSelection(page, { identity: [name] });
      navigateTo(page.buildLink("identities"));
    },
  });
}

export async function renderIdentityView(page) {
  const name = page.query.get("name");
  if (!name || !(await fetchFirstImage(page, name))) {
    return createEmptyState("identities", "Nobody has this name", "They were renamed, merged or erased.", h("a.button", { href: page.buildLink("identities") }, "All identities"));
  }
  const [visits, holdBadge] = await Promise.all([page.api.all("timeline", { identity: name }), loadHoldBadge(page, { identity: name })]);
  const images = countImages(visits);
  const cameras = new Set(visits.map((visit) => visit.camera).filter(Boolean)).size;
  const selection = createSelection(page, {
    reload: rerenderView,
    createExtraButtons: (records, onChange) => createButton("Split off", () => openSplitDialog(page, name, records, onChange), { requiredRole: "write" }),
  });
  const list = createRegion(async () => {
    const { items, next } = await page.api.get("gallery", { identity: name, order: "newest", limit: PAGE_SIZE, cursor: page.query.get("cursor") });
    return [selection.createGrid(items), createPagination(page, next, list)];
  });
  const probeImageIds = visits.slice(-MAX_PROBE_IMAGES).map((visit) => visit.cover);
  const openVisit = ({ cover }) => showDetails(page, cover, { from: "gallery", onChange: rerenderView });
  return [
    createHeading(name, `${formatCount(images, "image")} in ${formatCount(visits.length, "visit")} to ${formatCount(cameras, "camera")}`,
      images > 0 && h("a.button.primary", { href: page.buildLink("search", { image: probeImageIds }) }, createIcon("search"), "Find more"),
      createButton("Rename", () => openRenameOrMergeDialog(page, name, { merging: false }), { requiredRole: "write" }),
      createButton("Merge", () => openRenameOrMergeDialog(page, name, { merging: true }), { requiredRole: "write" }),
      holdBadge ?? createHoldButton(page, name, [{ identity: name }], rerenderView),
      createButton("Erase identity", () => eraseIdentity(page, name, images), { kind: "danger", requiredRole: "write" })),
    images
      ? [createSection("Timeline", createTimeline(page, visits, openVisit)), createSection("Images", h("p.quiet", "Select any that show someone else, to split them off."), list)]
      : createEmptyState("identities", "Only probes have this name", "No gallery image does.",
        h("a.button", { href: page.buildLink("gallery", { from: "probes", identity: name }) }, "Show the probes")),
    selection.bar,
  ];
}
