// One job, as it runs: its progress, curves, samples and log.

import { createLineChart } from "../components/chart.js";
import { createButton, createField } from "../components/controls.js";
import { createProgressBar, createStatusBadge, formatJobTitle, isUnfinished } from "../components/job-progress.js";
import { renderJobResult } from "../components/job-results.js";
import { createHeading, createSection, createWarning, startPolling } from "../components/regions.js";
import { h, setChildren } from "../dom.js";
import { capitalize, formatDateTime } from "../format.js";
import { rerenderView } from "../route.js";

const PROGRESS_KEYS = ["stage", "round", "step"];

/** A chart for each metric, with a line for each stage, since each counts its own steps. */
function renderCurves(lines) {
  const reports = lines.map((line) => line.figures).filter((metrics) => metrics?.step != null);
  const names = new Set(reports.flatMap(Object.keys).filter((name) => !PROGRESS_KEYS.includes(name)));
  const charts = [...names].map((name) => {
    const stages = Map.groupBy(reports.filter((metrics) => name in metrics), (metrics) => metrics.stage);
    const series = [...stages].map(([stage, stageReports]) => ({
      name: stage ? `Stage ${stage}` : "",
      // A resumed job reports some steps again.
      points: [...new Map(stageReports.map((metrics) => [metrics.step, metrics[name]]))].sort(([a], [b]) => a - b),
    }));
    return createLineChart({ title: capitalize(name.replaceAll("_", " ")), xLabel: "step", series });
  });
  return charts.length > 0 && createSection("Curves", h("div.charts", charts));
}

function renderSamples(page, id, sheets) {
  const image = h("img.sheet", { alt: "Images above their translations into the other cameras' style" });
  const slider = h("input", { type: "range", max: sheets.length - 1, value: sheets.length - 1 });
  const step = h("span");
  slider.oninput = () => {
    image.src = page.api.url(`jobs/${id}/samples/${sheets[slider.value].step}`);
    setChildren(step, `Step ${sheets[slider.value].step}`);
  };
  slider.oninput();
  return createSection("Style transfer", h("div.card.stack",
    h("p.quiet", "Source images above their translations, and below them the same for this gallery's."), createField(step, slider), image));
}

export async function renderJobView(page) {
  const id = Number(page.query.get("id"));
  const initialJob = await page.api.get(`jobs/${id}`);
  const [status, actions, progress, result, charts, sheets] = ["span", "div.row", "div", "div.stack", "div", "div"].map((tag) => h(tag));
  const log = h("ol.log", { tabindex: 0, "aria-label": "Log" });
  const lines = [];
  let [state, sheetCount] = [null, 0];

  const createJobAction = (action) => () => page.api.post(`jobs/${id}/${action}`).then(rerenderView);
  function renderJob(currentJob) {
    setChildren(progress, isUnfinished(currentJob) && h("div.card", createProgressBar(currentJob)));
    if (state === (state = `${currentJob.status} ${currentJob.cancel_requested} ${page.gallery.model}`)) return;
    setChildren(status, createStatusBadge(currentJob), ` Job ${id}, submitted ${formatDateTime(currentJob.created_at)}`);
    setChildren(actions,
      isUnfinished(currentJob) && createButton("Cancel job", createJobAction("cancel"), { kind: "danger", requiredRole: "write" }),
      ["cancelled", "failed"].includes(currentJob.status) && createButton("Resume", createJobAction("resume"), { requiredRole: "write" }));
    setChildren(result, currentJob.error && createWarning(capitalize(currentJob.error)), currentJob.result && renderJobResult(page, currentJob));
  }
  function appendLogLines(newLines) {
    const atEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
    for (const line of newLines) {
      lines.push(line);
      log.append(h("li", h("time", new Date(line.at).toLocaleTimeString()), line.message));
    }
    if (atEnd) log.scrollTop = log.scrollHeight;
    if (newLines.some((line) => line.figures)) setChildren(charts, renderCurves(lines));
  }
  const errorContainer = startPolling(page, async () => {
    const currentJob = await page.api.get(`jobs/${id}`); // First, so that a finished job's log is complete.
    appendLogLines(await page.api.all(`jobs/${id}/logs`, { cursor: lines.at(-1)?.id }));
    const { items } = currentJob.kind === "train" ? await page.api.get(`jobs/${id}/samples`) : { items: [] };
    if (items.length > sheetCount) setChildren(sheets, renderSamples(page, id, items));
    sheetCount = items.length;
    if (currentJob.result) await page.reloadGallery();
    renderJob(currentJob);
    return isUnfinished(currentJob);
  });
  renderJob(initialJob);
  return [
    createHeading(formatJobTitle(initialJob), status, actions),
    errorContainer, progress, result, charts, sheets,
    createSection("Log", log),
    h("details", h("summary", "Settings"), h("pre.log", JSON.stringify(initialJob.settings, null, 2))),
  ];
}
