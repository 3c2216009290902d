// The URL fragment, `#/view?gallery=NAME&...`, holds a view's state, so that links, reload and Back work.

import { buildQuery, createClient } from "./api.js";

// Marks a history entry, to distinguish Back from a link to the same URL.
const VISITED = { visited: true };

export function parseLocation() {
  const [, name, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { name: name || "search", query: new URLSearchParams(query) };
}

export const buildRouteUrl = (name, values) => `#/${name}?${buildQuery(values)}`;

export const rerenderView = () => dispatchEvent(new PopStateEvent("popstate"));

export function navigateTo(url) {
  history.pushState(null, "", url);
  rerenderView();
}

/** Creates the context passed to a view. `signal` aborts when the user leaves the view. */
export function createPage({ name, query, gallery, galleries, signal }) {
  query.set("gallery", gallery.name);
  history.replaceState(VISITED, "", `#/${name}?${query}`);
  return {
    query,
    gallery,
    galleries,
    signal,
    api: createClient(gallery.name),
    buildLink: (view, values = {}) => buildRouteUrl(view, { gallery: gallery.name, ...values }),

    /** Fetches the gallery again, and stores it as `gallery`. Keeps the cached record if the request fails. */
    async reloadGallery() {
      const currentGalleries = await createClient().all("galleries").catch(() => []);
      return (this.gallery = currentGalleries.find((candidate) => candidate.name === gallery.name) ?? this.gallery);
    },

    /** Updates the URL's query without rendering the view again. */
    updateQuery(values, { replace = false } = {}) {
      if (signal.aborted) return;
      const previousQuery = `${query}`;
      for (const key of Object.keys(values)) query.delete(key);
      for (const [key, value] of buildQuery(values)) query.append(key, value);
      if (`${query}` !== previousQuery) history[replace ? "replaceState" : "pushState"](VISITED, "", `#/${name}?${query}`);
    },
  };
}
