// Job status and progress.

import { h, setChildren } from "../dom.js";
import { capitalize, formatDuration } from "../format.js";
import { startPolling } from "./regions.js";

const STATUS_CLASSES = { succeeded: ".good", failed: ".bad", running: ".busy" };
const KINDS = { train: "Train", evaluate: "Evaluate", activate: "Activate", suggest: "Suggest identities", link: "Link people", video: "Track people in" };

export const isUnfinished = (job) => ["queued", "running"].includes(job.status);

export const formatJobTitle = ({ kind, settings }) =>
  `${KINDS[kind] ?? capitalize(kind)} ${(kind === "train" ? settings.method : settings.model ?? settings.video) ?? ""}`.trim();

export const createStatusBadge = (job) =>
  h(`span.badge${STATUS_CLASSES[job.status] ?? ""}`, job.cancel_requested && isUnfinished(job) ? "cancelling" : job.status);

export function createProgressBar(job) {
  const remainingText = job.seconds_left == null ? "" : `, about ${formatDuration(job.seconds_left)} left`;
  const statusText = job.status === "queued" ? "Waiting for a worker" : `${capitalize(job.stage ?? "starting")}, ${Math.floor(100 * job.progress)}%${remainingText}`;
  return h("div.progress", h("progress", { value: job.progress, "aria-label": `Job ${job.id}` }), h("small.quiet", statusText));
}

/** Shows the gallery's unfinished jobs, of some kinds or of all, and calls `onEnd` with each as it ends. */
export function createRunningJobList(page, kinds, onEnd) {
  const element = h("div.stack");
  const cards = new Map();
  function trackJob({ id }) {
    if (cards.has(id)) return;
    const state = h("div");
    const title = h("a", { href: page.buildLink("job", { id }) });
    const card = h("div.card.running", title, state, startPolling(page, async () => {
      const job = await page.api.get(`jobs/${id}`);
      setChildren(title, formatJobTitle(job));
      setChildren(state, createProgressBar(job));
      if (isUnfinished(job)) return true;
      card.remove();
      if (!page.signal.aborted) onEnd(job);
      return false;
    }));
    cards.set(id, card);
    element.append(card);
  }
  page.api.all("jobs", { status: ["queued", "running"] })
    .then((jobs) => jobs.filter((job) => kinds?.includes(job.kind) ?? true).forEach(trackJob), () => {}); // The view reports an outage.
  return { element, trackJob };
}
