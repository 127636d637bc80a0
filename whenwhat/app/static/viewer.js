// The video that is open, with all that belongs to it. Opening another clears all of that first.

import { Newest } from "./api.js";
import * as changes from "./changes.js";
import { byId, markCurrent } from "./dom.js";
import * as editor from "./editor.js";
import * as player from "./player.js";
import * as timeline from "./timeline.js";

const descriptions = new Newest("video-message");
let chosen = null; // its key, from the click on
let video = null; // once it is described
let sentence = "";

export const isOpen = (key = chosen) => chosen !== null && key === chosen;

function load(next) {
  video = next;
  byId("video-parts").inert = !video;
  for (const part of [player, timeline, editor, changes]) part.load(video);
}

function play(moment) {
  editor.choose(moment);
  player.playMoment(moment);
}

// Opens a video, and plays a moment of it if given one. A label also has a sentence of its own.
export function open(key, moment, { reveal = true } = {}) {
  const begin = () => {
    editor.suggest(moment?.sentence ?? sentence);
    if (moment) play(moment);
  };
  chosen = key;
  byId("viewer").hidden = false;
  for (const card of document.querySelectorAll("#videos .card")) markCurrent(card, card.dataset.video === key);
  if (reveal && getComputedStyle(byId("viewer")).position !== "sticky") byId("viewer").scrollIntoView();
  if (key === video?.video) return begin();

  load(null);
  byId("video-name").textContent = key.slice(key.indexOf("/") + 1);
  descriptions.get("video", { video: key }, "", (described) => {
    load(described);
    timeline.ask(sentence, play);
    begin();
  });
}

export function setSentence(next) {
  sentence = next;
  editor.suggest(sentence);
  timeline.ask(sentence, play);
}
