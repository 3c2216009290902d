// Line charts.

import { h, setChildren, svg } from "../dom.js";

const MARGIN = { left: 46, right: 14, top: 10, bottom: 38 };
const COLOR_COUNT = 6;

const formatNumber = (value) => `${Number(value.toPrecision(4))}`;

/** Returns round tick values that span `values`. */
function computeTicks(values, maxTicks, minStep = 0) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const rawStep = Math.max((high - low || Math.abs(high) || 1) / maxTicks, minStep);
  const power = 10 ** Math.floor(Math.log10(rawStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rawStep);
  const last = Math.ceil(high / step);
  const first = Math.min(Math.floor(low / step), last - 1);
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

const createScale = (ticks, from, to) => (value) => from + ((to - from) * (value - ticks[0])) / (ticks.at(-1) - ticks[0]);

/** Each series has a `name`, and `points` of [x, y] whose x are whole numbers. */
export function createLineChart({ title, xLabel, series, defaultIndex = -1, width = 340, height = 200 }) {
  const allPoints = series.flatMap((entry) => entry.points);
  const xs = computeTicks(allPoints.map(([value]) => value), width / 70, 1);
  const ys = computeTicks(allPoints.map(([, value]) => value), height / 50);
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const [x, y] = [createScale(xs, MARGIN.left, right), createScale(ys, bottom, MARGIN.top)];
  const cursorLine = svg("line.rule", { y1: MARGIN.top, y2: bottom, visibility: "hidden" });
  const legend = h("div.legend");

  /** Shows each series' value at `xValue`, or at `defaultIndex` if that is null. */
  function updateLegend(xValue) {
    cursorLine.setAttribute("visibility", xValue == null ? "hidden" : "visible");
    for (const end of ["x1", "x2"]) cursorLine.setAttribute(end, x(xValue ?? xs[0]));
    setChildren(legend, series.map(({ name, points }, index) => {
      const point = xValue == null ? points.at(defaultIndex) : points.find(([value]) => value === xValue);
      return h(`span.series-${index % COLOR_COUNT}`, name, point && h("small", `${formatNumber(point[1])} at ${xLabel} ${point[0]}`));
    }));
  }
  function onpointermove(event) {
    const bounds = event.currentTarget.getBoundingClientRect();
    const getDistance = ([value]) => Math.abs(x(value) - ((event.clientX - bounds.left) * width) / bounds.width);
    updateLegend(allPoints.reduce((a, b) => (getDistance(b) < getDistance(a) ? b : a))[0]);
  }
  updateLegend(null);

  return h("figure.card.chart", h("h3", title),
    svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${title} by ${xLabel}`, onpointermove, onpointerleave: () => updateLegend(null) },
      ys.map((value) => [
        svg("line", { x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
        svg("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, formatNumber(value)),
      ]),
      xs.map((value) => svg("text", { x: x(value), y: bottom + 17, "text-anchor": "middle" }, formatNumber(value))),
      svg("text", { x: (MARGIN.left + right) / 2, y: height - 3, "text-anchor": "middle" }, xLabel),
      cursorLine,
      series.map(({ points }, index) => svg(`g.series-${index % COLOR_COUNT}`,
        svg("polyline", { points: points.map(([a, b]) => `${x(a)},${y(b)}`).join(" ") }),
        points.length <= 30 && points.map(([a, b]) => svg("circle", { cx: x(a), cy: y(b), r: 2.5 }))))),
    legend);
}

const MAX_RANKS = 20;

/** Plots the CMC curve of each evaluation result in `results`. */
export const createCmcChart = (results) =>
  createLineChart({
    title: "CMC: the share of searches, in percent, that find the person by each rank",
    xLabel: "rank",
    defaultIndex: 0,
    width: Math.min(Math.max(document.getElementById("view").clientWidth - 90, 320), 1000),
    height: 300,
    series: results.map(({ model, cmc }) => ({ name: model, points: cmc.slice(0, MAX_RANKS).map((percentage, index) => [index + 1, percentage]) })),
  });
