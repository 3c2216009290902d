// The state of a model's comparison review, and the next step.

import { h } from "../dom.js";
import { createButton } from "./controls.js";
import { openJob, startActivation } from "./job-dialogs.js";
import { createRegion } from "./regions.js";

export const fetchComparison = (page, model) => page.api.get(`models/${encodeURIComponent(model)}/comparison`);

const createActivateButton = (page, model, kind) =>
  createButton(`Activate ${model}`, () => startActivation(page, model, (job) => openJob(page, job)), { kind, requiredRole: "admin" });

export function renderComparison(page, { model, active_model, status, summary, activation_job }) {
  const isCandidate = model !== active_model;
  return [
    h("p.next-step", summary),
    isCandidate && h("div.row",
      status === "undecided" && h("a.button.primary", { href: page.buildLink("review", { compare: model }) }, "Review the differences"),
      activation_job && h("a.button.primary", { href: page.buildLink("job", { id: activation_job }) }, "Open the activation"),
      status !== "worse" && createActivateButton(page, model, status === "better" && !activation_job && "primary")),
  ];
}

/** Says which model serves now, and what to do next about the `result` of a training job. */
export const createNextStep = (page, { model, activated, compared_with }) =>
  createRegion(async () => {
    const activeModel = (await page.reloadGallery()).model;
    if (activeModel === model) return h("p.next-step", `${model} serves now. There is nothing left to do.`);
    // A comparison with another model embeds a sample of the gallery, so it starts only on request.
    if (activeModel !== compared_with) {
      const link = h("a.button", { href: page.buildLink("review", { compare: model }) }, `Compare with ${activeModel}`);
      return [h("p.next-step", `${activeModel} serves now.`), h("div.row", link, createActivateButton(page, model))];
    }
    const comparison = !activated && await fetchComparison(page, model).catch((error) => {
      if (![404, 409].includes(error.status)) throw error;
    });
    if (comparison) return renderComparison(page, comparison);
    return [h("p.next-step", `${activeModel} serves now.`), activated && h("div.row", createActivateButton(page, model))];
  });
