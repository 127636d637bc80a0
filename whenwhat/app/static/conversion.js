// Playing a video that the browser cannot: the server converts it from wherever the player is.

import { request } from "./api.js";

const SECONDS_AHEAD = 30;
const SECONDS_BEHIND = 60;
const SECONDS_WORTH_WAITING = 3; // for a conversion that is under way, rather than starting anew

const once = (target, type) => new Promise((done) => target.addEventListener(type, done, { once: true }));

export class Conversion {
  #player;
  #video;
  #onError;
  #source = new MediaSource();
  #opened = once(this.#source, "sourceopen");
  #buffer;
  #controller;
  #feeding = Promise.resolve();
  #from = 0; // what the conversion that is under way has given lies between these
  #to = 0;

  constructor(player, video, onError) {
    [this.#player, this.#video, this.#onError] = [player, video, onError];
    player.src = URL.createObjectURL(this.#source);
  }

  close() {
    this.#controller?.abort();
    URL.revokeObjectURL(this.#player.src);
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
      .catch((error) => signal.aborted || this.#onError(error));
  }

  async #feed(start, signal) {
    const query = { video: this.#video.video, start };
    const response = await request("preview", query, { signal, cache: "no-store" });
    await this.#opened;
    if (!this.#buffer) {
      this.#source.duration = this.#video.duration;
      this.#buffer = this.#source.addSourceBuffer(response.headers.get("Content-Type"));
    }
    const buffer = this.#buffer;
    await this.#change(() => buffer.remove(0, Infinity));
    buffer.abort(); // the last conversion may have stopped within a fragment
    buffer.timestampOffset = start;

    const reader = response.body.getReader();
    for (let piece; !(piece = await reader.read()).done; ) {
      await this.#change(() => buffer.appendBuffer(piece.value));
      signal.throwIfAborted();
      if (buffer.buffered.length) this.#to = buffer.buffered.end(buffer.buffered.length - 1);
      const passed = this.#player.currentTime - SECONDS_BEHIND;
      if (passed > this.#from + SECONDS_BEHIND && passed < this.#to) {
        this.#from = passed + SECONDS_BEHIND / 2; // removal goes on to the next keyframe
        await this.#change(() => buffer.remove(0, passed));
      }
      // Not reading makes the server wait too.
      while (this.#to > Math.max(this.#player.currentTime, start) + SECONDS_AHEAD) {
        await new Promise((done) => setTimeout(done, 100));
        signal.throwIfAborted();
      }
    }
    signal.throwIfAborted();
    this.#source.endOfStream();
  }

  #change(start) {
    start();
    return once(this.#buffer, "updateend");
  }
}
