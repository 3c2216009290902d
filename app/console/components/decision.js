// Displays a match decision with its threshold and calibration basis.

import { h } from "../dom.js";
import { capitalize, formatPercent } from "../format.js";
import { createField, createSelect } from "./controls.js";
import { createIcon } from "./icons.js";

const RATES = [0.001, 0.01, 0.05, 0.1];
const DEFAULT_RATE = 0.01;
const ICONS = { match: "yes", unknown: "close", uncalibrated: "doubt" };
const BASES = { labels: "calibrated on labels", estimate: "estimated without labels, so it may be far off" };

export const createRateField = (page) =>
  createField("False-match rate", createSelect("false_match_rate", RATES.map((rate) => [rate, formatPercent(rate)]), page.query.get("false_match_rate") ?? DEFAULT_RATE));

function explainDecision({ decision, reason, threshold, false_match_rate, basis, probability }, subject) {
  if (decision === "uncalibrated") return `${capitalize(reason ?? "the model is not calibrated here")}.`;
  const percentage = probability > 0.99 ? "over 99%" : probability < 0.01 ? "under 1%" : `${Math.round(100 * probability)}%`;
  const caveat = decision === "unknown" && probability > 0.5 ? ": likely, but not enough for this rate" : "";
  const probabilityText = probability == null ? "" : ` The chance that ${subject} is ${percentage}${caveat}.`;
  return `A match needs a score of ${threshold.toFixed(3)} at a false-match rate of ${formatPercent(false_match_rate)}, ${BASES[basis]}.${probabilityText}`;
}

/** `titles` has the headline for each decision. `subject` completes "The chance that". */
export const createDecisionBanner = (response, titles, subject) =>
  h(`div.verdict.${response.decision}`, { role: "status" },
    createIcon(ICONS[response.decision]), h("div", h("h2", titles[response.decision]), h("p", explainDecision(response, subject))));
