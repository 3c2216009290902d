// The dialog that uploads videos, each of which starts a job.

import { RequestError } from "../api.js";
import { h, setChildren } from "../dom.js";
import { formatCount } from "../format.js";
import { navigateTo } from "../route.js";
import { describeMissingRole, hasRole } from "../session.js";
import { createCameraInput } from "./autocomplete.js";
import { createField } from "./controls.js";
import { createDateTimeInput } from "./date-time.js";
import { openFormDialog } from "./dialogs.js";
import { openJob } from "./job-dialogs.js";
import { showNotification } from "./notifications.js";
import { rememberVideo } from "./video-moment.js";

const VIDEO_SUFFIX = /\.(mp4|m4v|mov|3gp|mkv|webm|avi|m?ts|m2ts|mpe?g|flv|wmv|asf|dav)$/i;

export const isVideoFile = (file) => file.type.startsWith("video/") || VIDEO_SUFFIX.test(file.name);

function postVideo(page, file, fields) {
  const form = new FormData();
  for (const [name, value] of Object.entries(fields)) form.append(name, value ?? "");
  form.append("file", file);
  return page.api.post("videos", form);
}

/** Uploads the videos of `fileEntries` in turn, and then opens their job or the list of jobs. */
export function uploadVideos(page, fileEntries) {
  if (!hasRole("write")) throw new RequestError(describeMissingRole("write"));
  const pendingFiles = fileEntries.map(({ file }) => file);
  const status = h("p.quiet", { role: "status" });
  const jobs = [];
  async function uploadPendingFiles(fields) {
    const errors = [];
    for (const file of [...pendingFiles]) {
      if (!status.isConnected) break; // The dialog was closed.
      setChildren(status, `Uploading ${file.name}…`);
      try {
        jobs.push(await postVideo(page, file, fields));
        rememberVideo(file);
        pendingFiles.splice(pendingFiles.indexOf(file), 1);
      } catch (error) {
        errors.push(`${file.name}: ${error.message}`);
      }
    }
    setChildren(status, jobs.length > 0 && `Started ${formatCount(jobs.length, "job")}.`);
    if (errors.length) throw new RequestError(errors.join(" "));
  }
  openFormDialog({
    title: `Add ${formatCount(pendingFiles.length, "video")}`,
    body: [
      h("p", "The service tracks the people, stores a few crops of each, and then deletes the video."),
      h("div.pairs",
        createField("Camera", createCameraInput(page, "camera"), "By default, the file's name."),
        pendingFiles.length === 1 && createField("Starts at", createDateTimeInput("captured_at", { label: "Starts at" }), "By default, the file's own time.")),
      status,
    ],
    submitLabel: "Upload",
    async onSubmit(fields) {
      await uploadPendingFiles(fields);
      if (page.signal.aborted || !status.isConnected) return showNotification(`Started ${formatCount(jobs.length, "job")}.`);
      if (jobs.length === 1) return openJob(page, jobs[0]);
      navigateTo(page.buildLink("jobs"));
    },
  });
}
