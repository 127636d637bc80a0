// How far the index has come. The server is asked only while it is at work.

import { get, send } from "./api.js";
import { byId, element, plural, say } from "./dom.js";
import * as search from "./search.js";
import { roughly } from "./time.js";
import * as timeline from "./timeline.js";
import * as videos from "./videos.js";

const POLL_MILLISECONDS = 500;

let timer;
let last = {};

// With `rescan`, the server first looks for videos that have been added, changed or removed.
export async function follow({ rescan = false } = {}) {
  try {
    const state = await (rescan ? send("POST", "index") : get("index"));
    clearTimeout(timer);
    if (state.indexing) timer = setTimeout(follow, POLL_MILLISECONDS);
    show(state);
    const hasGrown = "indexed" in last && (state.indexed !== last.indexed || state.seconds !== last.seconds);
    if (hasGrown || state.videos !== last.videos || state.indexing !== last.indexing) videos.refresh();
    if (hasGrown) timeline.followIndex();
    search.followIndex(state, hasGrown);
    last = state;
  } catch (error) {
    byId("progress").hidden = true;
    say("index-state", error);
  }
}

function show({ indexing, progress, videos, indexed, seconds, problems, problemCount }) {
  byId("progress").hidden = !progress;
  if (progress) {
    const { done_seconds: done, total_seconds: total, seconds_left: left } = progress;
    byId("progress").value = done / Math.max(total, 1);
    const rest = left === null ? "" : `, about ${roughly(left)} left`;
    say("index-state", `Indexing: ${roughly(done)} of ${roughly(total)} of video${rest}. You can search already.`);
  } else if (indexing && indexed + problemCount < videos) {
    say("index-state", `Reading ${plural(videos - indexed, "new video")}…`);
  } else {
    const share = indexed < videos ? `${indexed.toLocaleString("en")} of ` : "";
    say("index-state", videos ? `${share}${plural(videos, "video")} indexed, ${roughly(seconds)}` : "");
  }
  const [summary, list] = byId("problems").children;
  byId("problems").hidden = !problemCount;
  summary.textContent = `${plural(problemCount, "file")} could not be indexed`;
  list.replaceChildren(...problems.map((problem) => element("li", {}, problem)));
}
