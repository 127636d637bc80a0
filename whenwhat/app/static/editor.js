// The chosen moment: adjusting its edges, saving it as a clip, and keeping it as a label.

import { request } from "./api.js";
import { byId, element, onSubmit, say } from "./dom.js";
import * as labels from "./labels.js";
import * as player from "./player.js";
import { clock, parseTime, span } from "./time.js";
import * as timeline from "./timeline.js";

const EDGES = ["start", "end"];
const SHORTEST = 0.01;
const LAST_INSTANT = 0.05; // seconds past the end that are only rounding
const STEPS = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1 };

let video = null;
let moment = null;

export function load(next) {
  video = next;
  say("editor-message");
  if (!video) return;
  byId("label-form").hidden = video.uploaded;
  byId("not-kept").hidden = !video.uploaded;
  choose({ start: 0, end: video.duration });
}

export function choose({ start, end }) {
  moment = { start, end: Math.min(end, video.duration) };
  say("editor-message");
  show(EDGES);
}

export function suggest(sentence) {
  byId("label-sentence").value = sentence;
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
  moment[edge] = Math.min(Math.max(time, least), most);
  say("editor-message");
  show([edge]);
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
  choose({ start, end });
  return { ...moment };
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
  if (byId("editor-message").textContent) byId("editor-message").scrollIntoView({ block: "nearest" });
}

async function saveClip() {
  const query = { video: video.video, sentence: byId("label-sentence").value, ...typedMoment() };
  say("editor-message", "Cutting the clip…");
  const response = await request("clip", query);
  const download = decodeURIComponent(response.headers.get("X-File-Name"));
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return `Saved as ${download}`;
}

async function keepLabel() {
  const label = { video: video.video, sentence: byId("label-sentence").value, ...typedMoment() };
  await labels.add(label);
  return `Kept ${span(label)} as a label.`;
}

for (const edge of EDGES) {
  const [field, handle] = [byId(edge), byId(`${edge}-handle`)];
  const take = () => attempt(() => move(edge, typedMoment()[edge]));
  const nudge = (event) => {
    event.preventDefault();
    move(edge, moment[edge] + STEPS[event.key] * (event.shiftKey ? 1 : video.frameSeconds));
  };
  field.addEventListener("change", take);
  field.addEventListener("keydown", (event) => ["ArrowUp", "ArrowDown"].includes(event.key) && nudge(event));
  handle.addEventListener("keydown", (event) => event.key in STEPS && nudge(event));
  handle.addEventListener("pointerdown", (event) => handle.setPointerCapture(event.pointerId));
  handle.addEventListener("pointermove", (event) => {
    if (handle.hasPointerCapture(event.pointerId)) move(edge, timeline.timeAt(event));
  });
  byId(`${edge}-here`).addEventListener("click", () => {
    const now = player.now();
    // An edge that is set beyond the other one begins a new moment.
    if (edge === "start") choose({ start: now, end: now < moment.end - SHORTEST ? moment.end : video.duration });
    else choose({ start: now > moment.start + SHORTEST ? moment.start : 0, end: now });
  });
}
byId("play-moment").addEventListener("click", () => attempt(() => player.playMoment(typedMoment())));
byId("save-clip").addEventListener("click", () => attempt(saveClip));
onSubmit("label-form", () => attempt(keepLabel));
