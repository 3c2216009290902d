// Browses a gallery's images, and adds to them.

import { createButton, createTabs } from "../components/controls.js";
import { acceptFiles, chooseFiles, listTransferFiles, toFileEntry } from "../components/file-input.js";
import { createOptionsForm, createSelectorFields, createTimeFilterWarning, getSelector, isFiltered } from "../components/filters.js";
import { createIcon } from "../components/icons.js";
import { createPagination } from "../components/pagination.js";
import { isIgnoredFile } from "../components/path-layouts.js";
import { createEmptyState, createHeading, createRegion } from "../components/regions.js";
import { createSelection } from "../components/selection.js";
import { uploadFiles } from "../components/upload-dialog.js";
import { isVideoFile, uploadVideos } from "../components/video-upload.js";
import { h } from "../dom.js";
import { formatCount } from "../format.js";
import { rerenderView } from "../route.js";

export const PAGE_SIZE = 120;

const ORDERS = { newest: "Newest first", oldest: "Oldest first" };
const COLLECTIONS = { gallery: "Images", probes: "Probes" };

export function renderGalleryView(page) {
  const { images, probes, model } = page.gallery;
  const from = page.query.get("from") === "probes" ? "probes" : "gallery";
  const startVideoUpload = (files) => page.signal.aborted || uploadVideos(page, files);
  /** Videos get their own dialog, after that of the images. */
  function startUpload(entries) {
    if (page.signal.aborted) return;
    const { videos, files = [] } = Object.groupBy(entries, ({ path, file }) => (from === "gallery" && isVideoFile(file) && !isIgnoredFile(path) ? "videos" : "files"));
    if (videos && !files.some(({ file }) => file.type.startsWith("image/"))) return startVideoUpload(videos);
    uploadFiles(page, files, { from, onChange: () => (videos ? startVideoUpload(videos) : page.signal.aborted || rerenderView()) });
  }
  const createFileChooser = (attributes) => () => chooseFiles(attributes, (files) => startUpload(files.map(toFileEntry)));
  const addButtons = [
    createButton("Add a directory", createFileChooser({ webkitdirectory: true }), { requiredRole: "write" }),
    from === "gallery" && createButton("Add videos", () => chooseFiles({ multiple: true, accept: "video/*,.mkv,.ts,.dav" }, (files) => startVideoUpload(files.map(toFileEntry))), { requiredRole: "write" }),
    createButton(from === "probes" ? "Add probes" : "Add images", createFileChooser({ multiple: true }), { icon: "upload", kind: "primary", requiredRole: "write" }),
  ];
  acceptFiles(page, async (transfer) => startUpload(await listTransferFiles(transfer)));
  if (!images && !probes && from === "gallery") {
    const advice = ["Drop videos or crops of people here, or a directory of them. For archives, manifests and tracker output, use ", h("code", "reid import"), "."];
    return [createHeading("Gallery", `Served by ${model}`), createEmptyState("gallery", "This gallery has no images yet", advice, addButtons)];
  }

  let latestPage;
  const getOrder = () => page.query.get("order") ?? "newest";
  const list = createRegion(async () => {
    const selector = getSelector(page);
    exportLink.href = page.api.url("export/labels", selector);
    showAllLink.hidden = !isFiltered(page);
    for (const link of orderTabs.children) link.href = page.buildLink("gallery", { ...selector, from, order: link.dataset.name });
    const { items, next } = await (latestPage = page.api.get(from, { ...selector, order: getOrder(), limit: PAGE_SIZE, cursor: page.query.get("cursor") }));
    return [
      createTimeFilterWarning(page),
      items.length ? [selection.createGrid(items), createPagination(page, next, list)] : createEmptyState("search", "No images here", "None passes the filters."),
    ];
  });
  const orderTabs = createTabs(ORDERS, getOrder(), () => "");
  const showAllLink = h("a.button", { href: page.buildLink("gallery", { from }), hidden: true }, "Show all images");
  const exportLink = h("a.button", { download: true }, createIcon("download"), "Export labels");
  const counts = h("span");
  const showCounts = (current) => (counts.textContent = `${formatCount(current.images, "image")} and ${formatCount(current.probes, "probe")}, served by ${current.model}`);
  showCounts(page.gallery);
  const selection = createSelection(page, { from, reload: () => Promise.all([list.reload(), page.reloadGallery().then(showCounts)]) });
  const collections = createTabs(COLLECTIONS, from, (name) => page.buildLink("gallery", { from: name }));
  function handleFilterChange() {
    selection.clear();
    list.replace();
  }
  return [
    createHeading("Gallery", counts, (probes > 0 || from === "probes") && collections, addButtons),
    createOptionsForm(page, handleFilterChange, h("div.filters", createSelectorFields(page))),
    // Outside the list: a click that ends an edit of a filter also reloads the list.
    h("div.row.between",
      h("div.row", orderTabs, createButton("Select this page", async () => selection.select((await latestPage).items)), showAllLink),
      from === "gallery" && exportLink),
    list,
    selection.bar,
  ];
}
