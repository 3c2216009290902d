// Cursor pagination. The cursor is stored in the URL.

import { h } from "../dom.js";
import { createButton } from "./controls.js";

// Cursors only go forwards, so each page's previous cursor is stored by URL.
const previousCursors = new Map();

/** `list` is the region that shows the page. */
export function createPagination(page, next, list) {
  const cursor = page.query.get("cursor");
  if (!cursor && !next) return null;
  const loadPage = async (target) => {
    page.updateQuery({ cursor: target });
    await list.reload();
    document.getElementById("view").focus({ preventScroll: true });
    scrollTo(0, 0);
  };
  async function loadNextPage() {
    const loadPromise = loadPage(next);
    previousCursors.set(location.hash, cursor);
    await loadPromise;
  }
  const previous = previousCursors.get(location.hash);
  return h("nav.row.centre", { "aria-label": "Pages" },
    cursor && createButton("First page", () => loadPage(null)),
    previous !== undefined && createButton("Previous page", () => loadPage(previous)),
    next && createButton("Next page", loadNextPage));
}
