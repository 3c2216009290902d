// A date with an optional time. A `datetime-local` input has no value until both are typed.

import { h } from "../dom.js";
import { toLocalDateTime } from "../format.js";

/**
 * Returns the inputs. The form gets an RFC 3339 time under `name`, which remains `value` until it is edited.
 * A date alone is the start of that day, or its end with `isUpperBound`.
 */
export function createDateTimeInput(name, { label, value, isUpperBound = false }) {
  const defaultTime = isUpperBound ? "23:59:59" : "00:00:00";
  const [initialDate, initialTime] = toLocalDateTime(value).split("T");
  const date = h("input", { type: "date", min: "1900-01-01", max: "9999-12-31", value: initialDate });
  const time = h("input", { type: "time", step: 1, "aria-label": `${label}, time of day`, value: initialTime !== defaultTime && initialTime });
  const output = h("input", { type: "hidden", name, value });
  const errorMessage = h("small.fault");

  function findError() {
    if (!date.validity.valid || (time.value && !date.value)) return "Enter a complete date.";
    return time.validity.valid ? "" : "Complete or clear the time.";
  }
  function updateOutput(event) {
    event.stopPropagation();
    const error = findError();
    if (error && event.type === "change") return; // Still being typed.
    errorMessage.textContent = error;
    if (error) return;
    const typedTime = `${date.value}T${(time.value || defaultTime).padEnd(8, ":00")}`;
    if (typedTime === (toLocalDateTime(output.value) || `T${defaultTime}`)) return;
    output.value = date.value && new Date(`${typedTime}.${isUpperBound ? "999" : "000"}`).toISOString();
    output.dispatchEvent(new Event("change", { bubbles: true }));
  }
  for (const input of [date, time]) input.onchange = input.onblur = updateOutput;
  // A form is not submitted with a time that it would ignore.
  date.oninput = time.oninput = () => (date.required = Boolean(time.value));
  return h("div.date-time", date, time, output, errorMessage);
}
