// Who did what, newest first.

import { createClient } from "../api.js";
import { describeCall, formatDetails } from "../components/audit-entries.js";
import { createIdentityInput } from "../components/autocomplete.js";
import { createField, createInput, createSelect, createTable } from "../components/controls.js";
import { createOptionsForm } from "../components/filters.js";
import { createPagination } from "../components/pagination.js";
import { createEmptyState, createHeading, createRegion } from "../components/regions.js";
import { h } from "../dom.js";
import { capitalize, formatDateTime } from "../format.js";
import { describeMissingRole, hasRole, session } from "../session.js";

const PAGE_SIZE = 50;
const MAX_LISTED_IDS = 4;
// `view` is excluded by default, because every thumbnail logs one.
const DEFAULT_ACTIONS = ["search", "export", "change", "erase", "service"];
const ACTIONS = [["", "All but views"], ...[...DEFAULT_ACTIONS, "view"].map((action) => [action, capitalize(action)])];
const OUTCOME_CLASSES = { ok: ".good", unfinished: "" };
const SCOPES = [["", "Everything"], ["gallery", "This gallery"]];

function formatSubjects(entry) {
  const formatIds = (ids) => ids.slice(0, MAX_LISTED_IDS).join(", ") + (ids.length > MAX_LISTED_IDS ? ` and ${ids.length - MAX_LISTED_IDS} more` : "");
  return ["probes", "images", "jobs"].filter((kind) => entry[kind].length).map((kind) => `${kind} ${formatIds(entry[kind])}`).join("; ");
}

const createRow = (entry) => [
  formatDateTime(entry.at),
  [entry.key ?? "unknown", h("small.quiet", entry.address)],
  [h("span", { title: entry.call }, describeCall(entry)), h("small.quiet", entry.gallery == null ? "Service-wide" : `In ${entry.gallery}`)],
  h(`span.badge${OUTCOME_CLASSES[entry.outcome] ?? ".bad"}`, entry.outcome),
  [capitalize(formatSubjects(entry)), formatDetails(entry) && h("small.quiet", formatDetails(entry))],
];

export function renderAuditView(page) {
  const header = createHeading("Audit log", "Who searched, looked at, changed or erased what.");
  if (!hasRole("admin")) return [header, createEmptyState("hold", "The audit log is for admins", describeMissingRole("admin"))];
  const getParameter = (name) => page.query.get(name);
  const list = createRegion(async () => {
    const filters = Object.fromEntries(["key", "identity", "image", "cursor"].map((name) => [name, getParameter(name)]));
    const { items, next } = await (getParameter("scope") ? page.api : createClient()).get("audit", { ...filters, action: getParameter("action") ?? DEFAULT_ACTIONS, limit: PAGE_SIZE });
    if (!items.length) return createEmptyState("audit", "No entries", "Nothing that passes the filters has happened here.");
    return [createTable("Entries", ["When", "Key", "Action", "Outcome", "Details"], items.map(createRow)), createPagination(page, next, list)];
  });
  return [
    header,
    createOptionsForm(page, list.reload, h("div.filters",
      !session.bound && createField("Scope", createSelect("scope", SCOPES, getParameter("scope"))),
      createField("Action", createSelect("action", ACTIONS, getParameter("action"))),
      createField("Key", createInput("key", { value: getParameter("key"), placeholder: "Any" })),
      createField("Identity", createIdentityInput(page, "identity", { value: getParameter("identity"), placeholder: "Anyone" })),
      createField("Image id", createInput("image", { type: "number", min: 1, value: getParameter("image"), placeholder: "Any" })))),
    list,
  ];
}
