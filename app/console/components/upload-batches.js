// Sends many files to a gallery, in requests within the service's limits.

import { buildFormData, runConcurrently, sleep } from "../api.js";
import { session } from "../session.js";
import { applyLabelChanges } from "./image-actions.js";

const MAX_BATCH_FILES = Math.min(32, session.max_request_files);
const MAX_BATCH_BYTES = Math.min(16 * 2 ** 20, session.max_request_bytes / 2);
const MAX_ATTEMPTS = 5;

function splitIntoBatches(entries) {
  const batches = [];
  let bytes = Infinity;
  for (const entry of entries) {
    bytes += entry.file.size;
    if (bytes > MAX_BATCH_BYTES || batches.at(-1).length === MAX_BATCH_FILES) {
      batches.push([]);
      bytes = entry.file.size;
    }
    batches.at(-1).push(entry);
  }
  return batches;
}

async function postBatch(page, batch, query) {
  for (let attempt = 1; ; attempt++) {
    try {
      return await page.api.post("console/files", buildFormData(batch), query);
    } catch (error) {
      if (error.problem.errors) return error.problem; // Every file was rejected.
      if (error.status !== 503 || attempt === MAX_ATTEMPTS) throw error;
      await sleep(attempt);
    }
  }
}

/** Returns the labels of a duplicate file that its stored `record` lacks, and those that differ from it. */
function compareLabels(record, { identity, camera }) {
  const labels = Object.entries({ identity, camera, captured_at: record.file_captured_at }).filter(([name, value]) => value && value !== record[name]);
  return Object.groupBy(labels, ([name]) => (record[name] == null ? "missing" : "conflicting"));
}

/** `onProgress` receives the counts after each request. An abort lets in-flight requests finish. */
export async function sendFiles(page, entries, { from, readsExif, signal, onProgress }) {
  const isWithinLimit = ({ file }) => file.size <= session.max_image_bytes;
  const refused = entries.filter((entry) => !isWithinLimit(entry))
    .map(({ name }) => `${name}: the file is over the limit of ${session.max_image_bytes} bytes`);
  const progress = { added: 0, repeated: 0, labelled: 0, untimed: 0, conflicts: [], refused };
  const query = { role: from === "probes" ? "probe" : "gallery", exif_time_zone: readsExif ? Intl.DateTimeFormat().resolvedOptions().timeZone : null };
  const seenIds = new Set();
  onProgress(progress);
  await runConcurrently(splitIntoBatches(entries.filter(isWithinLimit)), async (batch) => {
    if (signal.aborted) return;
    const { items, errors } = await postBatch(page, batch, query);
    const additions = [];
    for (const record of items.filter(({ id }) => !seenIds.has(id) && seenIds.add(id))) {
      const { missing, conflicting } = compareLabels(record, batch[record.index]);
      if (missing) additions.push({ record, labels: Object.fromEntries(missing) });
      if (conflicting) progress.conflicts.push({ record, labels: Object.fromEntries(conflicting) });
      if (!record.captured_at && !record.file_captured_at) progress.untimed++;
    }
    await applyLabelChanges(page, from, additions, () => progress.labelled++);
    for (const item of items) progress[item.created ? "added" : "repeated"]++;
    refused.push(...errors.map((error) => error.detail));
    onProgress(progress);
  }, 2);
}
