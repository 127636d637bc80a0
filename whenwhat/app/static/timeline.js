// A video from start to end: its frames, how well each part fits the search, and the moments.

import { Newest, fileOf } from "./api.js";
import { byId, element, strengthOf } from "./dom.js";
import * as player from "./player.js";
import * as query from "./query.js";
import { thumbnail } from "./thumbnails.js";
import { clock, span } from "./time.js";

const FRAMES = 8;
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 28800];
const TICK_PIXELS = 72;

const answers = new Newest("timeline-message");
let video = null;
let results = []; // the moments on the cards, in all videos
let own = null; // this video's moments that are not weak, once they are known
let choose;

export const onChoose = (action) => (choose = action);

// The curve changes its colour at the scores from which a moment is fair and strong.
export function setThresholds({ fair, strong }) {
  [fair, fair, strong, strong].forEach((score, n) => byId("bands").children[n].setAttribute("offset", score));
}

const percent = (seconds) => `${(100 * seconds) / video.duration}%`;

export function place(node, { start, end }) {
  Object.assign(node.style, { left: percent(start), width: percent(end - start) });
  return node;
}

export function timeAt(event) {
  const { left, width } = byId("track").getBoundingClientRect();
  return Math.min(Math.max((event.clientX - left) / width, 0), 1) * video.duration;
}

export const lacksAnswer = () => !answers.isBusy && !own;

export function load(next) {
  video = next;
  ask();
  const times = Array.from({ length: video ? FRAMES : 0 }, (_, n) => ((n + 0.5) * video.duration) / FRAMES);
  byId("filmstrip").replaceChildren(...times.map((time) => thumbnail(video, time)));
  drawTicks();
}

// Shows where in this video the search matches.
export function ask() {
  answers.cancel();
  draw({ curve: [], moments: null });
  byId("legend").hidden = byId("found-here").hidden = query.isEmpty();
  if (!video || query.isEmpty()) return;
  answers.get("timeline", { ...fileOf(video), ...query.current() }, "Looking in this video…", (answer) =>
    answer.indexed ? draw(answer) : "This video is not indexed.",
  );
}

export function showResults(moments) {
  results = moments;
  drawMoments();
}

function draw({ curve, moments }) {
  const points = curve.map(([time, score]) => `${time},${1 - score}`);
  if (curve.length) {
    points.unshift("0,1", `0,${1 - curve[0][1]}`);
    points.push(`${video.duration},${1 - curve.at(-1)[1]}`, `${video.duration},1`);
    byId("curve").setAttribute("viewBox", `0 0 ${video.duration} 1`);
  }
  byId("curve").lastElementChild.setAttribute("points", points.join(" "));
  own = moments;
  drawMoments();
}

// Each card of this video is shown as it is, even if it is weak. The video's other moments follow.
function drawMoments() {
  const cards = own ? results.filter((moment) => moment.video === video.video) : [];
  const isOnCard = ({ start, end }) => cards.some((card) => card.start < end && start < card.end);
  const moments = [...cards, ...(own ?? []).filter((moment) => !isOnCard(moment))];
  const marks = moments.map((moment) => place(element("div", { className: moment.strength }), moment));
  byId("marks").replaceChildren(...marks.reverse()); // so that the best lies on top
  const buttons = moments.map((moment) =>
    element("button", { className: "chip", onclick: () => choose(moment) }, strengthOf(moment), " ", span(moment)),
  );
  byId("own-moments").replaceChildren(...(own && !buttons.length ? ["No fair or strong moment in this video."] : buttons));
}

function drawTicks() {
  const ticks = [];
  const perPixel = (video?.duration ?? 0) / byId("track").clientWidth;
  const step = TICK_SECONDS.find((seconds) => seconds >= TICK_PIXELS * perPixel);
  for (let time = 0; video && step && time <= video.duration - 50 * perPixel; time += step) {
    ticks.push(place(element("span", {}, clock(time)), { start: time, end: time }));
  }
  byId("ticks").replaceChildren(...ticks);
}

new ResizeObserver(drawTicks).observe(byId("track"));
player.follow((time) => video && (byId("playhead").style.left = percent(time)));
byId("track").addEventListener("click", (event) => {
  if (!event.target.closest(".handle")) player.jump(timeAt(event));
});
