// The people that the service detects in a frame, as boxes to click.

import { buildFormData } from "../api.js";
import { h, setChildren } from "../dom.js";
import { formatCount } from "../format.js";

// A narrower image is taken to be one person's crop, and not a frame.
const MIN_FRAME_ASPECT_RATIO = 0.55;
const MIN_FRAME_WIDTH = 200;

const detectionsByFile = new WeakMap();

/** Returns the CSS position of a box in pixels, within an image of `width` and `height`. */
export function toBoxStyle(box, width, height) {
  const [left, top, boxWidth, boxHeight] = box.map((value, index) => `${(100 * value) / (index % 2 ? height : width)}%`);
  return { left, top, width: boxWidth, height: boxHeight };
}

/** Adds a button for each person to the box editor `frame`. Returns the hint to show below it. */
export function addDetectedPeople(page, frame, { file, width, height }, onSelect) {
  const dragHint = "Drag on the picture to draw a box around one person.";
  const hint = h("small.quiet", dragHint);
  if (width < MIN_FRAME_WIDTH || width / height < MIN_FRAME_ASPECT_RATIO) return hint;
  const createPersonButton = (box, index) => h("button.person-box", {
    type: "button",
    "aria-label": `Person ${index + 1}`,
    style: toBoxStyle(box, width, height),
    onclick: (event) => event.detail || onSelect(box), // The keyboard. The editor captures the pointer.
  });
  if (!detectionsByFile.has(file)) detectionsByFile.set(file, page.api.post("detect", buildFormData([{ file }])));
  detectionsByFile.get(file).then(({ items: [{ people }] }) => {
    // Small boxes are on top, so that each can be clicked.
    const boxes = people.map(({ box }) => box).sort((a, b) => b[2] * b[3] - a[2] * a[3]);
    const buttons = boxes.map(createPersonButton);
    frame.append(...buttons);
    let pressed;
    frame.addEventListener("pointerdown", (event) => (pressed = event));
    frame.addEventListener("pointerup", ({ clientX, clientY }) => {
      const box = boxes[buttons.indexOf(pressed?.target)];
      if (box && !pressed.button && Math.hypot(clientX - pressed.clientX, clientY - pressed.clientY) < 4) onSelect(box);
    });
    if (boxes.length) setChildren(hint, `Found ${formatCount(boxes.length, "person", "people")}. Click one, or drag to draw a box.`);
  }, (error) => {
    detectionsByFile.delete(file);
    setChildren(hint, `${dragHint} Detection failed: ${error.message}`);
  });
  return hint;
}
