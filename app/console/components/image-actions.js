// Labels and erases selected images.

import { createStaleError, isStaleError, registerUndo } from "../actions.js";
import { RequestError, runConcurrently } from "../api.js";
import { h } from "../dom.js";
import { formatCount } from "../format.js";
import { createIdentityInput } from "./autocomplete.js";
import { createField } from "./controls.js";
import { openFormDialog } from "./dialogs.js";
import { showNotification } from "./notifications.js";

/** Returns the most frequent identity in `records`, or undefined. */
function findMostCommonIdentity(records) {
  const groups = Map.groupBy(records.filter((record) => record.identity), (record) => record.identity);
  return [...groups].sort((a, b) => b[1].length - a[1].length)[0]?.[0];
}

const pickFields = (record, fields) => Object.fromEntries(Object.keys(fields).map((name) => [name, record[name]]));

/** Sets `labels`, unless those fields have changed since `record` was loaded. Returns the change that reverses it. */
async function applyLabelChange(page, from, { record, labels }) {
  const expected = pickFields(record, labels);
  return { record: await page.api.patch(`${from}/${record.id}`, { ...labels, expected }), labels: expected };
}

/** Applies each change whose image is not stale, and then throws if one was. `onApplied` receives each reverse change. */
export async function applyLabelChanges(page, from, changes, onApplied) {
  let staleCount = 0;
  await runConcurrently(changes, (change) => applyLabelChange(page, from, change).then(onApplied, (error) => {
    if (!isStaleError(error)) throw error;
    staleCount++;
  }));
  if (staleCount) throw createStaleError(`The labels of ${formatCount(staleCount, "image")}`, "they were not overwritten");
}

/** Applies `changes`, each a `record` with its new `labels`, and registers the undo of those that succeeded. */
export async function relabelImages(page, changes, { from, describeChange }) {
  const reverseChanges = [];
  await applyLabelChanges(page, from, changes, (change) => reverseChanges.push(change)).finally(() => {
    if (!reverseChanges.length) return;
    registerUndo(page, describeChange(formatCount(reverseChanges.length, "image")), () => applyLabelChanges(page, from, reverseChanges));
  });
}

export function labelImages(page, records, { from = "gallery", onChange }) {
  openFormDialog({
    title: `Label ${formatCount(records.length, "image")}`,
    body: createField("Identity", createIdentityInput(page, "identity", { value: findMostCommonIdentity(records) }),
      "A new name, or one that exists. Leave it empty to remove the labels."),
    submitLabel: "Label",
    async onSubmit({ identity }) {
      const changes = records.map((record) => ({ record, labels: { identity: identity || null } }));
      const describeChange = (images) => (identity ? `Labelled ${images} as ${identity}.` : `Removed the label of ${images}.`);
      await relabelImages(page, changes, { from, describeChange });
      onChange();
    },
  });
}

/** Erases the images that match `selector`. Throws and erases nothing if any is on hold. */
export async function eraseSelection(page, selector) {
  const { held } = await page.api.post("erase", { ...selector, dry_run: true });
  if (held) throw new RequestError(`A hold keeps ${formatCount(held, "image")} of these, so nothing was erased. An admin can release it under Settings.`);
  showNotification(`Erased ${formatCount((await page.api.post("erase", selector)).count, "image")}.`);
}

export function eraseImages(page, records, onChange) {
  openFormDialog({
    title: `Erase ${formatCount(records.length, "image")}?`,
    body: h("p", "Their crops, vectors and labels are erased for good."),
    submitLabel: "Erase",
    danger: true,
    focusCancel: true,
    async onSubmit() {
      await eraseSelection(page, { ids: records.map(({ id }) => id) });
      onChange();
    },
  });
}
