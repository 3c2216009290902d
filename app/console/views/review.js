// Collects labels for the most informative image pairs, or for those that compare two models.

import { isStaleError, registerUndo, showError, undoLastAction } from "../actions.js";
import { fetchComparison, renderComparison } from "../components/comparison.js";
import { createButton } from "../components/controls.js";
import { startTraining } from "../components/job-dialogs.js";
import { createEmptyState, createHeading, createNoImagesState, createRegion } from "../components/regions.js";
import { createCaption, createThumbnail } from "../components/thumbnails.js";
import { h, isForFieldOrDialog, setChildren } from "../dom.js";
import { formatCount } from "../format.js";

// Small, because an answer may determine other pairs in the same batch. Any answer may end a comparison.
const BATCH_SIZE = 10;
const CHOICES = [
  { answer: "same", label: "Same", key: "S", icon: "yes", kind: "good" },
  { answer: "different", label: "Different", key: "D", icon: "close", kind: "danger" },
  { answer: "unsure", label: "Unsure", key: "U", icon: "doubt" },
];

export function renderReviewView(page) {
  const compare = page.query.get("compare");
  const header = compare ? createHeading(`Is ${compare} better?`, "It disagrees with the active model on these pairs. Which one chose which is hidden.") : createHeading("Review", "Your answers teach the next model that you train.",
    createButton("Train on the answers", () => startTraining(page), { requiredRole: "write" }));
  if (!page.gallery.images) return [header, createNoImagesState(page)];
  const answered = [];
  let queue = [];
  const status = h("p.quiet", { role: "status" });
  const tiles = new WeakMap();
  const getTiles = (pair) => {
    const tile = (record) => h("figure.tile", createThumbnail(page, record.id, { lazy: false }), createCaption(page, record));
    return tiles.get(pair) ?? tiles.set(pair, [tile(pair.first), tile(pair.second)]).get(pair);
  };

  const pairRegion = createRegion(async () => {
    if (!queue.length) queue = (await page.api.get("review", { compare, limit: compare ? 1 : BATCH_SIZE })).items;
    for (const choice of choices) choice.disabled = !queue.length;
    const last = answered.at(-1);
    setChildren(status, last && `${formatCount(answered.length, "answer")} so far. The last was “${last.answer}”.`);
    if (!queue.length && compare) return renderComparison(page, await fetchComparison(page, compare));
    if (!queue.length) return createEmptyState("review", "Nothing to review", "Pairs come from images in different cameras whose labels do not settle them already.");
    queue.slice(1, 2).forEach(getTiles); // Prefetches the next pair's thumbnails.
    await Promise.allSettled(getTiles(queue[0]).map((tile) => tile.querySelector("img")?.decode()));
    return [h("div.pair", getTiles(queue[0])), !compare && h("small.quiet", `Score ${queue[0].score.toFixed(3)}`)];
  });

  /** The action lasts until the next pair is displayed, so that no key press answers an unseen pair. */
  async function submitAnswer(answer) {
    const [pair] = queue;
    if (!pair || pairRegion.ariaBusy) return;
    try {
      const { id } = await page.api.post("review/answers", { first: pair.first.id, second: pair.second.id, answer, replace: false });
      answered.push({ pair, answer });
      queue.shift();
      registerUndo(page, `Answered “${answer}”.`, () => withdrawAnswer(id), { silent: true, refresh: pairRegion.reload });
    } catch (error) {
      if (!isStaleError(error)) throw error;
      queue = []; // Another reviewer has the same batch.
      showError(error);
    }
    await pairRegion.reload();
  }
  async function withdrawAnswer(id) {
    await page.api.delete(`review/answers/${id}`);
    queue.unshift(answered.pop().pair);
  }

  const choices = CHOICES.map(({ answer, label, ...appearance }) => createButton(label, () => submitAnswer(answer), { ...appearance, requiredRole: "write" }));
  // Returns at once, so that each press is queued behind the actions in flight.
  const undoButton = createButton("Undo", () => void undoLastAction(page), { icon: "undo", key: "Z", requiredRole: "write" });
  addEventListener("keydown", (event) => {
    if (event.repeat || event.altKey || event.ctrlKey || event.metaKey || isForFieldOrDialog(event)) return;
    [...choices, undoButton].find((button) => button.ariaKeyShortcuts === event.key?.toUpperCase())?.click();
  }, { signal: page.signal });
  // The buttons come first, so that no caption or status line can move them.
  const buttons = h("div.row.centre", h("div.row.centre.answers", { "data-action-scope": true }, choices), undoButton);
  return [header, h("div.card.stack.review", h("h2", "Is this the same person?"), buttons, pairRegion, status)];
}
