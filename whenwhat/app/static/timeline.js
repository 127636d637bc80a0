// A video from start to end: its frames, how well each part fits the sentence, and the moments.

import { Newest, fileOf } from "./api.js";
import { byId, element } from "./dom.js";
import * as player from "./player.js";
import { thumbnail } from "./thumbnails.js";
import { clock, span } from "./time.js";

const FRAMES = 8;
const TICK_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 28800];
const TICK_PIXELS = 72;
const MOMENTS_LISTED = 6;

const answers = new Newest("timeline-message");
let video = null;

const percent = (seconds) => `${(100 * seconds) / video.duration}%`;

export function place(node, { start, end }) {
  Object.assign(node.style, { left: percent(start), width: percent(end - start) });
  return node;
}

export function timeAt(event) {
  const { left, width } = byId("track").getBoundingClientRect();
  return Math.min(Math.max((event.clientX - left) / width, 0), 1) * video.duration;
}

export const lacksAnswer = () => !answers.isBusy && !byId("curve").firstElementChild.points.length;

export function load(next) {
  video = next;
  ask("");
  const times = Array.from({ length: video ? FRAMES : 0 }, (_, n) => ((n + 0.5) * video.duration) / FRAMES);
  byId("filmstrip").replaceChildren(...times.map((time) => thumbnail(video, time)));
  drawTicks();
}

// Shows where the sentence happens. A click on one of its moments calls `choose` with it.
export function ask(sentence, choose) {
  answers.cancel();
  draw({ curve: [], moments: [] });
  if (!video || !sentence) return;
  answers.get("timeline", { ...fileOf(video), sentence }, "Looking in this video…", (answer) => {
    if (!answer.indexed) return "This video is not indexed.";
    draw(answer, choose);
    return answer.moments.length ? "" : "Nothing found in this video.";
  });
}

function draw({ curve, moments }, choose) {
  const points = curve.map(([time, relevance]) => `${time},${1 - relevance}`);
  if (curve.length) {
    points.unshift("0,1", `0,${1 - curve[0][1]}`);
    points.push(`${video.duration},${1 - curve.at(-1)[1]}`, `${video.duration},1`);
    byId("curve").setAttribute("viewBox", `0 0 ${video.duration} 1`);
  }
  byId("curve").firstElementChild.setAttribute("points", points.join(" "));
  byId("marks").replaceChildren(...moments.map((moment) => place(element("div"), moment)));
  const buttons = moments.slice(0, MOMENTS_LISTED).map((moment) =>
    element("button", { className: "chip", onclick: () => choose(moment) }, span(moment)),
  );
  byId("own-moments").replaceChildren(...buttons);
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
