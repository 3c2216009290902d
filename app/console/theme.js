// Light or dark: the system's choice, until the user makes one.

import { createButton } from "./components/controls.js";

const root = document.documentElement;
const STORAGE_KEY = "reid-theme";

root.dataset.theme = localStorage.getItem(STORAGE_KEY) ?? "";

function toggleTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem(STORAGE_KEY, root.dataset.theme);
}

export const createThemeSwitch = () => createButton("Switch theme", toggleTheme, { icon: "theme", kind: "bare" });
