// The log of a video's changes, and the caption of any one time.

import { Newest, fileOf } from "./api.js";
import { byId, element, onSubmit, reveal } from "./dom.js";
import * as player from "./player.js";
import { clock, parseTime } from "./time.js";
import { timedList } from "./timed-list.js";

const LOGGED_UNASKED = 600; // seconds; a longer video may take minutes

const logs = new Newest("log-message");
const captions = new Newest("caption-message");
const showLog = timedList("log");
let video = null;
let canLog = false;

// A run that must be told the type of a change has `labels`. It captions one time, and makes no log.
export function enable({ labels }) {
  canLog = !labels.length;
  byId("changes").hidden = false;
  byId("caption-type").hidden = !labels.length;
  byId("caption-label").append(...labels.map((label) => new Option(label)));
}

export function load(next) {
  video = next;
  logs.cancel();
  captions.cancel();
  showLog([]);
  byId("caption").replaceChildren();
  byId("caption-time").value = "";
  if (!video || !canLog) return;
  byId("log-changes").hidden = false;
  if (video.duration <= LOGGED_UNASKED) makeLog();
}

export function recover() {
  captions.cancel();
  if (video && byId("log-message").classList.contains("error")) makeLog();
}

function entry(change) {
  const side = (name, text) => [element("span", { className: "quiet" }, name), element("span", { dir: "auto" }, text)];
  const confidence = ` · confidence ${change.confidence.toFixed(2)}`;
  return element(
    "button",
    { className: "entry", onclick: () => player.jump(change.timestamp) },
    element("span", { className: "quiet" }, element("time", {}, clock(change.timestamp, 1)), confidence),
    element("strong", { dir: "auto" }, change.subject),
    element("span", { className: "sides" }, ...side("before", change.status_before), ...side("after", change.status_after)),
  );
}

async function makeLog() {
  byId("log-changes").hidden = true;
  const error = await logs.get("changes", fileOf(video), "Looking for changes…", ({ changes }) => {
    showLog(changes.map((change) => ({ time: change.timestamp, button: entry(change) })));
    return changes.length ? "" : "Nothing changes in this video.";
  });
  if (error) byId("log-changes").hidden = false;
}

byId("log-changes").addEventListener("click", makeLog);
onSubmit("caption-form", async () => {
  const typed = byId("caption-time").value.trim();
  byId("caption").replaceChildren();
  try {
    const query = { ...fileOf(video), at: typed ? parseTime(typed) : player.now(), label: byId("caption-label").value };
    await captions.get("caption", query, "Describing…", (change) => byId("caption").append(entry(change)));
  } catch (error) {
    captions.cancel(error);
  }
  reveal("caption-answer");
});
