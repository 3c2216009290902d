// Which cameras lead to which, and how long it takes.

import { createButton, createTable } from "../components/controls.js";
import { startTraining } from "../components/job-dialogs.js";
import { createEmptyState, createHeading } from "../components/regions.js";
import { createTransitionGraph } from "../components/transition-graph.js";
import { h } from "../dom.js";
import { formatDuration } from "../format.js";

export async function renderTravelView(page) {
  const camera = page.query.get("camera");
  const routes = (await page.api.all("transitions"))
    .filter((route) => route.direct_support && (camera == null || [route.from_camera, route.to_camera].includes(camera)));
  const header = createHeading("Travel times", camera == null ? "Which cameras lead to which, and how long it takes." : `The routes to and from ${camera}.`,
    camera != null && h("a.button", { href: page.buildLink("travel") }, "All cameras"));
  if (!routes.length) {
    return [header, createEmptyState("travel", "No travel times yet",
      `${page.gallery.model} has none. Training and linking learn them from images with a camera and a time, once five people have passed between two cameras.`,
      createButton("Train a model", () => startTraining(page), { kind: "primary", requiredRole: "write" }))];
  }
  const createCameraLink = (name) => h("a", { href: page.buildLink("travel", { camera: name }) }, name);
  return [header, createTransitionGraph(page, routes), createTable("Routes", ["From", "To", "People", "Median", "Middle half"], routes.map((route) => [
    createCameraLink(route.from_camera),
    createCameraLink(route.to_camera),
    route.direct_support.toLocaleString(),
    formatDuration(route.median_seconds),
    `${formatDuration(route.lower_quartile_seconds)} to ${formatDuration(route.upper_quartile_seconds)}`,
  ]))];
}
