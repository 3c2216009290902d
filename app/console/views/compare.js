// The view that verifies whether two images show the same person.

import { buildFormData } from "../api.js";
import { createDecisionBanner, createRateField } from "../components/decision.js";
import { acceptFiles } from "../components/file-input.js";
import { createOptionsForm } from "../components/filters.js";
import { buildStoredImageQuery, createProbeInput } from "../components/probe.js";
import { createHeading, createRegion, createWarning } from "../components/regions.js";
import { h } from "../dom.js";
import { capitalize } from "../format.js";

function verifyPair(page, probeInputs) {
  const uploads = probeInputs.map((probeInput) => probeInput.upload()).filter(Boolean);
  const stored = buildStoredImageQuery(probeInputs.flatMap((probeInput) => probeInput.getStoredImages()));
  const query = { ...stored, false_match_rate: page.query.get("false_match_rate") };
  return page.api.post("verify", uploads.length ? buildFormData(uploads) : undefined, query);
}

export function renderCompareView(page) {
  const resultRegion = createRegion(async () => {
    if (probeInputs.some((probeInput) => probeInput.isEmpty())) return null;
    const response = await verifyPair(page, probeInputs);
    const score = `with a score of ${response.score.toFixed(3)}`;
    return [
      createDecisionBanner(response, {
        match: `The same person, ${score}`,
        unknown: `${response.probability > 0.5 ? "Possibly the same person" : "Not a match"}, ${score}`,
        uncalibrated: `No decision, ${score}`,
      }, "they are one person"),
      response.warnings.map((text) => createWarning(capitalize(text))),
    ];
  });
  const probeInputs = [["First image", "a_"], ["Second image", "b_"]].map(([title, prefix]) => createProbeInput(page, { title, prefix, onChange: resultRegion.reload }));
  acceptFiles(page, async ({ files: [...files] }, target) => {
    if (files.length > 1) return Promise.all(probeInputs.map((probeInput, index) => probeInput.loadFile(files[index])));
    const probeInput = probeInputs.find(({ element }) => element.contains(target)) ?? probeInputs.find((candidate) => candidate.isEmpty()) ?? probeInputs[1];
    return probeInput.loadFile(files[0]);
  });
  return [
    createHeading("Compare", "Ask whether two images show the same person.", createOptionsForm(page, resultRegion.reload, createRateField(page))),
    h("div.verdict-slot", resultRegion),
    h("div.halves", probeInputs.map((probeInput) => probeInput.element)),
  ];
}
