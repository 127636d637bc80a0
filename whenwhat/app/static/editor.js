// The chosen moment: adjusting its edges, saving it as a clip, and keeping it as a label.

import { download, fileOf } from "./api.js";
import { byId, inAddress, onSubmit, reveal, say } from "./dom.js";
import * as labels from "./labels.js";
import * as player from "./player.js";
import { moreLike } from "./query.js";
import { clock, parseTime, span } from "./time.js";
import * as timeline from "./timeline.js";

const EDGES = ["start", "end"];
const SHORTEST = 0.01;
const LAST_INSTANT = 0.05; // seconds past the end that are only rounding
const STEPS = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1 };

const sentence = byId("label-sentence");
let video = null;
let moment = null;
let label = null; // the row of the sheet that is being changed, if a label was opened

// Each file's edit is stored in the tab, so that it outlasts a reload or a look at another video.
const storageKey = (video) => JSON.stringify(fileOf(video));
const store = () => sessionStorage.setItem(storageKey(video), JSON.stringify({ ...moment, sentence: sentence.value, row: label }));

export const hasMoment = () => video !== null && storageKey(video) in sessionStorage;

export function load(next) {
  video = next;
  say("editor-message");
  if (!video) return;
  byId("label-form").hidden = video.uploaded;
  byId("not-kept").hidden = !video.uploaded;
  if (hasMoment()) return choose(JSON.parse(sessionStorage.getItem(storageKey(video))));
  [moment, sentence.value] = [{ start: 0, end: video.duration }, ""];
  setLabel(null);
  show(EDGES);
}

// Takes a result or a label. Its sentence stays with it, whatever is searched for afterwards.
export function choose(chosen) {
  sentence.value = chosen.sentence;
  setLabel(chosen.row ?? null);
  setEdges(chosen);
}

function setLabel(row) {
  label = row;
  byId("keep").textContent = label ? "Keep changes" : "Keep as label";
  byId("keep-as-new").hidden = !label;
}

function setEdges({ start, end, peak }, edges = EDGES) {
  moment = { start, end: Math.min(end, video.duration), peak };
  say("editor-message");
  show(edges);
  store();
}

// A moment that is marked by hand starts out with the sentence that was searched for.
function suggestSentence() {
  if (!hasMoment()) sentence.value = inAddress("q");
}

// Only the fields of `edges` are rewritten, so that what is being typed in another stays.
function show(edges) {
  timeline.place(byId("selection"), moment);
  byId("selection").classList.toggle("whole", moment.end - moment.start >= video.duration);
  for (const edge of edges) {
    byId(edge).value = clock(moment[edge], 2);
    const values = { now: moment[edge], max: video.duration, text: byId(edge).value };
    for (const [name, value] of Object.entries(values)) {
      byId(`${edge}-handle`).setAttribute(`aria-value${name}`, value);
    }
  }
}

// Moves an edge, though not past the other one, and shows the frame that is now the outermost.
function move(edge, time) {
  const [least, most] = edge === "start" ? [0, moment.end - SHORTEST] : [moment.start + SHORTEST, video.duration];
  setEdges({ ...moment, [edge]: Math.min(Math.max(time, least), most) }, [edge]);
  if (edge === "start") player.jump(moment.start, false);
  else player.showEnd(moment.end);
}

// A field that has not been touched stands for the exact time, of which it shows a rounding.
const typed = (edge) => (byId(edge).value === clock(moment[edge], 2) ? moment[edge] : parseTime(byId(edge).value));

function typedMoment() {
  const [start, end] = EDGES.map(typed);
  if (Math.max(start, end) > video.duration + LAST_INSTANT) {
    throw new Error(`The video ends at ${clock(video.duration, 2)}.`);
  }
  if (start >= Math.min(end, video.duration)) throw new Error("The end must come after the start.");
  setEdges({ ...moment, start, end });
  return { start, end: moment.end };
}

// Runs an action, and says how it went unless another video has been opened meanwhile.
async function attempt(action) {
  const before = video;
  try {
    const outcome = await action();
    if (video === before) say("editor-message", outcome);
  } catch (error) {
    if (video === before) say("editor-message", error);
    else say("page-message", new Error(`${before.name}: ${error.message}`));
  }
  reveal("editor-message");
}

const cutting = new Set(); // the clips that are under way, so that each is saved once

async function saveClip() {
  const query = { ...fileOf(video), ...typedMoment(), sentence: sentence.value };
  const [key, waiting] = [JSON.stringify(query), "Cutting the clip…"];
  if (cutting.has(key)) return waiting;
  cutting.add(key);
  say("editor-message", waiting);
  try {
    return await download("clip", query);
  } finally {
    cutting.delete(key);
  }
}

async function keepLabel(replaces) {
  const [edges, before] = [typedMoment(), label];
  const kept = await labels.keep(video, edges, sentence.value, replaces);
  if (video && before && label === before) {
    setLabel(kept);
    store();
  }
  return replaces ? `Changed the label to ${span(edges)}.` : `Kept ${span(edges)} as a label.`;
}

// Searches by the moment's best frame or, if it has none, by the one on show or else its middle.
function searchByMoment() {
  const { start, end } = typedMoment();
  const peak = [moment.peak, player.now()].find((time) => start <= time && time < end);
  moreLike({ video: video.video, start, end, peak, sentence: sentence.value });
}

// An edge that is set beyond the other one begins a new moment, which is no longer the open label.
function setToPlayer(edge) {
  const now = player.now();
  const isBeyond = edge === "start" ? now >= moment.end - SHORTEST : now <= moment.start + SHORTEST;
  if (isBeyond) setLabel(null);
  setEdges({ ...(isBeyond ? { start: 0, end: video.duration } : moment), [edge]: now });
}

for (const edge of EDGES) {
  const [field, handle] = [byId(edge), byId(`${edge}-handle`)];
  const adjust = (action) =>
    attempt(() => {
      suggestSentence();
      action();
    });
  const nudge = (event) => {
    event.preventDefault();
    adjust(() => move(edge, typedMoment()[edge] + STEPS[event.key] * (event.shiftKey ? 1 : video.frameSeconds)));
  };
  field.addEventListener("change", () => adjust(() => move(edge, typedMoment()[edge])));
  field.addEventListener("keydown", (event) => ["ArrowUp", "ArrowDown"].includes(event.key) && nudge(event));
  handle.addEventListener("keydown", (event) => event.key in STEPS && nudge(event));
  handle.addEventListener("pointerdown", (event) => handle.setPointerCapture(event.pointerId));
  handle.addEventListener("pointermove", (event) => {
    if (handle.hasPointerCapture(event.pointerId)) adjust(() => move(edge, timeline.timeAt(event)));
  });
  byId(`${edge}-here`).addEventListener("click", () => adjust(() => setToPlayer(edge)));
}
sentence.addEventListener("input", store);
byId("play-moment").addEventListener("click", () => attempt(() => player.playMoment(typedMoment())));
byId("more-like").addEventListener("click", () => attempt(searchByMoment));
byId("save-clip").addEventListener("click", () => attempt(saveClip));
byId("keep-as-new").addEventListener("click", () => attempt(() => keepLabel(null)));
onSubmit("label-form", () => attempt(() => keepLabel(label)));
