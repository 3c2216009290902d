// A diagram of cameras, with an arrow for each route between two of them.

import { h, svg } from "../dom.js";
import { formatCount, formatDuration } from "../format.js";

const [WIDTH, HEIGHT, RADIUS_X, RADIUS_Y, NODE_RADIUS] = [900, 520, 290, 205, 11];
const MAX_CAMERAS = 14;
const MAX_ROUTES = 24;
const MAX_NAME_LENGTH = 20;

const getCameras = (route) => [route.from_camera, route.to_camera];

/** Returns the first of `routes` that fit the diagram. */
function selectRoutes(routes) {
  const [selected, cameras] = [[], new Set()];
  for (const route of routes) {
    if (selected.length === MAX_ROUTES || cameras.union(new Set(getCameras(route))).size > MAX_CAMERAS) continue;
    selected.push(route);
    for (const camera of getCameras(route)) cameras.add(camera);
  }
  return selected;
}

/** Positions the cameras on an ellipse in depth-first order, so that most connected ones are adjacent. */
function computePositions(routes) {
  const ordered = new Set();
  function visitCamera(camera) {
    if (ordered.has(camera)) return;
    ordered.add(camera);
    routes.map(getCameras).filter((cameras) => cameras.includes(camera)).flat().forEach(visitCamera);
  }
  routes.flatMap(getCameras).forEach(visitCamera);
  return new Map([...ordered].map((camera, index) => {
    const angle = Math.PI * (1 + (2 * index) / ordered.size);
    return [camera, { x: WIDTH / 2 + RADIUS_X * Math.cos(angle), y: HEIGHT / 2 + RADIUS_Y * Math.sin(angle), angle }];
  }));
}

const interpolate = (from, to, fraction) => ({ x: from.x + fraction * (to.x - from.x), y: from.y + fraction * (to.y - from.y) });
const getDistance = (from, to) => Math.hypot(to.x - from.x, to.y - from.y);

/** Returns a route's arrow and label. It bends to one side, and the opposite route to the other. */
function renderRoute(route, positions, maxSupport) {
  const [from, to] = getCameras(route).map((camera) => positions.get(camera));
  const [middle, bend] = [interpolate(from, to, 0.5), 44 / getDistance(from, to)];
  const control = { x: middle.x + bend * (to.y - from.y), y: middle.y - bend * (to.x - from.x) };
  const [start, end] = [from, to].map((node) => interpolate(node, control, (NODE_RADIUS + 12) / getDistance(node, control)));
  const label = interpolate(interpolate(start, control, 0.38), interpolate(control, end, 0.38), 0.38);
  const description = `${route.from_camera} to ${route.to_camera}: ${formatCount(route.direct_support, "person", "people")}`;
  return [
    svg("path.route", {
      d: `M${start.x} ${start.y}Q${control.x} ${control.y} ${end.x} ${end.y}`,
      "stroke-width": 1 + (4 * route.direct_support) / maxSupport,
      "marker-end": "url(#route-arrowhead)",
    }, svg("title", description)),
    svg("text.duration", { x: label.x, y: label.y + 4, "text-anchor": "middle" }, formatDuration(route.median_seconds)),
  ];
}

function renderCamera(page, camera, { x, y, angle }) {
  const [cosine, characters] = [Math.cos(angle), [...camera]];
  const anchor = Math.abs(cosine) < 0.3 ? "middle" : cosine > 0 ? "start" : "end";
  return svg("a", { href: page.buildLink("travel", { camera }), "aria-label": `Routes of ${camera}` },
    svg("circle", { cx: x, cy: y, r: NODE_RADIUS }),
    svg("text", { x: x + 20 * cosine, y: y + 26 * Math.sin(angle) + 5, "text-anchor": anchor },
      characters.length > MAX_NAME_LENGTH ? `${characters.slice(0, MAX_NAME_LENGTH - 1).join("")}…` : camera));
}

/** `routes` are items of GET /transitions that have a `median_seconds`, busiest first. */
export function createTransitionGraph(page, routes) {
  const selected = selectRoutes(routes);
  const positions = computePositions(selected);
  const parts = selected.map((route) => renderRoute(route, positions, selected[0].direct_support));
  return h("figure.card.transitions",
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "group", "aria-label": "Routes between cameras" },
      svg("marker", { id: "route-arrowhead", markerUnits: "userSpaceOnUse", markerWidth: 14, markerHeight: 14, refX: 5, refY: 7, orient: "auto" },
        svg("path", { d: "M0 0L14 7L0 14z" })),
      parts.map(([arrow]) => arrow),
      parts.map(([, label]) => label),
      [...positions].map(([camera, position]) => renderCamera(page, camera, position))),
    h("figcaption.quiet", "An arrow's label is the median time, and its width the number of people. Select a camera to see only its routes.",
      selected.length < routes.length && ` These are the busiest ${selected.length} of ${routes.length} routes.`));
}
