// Layout components: headings, asynchronously loaded regions, and empty and error states.

import { sleep } from "../api.js";
import { h, setChildren } from "../dom.js";
import { createButton } from "./controls.js";
import { createIcon } from "./icons.js";
import { getErrorMessage } from "./notifications.js";

export const createHeading = (title, description, ...actions) =>
  h("div.heading", h("div", h("h1", title), h("p.quiet", description)), h("div.row", actions));

export const createSection = (title, ...content) => h("section.stack", h("h2", title), content);

export const createEmptyState = (name, title, advice, ...actions) =>
  h("div.empty", createIcon(name), h("h2", title), h("p.quiet", advice), h("div.row", actions));

export const createWarning = (text) => h("p.warning", createIcon("alert"), h("span", text));

export const createErrorState = (error, retry) =>
  h("div", { role: "alert" }, createEmptyState("alert", "That did not work", getErrorMessage(error), createButton("Try again", retry)));

export const createNoImagesState = (page) =>
  createEmptyState("gallery", "This gallery has no images yet", "Add crops of people, and come back.",
    h("a.button.primary", { href: page.buildLink("gallery") }, "Add images"));

const pendingLoads = new Set();

/** Resolves once every region has its content. */
export async function waitForRegions() {
  while (pendingLoads.size) await Promise.all(pendingLoads);
}

/** An element that `load` fills, now and on `reload()`. A stale response never replaces a newer one. */
export function createRegion(load) {
  const element = h("div.stack.region");
  let latestRequestId = 0;
  element.reload = async () => {
    const requestId = ++latestRequestId;
    element.ariaBusy = "true";
    const contentPromise = load().catch((error) => createErrorState(error, element.reload));
    pendingLoads.add(contentPromise);
    const content = await contentPromise;
    pendingLoads.delete(contentPromise);
    if (requestId === latestRequestId) Object.assign(setChildren(element, content), { ariaBusy: null, inert: false });
  };
  /** Reloads for a different query. The stale content is inert until then. */
  element.replace = () => {
    element.inert = true;
    return element.reload();
  };
  queueMicrotask(element.reload);
  return element;
}

/** Calls `poll` each second while it returns true and the view is open. Retries on network and 5xx errors. */
export function startPolling(page, poll) {
  const errorContainer = h("div");
  (async () => {
    for (let shouldContinue = true; shouldContinue && !page.signal.aborted; await sleep(document.hidden ? 5 : 1)) {
      try {
        shouldContinue = await poll();
        setChildren(errorContainer);
      } catch (error) {
        setChildren(errorContainer, createWarning(getErrorMessage(error)));
        shouldContinue = error.status === 0 || error.status >= 500;
      }
    }
  })();
  return errorContainer;
}
