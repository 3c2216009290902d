// Renders the view named in the URL fragment.

import { createClient } from "./api.js";
import { createEmptyState, createErrorState, waitForRegions } from "./components/regions.js";
import { h, setChildren } from "./dom.js";
import { buildRouteUrl, createPage, parseLocation, rerenderView } from "./route.js";
import { session } from "./session.js";
import { renderSidebar } from "./sidebar.js";
import { renderSignInPage } from "./sign-in.js";
import { VIEWS } from "./views.js";

const main = document.getElementById("view");
const scrollPositions = new Map();
let viewController = new AbortController();

async function renderRoute({ name, query }, signal) {
  if (session.needs_sign_in) {
    document.title = "Sign in · reid";
    return renderSignInPage();
  }
  const galleries = await createClient().all("galleries");
  if (signal.aborted) return null;
  const requestedName = query.get("gallery");
  const gallery = galleries.find((candidate) => candidate.name === (requestedName ?? "default")) ?? (requestedName ? null : galleries[0]);
  const view = VIEWS.get(name);
  document.title = `${view?.title ?? "Not found"} · reid`;
  renderSidebar({ section: view?.parentView ?? name, gallery, galleries });
  if (view && gallery) return view.render(createPage({ name, query, gallery, galleries, signal }));
  const homeLink = h("a.button", { href: buildRouteUrl("search", {}) }, "Go to search");
  if (gallery) return createEmptyState("search", "There is no such page", "Check the address.", homeLink);
  return createEmptyState("gallery", "There is no such gallery", "It was erased or renamed, or your key is not for it.", homeLink);
}

async function renderCurrentView() {
  const scrollTop = history.state?.visited ? (scrollPositions.get(location.hash) ?? 0) : 0;
  viewController.abort();
  const { signal } = (viewController = new AbortController());
  for (const dialog of document.querySelectorAll("dialog:not(.opaque)")) dialog.close();
  main.inert = true;
  const content = await renderRoute(parseLocation(), signal).catch((error) => createErrorState(error, rerenderView));
  if (signal.aborted) return;
  setChildren(main, content).inert = false;
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  scrollTo(0, 0);
  await waitForRegions();
  if (scrollTop && !signal.aborted) scrollTo(0, scrollTop);
}

// The browser would restore the position before there is anything to scroll.
history.scrollRestoration = "manual";
addEventListener("scroll", () => main.inert || scrollPositions.set(location.hash, scrollY));
addEventListener("popstate", renderCurrentView);
// By default, the browser navigates to a file dropped outside a drop handler.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
renderCurrentView();
