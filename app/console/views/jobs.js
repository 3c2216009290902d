// The gallery's jobs, newest first.

import { createButton, createTable } from "../components/controls.js";
import { openJob, startEvaluation, startTraining } from "../components/job-dialogs.js";
import { createRunningJobList, createStatusBadge, formatJobTitle, isUnfinished } from "../components/job-progress.js";
import { isOnTrainedIdentities } from "../components/job-results.js";
import { createPagination } from "../components/pagination.js";
import { createEmptyState, createHeading, createRegion } from "../components/regions.js";
import { h } from "../dom.js";
import { formatCount, formatDateTime, formatDuration } from "../format.js";

const PAGE_SIZE = 50;

function summarizeResult(job, gallery) {
  const { kind, result, error } = job;
  if (!result) return error;
  if (kind === "train") return `${result.model}, ${result.model === gallery.model ? "active" : "not active"}`;
  if (kind === "video") return `${formatCount(result.track_count, "track")}, ${formatCount(result.image_count, "image")}`;
  if (kind === "suggest") return formatCount(result.suggestions, "suggestion");
  return kind === "evaluate" ? `Rank-1 ${result.rank1.toFixed(1)}%, mAP ${result.map.toFixed(1)}%${isOnTrainedIdentities(job) ? ", on people it was trained on" : ""}` : null;
}

const createRow = (page, gallery, job) => [
  job.id,
  h("a", { href: page.buildLink("job", { id: job.id }) }, formatJobTitle(job)),
  createStatusBadge(job),
  summarizeResult(job, gallery),
  formatDateTime(job.created_at),
  job.started_at && job.finished_at && formatDuration((Date.parse(job.finished_at) - Date.parse(job.started_at)) / 1000),
];

export function renderJobsView(page) {
  const running = createRunningJobList(page, null, () => list.reload());
  const list = createRegion(async () => {
    const { items, next } = await page.api.get("jobs", { limit: PAGE_SIZE, cursor: page.query.get("cursor") });
    const gallery = await page.reloadGallery();
    if (!items.length) return createEmptyState("jobs", "No jobs yet", "Training fits a model to your own cameras, with or without labels. Evaluating measures one on labelled images.");
    const finishedJobs = items.filter((job) => !isUnfinished(job));
    return [
      finishedJobs.length > 0 && createTable("Finished jobs", ["Id", "Job", "Status", "Outcome", "Submitted", "Took"], finishedJobs.map((job) => createRow(page, gallery, job))),
      createPagination(page, next, list),
    ];
  });
  return [
    createHeading("Jobs", "Training, evaluation and other work that runs in the background.",
      createButton("Evaluate", () => startEvaluation(page, { onStart: (job) => openJob(page, job) }), { requiredRole: "write" }),
      createButton("Train", () => startTraining(page), { kind: "primary", requiredRole: "write" })),
    running.element,
    list,
  ];
}
