// The view that ranks the gallery against a probe.

import { buildFormData } from "../api.js";
import { createButton, createField, createSelect, createToggle } from "../components/controls.js";
import { createDecisionBanner, createRateField } from "../components/decision.js";
import { acceptFiles, toFileEntry } from "../components/file-input.js";
import { createOptionsForm, createSelectorFields, createTimeFilterWarning, getSelector, isFiltered } from "../components/filters.js";
import { createIcon } from "../components/icons.js";
import { showNotification } from "../components/notifications.js";
import { buildStoredImageQuery, createProbeInput } from "../components/probe.js";
import { createEmptyState, createHeading, createNoImagesState, createRegion, createWarning } from "../components/regions.js";
import { createSelection } from "../components/selection.js";
import { createThumbnail } from "../components/thumbnails.js";
import { isVideoFile, uploadVideos } from "../components/video-upload.js";
import { h } from "../dom.js";
import { capitalize, formatCount } from "../format.js";
import { session } from "../session.js";

const DEFAULT_K = Math.min(24, session.max_k);
const SIZES = [12, 24, 48, 100, 200].filter((k) => k <= session.max_k).map((k) => [k, k]);
const GROUPS = [["", "Every image"], ["identity", "Best of each identity"], ["track", "Best of each track"]];

const getRerankers = (page) => page.query.getAll("rerank").filter((name) => !["", "none"].includes(name));
const isReranking = (page) => getRerankers(page).length > 0;

function createSearchOptions(page, onChange) {
  const graphReranker = getRerankers(page).find((name) => name !== "spatiotemporal");
  return createOptionsForm(page, onChange,
    h("div.row.fields",
      createRateField(page),
      createField("Results", createSelect("k", SIZES, page.query.get("k") ?? DEFAULT_K)),
      createField("Show", createSelect("group_by", GROUPS, page.query.get("group_by"))),
      createToggle("Re-rank", { name: "rerank", value: graphReranker ?? "manifold", checked: Boolean(graphReranker) }),
      createToggle("Use travel times", { name: "rerank", value: "spatiotemporal", checked: getRerankers(page).includes("spatiotemporal") })),
    h("details", { open: isFiltered(page) }, h("summary", "Filters"), h("div.filters", createSelectorFields(page))));
}

function fetchMatches(page, probe) {
  const parameters = Object.fromEntries(["group_by", "false_match_rate"].map((name) => [name, page.query.get(name)]));
  const query = { ...getSelector(page), ...parameters, rerank: getRerankers(page), k: page.query.get("k") ?? DEFAULT_K };
  const upload = probe.upload();
  return upload ? page.api.post("match", buildFormData([upload]), query) : page.api.get("match", { ...query, ...buildStoredImageQuery(probe.getStoredImages()) });
}

async function exportMatches(page, matchResult) {
  const response = await page.api.fetchResponse("POST", "export/matches", matchResult);
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: "matches.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function saveProbe(page, probe) {
  const upload = probe.upload();
  const { items: [{ id }] } = await page.api.post("probes", buildFormData([upload]));
  if (probe.upload()?.file !== upload.file) return showNotification(`Saved as probe ${id}.`);
  probe.replace({ probe: id });
  showNotification(`Saved as probe ${id}. This page's address now leads back to the search.`);
}

async function renderInitialState(page) {
  const { items } = await page.api.get("gallery", { order: "newest", limit: 12 });
  const tile = ({ id }) => h("a.tile", { href: page.buildLink("search", { image: id }) }, createThumbnail(page, id));
  return [
    createEmptyState("search", "Who are you looking for?", "Give an image of the person, or start from one of the newest below."),
    h("div.tiles", items.map(tile)),
  ];
}

const createScoreBadge = ({ rank, score, accepted }) =>
  h(accepted ? "span.score.accepted" : "span.score", h("span", `#${rank}`), accepted && [createIcon("yes"), h("span.unseen", "match")], h("span", score.toFixed(3)));

function renderResults(page, matchResult, selection) {
  const { matches, identity } = matchResult;
  const warnings = [createTimeFilterWarning(page), matchResult.warnings.map((text) => createWarning(capitalize(text)))];
  if (!matches.length) return [warnings, createEmptyState("search", "Nothing to rank", "No other image passes the filters.")];
  const accepted = matches.filter((match) => match.accepted);
  return [
    createDecisionBanner(matchResult, {
      match: identity == null ? "Match, with an unlabelled person" : ["Match: ", h("a", { href: page.buildLink("identity", { name: identity }) }, identity)],
      unknown: "Unknown: nobody here is close enough",
      uncalibrated: "No decision: judge the ranking by eye",
    }, "the best result is this person"),
    warnings,
    matchResult.threshold != null && isReranking(page) && h("small.quiet", "The scores below include a bonus from re-ranking, which the decision leaves out."),
    h("div.row.between",
      h("span.quiet", `Searched ${formatCount(matchResult.searched, "image")} with ${matchResult.model}`),
      accepted.length > 0 && createButton(`Select ${formatCount(accepted.length, "match", "matches")}`, () => selection.select(accepted))),
    selection.createGrid(matches, createScoreBadge),
  ];
}

export function renderSearchView(page) {
  const description = "Find where else a person has been seen.";
  if (!page.gallery.images) return [createHeading("Search", description), createNoImagesState(page)];
  let latestSearch;
  // Outside the results: a click that ends an edit also starts a search, which replaces them.
  const saveButton = createButton("Save probe", () => saveProbe(page, probe), { requiredRole: "write" });
  const exportButton = createButton("Export CSV", async () => exportMatches(page, await latestSearch), { icon: "download" });
  const header = createHeading("Search", description, saveButton, exportButton);
  const resultRegion = createRegion(async () => {
    saveButton.disabled = !probe.upload();
    exportButton.disabled = probe.isEmpty();
    return probe.isEmpty() ? renderInitialState(page) : renderResults(page, await (latestSearch = fetchMatches(page, probe)), selection);
  });
  const selection = createSelection(page, { reload: resultRegion.reload });
  function onChange() {
    selection.clear();
    resultRegion.replace();
  }
  const probe = createProbeInput(page, { title: "Probe", hasTime: true, onChange });
  acceptFiles(page, ({ files: [...files] }) => (files.every(isVideoFile) ? uploadVideos(page, files.map(toFileEntry)) : probe.loadFile(files.find((file) => !isVideoFile(file)))));
  return [header, h("div.search", probe.element, h("div.stack", createSearchOptions(page, onChange), resultRegion)), selection.bar];
}
