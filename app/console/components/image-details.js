// The dialog that shows and edits one stored image's record.

import { h } from "../dom.js";
import { formatDateTime } from "../format.js";
import { createCameraInput, createIdentityInput } from "./autocomplete.js";
import { createButton, createDescriptionList, createField, createInput } from "./controls.js";
import { createDateTimeInput } from "./date-time.js";
import { createForm, openDialog } from "./dialogs.js";
import { createHoldButton, loadHoldBadge } from "./holds.js";
import { createIcon } from "./icons.js";
import { eraseImages, relabelImages } from "./image-actions.js";
import { createThumbnail } from "./thumbnails.js";
import { createMomentButton, formatMoment } from "./video-moment.js";

/** The query option that names an image of each collection. */
export const ID_PARAMETERS = { gallery: "image", probes: "probe" };

export async function showDetails(page, id, { from, onChange }) {
  const [record, holdBadge] = await Promise.all([page.api.get(`${from}/${id}`), loadHoldBadge(page, { image: id })]);
  if (page.signal.aborted) return;
  const closeAndReload = () => {
    dialog.close();
    onChange();
  };
  const form = createForm({
    body: h("div.pairs",
      createField("Identity", createIdentityInput(page, "identity", { value: record.identity })),
      createField("Camera", createCameraInput(page, "camera", { value: record.camera })),
      createField("Track", createInput("track", { value: record.track })),
      createField("Captured", createDateTimeInput("captured_at", { label: "Captured", value: record.captured_at }))),
    submitLabel: "Save",
    requiredRole: "write",
    others: [createButton("Erase", () => eraseImages(page, [record], closeAndReload), { kind: "danger", requiredRole: "write" })],
    async onSubmit(values) {
      // Only what was edited, since the fields would drop a name's line breaks.
      const edits = Object.entries(values).filter(([name, value]) => value !== initialValues[name]).map(([name, value]) => [name, value || null]);
      if (edits.length) await relabelImages(page, [{ record, labels: Object.fromEntries(edits) }], { from, describeChange: () => `Saved image ${id}.` });
      closeAndReload();
    },
  });
  const initialValues = Object.fromEntries(new FormData(form));
  const dialog = openDialog(`${from === "probes" ? "Probe" : "Image"} ${id}`, h("div.details",
    createThumbnail(page, id, { from, lazy: false }),
    h("div.stack",
      h("div.row",
        h("a.button.primary", { href: page.buildLink("search", { [ID_PARAMETERS[from]]: id }) }, createIcon("search"), "Find this person"),
        h("a.button", { href: page.buildLink("compare", { [`a_${ID_PARAMETERS[from]}`]: id }) }, createIcon("compare"), "Compare"),
        createMomentButton(record.metadata),
        holdBadge ?? createHoldButton(page, `image ${id}`, [{ image: id }], closeAndReload)),
      createDescriptionList([
        ["File", record.filename],
        ["Video", formatMoment(record.metadata)],
        ["Size", record.width ? `${record.width} × ${record.height}` : null],
        ["Received", formatDateTime(record.received_at)],
        ["External id", record.external_id],
        ["Box", record.box?.join(", ")],
        ["Metadata", record.metadata && h("code", JSON.stringify(record.metadata))],
      ]),
      form)));
  dialog.classList.add("wide");
}
