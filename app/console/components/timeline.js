// One person's visits: a lane for each camera, and the visits in order.

import { runAction } from "../actions.js";
import { h } from "../dom.js";
import { formatCount, formatDateTime, formatShortDateTime } from "../format.js";
import { createThumbnail } from "./thumbnails.js";

const MAX_CARDS = 200;

const getCameraLabel = (visit) => visit.camera ?? "No camera";
const createClickHandler = (onOpen, visit) => (event) => runAction(event.currentTarget, () => onOpen(visit));

export function createLanes(visits, onOpen) {
  const first = Date.parse(visits[0].start);
  const last = visits.reduce((latest, visit) => Math.max(latest, Date.parse(visit.end)), first);
  const toPercentWidth = (span) => `${(100 * span) / (last - first || 1)}%`;
  const createMarker = (visit) => {
    const [start, end] = [visit.start, visit.end].map(Date.parse);
    const label = `${getCameraLabel(visit)}, ${formatDateTime(visit.start)}, ${formatCount(visit.images, "image")}`;
    const style = { left: toPercentWidth(start - first), width: toPercentWidth(end - start) };
    return h("button.visit", { type: "button", title: label, "aria-label": label, style, onclick: createClickHandler(onOpen, visit) });
  };
  return h("div.lanes",
    [...Map.groupBy(visits, getCameraLabel)].map(([camera, cameraVisits]) => [h("span", { title: camera }, camera), h("div.lane", cameraVisits.map(createMarker))]),
    h("span"), h("div.ends", h("small", formatDateTime(first)), h("small", formatDateTime(last))));
}

export function createTimeline(page, visits, onOpen) {
  const timedVisits = visits.filter((visit) => visit.start);
  const createCard = (visit) => h("figure.tile",
    h("button", { type: "button", onclick: createClickHandler(onOpen, visit) }, createThumbnail(page, visit.cover)),
    h("figcaption", h("span", { title: getCameraLabel(visit) }, getCameraLabel(visit)),
      h("small", formatShortDateTime(visit.start) || "No time"), h("small", formatCount(visit.images, "image"))));
  return h("div.card.stack", { "data-action-scope": true },
    timedVisits.length ? createLanes(timedVisits, onOpen) : h("p.quiet", "These images have no times of capture, so they are only grouped by camera."),
    h("div.strip", visits.slice(-MAX_CARDS).map(createCard)),
    visits.length > MAX_CARDS && h("small.quiet", `The pictures are of the last ${MAX_CARDS} visits.`));
}
