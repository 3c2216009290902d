// Every view, by its name in the URL. Views with no `parentView` are in the sidebar.

import { renderAuditView } from "./views/audit.js";
import { renderCompareView } from "./views/compare.js";
import { renderGalleryView } from "./views/gallery.js";
import { renderIdentitiesView } from "./views/identities.js";
import { renderIdentityView } from "./views/identity.js";
import { renderJobView } from "./views/job.js";
import { renderJobsView } from "./views/jobs.js";
import { renderModelsView } from "./views/models.js";
import { renderPeopleView } from "./views/people.js";
import { renderPersonView } from "./views/person.js";
import { renderReviewView } from "./views/review.js";
import { renderSearchView } from "./views/search.js";
import { renderSettingsView } from "./views/settings.js";
import { renderSuggestionsView } from "./views/suggestions.js";
import { renderTravelView } from "./views/travel.js";

export const VIEWS = new Map([
  ["search", { title: "Search", render: renderSearchView }],
  ["compare", { title: "Compare", render: renderCompareView }],
  ["gallery", { title: "Gallery", render: renderGalleryView }],
  ["people", { title: "People", render: renderPeopleView }],
  ["person", { title: "Person", render: renderPersonView, parentView: "people" }],
  ["identities", { title: "Identities", render: renderIdentitiesView }],
  ["identity", { title: "Identity", render: renderIdentityView, parentView: "identities" }],
  ["travel", { title: "Travel times", render: renderTravelView }],
  ["review", { title: "Review", render: renderReviewView }],
  ["suggestions", { title: "Suggestions", render: renderSuggestionsView }],
  ["jobs", { title: "Jobs", render: renderJobsView }],
  ["job", { title: "Job", render: renderJobView, parentView: "jobs" }],
  ["models", { title: "Models", render: renderModelsView }],
  ["settings", { title: "Settings", render: renderSettingsView }],
  ["audit", { title: "Audit log", render: renderAuditView }],
]);
