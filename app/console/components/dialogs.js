// Modal dialogs.

import { runAction, showError } from "../actions.js";
import { RequestError } from "../api.js";
import { createElementId, h, setChildren } from "../dom.js";
import { normalizeText } from "../format.js";
import { describeMissingRole, hasRole } from "../session.js";
import { createButton } from "./controls.js";
import { getErrorMessage } from "./notifications.js";

export function openDialog(title, ...content) {
  const id = createElementId();
  const dialog = h("dialog", { "aria-labelledby": id, onclose: () => dialog.remove() },
    h("h2", { id }, title), content, createButton("Close", () => dialog.close(), { icon: "close", kind: "bare" }));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Returns the values of `form`. Edited text is normalized, so that "Carl " and "Carl" are one name. */
function readFormValues(form) {
  for (const input of form.querySelectorAll("input")) {
    if (input.type !== "text" || input.value === input.defaultValue) continue;
    if (input.value && !normalizeText(input.value)) throw new RequestError(`“${input.labels[0].textContent}” cannot be only spaces.`);
    input.value = normalizeText(input.value);
  }
  return Object.fromEntries(new FormData(form));
}

/** A form whose values go to `onSubmit`. An error is shown inline, and the input is kept. */
export function createForm({ body, submitLabel, onSubmit, danger = false, others = [], requiredRole = "read" }) {
  const errorMessage = h("p.fault", { role: "alert" });
  const submitButton = h(danger ? "button.danger.solid" : "button.primary", submitLabel);
  submitButton.classList.toggle("locked", !hasRole(requiredRole));
  const showFormError = (error) => (submitButton.checkVisibility() ? setChildren(errorMessage, getErrorMessage(error)) : showError(error));
  function onsubmit(event) {
    event.preventDefault();
    runAction(submitButton, () => {
      setChildren(errorMessage);
      if (!hasRole(requiredRole)) throw new RequestError(describeMissingRole(requiredRole));
      return onSubmit(readFormValues(event.target));
    }, showFormError);
  }
  return h("form.stack", { onsubmit }, body, errorMessage, h("div.row.end", others, submitButton));
}

export function openFormDialog({ title, onSubmit, focusCancel = false, ...form }) {
  const cancelButton = createButton("Cancel", () => dialog.close());
  cancelButton.autofocus = focusCancel;
  const dialog = openDialog(title, createForm({
    ...form,
    others: [cancelButton],
    async onSubmit(values) {
      await onSubmit(values);
      dialog.close();
    },
  }));
}
