// Starts the page, and keeps it in step with the server, whose files may change or which may stop.

import { connection, get, send } from "./api.js";
import * as changes from "./changes.js";
import { inAddress, say } from "./dom.js";
import * as labels from "./labels.js";
import * as library from "./library.js";
import * as query from "./query.js";
import * as search from "./search.js";
import { retryThumbnails } from "./thumbnails.js";
import * as timeline from "./timeline.js";
import * as viewer from "./viewer.js";

const POLL_MILLISECONDS = { indexing: 500, idle: 1500 };

let session = null;
let last = null; // the index's state at the last poll
let isUnsettled = false; // the index has changed since it was last at rest
let wantsRescan = true;
let wake;

async function start() {
  session = await get("session");
  search.start(session);
  timeline.setThresholds(session.thresholds);
  library.acceptUploads(session.maxUpload);
  if (session.captions) changes.enable(session.captions);
  if (session.sheet) labels.start(session.sheet, { open: (label) => viewer.open(label.video, label), onChange: search.refresh });
  followAddress();
  addEventListener("popstate", followAddress);
  // The first search loads and compiles the model. This one does so while the user is still typing.
  if (query.isEmpty()) get("search", { sentence: session.examples[0] ?? "a person walks", count: 1 }).catch(() => {});
}

function followAddress() {
  search.followAddress();
  if (inAddress("video")) viewer.open(inAddress("video"), null, { reveal: false });
}

async function recover() {
  const settings = ({ examples, ...others }) => JSON.stringify(others);
  if (settings(await get("session")) !== settings(session)) return location.reload();
  connection.wasLost = false;
  say("page-message");
  viewer.recover();
  retryThumbnails();
}

async function poll() {
  const rescan = wantsRescan;
  wantsRescan = false;
  const state = await (rescan ? send("POST", "index") : get("index"));
  const differs = (...names) => last !== null && names.some((name) => state[name] !== last[name]);
  const isBack = last !== null && (connection.wasLost || differs("session"));
  if (isBack) await recover();
  const haveFilesChanged = isBack || differs("revision");
  const hasIndexChanged = haveFilesChanged || differs("indexed", "rough", "seconds", "spoken");

  // All is asked once more when indexing ends, since a replaced or renamed file may leave the totals as they were.
  isUnsettled ||= hasIndexChanged || state.indexing;
  const hasSettled = isUnsettled && !state.indexing;
  isUnsettled &&= !hasSettled;

  library.showIndex(state);
  if (!last || hasSettled || hasIndexChanged) library.refresh();
  if (haveFilesChanged) for (const part of [viewer, labels]) part.refresh();
  if (hasSettled || hasIndexChanged) viewer.followIndex(hasSettled);
  search.followIndex(state.indexing, hasSettled || hasIndexChanged);
  last = state;
}

addEventListener("focus", () => {
  wantsRescan = true;
  wake?.();
});

for (;;) {
  try {
    if (!session) await start();
    await poll();
    say("connection");
  } catch (error) {
    say("connection", error);
  }
  await new Promise((done) => setTimeout((wake = done), POLL_MILLISECONDS[last?.indexing ? "indexing" : "idle"]));
}
