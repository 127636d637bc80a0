// The list of the library's videos.

import { Newest } from "./api.js";
import { byId, element, markCurrent, say } from "./dom.js";
import { card } from "./thumbnails.js";
import { clock } from "./time.js";
import * as viewer from "./viewer.js";

const PAGE = 12;
const EMPTY = "There are no videos yet. Upload one, or start the app with --videos FOLDER.";

const listings = new Newest("videos-message");
let count = PAGE;
let items = new Map(); // kept, so that a card neither blinks nor loses the focus while indexing goes on

export function refresh() {
  const name = byId("name-filter").value;
  return listings.get("videos", { name, count }, "", ({ videos, more }) => {
    items = new Map(videos.map((video) => [video.video, item(video)]));
    const [list, wanted] = [byId("videos"), [...items.values()]];
    for (const child of [...list.children]) if (!wanted.includes(child)) child.remove();
    wanted.forEach((child, n) => list.children[n] === child || list.insertBefore(child, list.children[n] ?? null));
    byId("more-videos").hidden = !more;
    byId("name-filter").hidden &&= !more;
    if (!videos.length) say("videos-message", name ? "No video has that in its name." : EMPTY);
    else if (!viewer.isOpen()) viewer.open(videos[0].video, null, { reveal: false });
  });
}

function item({ video, name, duration }) {
  let node = items.get(video);
  if (!node) {
    const button = card(
      // A video's first frames are often black.
      { video, at: Math.min((duration ?? 4) / 4, 10), corner: " ", onclick: () => viewer.open(video) },
      element("span", { className: "name", dir: "auto", title: name }, name),
      video.startsWith("uploads/") && element("span", { className: "quiet" }, "uploaded"),
    );
    button.dataset.video = video;
    markCurrent(button, viewer.isOpen(video));
    node = element("li", {}, button);
  }
  node.querySelector(".corner").textContent = duration === null ? "not indexed" : clock(duration);
  return node;
}

byId("name-filter").addEventListener("input", () => refresh((count = PAGE)));
byId("more-videos").addEventListener("click", () => refresh((count += 2 * PAGE)));
