// The video that is open, with all that belongs to it. Opening another clears all of that first.

import { Newest } from "./api.js";
import * as changes from "./changes.js";
import { byId, markCurrent, nameOf, say, setAddress } from "./dom.js";
import * as editor from "./editor.js";
import * as player from "./player.js";
import * as timeline from "./timeline.js";
import * as transcript from "./transcript.js";

const descriptions = new Newest("video-message");
let chosen = null; // its key, from the click on
let video = null; // once it is described
let wantedMoment = null; // to be played once it is described

export const isOpen = (key = chosen) => chosen !== null && key === chosen;

function load(next) {
  video = next;
  byId("video-parts").inert = !video;
  for (const part of [player, timeline, editor, changes, transcript]) part.load(video);
}

// While other videos are being indexed, a timeline that has its answer stays as it is.
export function followIndex(hasSettled) {
  if (hasSettled || timeline.lacksAnswer()) timeline.ask();
  transcript.ask();
}

function play(moment) {
  editor.choose(moment);
  player.playMoment(moment);
}

// Opens a video, and plays a moment of it if given a result or a label.
export function open(key, moment = null, { reveal = true } = {}) {
  [chosen, wantedMoment] = [key, moment];
  setAddress({ video: key });
  byId("viewer").hidden = false;
  byId("video-name").textContent = nameOf(key);
  for (const card of document.querySelectorAll("#videos .card")) markCurrent(card, card.dataset.video === key);
  if (reveal) byId("viewer").scrollIntoView();
  if (key !== video?.video) load(null);
  refresh();
}

// Asks about the open video, and loads it if its file is not the one on show.
export async function refresh() {
  if (!chosen) return;
  const error = await descriptions.get("video", { video: chosen }, "", (described) => {
    const [moment, isReplaced] = [wantedMoment, video && video.version !== described.version];
    wantedMoment = null;
    if (!video || isReplaced) load(described);
    if (moment && (moment.version ?? video.version) === video.version) play(moment);
    else if (moment || isReplaced) return "The file has changed. This is the new one.";
  });
  if (error?.cause) load(null); // the server has answered that the file is gone or unreadable
}

export function recover() {
  say("editor-message");
  player.recover();
  changes.recover();
}

timeline.onChoose(play);
