// The HTTP client. Names are sent in queries and bodies: a browser would resolve `..` in a path.

import { capitalize } from "./format.js";

export class RequestError extends Error {
  constructor(message, status = 0, problem = {}) {
    super(message);
    Object.assign(this, { status, problem });
  }
}

/** Builds query parameters. An array repeats its name, and empty values are omitted. */
export function buildQuery(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((item) => [name, item]));
  return new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
}

// Not relative to the document URL, which may contain credentials: `fetch` rejects such URLs.
const buildUrl = (path, query) => `${new URL(path, location.origin + location.pathname)}?${buildQuery(query)}`;

let reauthenticate;

/** `handler` is called on a 401, and the request is sent again when its promise resolves. */
export const setReauthenticationHandler = (handler) => (reauthenticate = handler);

/** Replaces the API's field names, as in `max_minutes: ...`, with words. */
function formatProblem({ detail, errors }, status) {
  if (!detail) return `The service answered ${status}`;
  if (status === 403) return `Your key does not allow this: ${detail}`;
  return errors ? detail : capitalize(detail.replace(/(?<=^|; )\w+(?=: )/g, (field) => field.replaceAll("_", " ")));
}

async function sendRequest(method, url, body) {
  const options = { method, body };
  if (body && !(body instanceof FormData)) {
    Object.assign(options, { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } });
  }
  const response = await fetch(url, options).catch(() => {
    throw new RequestError("The service cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) return reauthenticate().then(() => sendRequest(method, url, body));
  const problem = await response.json().catch(() => ({}));
  throw new RequestError(formatProblem(problem, response.status), response.status, problem);
}

/** Each entry is a `file` with its fields. All must have the same fields, which may be empty. */
export function buildFormData(entries) {
  const form = new FormData();
  for (const { file, name = file.name, ...fields } of entries) {
    form.append("files", file, name);
    for (const [field, value] of Object.entries(fields)) form.append(field, value ?? "");
  }
  return form;
}

/** Creates a client for `gallery`, or for service-wide routes if it is undefined. */
export function createClient(gallery) {
  const url = (path, query = {}) => buildUrl(path, { gallery, ...query });
  const fetchResponse = (method, path, body, query) => sendRequest(method, url(path, query), body);
  const fetchJson = async (...request) => {
    const response = await fetchResponse(...request);
    return response.status === 204 ? null : response.json();
  };
  const get = (path, query) => fetchJson("GET", path, undefined, query);
  return {
    url,
    fetchResponse,
    get,
    post: (path, body, query) => fetchJson("POST", path, body, query),
    put: (path, body) => fetchJson("PUT", path, body),
    patch: (path, body) => fetchJson("PATCH", path, body),
    delete: (path, query) => fetchJson("DELETE", path, undefined, query),
    async all(path, query = {}) {
      const items = [];
      let { cursor } = query;
      do {
        const page = await get(path, { ...query, limit: 1000, cursor });
        items.push(...page.items);
        cursor = page.next;
      } while (cursor);
      return items;
    },
  };
}

/** Processes up to `concurrency` items at a time. The first error stops the queue, and is thrown after running calls settle. */
export async function runConcurrently(items, processItem, concurrency = 4) {
  const pendingItems = [...items].reverse();
  const errors = [];
  const runWorker = async () => {
    while (pendingItems.length && !errors.length) await processItem(pendingItems.pop()).catch((error) => errors.push(error));
  };
  await Promise.all(Array.from({ length: concurrency }, runWorker));
  if (errors.length) throw errors[0];
}

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
