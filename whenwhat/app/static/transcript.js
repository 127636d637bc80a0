// What is said in the open video, from its subtitles or its transcript.

import { Newest, fileOf } from "./api.js";
import { byId, element } from "./dom.js";
import * as player from "./player.js";
import { timedList } from "./timed-list.js";
import { clock } from "./time.js";

const transcripts = new Newest("transcript-message");
const showCues = timedList("cues");
let video = null;
let shown = "";

export function load(next) {
  [video, shown] = [next, ""];
  transcripts.cancel();
  showCues([]);
  // The panel stays while the next video loads, so that the player does not change size twice.
  ask();
}

function entry({ start, text }) {
  const button = element(
    "button",
    { className: "entry", onclick: () => player.jump(start) },
    element("time", { className: "quiet" }, clock(start)),
    element("span", { dir: "auto" }, text),
  );
  return { time: start, button };
}

export function ask() {
  if (!video) return;
  transcripts.get("transcript", fileOf(video), "", ({ cues }) => {
    byId("transcript").hidden = !cues.length;
    // An unchanged list keeps its place and its focus.
    if (shown !== (shown = JSON.stringify(cues))) showCues(cues.map(entry));
  });
}
