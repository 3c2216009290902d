// Describes audit entries in words.

import { capitalize } from "../format.js";

const CALL_DESCRIPTIONS = {
  "POST /session": "Sign in",
  "DELETE /session": "Sign out",
  "GET /": "Open the console",
  "GET /docs": "Open the API reference",
  "GET /match": "Search with a stored image",
  "POST /match": "Search with an uploaded image",
  "POST /match/batch": "Search with a batch of probes",
  "POST /verify": "Compare two images",
  "POST /embed": "Compute embeddings",
  "POST /detect": "Detect people in frames",
  "POST /identify": "Add and identify images",
  "POST /console/files": "Add images",
  "POST /console/preview": "Preview an image",
  "POST /erase": "Erase a selection",
  "POST /train": "Start training",
  "POST /evaluate": "Start an evaluation",
  "POST /suggestions": "Find suggestions",
  "POST /people/link": "Link tracks into people",
  "POST /models/rollback": "Go back to the previous model",
  "POST /review/answers": "Answer a review pair",
  "DELETE /review/answers/{id}": "Withdraw a review answer",
  "GET /review/answers": "List review answers",
  "GET /review": "List review pairs",
  "GET /timeline": "View a timeline",
  "GET /audit": "Read the audit log",
  "PUT /retention": "Change retention",
  "POST /holds": "Place a hold",
  "DELETE /holds": "Release a hold",
  "PATCH /gallery/{id}": "Relabel an image",
  "PATCH /probes/{id}": "Relabel a probe",
  "POST /galleries": "Create a gallery",
  "DELETE /models/{name}": "Remove a model",
  retention: "Expire images past retention",
  "reid serve": "Run the service",
  "no route": "Request an unknown address",
};
const VERBS = { GET: "List", POST: "Add", PUT: "Change", PATCH: "Rename", DELETE: "Erase" };
const SINGULAR_NOUNS = { gallery: "an image", identities: "an identity", galleries: "a gallery", people: "a person" };

/** Returns a phrase for the entry's route or command. Routes that are not listed are described by their path. */
export function describeCall({ call }) {
  if (Object.hasOwn(CALL_DESCRIPTIONS, call)) return CALL_DESCRIPTIONS[call];
  const [, method, resource, parameter, operation] = call.match(/^([A-Z]+) \/([^/]+)(\/\{\w+\})?(?:\/(\w+))?/) ?? [];
  if (!method) return call.startsWith("reid ") ? `Command: ${call}` : capitalize(call);
  if (resource === "export") return `Export ${operation}`;
  const noun = parameter ? (SINGULAR_NOUNS[resource] ?? `a ${resource.replace(/s$/, "")}`) : resource.replace(/^gallery$/, "images");
  if (method === "GET" && (parameter || operation)) return `View ${operation ? `the ${operation.replace("image", "crop")} of ` : ""}${noun}`;
  return `${operation ? capitalize(operation) : VERBS[method]} ${noun}`;
}

export function formatDetails({ details, outcome, status }) {
  const pairs = Object.entries({ ...details, ...(outcome !== "ok" && status && { HTTP_status: status }) });
  const formatValue = (value) => (typeof value === "boolean" ? (value ? "yes" : "no") : (value ?? "none"));
  return capitalize(pairs.map(([name, value]) => `${name.replaceAll("_", " ")}: ${formatValue(value)}`).join(", "));
}
