// File input by drag and drop, paste or the file chooser.

import { showError } from "../actions.js";
import { h } from "../dom.js";

// Synchronous up to the handler's first `await`: a DataTransfer is readable only during its event.
const callHandler = async (handler, ...args) => handler(...args);

/** `onFiles(transfer, target)` is called for files dropped or pasted anywhere in the view. */
export function acceptFiles({ signal }, onFiles) {
  const setHighlight = (on) => document.body.classList.toggle("dropping", on);
  const handleTransfer = (event) => {
    setHighlight(false);
    const transfer = event.dataTransfer ?? event.clipboardData;
    if (!transfer.files.length || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    callHandler(onFiles, transfer, event.target).catch(showError);
  };
  addEventListener("dragover", (event) => setHighlight(event.dataTransfer.types.includes("Files")), { signal });
  addEventListener("dragleave", (event) => event.relatedTarget || setHighlight(false), { signal });
  addEventListener("drop", handleTransfer, { signal });
  addEventListener("paste", handleTransfer, { signal });
}

export function chooseFiles(attributes, onFiles) {
  const fileInput = h("input", { type: "file", ...attributes, onchange: () => callHandler(onFiles, [...fileInput.files]).catch(showError) });
  fileInput.click();
}

async function readEntryFiles(entry) {
  if (entry.isFile) return [{ path: entry.fullPath.slice(1), file: await new Promise((...callbacks) => entry.file(...callbacks)) }];
  const reader = entry.createReader();
  const fileEntries = [];
  for (let batch; (batch = await new Promise((...callbacks) => reader.readEntries(...callbacks))).length; ) {
    fileEntries.push(await Promise.all(batch.map(readEntryFiles)));
  }
  return fileEntries.flat(2);
}

export const toFileEntry = (file) => ({ path: file.webkitRelativePath || file.name, file });

/** Lists every file in `transfer` with its path, recursing into directories. */
export async function listTransferFiles(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry?.isDirectory ? readEntryFiles(entry) : toFileEntry(item.getAsFile());
  });
  return (await Promise.all(items)).flat();
}
