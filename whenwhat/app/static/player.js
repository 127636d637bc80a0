// The video element: playing a moment up to its end, and any format, which the server may convert.

import { address, fileOf, request } from "./api.js";
import { byId, say } from "./dom.js";
import { clock } from "./time.js";

const INSIDE = 0.002; // seconds; on a frame's very edge, a browser may show its neighbour
const SECONDS_AHEAD = 30;
const SECONDS_BEHIND = 60;
const SECONDS_WORTH_WAITING = 3; // for a conversion that is under way, rather than starting anew

const once = (target, type) => new Promise((done) => target.addEventListener(type, done, { once: true }));

const player = byId("player");
const followers = [];
let video = null;
let conversion = null;
let moment = null; // being played
let wanted = { time: 0, playing: false }; // for when the video has loaded, or loads anew
let animation;

export const now = () => Math.min(player.readyState ? player.currentTime : wanted.time, video?.duration ?? 0);

export const follow = (follower) => followers.push(follower);

export function load(next, from = { time: 0, playing: false }) {
  conversion?.close();
  [video, conversion, moment, wanted] = [next, null, null, from];
  say("player-message");
  if (!video) {
    player.removeAttribute("src");
    player.load();
  } else if (video.plays) {
    player.src = address("file", fileOf(video));
  } else {
    convert();
  }
  tick();
}

// After the server was away: goes on from where the player is, with a new connection.
export function recover() {
  if (!video) return;
  const current = moment;
  load(video, player.readyState ? { time: now(), playing: !player.paused } : wanted);
  moment = current;
}

function convert() {
  conversion = new Conversion();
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
  if (conversion) return say("player-message", new Error("This browser cannot play the converted video."));
  if (player.videoWidth) wanted = { time: now(), playing: !player.paused };
  convert();
}

// The server converts the open video from wherever the player is.
class Conversion {
  #video = video;
  #source = new MediaSource();
  #opened = once(this.#source, "sourceopen");
  #buffer;
  #controller;
  #feeding = Promise.resolve();
  #from = 0; // what the conversion that is under way has given lies between these
  #to = 0;

  constructor() {
    player.src = URL.createObjectURL(this.#source);
  }

  close() {
    this.#controller?.abort();
    URL.revokeObjectURL(player.src);
  }

  // Sees to it that the video will be there from that time on.
  need(seconds) {
    const isComing = this.#from <= seconds && seconds <= this.#to + SECONDS_WORTH_WAITING;
    if (this.#controller && isComing) return;
    this.#controller?.abort();
    const { signal } = (this.#controller = new AbortController());
    const start = Math.max(Math.min(Math.floor(seconds), Math.floor(this.#video.duration - 1)), 0);
    this.#from = this.#to = start;
    this.#feeding = this.#feeding
      .then(() => this.#feed(start, signal))
      .catch((error) => {
        if (signal.aborted) return;
        this.#controller = null; // so that the next seek tries again
        say("player-message", error);
      });
  }

  async #feed(start, signal) {
    const query = { ...fileOf(this.#video), start };
    const response = await request("preview", query, { signal, cache: "no-store" });
    await this.#opened;
    say("player-message");
    const type = response.headers.get("Content-Type");
    if (!MediaSource.isTypeSupported(type)) throw new Error("This browser cannot play H.264.");
    if (!this.#buffer) {
      this.#source.duration = this.#video.duration;
      this.#buffer = this.#source.addSourceBuffer(type);
    }
    const buffer = this.#buffer;
    await this.#change(() => buffer.remove(0, Infinity));
    buffer.abort(); // the last conversion may have stopped within a fragment
    buffer.timestampOffset = start;

    const reader = response.body.getReader();
    const cutOff = () => {
      throw new Error(`The video breaks off at ${clock(this.#to)}: it is damaged, or the app has stopped.`);
    };
    for (let piece; !(piece = await reader.read().catch(cutOff)).done; ) {
      await this.#change(() => buffer.appendBuffer(piece.value));
      signal.throwIfAborted();
      if (buffer.buffered.length) this.#to = buffer.buffered.end(buffer.buffered.length - 1);
      const passed = player.currentTime - SECONDS_BEHIND;
      if (passed > this.#from + SECONDS_BEHIND && passed < this.#to) {
        this.#from = passed + SECONDS_BEHIND / 2; // removal goes on to the next keyframe
        await this.#change(() => buffer.remove(0, passed));
      }
      // Not reading makes the server wait too.
      while (this.#to > Math.max(player.currentTime, start) + SECONDS_AHEAD) {
        await new Promise((done) => setTimeout(done, 100));
        signal.throwIfAborted();
      }
    }
    signal.throwIfAborted();
    if (this.#to < this.#video.duration - SECONDS_WORTH_WAITING) cutOff();
    this.#source.endOfStream();
  }

  #change(start) {
    start();
    return once(this.#buffer, "updateend");
  }
}

player.addEventListener("error", fallBack);
player.addEventListener("loadedmetadata", () => (player.videoWidth ? resume() : fallBack()));
player.addEventListener("seeking", () => {
  if (moment && (now() < moment.start - 0.1 || now() > moment.end)) moment = null;
  conversion?.need(player.currentTime);
});
// A hidden tab gets no animation frames, but still these.
for (const type of ["play", "timeupdate", "seeked"]) player.addEventListener(type, tick);
