// The choice of gallery, and the links to the views.

import { createClient } from "./api.js";
import { createButton, createField, createInput, createSelect } from "./components/controls.js";
import { openFormDialog } from "./components/dialogs.js";
import { createIcon } from "./components/icons.js";
import { h, setChildren } from "./dom.js";
import { buildRouteUrl, navigateTo } from "./route.js";
import { session } from "./session.js";
import { createAccountPanel } from "./sign-in.js";
import { createThemeSwitch } from "./theme.js";
import { VIEWS } from "./views.js";

const openNewGalleryDialog = () =>
  openFormDialog({
    title: "New gallery",
    body: [h("p", "A gallery has its own images, identities and model."), createField("Name", createInput("name", { required: true }))],
    submitLabel: "Create",
    async onSubmit({ name }) {
      await createClient().post("galleries", { name });
      navigateTo(buildRouteUrl("gallery", { gallery: name }));
    },
  });

export function renderSidebar({ section, gallery, galleries }) {
  const names = galleries.map(({ name }) => [name, name]);
  const gallerySelect = createSelect("gallery", gallery ? names : [["", "Choose…"], ...names], gallery?.name);
  gallerySelect.onchange = () => navigateTo(buildRouteUrl(VIEWS.has(section) ? section : "search", { gallery: gallerySelect.value }));
  const links = [...VIEWS].filter(([, view]) => !view.parentView).map(([name, { title }]) => {
    const href = buildRouteUrl(name, { gallery: gallery?.name });
    return h("a", { href, "aria-current": name === section && "page" }, createIcon(name), title);
  });
  setChildren(
    document.getElementById("sidebar"),
    h("div.brand", h("img", { src: "console/icon.svg", alt: "" }), "reid"),
    h("div.chooser", createField("Current gallery", gallerySelect),
      !session.bound && createButton("New gallery", openNewGalleryDialog, { icon: "add", kind: "bare", requiredRole: "admin" })),
    h("nav", { "aria-label": "Views" }, links),
    h("div.foot", createAccountPanel(), createThemeSwitch(), h("a", { href: "docs" }, "API")),
  );
  document.querySelector("nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
}
