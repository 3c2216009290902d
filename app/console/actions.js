// Runs the user's actions: guards those in flight, recovers from stale state, and keeps the undo stack.

import { RequestError } from "./api.js";
import { getErrorMessage, showNotification } from "./components/notifications.js";
import { isForFieldOrDialog } from "./dom.js";
import { rerenderView } from "./route.js";

const PRECONDITION_FAILED = 412;
const MAX_UNDO_ENTRIES = 200;

const actionsInFlight = new Set();
const undoStack = [];

// The second click of a double click would hit whatever the first click has put under the pointer.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button, a")) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}, { capture: true });

addEventListener("keydown", (event) => {
  const isUndoShortcut = (event.ctrlKey || event.metaKey) && !event.shiftKey && event.key?.toLowerCase() === "z";
  if (isUndoShortcut && !event.repeat && !isForFieldOrDialog(event)) undoLastAction();
});

export const showError = (error) => showNotification(getErrorMessage(error), { isError: true });

/** Returns whether `error` means that the resource was changed or deleted after the view loaded it. */
export const isStaleError = (error) => [404, PRECONDITION_FAILED].includes(error.status);

export const createStaleError = (description, consequence = "nothing was done") =>
  new RequestError(`${description} changed after this page was loaded, so ${consequence}.`, PRECONDITION_FAILED);

/** Throws a stale-state error unless `current` has the value of `displayed` for each of `fields`. */
export function assertUnchanged(description, displayed, current, fields = Object.keys(displayed)) {
  if (fields.every((field) => JSON.stringify(displayed[field]) === JSON.stringify(current?.[field]))) return;
  throw createStaleError(description);
}

async function trackAction(action, onError) {
  const promise = Promise.resolve().then(action).catch((error) => {
    if (!isStaleError(error)) return onError(error);
    showError(error);
    rerenderView();
  });
  actionsInFlight.add(promise);
  await promise;
  actionsInFlight.delete(promise);
}

/**
 * Runs `action`, unless one is in flight in the scope of `control`: its nearest form or
 * `data-action-scope` element, or else the control itself. A stale-state error reloads the view.
 */
export async function runAction(control, action, onError = showError) {
  const scope = control.closest("form, [data-action-scope]") ?? control;
  if (scope.ariaBusy) return;
  scope.ariaBusy = "true";
  await trackAction(action, onError);
  scope.ariaBusy = null;
}

/**
 * Undoes the entry that `findEntry` returns once the actions in flight, earlier undos included, have
 * finished. Returns no promise, since an action that awaited it would wait for itself.
 */
function enqueueUndo(findEntry) {
  const earlierActions = Promise.all(actionsInFlight);
  trackAction(async () => {
    await earlierActions;
    const entry = findEntry();
    if (!undoStack.includes(entry)) return;
    try {
      await entry.undo();
    } catch (error) {
      if (error.status < 500 && error.status > 0) removeUndoEntry(entry); // Only an outage is worth a retry.
      throw error;
    }
    removeUndoEntry(entry);
    const isViewOpen = entry.refresh && !entry.page.signal.aborted;
    if (!entry.silent || !isViewOpen) showNotification(`Undone: ${entry.message}`);
    await (isViewOpen ? entry.refresh() : rerenderView());
  }, showError);
}

function removeUndoEntry(entry) {
  undoStack.splice(undoStack.indexOf(entry), 1);
  entry.notification?.remove();
}

/**
 * Reports a change with `message`, and pushes `undo`, which reverses it on the server. After an undo, `refresh`
 * is called if `page` is still open, and otherwise the current view is rendered again. `silent` shows no
 * notification. Returns a function that undoes this change.
 */
export function registerUndo(page, message, undo, { refresh, silent = false } = {}) {
  const entry = { page, message, undo, refresh, silent };
  const undoEntry = () => enqueueUndo(() => entry);
  if (!silent) entry.notification = showNotification(message, { onUndo: undoEntry });
  if (undoStack.push(entry) > MAX_UNDO_ENTRIES) undoStack.shift();
  return undoEntry;
}

/** Undoes the latest change: the latest made on `page`, if that is given. */
export const undoLastAction = (page) => enqueueUndo(() => undoStack.findLast((entry) => !page || entry.page === page));
