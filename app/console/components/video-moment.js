// Plays the moment of a crop from the user's own copy of its video, which the service does not keep.

import { h, setChildren } from "../dom.js";
import { toBoxStyle } from "./detected-people.js";
import { createButton } from "./controls.js";
import { openDialog } from "./dialogs.js";
import { chooseFiles } from "./file-input.js";
import { createWarning } from "./regions.js";

const LEAD_SECONDS = 2;
const BOX_VISIBLE_SECONDS = 0.15;
// Containers round timestamps, so an exact seek could show the previous frame.
const SEEK_MARGIN_SECONDS = 0.005;

// Handles of the files that were uploaded or chosen in this tab, by name.
const videoFiles = new Map();

export const rememberVideo = (file) => videoFiles.set(file.name, file);

const hasMoment = (metadata) => typeof metadata?.video === "string" && Number.isFinite(metadata.offset_seconds);

function formatOffset(seconds) {
  const [hours, minutes, wholeSeconds] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const pad = (value) => `${value}`.padStart(2, "0");
  return `${hours ? `${hours}:${pad(minutes)}` : minutes}:${pad(wholeSeconds)}`;
}

/** Returns a text such as "1:23 in door.mp4", or null for an image that is not from a video. */
export const formatMoment = (metadata) => (hasMoment(metadata) ? `${formatOffset(metadata.offset_seconds)} in ${metadata.video}` : null);

function createPlayer(file, { offset_seconds: offset, box }) {
  const outline = h("div.person-box", { hidden: true });
  const video = h("video", { src: URL.createObjectURL(file), controls: true, playsinline: true });
  const player = h("div.player", video, outline);
  const seekToMoment = () => {
    video.pause();
    video.currentTime = offset + SEEK_MARGIN_SECONDS;
  };
  const showOutline = (seconds) => (outline.hidden = !Array.isArray(box) || Math.abs(seconds - offset) > BOX_VISIBLE_SECONDS);
  function handleFrame(_, { mediaTime }) {
    showOutline(mediaTime);
    video.requestVideoFrameCallback(handleFrame);
  }
  video.muted = true;
  video.onerror = () => setChildren(player, createWarning(`This browser cannot play ${file.name}. Open it in a video player, at ${formatOffset(offset)}.`));
  video.onseeked = () => showOutline(video.currentTime);
  video.onloadedmetadata = () => {
    if (!video.videoWidth) return video.onerror();
    player.style.setProperty("--ratio", video.videoWidth / video.videoHeight);
    if (Array.isArray(box)) Object.assign(outline.style, toBoxStyle(box, video.videoWidth, video.videoHeight));
    video.requestVideoFrameCallback(handleFrame);
    seekToMoment();
  };
  const playMoment = () => {
    video.currentTime = Math.max(offset - LEAD_SECONDS, 0);
    return video.play().catch(() => {}); // `onerror` reports the cause.
  };
  return { video, player, buttons: [createButton("Play", playMoment, { kind: "primary" }), createButton("Show the moment", seekToMoment)] };
}

function openMoment(file, metadata) {
  const { video, player, buttons } = createPlayer(file, metadata);
  const chooseAnother = () => chooseVideo(metadata, () => dialog.close());
  const dialog = openDialog(formatMoment(metadata), h("div.stack",
    file.name !== metadata.video && createWarning(`The image is from ${metadata.video}, and this file is ${file.name}.`),
    player,
    h("div.row", buttons, createButton("Choose another file", chooseAnother))));
  dialog.classList.add("wide");
  dialog.addEventListener("close", () => URL.revokeObjectURL(video.src));
}

function chooseVideo(metadata, onChosen) {
  chooseFiles({ accept: "video/*,.mkv,.ts" }, ([file]) => {
    onChosen?.();
    openMoment(rememberVideo(file).get(file.name), metadata);
  });
}

/** Returns the button that plays an image's moment, or null for an image that is not from a video. */
export function createMomentButton(metadata) {
  if (!hasMoment(metadata)) return null;
  const play = () => (videoFiles.has(metadata.video) ? openMoment(videoFiles.get(metadata.video), metadata) : chooseVideo(metadata));
  const button = createButton("Play from the video", play);
  button.title = `Opens your own copy of ${metadata.video}, which is not uploaded.`;
  return button;
}
