// The probe of a search or comparison: a file, with its box and camera, or stored images.

import { buildFormData, RequestError } from "../api.js";
import { h } from "../dom.js";
import { normalizeText } from "../format.js";
import { session } from "../session.js";
import { createCameraInput } from "./autocomplete.js";
import { createBoxEditor } from "./box-editor.js";
import { createButton, createField, createInput } from "./controls.js";
import { createDateTimeInput } from "./date-time.js";
import { addDetectedPeople } from "./detected-people.js";
import { chooseFiles } from "./file-input.js";
import { openGalleryPicker } from "./gallery-picker.js";
import { createIcon } from "./icons.js";
import { ID_PARAMETERS } from "./image-details.js";
import { createRegion } from "./regions.js";
import { createCaption, createThumbnail } from "./thumbnails.js";

// Files stay in this tab's memory, for Back. No image is written to browser storage.
const files = new Map();
const MAX_CACHED_FILES = 20;
const MAX_THUMBNAILS = 6;

async function cacheFile(page, file) {
  if (file.size > session.max_image_bytes) throw new RequestError(`${file.name} is over the limit of ${session.max_image_bytes} bytes.`);
  const response = await page.api.fetchResponse("POST", "console/preview", buildFormData([{ file }]));
  const [width, height] = response.headers.get("X-Upright-Size").split(",").map(Number);
  const key = Math.random().toString(36).slice(2, 10);
  files.set(key, { file, width, height, url: URL.createObjectURL(await response.blob()) });
  for (const [oldKey, { url }] of [...files].slice(0, -MAX_CACHED_FILES)) {
    URL.revokeObjectURL(url);
    files.delete(oldKey);
  }
  return key;
}

function parseBox(text) {
  const numbers = text?.split(",").map(Number);
  return numbers?.length === 4 && numbers.every(Number.isFinite) ? numbers : null;
}

/** Stores its state in the URL, in parameters that begin with `prefix`. */
export function createProbeInput(page, { title, prefix = "", hasTime = false, onChange }) {
  const getParameter = (name) => page.query.get(prefix + name);
  function setParameters(values) {
    page.updateQuery(Object.fromEntries(Object.entries(values).map(([name, value]) => [prefix + name, value])));
    onChange();
  }
  const getCachedFile = () => files.get(getParameter("file"));
  const getStoredImages = () => Object.entries(ID_PARAMETERS).flatMap(([from, option]) =>
    page.query.getAll(prefix + option).map((id) => ({ from, option, id: Number(id) })));

  let latestRequestId = 0;
  function replace(values) {
    latestRequestId++;
    const from = getCachedFile() || getStoredImages().length ? null : getParameter("from"); // Keep a camera only if a link preset it.
    setParameters({ file: null, box: null, at: null, from, image: null, probe: null, ...values });
    body.reload();
  }
  /** Loads `file`, unless a later file or selection supersedes it while it is decoded. */
  async function loadFile(file) {
    const requestId = ++latestRequestId;
    const key = await cacheFile(page, file);
    if (requestId === latestRequestId && !page.signal.aborted) replace({ file: key });
  }
  const chooseFile = () => chooseFiles({ accept: "image/*,.heic,.heif,.tif,.tiff" }, ([file]) => loadFile(file));
  const createResetButtons = () => h("div.row", createButton("Choose another", chooseFile), createButton("Clear", () => replace({})));

  function createDropzone() {
    return h("div.dropzone", createIcon("upload"),
      h("strong", "Drop or paste an image"),
      h("span.quiet", getParameter("file") ? "Nothing is stored, so the last one went with the reload." : "One person's crop, or a full frame"),
      createButton("Choose an image", chooseFile, { kind: "primary" }),
      createButton("Pick one from the gallery", () => openGalleryPicker(page, (image) => replace({ image }))));
  }

  function renderUpload() {
    const boxInput = createInput("box", { value: getParameter("box"), placeholder: "x, y, width, height" });
    const boxEditor = createBoxEditor(getCachedFile(), parseBox(getParameter("box")), selectBox);
    function selectBox(box) {
      boxEditor.setBox(box);
      setParameters({ box: (boxInput.value = box.join(",")) });
    }
    boxInput.onchange = () => {
      boxEditor.setBox(parseBox(boxInput.value));
      setParameters({ box: boxInput.value });
    };
    const camera = createCameraInput(page, "from", { value: getParameter("from"), placeholder: "Unknown" });
    camera.onchange = (event) => setParameters({ from: normalizeText(event.target.value) });
    const time = createDateTimeInput("at", { label: "Taken at", value: getParameter("at") });
    time.onchange = (event) => setParameters({ at: event.target.value });
    return [
      h("div.stage", boxEditor),
      addDetectedPeople(page, boxEditor, getCachedFile(), selectBox),
      h("div.pairs", createField("Box", boxInput), createField("Taken by camera", camera)),
      hasTime && createField("Taken at", time),
      createResetButtons(),
    ];
  }

  async function loadStoredTiles() {
    const tiles = await Promise.all(getStoredImages().slice(0, MAX_THUMBNAILS).map(async ({ from, id }) => {
      const record = await page.api.get(`${from}/${id}`).catch(() => null); // The search response reports the error.
      return h("figure.tile", createThumbnail(page, id, { from, lazy: false }), record && createCaption(page, record));
    }));
    const hiddenCount = getStoredImages().length - tiles.length;
    return [h("div.stage", tiles), hiddenCount > 0 && h("small.quiet", `and ${hiddenCount} more`), createResetButtons()];
  }

  const body = createRegion(async () => (getCachedFile() ? renderUpload() : getStoredImages().length ? loadStoredTiles() : createDropzone()));
  return {
    element: h("section.card.stack.probe", { "aria-label": title }, h("h2", title), body),
    loadFile,
    replace,
    getStoredImages,
    isEmpty: () => !getCachedFile() && !getStoredImages().length,
    /** For `buildFormData`, if the probe is an uploaded file. */
    upload: () => getCachedFile() && { file: getCachedFile().file, box: getParameter("box"), camera: getParameter("from"), ...(hasTime && { captured_at: getParameter("at") }) },
  };
}

/** Stored images as the options of a query. */
export const buildStoredImageQuery = (stored) =>
  Object.fromEntries(Object.values(ID_PARAMETERS).map((option) => [option, stored.filter((image) => image.option === option).map((image) => image.id)]));
