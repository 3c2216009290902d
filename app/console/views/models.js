// Compares the models, and switches between them.

import { createCmcChart } from "../components/chart.js";
import { createButton, createTable } from "../components/controls.js";
import { startActivation, startEvaluation, startTraining } from "../components/job-dialogs.js";
import { createRunningJobList, formatJobTitle } from "../components/job-progress.js";
import { isOnTrainedIdentities } from "../components/job-results.js";
import { showNotification } from "../components/notifications.js";
import { createEmptyState, createHeading, createRegion, createWarning } from "../components/regions.js";
import { h } from "../dom.js";
import { formatCount, formatShortDateTime } from "../format.js";

/** The newest evaluation of each model, among the gallery's last thousand jobs. */
async function fetchEvaluations(page) {
  const { items } = await page.api.get("jobs", { status: "succeeded", limit: 1000 });
  return new Map(items.filter((job) => job.kind === "evaluate").reverse().map((job) => [job.result.model, job]));
}

function renderComparison(jobs) {
  if (!jobs.length) return createEmptyState("models", "No curves yet", "Evaluate a model to see its CMC curve. That needs people who are labelled in two cameras.");
  const distinctProtocols = new Set(jobs.map(({ settings, result }) =>
    JSON.stringify([{ ...settings, model: null }, result.identities, result.searched, result.queries])));
  return [
    distinctProtocols.size > 1 && createWarning("These were measured on different images, so their curves cannot be compared. Evaluate them again, together."),
    jobs.filter(isOnTrainedIdentities).map(({ result }) => createWarning(`${result.model} was measured on people it was trained on, so it will score lower on new people.`)),
    createCmcChart(jobs.map((job) => job.result)),
  ];
}

const describeOrigin = ({ training, parent }) =>
  training ? `${training.method} on ${formatCount(training.images, "image")}${parent ? `, from ${parent}` : ""}` : "Not trained here";

const describeEvaluation = (job) => [
  formatCount(job.result.identities, "identity", "identities"),
  h("small", isOnTrainedIdentities(job) ? h("span.badge.warn", "trained on") : h("span.quiet", "not trained on here")),
];

export function renderModelsView(page) {
  const running = createRunningJobList(page, ["train", "evaluate", "activate"], (job) => {
    showNotification(job.error ?? `${formatJobTitle(job)}: ${job.status}.`, { isError: job.status !== "succeeded" });
    list.reload();
  });
  const onStart = running.trackJob;
  const list = createRegion(async () => {
    const [models, evaluations, gallery] = await Promise.all([page.api.all("models"), fetchEvaluations(page), page.reloadGallery()]);
    models.sort((a, b) => b.active - a.active || Date.parse(b.created_at) - Date.parse(a.created_at));
    const previous = gallery.previous_model;
    const getHiddenNames = () => page.query.getAll("hide");
    const getComparedNames = () => models.map(({ name }) => name).filter((name) => evaluations.has(name) && !getHiddenNames().includes(name));
    const chart = createRegion(async () => renderComparison(getComparedNames().map((name) => evaluations.get(name))));
    function setCurveVisible(name, checked) {
      page.updateQuery({ hide: checked ? getHiddenNames().filter((hiddenName) => hiddenName !== name) : [...getHiddenNames(), name] });
      chart.reload();
    }
    function createRow(model) {
      const { name, active } = model;
      const job = evaluations.get(name);
      return [
        job && h("input", { type: "checkbox", "aria-label": `Draw ${name}`, checked: !getHiddenNames().includes(name), onchange: (event) => setCurveVisible(name, event.target.checked) }),
        [h("strong", name), " ", active && h("span.badge.good", "active"), name === previous && h("span.badge", "previous")],
        [describeOrigin(model), h("small.quiet", `${model.dimension} dimensions, added ${formatShortDateTime(model.created_at)}`)],
        ...["rank1", "map"].map((metric) => (job ? h("a", { href: page.buildLink("job", { id: job.id }) }, `${job.result[metric].toFixed(1)}%`) : "–")),
        job ? describeEvaluation(job) : "–",
        h("div.row.end",
          !active && h("a.button", { href: page.buildLink("review", { compare: name }), title: "Review against the active model" }, "Review"),
          !active && createButton("Activate", () => startActivation(page, name, onStart), { requiredRole: "admin" }),
          createButton("Evaluate", () => startEvaluation(page, { models: [name], onStart }), { requiredRole: "write" })),
      ];
    }
    const evaluateCompared = () => startEvaluation(page, { models: [...new Set([gallery.model, ...getComparedNames()])], onStart });
    return [
      createTable("Models", ["Curve", "Model", "Made by", "Rank-1", "mAP", "Measured on", h("span.unseen", "Actions")], models.map(createRow)),
      h("div.row",
        previous && createButton(`Go back to ${previous}`, () => startActivation(page, previous, onStart), { icon: "undo", requiredRole: "admin" }),
        evaluations.size > 1 && createButton("Evaluate the ticked ones again", evaluateCompared, { requiredRole: "write" })),
      chart,
    ];
  });
  return [
    createHeading("Models", "One model serves this gallery. Measure the others against it before you switch.",
      createButton("Train", () => startTraining(page), { kind: "primary", requiredRole: "write" })),
    running.element,
    list,
  ];
}
