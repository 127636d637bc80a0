// Thumbnails load a few at a time, so that they never hold up a search or the player.

import { address, fileOf } from "./api.js";
import { element } from "./dom.js";

const AT_ONCE = 2;
const waiting = new Map(); // image -> its address
let loading = 0;

function loadNext() {
  for (const image of waiting.keys()) if (!image.isConnected) waiting.delete(image);
  while (loading < AT_ONCE && waiting.size) {
    const images = [...waiting.keys()];
    const image = images.find((each) => each.closest("#results")) ?? images[0];
    loading += 1;
    image.onload = image.onerror = (event) => {
      image.classList.toggle("loaded", event.type === "load");
      loading -= 1;
      loadNext();
    };
    image.src = waiting.get(image);
    waiting.delete(image);
  }
}

export function thumbnail(video, at) {
  const image = element("img", { className: "thumbnail", alt: "", draggable: false });
  waiting.set(image, address("thumbnail", { ...fileOf(video), at: at.toFixed(3) }));
  queueMicrotask(loadNext); // by when it is on the page
  return image;
}

export function retryThumbnails() {
  for (const image of document.querySelectorAll(".thumbnail[src]:not(.loaded)")) {
    if (image.complete) waiting.set(image, image.src);
  }
  loadNext();
}

// A thumbnail that can be pressed, with a corner label and lines of text.
export function card({ video, at, corner, onclick }, ...lines) {
  const label = corner && element("span", { className: "corner" }, corner);
  const frame = element("span", { className: "frame" }, thumbnail(video, at), label);
  return element("button", { className: "card", onclick }, frame, ...lines);
}
