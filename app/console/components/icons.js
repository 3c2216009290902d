// Line icons on a grid of 24.

import { svg } from "../dom.js";

const PATHS = {
  search: "M4 11a7 7 0 1 0 14 0a7 7 0 1 0-14 0M16 16l5 5",
  compare: "M3 5h7v14H3zM14 5h7v14h-7z",
  gallery: "M4 4h6v7H4zM14 4h6v7h-6zM4 15h6v5H4zM14 15h6v5h-6z",
  people: "M6 8a3 3 0 1 0 6 0a3 3 0 1 0-6 0M2 20a7 5.5 0 0 1 14 0M15 5a3 3 0 0 1 0 6M18 15c2.5 1 4 2.8 4 5",
  identities: "M8 8a4 4 0 1 0 8 0a4 4 0 1 0-8 0M4 21a8 6 0 0 1 16 0",
  review: "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0M8 12l3 3l5-6",
  suggestions: "M10 4l2 6l6 2l-6 2l-2 6l-2-6l-6-2l6-2zM19 3v4M17 5h4",
  travel: "M3 18a2 2 0 1 0 4 0a2 2 0 1 0-4 0M17 6a2 2 0 1 0 4 0a2 2 0 1 0-4 0M7 18h7a3 3 0 0 0 0-6h-4a3 3 0 0 1 0-6h7",
  jobs: "M3 12h4l3-8l4 16l3-8h4",
  models: "M12 3l9 5l-9 5l-9-5zM3 12l9 5l9-5M3 16l9 5l9-5",
  settings: "M4 7h9M19 7h1M13 7a3 3 0 1 0 6 0a3 3 0 1 0-6 0M4 17h1M11 17h9M5 17a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
  audit: "M5 3h14v18H5zM9 8h6M9 12h6M9 16h3",
  theme: "M20 14A8 8 0 1 1 10 4a7 7 0 0 0 10 10z",
  add: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  yes: "M5 13l5 5l9-11",
  doubt: "M8 9a4 4 0 1 1 6 3c-2 1-2 2-2 3M12 19v.1",
  alert: "M12 3l10 18H2zM12 10v4M12 17.5v.1",
  upload: "M12 16V4M7 9l5-5l5 5M4 16v4h16v-4",
  download: "M12 4v12M7 11l5 5l5-5M4 16v4h16v-4",
  label: "M3 3h9l9 9l-9 9l-9-9zM8 8v.1",
  erase: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  undo: "M9 4L4 9l5 5M4 9h10a5 5 0 0 1 0 11h-3",
  hold: "M5 11h14v10H5zM8 11V7a4 4 0 0 1 8 0v4",
};

export const createIcon = (name) => svg("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
