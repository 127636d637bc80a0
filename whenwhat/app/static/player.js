// The video element: any format, and playing a moment up to its end.

import { address } from "./api.js";
import { Conversion } from "./conversion.js";
import { byId, say } from "./dom.js";

const INSIDE = 0.002; // seconds; on a frame's very edge, a browser may show its neighbour

const player = byId("player");
const followers = [];
let video = null;
let conversion = null;
let moment = null; // being played
let wanted = { time: 0, playing: false }; // for when the video has loaded, or loads anew
let animation;

export const now = () => Math.min(player.readyState ? player.currentTime : wanted.time, video?.duration ?? 0);

export const follow = (follower) => followers.push(follower);

export function load(next) {
  conversion?.close();
  [video, conversion, moment] = [next, null, null];
  wanted = { time: 0, playing: false };
  if (!video) {
    player.removeAttribute("src");
    player.load();
  } else if (video.plays) {
    player.src = address("file", { video: video.video });
  } else {
    convert();
  }
  tick();
}

function convert() {
  conversion = new Conversion(player, video, (error) => say("video-message", error));
  queueMicrotask(() => conversion?.need(wanted.time)); // by when a moment may have been chosen
}

function go(time, playing) {
  wanted = { time: Math.max(Math.min(time + INSIDE, video.duration - INSIDE), 0), playing };
  conversion?.need(wanted.time);
  if (player.readyState) resume();
  tick();
}

function resume() {
  if (!wanted.playing) player.pause(); // first, or it would run on a little from the new time
  player.currentTime = wanted.time;
  if (wanted.playing) player.play().catch(() => {}); // refused if it is paused or replaced at once
}

export function jump(time, playing = !player.paused) {
  moment = null;
  go(time, playing);
}

// Shows the last frame before that time.
export const showEnd = (end) => jump(end - 2 * INSIDE, false);

export function playMoment({ start, end }) {
  moment = null;
  go(start, true);
  moment = { start, end: Math.min(end, video.duration) };
}

function tick() {
  cancelAnimationFrame(animation);
  // It stops a little early, so that the frame after the moment never flashes up.
  const isOver = moment && !player.seeking && player.readyState && now() >= moment.end - 0.02;
  if (isOver) return showEnd(moment.end);
  for (const follower of followers) follower(now());
  if (!player.paused) animation = requestAnimationFrame(tick);
}

function fallBack() {
  if (!video) return;
  if (conversion) return say("video-message", new Error("This browser cannot play H.264."));
  if (player.videoWidth) wanted = { time: now(), playing: !player.paused };
  convert();
}

player.addEventListener("error", fallBack);
player.addEventListener("loadedmetadata", () => (player.videoWidth ? resume() : fallBack()));
player.addEventListener("seeking", () => {
  if (moment && (now() < moment.start - 0.1 || now() > moment.end)) moment = null;
  conversion?.need(player.currentTime);
});
// A hidden tab gets no animation frames, but still these.
for (const type of ["play", "timeupdate", "seeked"]) player.addEventListener(type, tick);
