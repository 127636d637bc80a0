// The sentence, and the moments that are found for it in all videos.

import { Newest } from "./api.js";
import { byId, element, markCurrent, onSubmit, say } from "./dom.js";
import { card } from "./thumbnails.js";
import { span } from "./time.js";
import * as viewer from "./viewer.js";

const PAGE = 12;

const searches = new Newest("results-message");
let sentence = "";
let count = PAGE;
let isIndexing = false;
let isBehind = false; // the index has changed since the last search was sent

export function offer(examples) {
  const use = (text) => search((byId("sentence").value = text));
  const chips = examples.map((text) => element("button", { className: "chip", dir: "auto", onclick: () => use(text) }, text));
  byId("examples").append(...chips);
  byId("examples").hidden = !examples.length;
}

function search(text) {
  [sentence, count] = [text.trim(), PAGE];
  byId("results").hidden = !sentence;
  byId("results-sentence").textContent = sentence;
  byId("moments").replaceChildren();
  say("results-warnings");
  searches.cancel();
  if (sentence) ask();
  viewer.setSentence(sentence);
}

async function ask() {
  isBehind = false;
  byId("results-stale").hidden = byId("more-moments").hidden = true;
  await searches.get("search", { sentence, count }, "Searching…", ({ moments, more, warnings }) => {
    byId("moments").replaceChildren(...moments.map((moment) => element("li", {}, result(moment))));
    byId("more-moments").hidden = !more;
    say("results-warnings", warnings.join("\n"));
    if (!moments.length) say("results-message", isIndexing ? "Nothing found so far." : "Nothing found.");
  });
  catchUp();
}

function result(moment) {
  const onclick = () => {
    for (const each of document.querySelectorAll("#moments .card")) markCurrent(each, each === button);
    viewer.open(moment.video, moment);
  };
  const button = card(
    { video: moment.video, at: (moment.start + moment.end) / 2, corner: span(moment), onclick },
    element("span", { className: "name", dir: "auto", title: moment.name }, moment.name),
    element("span", { className: "quiet" }, `score ${moment.score.toFixed(2)}`),
    moment.subtitle && element("q", { className: "subtitle", dir: "auto" }, moment.subtitle),
  );
  return button;
}

// A search that is under way is waited for, and results on show are not shuffled under the pointer.
function catchUp() {
  if (!isBehind || !sentence || searches.isBusy) return;
  if (byId("moments").childElementCount) byId("results-stale").hidden = false;
  else ask();
}

export function followIndex(state, hasGrown) {
  const hasEnded = isIndexing && !state.indexing;
  isIndexing = state.indexing;
  isBehind ||= hasGrown || (hasEnded && !searches.isBusy && !byId("moments").childElementCount);
  catchUp();
}

onSubmit("search", () => search(byId("sentence").value));
byId("sentence").addEventListener("input", ({ target }) => target.value || search(""));
byId("search-again").addEventListener("click", ask);
byId("more-moments").addEventListener("click", () => ask((count += PAGE)));
