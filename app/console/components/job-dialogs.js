// The dialogs that start jobs.

import { assertUnchanged } from "../actions.js";
import { RequestError } from "../api.js";
import { h } from "../dom.js";
import { navigateTo } from "../route.js";
import { hasRole } from "../session.js";
import { createField, createInput, createSelect } from "./controls.js";
import { openFormDialog } from "./dialogs.js";

const METHODS = {
  auto: "Fits your cameras from any share of labels, or none. Takes seconds to minutes.",
  "self-train": "Trains the network on thousands of images with few labels or none. Takes up to 30 minutes.",
  supervised: "Trains the network on thousands of labelled images. Takes up to 30 minutes.",
  mkssl: "A published kernel method, for a few labelled identities. Takes seconds to minutes.",
  spa: "Adapts from another, labelled gallery by style transfer. Takes up to 30 minutes.",
};
const ACTIVATION = [["if_better", "If labels or a review prove it better"], ["never", "No, I will decide"], ["always", "Always"]];

function parseSettings(text) {
  try {
    const settings = JSON.parse(text.trim() || "{}");
    if (settings?.constructor === Object) return settings;
  } catch {
    // Invalid JSON gets the same error as a non-object.
  }
  throw new RequestError('Further settings must be a JSON object, such as {"seed": 1}.');
}

export const openJob = (page, { id }) => navigateTo(page.buildLink("job", { id }));

export function startTraining(page) {
  const method = createSelect("method", Object.keys(METHODS).map((name) => [name, name]));
  const methodField = createField("Method", method, METHODS.auto);
  const otherGalleries = page.galleries.filter(({ name }) => name !== page.gallery.name).map(({ name }) => [name, name]);
  const source = createField("Labelled source gallery", createSelect("source", otherGalleries));
  method.onchange = () => {
    methodField.querySelector("small").textContent = METHODS[method.value];
    source.hidden = method.value !== "spa";
  };
  method.onchange();
  openFormDialog({
    title: "Train a model",
    body: [
      methodField,
      source,
      hasRole("admin") ? createField("Activate it afterwards", createSelect("activate", ACTIVATION)) : h("p.quiet", "Activating it will need a key with the role admin."),
      h("div.pairs",
        createField("Model name", createInput("name", { placeholder: "Automatic" })),
        createField("Most minutes", createInput("minutes", { type: "number", min: 0.01, step: "any", placeholder: "The method's own" }))),
      h("details", h("summary", "Further settings"),
        createField("As JSON", h("textarea", { name: "more", rows: 3, placeholder: '{"seed": 1}' }), "Anything that POST /train takes.")),
    ],
    submitLabel: "Start training",
    async onSubmit({ method, source, activate, name, minutes, more }) {
      const settings = { method, activate, name: name || undefined, max_minutes: minutes ? Number(minutes) : undefined };
      const body = { ...settings, source: method === "spa" ? source : undefined, ...parseSettings(more) };
      // A 404 is a mistyped name in the settings and not stale state, so it must not close the dialog.
      openJob(page, await page.api.post("train", body).catch((error) => Promise.reject(new RequestError(error.message))));
    },
  });
}

/** `onStart` is called with each job. Without `models`, the user chooses one. */
export async function startEvaluation(page, { models, onStart }) {
  const names = models ? [] : (await page.api.all("models")).map(({ name }) => [name, name]);
  openFormDialog({
    title: models ? `Evaluate ${models.join(", ")}` : "Evaluate a model",
    body: [
      !models && createField("Model", createSelect("model", names, page.gallery.model)),
      createField("On which identities", createSelect("identities", [["held_out", "Those held out from training"], ["all", "All that are labelled"]]),
        "A model scores too well on people it was trained on."),
    ],
    submitLabel: "Start evaluation",
    async onSubmit({ model, identities }) {
      for (const name of models ?? [model]) onStart(await page.api.post("evaluate", { model: name, identities }));
    },
  });
}

/** The activation is refused if the active model is no longer the one that the view loaded. */
export function startActivation(page, model, onStart) {
  const { gallery } = page;
  openFormDialog({
    title: `Activate ${model}?`,
    body: h("p", `${gallery.model} serves until every image has its new vector, and you can go back to it afterwards.`),
    submitLabel: "Activate",
    async onSubmit() {
      assertUnchanged("The active model", gallery, await page.reloadGallery(), ["model"]);
      onStart(await page.api.post(`models/${model}/activate`));
    },
  });
}
