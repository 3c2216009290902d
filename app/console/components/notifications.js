// Short messages in the corner of the page.

import { RequestError } from "../api.js";
import { h } from "../dom.js";
import { createIcon } from "./icons.js";

const TIMEOUT_SECONDS = 10;
const UNDO_TIMEOUT_SECONDS = 30;
const MAX_NOTIFICATIONS = 3;

/** Shows `message`, with an Undo button if `onUndo` is given. Returns the element. */
export function showNotification(message, { isError = false, onUndo } = {}) {
  const container = document.getElementById("notices");
  const notification = h(isError ? "div.notice.bad" : "div.notice", { role: isError && "alert" },
    createIcon(isError ? "alert" : "yes"),
    h("span", message),
    onUndo && h("button", { onclick: onUndo }, "Undo"),
    h("button.bare", { "aria-label": "Dismiss", onclick: () => notification.remove() }, createIcon("close")));
  container.hidePopover(); // Reopening the popover puts it above any dialog.
  container.showPopover();
  container.append(notification);
  if (container.children.length > MAX_NOTIFICATIONS) container.firstChild.remove();
  setTimeout(() => notification.remove(), 1000 * (onUndo ? UNDO_TIMEOUT_SECONDS : TIMEOUT_SECONDS));
  return notification;
}

/** Returns the message to display. Anything but a `RequestError` is a bug, and is logged too. */
export function getErrorMessage(error) {
  if (!(error instanceof RequestError)) console.error(error);
  return error.message;
}
