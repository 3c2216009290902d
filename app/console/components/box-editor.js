// An image on which the user draws a bounding box. The box is in pixels of the upright, full-size image.

import { h } from "../dom.js";
import { toBoxStyle } from "./detected-people.js";

const MIN_DRAG_PIXELS = 4; // In screen pixels. A shorter drag is a click.
const MIN_BOX_SIDE = 2;

export function createBoxEditor({ url, width, height }, box, onDraw) {
  const outline = h("div.outline");
  const image = h("img", { src: url, alt: "The image to search with", draggable: "false" });
  const element = h("div.frame", { style: { aspectRatio: `${width} / ${height}` } }, image, outline);
  element.style.setProperty("--ratio", width / height);
  element.classList.toggle("wide", width > height);

  function showBox(visibleBox) {
    outline.hidden = !visibleBox;
    if (visibleBox) Object.assign(outline.style, toBoxStyle(visibleBox, width, height));
  }

  function toImagePoint({ clientX, clientY }) {
    const bounds = element.getBoundingClientRect();
    const toPixels = (fraction, size) => Math.round(Math.min(Math.max(fraction, 0), 1) * size);
    return [toPixels((clientX - bounds.left) / bounds.width, width), toPixels((clientY - bounds.top) / bounds.height, height)];
  }

  element.onpointerdown = (down) => {
    if (down.button) return;
    const [x0, y0] = toImagePoint(down);
    const getBoxTo = (event) => {
      const [x, y] = toImagePoint(event);
      return [Math.min(x, x0), Math.min(y, y0), Math.abs(x - x0), Math.abs(y - y0)];
    };
    element.setPointerCapture(down.pointerId);
    element.onpointermove = (event) => showBox(getBoxTo(event));
    element.onpointerup = element.onpointercancel = (up) => {
      element.onpointermove = element.onpointerup = element.onpointercancel = null;
      const dragPixels = Math.min(Math.abs(up.clientX - down.clientX), Math.abs(up.clientY - down.clientY));
      const draggedBox = getBoxTo(up);
      if (up.type === "pointerup" && dragPixels >= MIN_DRAG_PIXELS && Math.min(draggedBox[2], draggedBox[3]) >= MIN_BOX_SIDE) onDraw((box = draggedBox));
      showBox(box);
    };
  };

  element.setBox = (newBox) => showBox((box = newBox));
  showBox(box);
  return element;
}
