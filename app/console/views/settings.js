// The gallery's retention periods and holds.

import { createButton, createDescriptionList, createField, createInput, createTable } from "../components/controls.js";
import { openFormDialog } from "../components/dialogs.js";
import { showNotification } from "../components/notifications.js";
import { createPagination } from "../components/pagination.js";
import { createHeading, createRegion, createSection, createWarning } from "../components/regions.js";
import { h } from "../dom.js";
import { formatCount, formatDateTime } from "../format.js";

const PAGE_SIZE = 50;
const PERIOD_LABELS = { days: "Gallery images", probe_days: "Probes" };

/** Runs `apply(confirm)`, after a second dialog if `expiredCount` stored images would be erased. */
function confirmExpiry(expiredCount, apply) {
  if (!expiredCount) return apply(false);
  const images = formatCount(expiredCount, "image");
  openFormDialog({
    title: `Erase ${images}?`,
    body: createWarning(`This change erases ${images} at once and for good.`),
    submitLabel: `Erase ${images}`,
    danger: true,
    focusCancel: true,
    onSubmit: () => apply(true),
  });
}

async function changeRetention(page, onChange) {
  const initial = await page.api.get("retention");
  const daysInput = (name) => createInput(name, { type: "number", min: 0, step: "any", value: initial[name], placeholder: "For good" });
  openFormDialog({
    title: "Change retention",
    body: [
      h("div.pairs", Object.entries(PERIOD_LABELS).map(([name, label]) => createField(`${label}, in days`, daysInput(name)))),
      h("p.quiet", "If stored images are older than that, you are shown how many before they are erased."),
    ],
    submitLabel: "Save and apply",
    async onSubmit(values) {
      // Only edited fields are sent, so that a concurrent change to the other field is kept.
      const edits = Object.keys(PERIOD_LABELS)
        .map((name) => [name, values[name] ? Number(values[name]) : null])
        .filter(([name, days]) => days !== initial[name]);
      if (!edits.length) return onChange();
      const periods = Object.fromEntries(edits);
      const preview = await page.api.put("retention", { ...periods, dry_run: true });
      await confirmExpiry(preview.count, async (confirm) => {
        await page.api.put("retention", { ...periods, confirm });
        showNotification("Saved.");
        onChange();
      });
    },
  });
}

function releaseHold(page, { image, identity }, onChange) {
  openFormDialog({
    title: `Release ${identity ?? `image ${image}`}?`,
    body: h("p", "If images are past their retention, and under no other hold, you are shown how many before they are erased."),
    submitLabel: "Release",
    danger: true,
    async onSubmit() {
      const preview = await page.api.delete("holds", { image, identity, dry_run: true });
      await confirmExpiry(preview.count, (confirm) => page.api.delete("holds", { image, identity, confirm }).then(onChange));
    },
  });
}

export function renderSettingsView(page) {
  const retention = createRegion(async () => {
    const periods = await page.api.get("retention");
    return h("div.card.row.between.figures",
      createDescriptionList(Object.entries(PERIOD_LABELS).map(([name, label]) => [`${label} are kept`, periods[name] == null ? "For good" : formatCount(periods[name], "day")])),
      createButton("Change retention", () => changeRetention(page, retention.reload), { requiredRole: "admin" }));
  });
  const holds = createRegion(async () => {
    const { items, next } = await page.api.get("holds", { limit: PAGE_SIZE, cursor: page.query.get("cursor") });
    const createRow = (hold) => [
      hold.identity == null ? `Image ${hold.image}` : h("a", { href: page.buildLink("identity", { name: hold.identity }) }, hold.identity),
      hold.reason,
      formatDateTime(hold.created_at),
      h("div.row.end", createButton("Release", () => releaseHold(page, hold, holds.reload), { requiredRole: "admin" })),
    ];
    return [
      items.length
        ? createTable("Holds", ["On", "Reason", "Since", h("span.unseen", "Actions")], items.map(createRow))
        : h("p.card.quiet", "Nothing is held. “Hold”, on an identity or on selected images, keeps them from expiring and from being erased."),
      createPagination(page, next, holds),
    ];
  });
  return [createHeading("Settings", `For the gallery ${page.gallery.name}.`), createSection("Retention", retention), createSection("Holds", holds)];
}
