// Holds keep images from expiring and from being erased.

import { runConcurrently } from "../api.js";
import { h } from "../dom.js";
import { createButton, createField, createInput } from "./controls.js";
import { openFormDialog } from "./dialogs.js";
import { showNotification } from "./notifications.js";

/** Each subject is `{image}` or `{identity}`, and `description` names them all. */
export function createHoldButton(page, description, subjects, onChange) {
  const openHoldDialog = () => openFormDialog({
    title: `Hold ${description}`,
    body: [
      h("p", "What is held neither expires nor can be erased, until an admin releases it under Settings."),
      createField("Reason", createInput("reason", { placeholder: "Optional" })),
    ],
    submitLabel: "Hold",
    async onSubmit({ reason }) {
      await runConcurrently(subjects, (subject) => page.api.post("holds", { ...subject, reason: reason || null }));
      showNotification(`Placed a hold on ${description}.`);
      onChange();
    },
  });
  return createButton("Hold", openHoldDialog, { icon: "hold", requiredRole: "write" });
}

export async function loadHoldBadge(page, subject) {
  const { items: [hold] } = await page.api.get("holds", subject);
  return hold && h("a.badge.warn", { href: page.buildLink("settings"), title: hold.reason }, "On hold");
}
