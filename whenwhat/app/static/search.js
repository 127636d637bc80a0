// The sentence, and the moments that are found for it in all videos.

import { Newest } from "./api.js";
import { byId, element, inAddress, markCurrent, onSubmit, say, setAddress } from "./dom.js";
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
  const chips = examples.map((text) => element("button", { className: "chip", dir: "auto", onclick: () => search(text) }, text));
  byId("examples").append(...chips);
  byId("examples").hidden = !examples.length;
}

function search(text) {
  setAddress("q", text.trim(), { isNewPage: true });
  followAddress();
}

// Searches for the sentence that the page's address holds.
export function followAddress() {
  [sentence, count] = [inAddress("q"), PAGE];
  if (byId("sentence").value.trim() !== sentence) byId("sentence").value = sentence;
  document.title = sentence ? `${sentence} · whenwhat` : "whenwhat";
  byId("results").hidden = !sentence;
  byId("results-sentence").textContent = sentence;
  byId("moments").replaceChildren();
  byId("side").scrollTop = 0;
  say("page-message");
  searches.cancel();
  if (sentence) ask();
  viewer.setSentence(sentence);
}

async function ask() {
  isBehind = false;
  byId("results-stale").hidden = byId("more-moments").hidden = true;
  await searches.get("search", { sentence, count }, "Searching…", ({ moments, more }) => {
    byId("moments").replaceChildren(...moments.map((moment) => element("li", {}, result(moment))));
    byId("more-moments").hidden = !more;
    if (!moments.length) return isIndexing ? "Nothing found so far." : "Nothing found.";
  });
  catchUp();
}

function result(moment) {
  const onclick = () => {
    for (const each of document.querySelectorAll("#moments .card")) markCurrent(each, each === button);
    viewer.open(moment.video, moment);
  };
  const button = card(
    { video: moment, at: (moment.start + moment.end) / 2, corner: span(moment), onclick },
    element("span", { className: "name", dir: "auto", title: moment.name }, moment.name),
    element("span", { className: "quiet" }, `score ${moment.score.toFixed(2)}`),
    moment.subtitle && element("q", { className: "subtitle", dir: "auto" }, moment.subtitle),
  );
  return button;
}

// A search that is under way is waited for. While indexing goes on, the results on show are not
// shuffled under the pointer again and again.
function catchUp() {
  if (!isBehind || !sentence || searches.isBusy) return;
  if (isIndexing && byId("moments").childElementCount) byId("results-stale").hidden = false;
  else ask();
}

export function followIndex(indexing, hasChanged) {
  const hasEnded = isIndexing && !indexing;
  isIndexing = indexing;
  isBehind ||= hasChanged || (hasEnded && !searches.isBusy && !byId("moments").childElementCount);
  catchUp();
}

onSubmit("search", () => {
  search(byId("sentence").value);
  if (!sentence) say("page-message", "Type what to look for, such as “a dog jumps into the pool”.");
});
byId("sentence").addEventListener("input", ({ target }) => target.value || search(""));
byId("search-again").addEventListener("click", ask);
byId("more-moments").addEventListener("click", () => ask((count += PAGE)));
