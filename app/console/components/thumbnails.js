// Thumbnails and captions of stored crops.

import { h } from "../dom.js";
import { formatShortDateTime } from "../format.js";
import { createIcon } from "./icons.js";
import { formatMoment } from "./video-moment.js";

// The browser's own lazy loading looks several screens ahead, and each thumbnail is an audited request.
const viewportObserver = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    target.src = target.dataset.src;
    viewportObserver.unobserve(target);
  }
}, { rootMargin: "300px" });

const createPlaceholder = () => h("span.picture.missing", createIcon("identities"), h("small", "No picture"));

/** An image may have a vector and no crop, or have just been erased. */
export function createThumbnail(page, id, { from = "gallery", lazy = true } = {}) {
  if (id == null) return createPlaceholder();
  const image = h("img.picture", {
    decoding: "async",
    draggable: "false",
    alt: `Image ${id}`,
    [lazy ? "data-src" : "src"]: page.api.url(`${from}/${id}/image`),
    onerror: () => image.replaceWith(createPlaceholder()),
  });
  if (lazy) viewportObserver.observe(image);
  return image;
}

export const createCaption = (page, { identity, camera, captured_at, metadata }) =>
  h("figcaption",
    identity == null
      ? h("span.quiet", "Unlabelled")
      : h("a", { href: page.buildLink("identity", { name: identity }), title: identity }, identity),
    camera && h("small", { title: camera }, camera),
    captured_at && h("small", formatShortDateTime(captured_at)),
    formatMoment(metadata) && h("small", { title: formatMoment(metadata) }, formatMoment(metadata)));
