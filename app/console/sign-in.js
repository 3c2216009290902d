// Signs in with an API key and signs out. The session is an HttpOnly cookie: the page never stores the key.

import { createClient, RequestError, setReauthenticationHandler } from "./api.js";
import { createButton, createField, createInput } from "./components/controls.js";
import { createForm, openDialog } from "./components/dialogs.js";
import { h } from "./dom.js";
import { session } from "./session.js";

const SESSION_URL = createClient().url("session");
// All tabs share the cookie. A message is the principal after a sign-in, or null after a sign-out.
const sessionChannel = new BroadcastChannel("reid-session");

let resumeRequests = null;
let pendingSignIn = null;

/** Drops the fragment too, since it may name a person. */
const loadStartPage = () => location.replace(location.pathname);

function handleSessionChange(principal) {
  if (!principal) return loadStartPage();
  const isSameKey = ["key_name", "role", "bound"].every((field) => principal[field] === session[field]);
  return isSameKey ? resumeRequests?.() : location.reload();
}
sessionChannel.onmessage = ({ data }) => handleSessionChange(data);

async function requestSession(method, headers) {
  const response = await fetch(SESSION_URL, { method, headers }).catch(() => null);
  if (response?.ok || response?.status === 401) return response;
  throw new RequestError((await response?.json().catch(() => null))?.detail ?? "The service cannot be reached.");
}

async function signIn({ key }) {
  const isValidHeader = /^[!-~]+$/.test(key.trim());
  const response = isValidHeader && (await requestSession("POST", { Authorization: `Bearer ${key.trim()}` }));
  if (!response.ok) throw new RequestError("This key is unknown or revoked.");
  const principal = await response.json();
  sessionChannel.postMessage(principal);
  handleSessionChange(principal);
}

async function signOut() {
  await requestSession("DELETE");
  sessionChannel.postMessage(null);
  loadStartPage();
}

function createSignInForm() {
  const keyInput = createInput("key", { type: "password", required: true, autofocus: true, autocomplete: "current-password" });
  const hint = ["An administrator creates one on the server, with ", h("code", "reid keys create"), "."];
  return createForm({ body: createField("API key", keyInput, hint), submitLabel: "Sign in", onSubmit: signIn });
}

export const renderSignInPage = () =>
  h("div.card.stack.sign-in", h("img", { src: "console/icon.svg", alt: "" }), h("h1", "Sign in to reid"), createSignInForm());

/** Covers the view instead of replacing it, so that its input is kept. Resolves after a sign-in with the same key. */
function promptForSignIn() {
  const dialog = openDialog("Your session has ended", h("div.stack", h("p", "Sign in again to continue where you were."), createSignInForm()));
  dialog.classList.add("opaque");
  dialog.addEventListener("close", () => pendingSignIn && location.reload());
  return new Promise((resolve) => {
    resumeRequests = () => {
      pendingSignIn = resumeRequests = null;
      dialog.close();
      resolve();
    };
  });
}
setReauthenticationHandler(() => (pendingSignIn ??= promptForSignIn()));

export const createAccountPanel = () =>
  session.key_name != null && h("div.account", { role: "group", "aria-label": "Session" },
    h("div", h("strong", { title: session.key_name }, session.key_name), h("small.quiet", session.role === "read" ? "Read-only key" : `Role: ${session.role}`)),
    createButton("Sign out", signOut));
