// The search box, and the moments that are found in all videos.

import { Newest } from "./api.js";
import { byId, element, markCurrent, nameOf, onSubmit, say, strengthOf } from "./dom.js";
import { saving } from "./edits.js";
import * as query from "./query.js";
import { card, thumbnail } from "./thumbnails.js";
import { clock, span } from "./time.js";
import * as timeline from "./timeline.js";
import * as viewer from "./viewer.js";

const PAGE = 12;
const ONLY_WEAK = "Only weak matches. The videos may not have it; these moments are the nearest.";
const ROUGH = "This video has had only the first pass, so the moment may be some seconds off.";

const searches = new Newest("results-message");
const offerToSave = saving("save-results", "Save results");
let count = PAGE;
let hasGuide = false;
let isIndexing = false;
let isBehind = false; // the index has changed since the last search was sent

// Only a pretrained model understands the guide's examples.
export function start({ examples, openVocabulary }) {
  hasGuide = openVocabulary;
  byId("examples").append(...examples.map((text) => element("button", { className: "chip", dir: "auto" }, text)));
  byId("examples").hidden = !examples.length;
  for (const chip of document.querySelectorAll("#examples .chip, #guide .chip")) {
    chip.onclick = () => query.set({ sentence: chip.textContent });
  }
}

const searchWith = (sentence) => query.set({ ...query.current(), sentence });

// Searches for what the page's address holds.
export function followAddress(offer = "") {
  const { sentence, like, at } = query.current();
  count = PAGE;
  if (byId("sentence").value.trim() !== sentence) byId("sentence").value = sentence;
  byId("sentence").placeholder = like ? "Add words to narrow it" : "Describe a moment";
  document.title = query.isEmpty() ? "whenwhat" : `${sentence || `Like ${nameOf(like)}`} · whenwhat`;
  byId("guide").hidden = !hasGuide || !query.isEmpty();
  byId("results").hidden = query.isEmpty();
  byId("results-of").hidden = !sentence;
  byId("results-sentence").textContent = sentence;
  byId("results-like").hidden = byId("like").hidden = !like;
  byId("like-frame").replaceChildren(...(like ? [thumbnail({ video: like }, Number(at))] : []));
  byId("like-name").textContent = like && `${nameOf(like)} at ${clock(Number(at))}`;
  Object.assign(byId("narrow"), { hidden: !offer, textContent: `Also match “${offer}”`, onclick: () => searchWith(offer) });
  show([]);
  byId("side").scrollTop = 0;
  say("page-message");
  searches.cancel();
  refresh();
}

export function refresh() {
  if (!query.isEmpty()) ask();
  timeline.ask();
}

async function ask() {
  isBehind = false;
  byId("results-stale").hidden = byId("more-moments").hidden = true;
  await searches.get("search", { ...query.current(), count }, "Searching…", ({ moments, more }) => {
    show(moments);
    byId("more-moments").hidden = !more;
    if (!moments.length) return isIndexing ? "Nothing found so far." : "Nothing found.";
    if (moments.every(({ strength }) => strength === "weak")) return element("strong", {}, ONLY_WEAK);
  });
  catchUp();
}

function show(moments) {
  byId("moments").replaceChildren(...moments.map(result));
  timeline.showResults(moments);
  const kept = moments.filter(({ strength }) => strength !== "weak");
  offerToSave({ title: query.current().sentence, moments: kept, note: kept.length < moments.length && "Weak moments are left out." });
}

function result(moment) {
  const onclick = () => {
    for (const each of document.querySelectorAll("#moments .card")) markCurrent(each, each === button);
    viewer.open(moment.video, moment);
  };
  const button = card(
    { video: moment, at: moment.peak, corner: span(moment), onclick },
    element("span", { className: "name", dir: "auto", title: moment.name }, moment.name),
    moment.subtitle && element("q", { className: "subtitle", dir: "auto" }, moment.subtitle),
  );
  const rough = moment.rough && element("span", { className: "quiet", title: ROUGH }, "rough");
  return element("li", {}, button, element("p", { className: "verdict" }, strengthOf(moment), rough, query.moreLikeLink(moment)));
}

// A search that is under way is waited for. While indexing goes on, the results on show are not
// shuffled under the pointer again and again.
function catchUp() {
  if (!isBehind || query.isEmpty() || searches.isBusy) return;
  if (isIndexing && byId("moments").childElementCount) byId("results-stale").hidden = false;
  else ask();
}

export function followIndex(indexing, hasChanged) {
  const hasEnded = isIndexing && !indexing;
  isIndexing = indexing;
  isBehind ||= hasChanged || (hasEnded && !searches.isBusy && !byId("moments").childElementCount);
  catchUp();
}

query.follow(followAddress);
onSubmit("search", () => {
  searchWith(byId("sentence").value);
  if (query.isEmpty()) say("page-message", "Type what to look for, such as “a dog jumps into the pool”.");
});
byId("sentence").addEventListener("input", ({ target }) => target.value || searchWith(""));
byId("drop-like").addEventListener("click", () => query.set({ sentence: query.current().sentence }));
byId("search-again").addEventListener("click", ask);
byId("more-moments").addEventListener("click", () => ask((count += PAGE)));
