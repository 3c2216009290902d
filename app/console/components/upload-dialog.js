// The dialog that labels and uploads files.

import { RequestError } from "../api.js";
import { h, setChildren } from "../dom.js";
import { formatCount, normalizeText } from "../format.js";
import { describeMissingRole, hasRole } from "../session.js";
import { createCameraInput, createIdentityInput } from "./autocomplete.js";
import { createButton, createField, createSelect, createTable } from "./controls.js";
import { createDateTimeInput } from "./date-time.js";
import { createForm, openDialog } from "./dialogs.js";
import { relabelImages } from "./image-actions.js";
import { getErrorMessage, showNotification } from "./notifications.js";
import { detectLayout, findLayoutError, isIgnoredFile, LAYOUTS } from "./path-layouts.js";
import { createWarning } from "./regions.js";
import { sendFiles } from "./upload-batches.js";

const TIME_SOURCES = [["exif", "EXIF, where a file has it"], ["modified", "Each file's modification time"], ["none", "Only the time given here"]];

function labelFiles(files, { layout, identity, camera, time_source, captured_at }) {
  return files.map(({ path, file }) => {
    const labels = LAYOUTS[layout].read(path);
    return {
      file,
      name: path,
      identity: normalizeText(labels.identity ?? identity),
      camera: normalizeText(labels.camera ?? camera),
      captured_at: time_source === "modified" ? new Date(file.lastModified).toISOString() : captured_at,
    };
  });
}

/** Offers to overwrite the stored labels that differ from the files', since they may be corrections. */
function createConflictPrompt(page, conflicts, from) {
  const images = formatCount(conflicts.length, "stored image");
  const element = h("div.stack",
    createWarning(`${images} already had another identity, camera or time, which was kept.`),
    h("div.row", createButton("Replace with the new labels", async () => {
      await relabelImages(page, conflicts, { from, describeChange: (count) => `Replaced the labels of ${count}.` });
      setChildren(element, h("p", `Replaced the labels of ${images}.`));
    })));
  return element;
}

async function runUpload(page, entries, { dialog, container, from, readsExif }) {
  const abortController = new AbortController();
  dialog.addEventListener("close", () => abortController.abort());
  const progressBar = h("progress", { max: entries.length, value: 0, "aria-label": "Upload" });
  const status = h("p", { role: "status" });
  const errorList = h("ul.log", { tabindex: 0, "aria-label": "Refused files", hidden: true });
  const footer = h("div.stack", h("div.row.end", createButton("Stop", () => abortController.abort())));
  setChildren(container, progressBar, status, errorList, footer);
  let latestProgress;
  function onProgress(progress) {
    const { added, repeated, labelled, refused } = (latestProgress = progress);
    progressBar.value = added + repeated + refused.length;
    const labelledText = labelled ? ` (${labelled.toLocaleString()} given missing labels)` : "";
    setChildren(status, `${added.toLocaleString()} added, ${repeated.toLocaleString()} already there${labelledText}, ${refused.length.toLocaleString()} refused`);
    errorList.hidden = !refused.length;
    for (const detail of refused.slice(errorList.childElementCount)) errorList.append(h("li", detail));
  }
  const errorMessage = await sendFiles(page, entries, { from, readsExif, signal: abortController.signal, onProgress }).catch(getErrorMessage);
  const unsentCount = entries.length - progressBar.value;
  const unsentMessage = unsentCount > 0 && `${formatCount(unsentCount, "file")} not sent. Add the same files again to go on: none is stored twice.`;
  if (!dialog.open) return unsentMessage && showNotification(unsentMessage, { isError: true });
  const { untimed, conflicts } = latestProgress;
  const doneButton = createButton("Done", () => dialog.close(), { kind: "primary" });
  setChildren(footer,
    errorMessage && createWarning(errorMessage),
    unsentMessage && createWarning(unsentMessage),
    untimed > 0 && createWarning(`No time of capture for ${formatCount(untimed, "image")}, which time filters will leave out. Add the files again with a time to set it.`),
    conflicts.length > 0 && createConflictPrompt(page, conflicts, from),
    h("div.row.end", doneButton));
  doneButton.focus();
}

/** Adds files, with their paths, to the collection `from`. `onChange` is called once the dialog is closed, if any were sent. */
export function uploadFiles(page, fileEntries, { from, onChange }) {
  if (!hasRole("write")) throw new RequestError(describeMissingRole("write"));
  const files = fileEntries.filter(({ path }) => !isIgnoredFile(path)).sort((a, b) => (a.path < b.path ? -1 : 1));
  if (!files.length) throw new RequestError("There are no files to add there.");
  const paths = files.map(({ path }) => path);
  const examples = [...new Set([0, files.length >> 1, files.length - 1])].map((index) => files[index]);
  const preview = h("div");
  const layouts = Object.entries(LAYOUTS).map(([name, { title }]) => [name, title]);
  const form = createForm({
    body: [
      createField("Read from the names", createSelect("layout", layouts, detectLayout(paths))),
      h("div.pairs",
        createField("Identity", createIdentityInput(page, "identity"), "For files whose names give none."),
        createField("Camera", createCameraInput(page, "camera"), "Training and decisions are better with it."),
        createField("Read the time from", createSelect("time_source", TIME_SOURCES)),
        createField("Captured", createDateTimeInput("captured_at", { label: "Captured" }), "For files that give no time.")),
      preview,
    ],
    submitLabel: "Upload",
    async onSubmit(values) {
      const layoutError = findLayoutError(values.layout, paths);
      if (layoutError) throw new RequestError(`${layoutError}. Choose another layout, or use reid import with a pattern.`);
      const closed = new Promise((resolve) => dialog.addEventListener("close", resolve));
      await runUpload(page, labelFiles(files, values), { dialog, container, from, readsExif: values.time_source === "exif" });
      closed.then(onChange);
    },
  });
  form.oninput = () => {
    const entries = labelFiles(examples, Object.fromEntries(new FormData(form)));
    setChildren(preview, createTable("Examples", ["File", "Identity", "Camera"], entries.map((entry) => [entry.name, entry.identity || "–", entry.camera || "–"])));
  };
  form.oninput();
  const container = h("div.stack", form);
  const dialog = openDialog(`Add ${formatCount(files.length, "file")}${from === "probes" ? " as probes" : ""}`, container);
  dialog.classList.add("wide");
}
