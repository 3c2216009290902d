// Lists and merges the gallery's identities.

import { fetchFirstImage } from "../components/autocomplete.js";
import { createButton, createField, createInput, createSelect } from "../components/controls.js";
import { openFormDialog } from "../components/dialogs.js";
import { mergeIdentities } from "../components/identity-actions.js";
import { createPagination } from "../components/pagination.js";
import { createEmptyState, createHeading, createRegion } from "../components/regions.js";
import { createThumbnail } from "../components/thumbnails.js";
import { h, setChildren } from "../dom.js";
import { formatCount, formatShortDateTime } from "../format.js";

const PAGE_SIZE = 60;

/** The cursor is an exclusive lower bound on names, so an exact match is fetched separately. */
async function fetchIdentities(page) {
  const [prefix, cursor] = [page.query.get("starts"), page.query.get("cursor")];
  const [{ items, next }, exact] = await Promise.all([
    page.api.get("identities", { cursor: cursor ?? prefix, limit: PAGE_SIZE }),
    prefix && !cursor && fetchFirstImage(page, prefix),
  ]);
  const matchingItems = items.filter(({ name }) => name.startsWith(prefix ?? ""));
  return { items: exact ? [{ name: prefix, cover: exact.id }, ...matchingItems] : matchingItems, next: matchingItems.length === items.length ? next : null };
}

function openMergeDialog(page, names, onMerge) {
  openFormDialog({
    title: `Merge ${names.length} identities`,
    body: [h("p", "All their images become one person's."), createField("Keep the name", createSelect("into", names.map((name, index) => [index, name])))],
    submitLabel: "Merge",
    async onSubmit(values) {
      const into = names[values.into];
      await mergeIdentities(page, names.filter((name) => name !== into), into, { message: `Merged ${names.length} identities into ${into}.` });
      onMerge();
    },
  });
}

const createNoIdentitiesState = (page) =>
  createEmptyState("identities", "Nobody is labelled yet", "Select images in the gallery or in a search and label them, or let the service suggest who is who.",
    h("a.button", { href: page.buildLink("gallery") }, "Open the gallery"),
    h("a.button.primary", { href: page.buildLink("suggestions") }, "Get suggestions"));

export function renderIdentitiesView(page) {
  const selectedNames = new Set();
  const bar = h("div.selection", { role: "toolbar", "aria-label": "Selected identities", hidden: true });
  function clear() {
    selectedNames.clear();
    bar.hidden = true;
    list.reload();
  }
  function setSelected(name, checked) {
    checked ? selectedNames.add(name) : selectedNames.delete(name);
    bar.hidden = !selectedNames.size;
    setChildren(bar, h("strong", `${selectedNames.size} selected`),
      selectedNames.size > 1 ? createButton("Merge", () => openMergeDialog(page, [...selectedNames], clear), { kind: "primary", requiredRole: "write" }) : h("span.quiet", "Select another to merge them"),
      createButton("Clear selection", clear, { icon: "close", kind: "bare" }));
  }
  const createCard = ({ name, cover, images, cameras, last_captured_at }) => h("figure.tile",
    h("input", { type: "checkbox", "aria-label": `Select ${name}`, checked: selectedNames.has(name), onchange: (event) => setSelected(name, event.target.checked) }),
    h("a", { href: page.buildLink("identity", { name }), title: name }, createThumbnail(page, cover), h("figcaption",
      h("span", name),
      images != null && [h("small", formatCount(images, "image")), h("small", formatCount(cameras, "camera"))],
      last_captured_at && h("small", formatShortDateTime(last_captured_at)))));
  const list = createRegion(async () => {
    const { items, next } = await fetchIdentities(page);
    if (items.length) return [h("div.tiles", items.map(createCard)), createPagination(page, next, list)];
    return page.query.has("starts") ? createEmptyState("search", "No name begins like that", "Capitals count.") : createNoIdentitiesState(page);
  });
  const searchInput = createInput("starts", { type: "search", value: page.query.get("starts") });
  searchInput.oninput = () => {
    page.updateQuery({ starts: searchInput.value, cursor: null }, { replace: true });
    list.reload();
  };
  return [createHeading("Identities", "Everyone who has a name here, and when they were last seen.", createField("Name begins with", searchInput)), list, bar];
}
