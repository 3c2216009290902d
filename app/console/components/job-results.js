// Renders the result of a finished job.

import { h } from "../dom.js";
import { capitalize, formatCount } from "../format.js";
import { createCmcChart } from "./chart.js";
import { createNextStep } from "./comparison.js";
import { createDescriptionList, createTable } from "./controls.js";
import { createWarning } from "./regions.js";

const formatMetric = (value) => `${value.toFixed(1)}%`;

/** Returns whether an evaluation job included people that its model was trained on. Older results have no count. */
export const isOnTrainedIdentities = ({ settings, result }) => (result.trained_identities ?? Number(settings.identities === "all")) > 0;

/** A job's result records what the job did. `gallery` has the model that is active now. */
function describeActivation(gallery, model, wasActivated) {
  if (gallery.model === model) return wasActivated ? `${model} was activated` : `${model} is trained, and is now active`;
  return wasActivated ? `${model} was activated, but ${gallery.model} is active now` : `${model} is trained, and is not active`;
}

function renderTrainingResult(page, { model, activated, reason, comparison, compared_with, training }) {
  const { gallery } = page;
  const formatMetricRow = (name, { before, after, gain_interval: [low, high] }) =>
    [name, formatMetric(before), formatMetric(after), `${low.toFixed(1)} to ${high.toFixed(1)}`];
  return [
    h("div.card.stack",
      h("h2", describeActivation(gallery, model, activated)),
      createNextStep(page, { model, activated, compared_with }),
      (activated || gallery.model !== model) && h("p.quiet", `${capitalize(reason)}.`),
      training && createDescriptionList([["Images", training.images], ["Labelled identities", training.labelled_identities], ["Held-out identities", comparison?.identities]]),
      h("div.row", h("a.button", { href: page.buildLink("models") }, "Compare models"))),
    comparison && createTable("Comparison", ["On held-out identities", compared_with, model, "Gain, at 95%"],
      [formatMetricRow("Rank-1", comparison.rank1), formatMetricRow("mAP", comparison.map)]),
  ];
}

const renderEvaluationResult = (page, result) => [
  result.warnings.map((text) => createWarning(capitalize(text))),
  h("div.card.figures", createDescriptionList([
    ["Rank-1", formatMetric(result.rank1)], ["mAP", formatMetric(result.map)], ["mINP", formatMetric(result.minp)],
    ["Identities", result.identities], ["Queries", result.queries], ["Skipped", result.skipped],
  ])),
  createCmcChart([result]),
];

const createNextStepCard = (page, title, view, label) =>
  h("div.card.stack", h("h2", title), h("div.row", h("a.button.primary", { href: page.buildLink(view) }, label)));

const RESULT_RENDERERS = {
  train: renderTrainingResult,
  video: (page, { track_count, image_count, warnings }) => [
    warnings.map((text) => createWarning(capitalize(text))),
    createNextStepCard(page, `Found ${formatCount(track_count, "track")}, with ${formatCount(image_count, "image")}`, "people", "See the people"),
  ],
  evaluate: renderEvaluationResult,
  activate: (page, { model }) => createNextStepCard(page, describeActivation(page.gallery, model, true), "search", "Go to search"),
  link: (page) => createNextStepCard(page, "The tracks are linked", "people", "See the people"),
  suggest: (page, { suggestions }) => createNextStepCard(page, `Found ${formatCount(suggestions, "suggestion")}`, "suggestions", "Look through them"),
};

export const renderJobResult = (page, { kind, result }) =>
  RESULT_RENDERERS[kind]?.(page, result) ?? h("pre.log", JSON.stringify(result, null, 2));
