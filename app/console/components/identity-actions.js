// Merges, renames and splits identities, each with its undo.

import { registerUndo } from "../actions.js";

const MAX_SPLIT_IMAGES = 10_000;

async function moveImages(page, imageIds, identity, into) {
  for (let start = 0; start < imageIds.length; start += MAX_SPLIT_IMAGES) {
    await page.api.post("identities/split", { identity, images: imageIds.slice(start, start + MAX_SPLIT_IMAGES), into });
  }
}

async function listImageIds(page, identity) {
  const collections = await Promise.all(["gallery", "probes"].map((path) => page.api.all(path, { identity })));
  return collections.flat().map(({ id }) => id);
}

/** Renaming is merging into an unused name. `onUndo` is called once the images have their old names again. */
export async function mergeIdentities(page, sources, into, { message, onUndo }) {
  const imageIdsBySource = new Map();
  for (const source of sources) imageIdsBySource.set(source, await listImageIds(page, source));
  await page.api.post("identities/merge", { sources, into });
  registerUndo(page, message, async () => {
    for (const [source, imageIds] of imageIdsBySource) {
      await moveImages(page, imageIds, into, source);
      imageIdsBySource.delete(source); // A retry skips it.
    }
    onUndo?.();
  });
}

export async function splitIdentity(page, identity, imageIds, into, message) {
  await moveImages(page, imageIds, identity, into);
  registerUndo(page, message, () => moveImages(page, imageIds, into, identity));
}
