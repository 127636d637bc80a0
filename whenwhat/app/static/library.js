// The library: the list of its videos, how far its index has come, and uploads to it.

import { Newest, request } from "./api.js";
import { byId, element, link, markCurrent, plural, say } from "./dom.js";
import * as editor from "./editor.js";
import { card } from "./thumbnails.js";
import { clock, roughly } from "./time.js";
import * as viewer from "./viewer.js";

const PAGE = 12;
const EMPTY = "There are no videos yet. Upload one, or start the app with --videos FOLDER.";

const listings = new Newest("videos-message");
let count = PAGE;
let items = new Map(); // kept, so that a card neither blinks nor loses the focus while indexing goes on

const cardKey = ({ video, version }) => `${video} ${version}`;

export function refresh() {
  const name = byId("name-filter").value;
  return listings.get("videos", { name, count }, "", ({ videos, more }) => {
    items = new Map(videos.map((video) => [cardKey(video), item(video)]));
    const [list, wanted] = [byId("videos"), [...items.values()]];
    for (const child of [...list.children]) if (!wanted.includes(child)) child.remove();
    wanted.forEach((child, n) => list.children[n] === child || list.insertBefore(child, list.children[n] ?? null));
    byId("more-videos").hidden = !more;
    byId("name-filter").hidden &&= !more;
    if (!videos.length) return name ? "No video has that in its name." : EMPTY;
    if (!viewer.isOpen()) viewer.open(videos[0].video, null, { reveal: false });
  });
}

function item(listed) {
  const { video, name, duration } = listed;
  let node = items.get(cardKey(listed));
  if (!node) {
    const button = card(
      // A video's first frames are often black.
      { video: listed, at: Math.min((duration ?? 4) / 4, 10), corner: " ", onclick: () => viewer.open(video) },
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

export function showIndex({ indexing, progress, videos, indexed, rough, seconds, problems, problemCount }) {
  byId("progress").hidden = !progress;
  if (progress) {
    const { done_seconds: done, total_seconds: total, seconds_left: left, is_quick: isQuick } = progress;
    byId("progress").value = done / Math.max(total, 1);
    const rest = left === null ? "" : `, about ${roughly(left)} left`;
    const still = rough && !isQuick ? ` Results in ${plural(rough, "video")} are still rough.` : "";
    say("index-state", `${isQuick ? "First pass" : "Indexing"}: ${roughly(done)} of ${roughly(total)} of video${rest}. You can search already.${still}`);
  } else if (indexing && indexed + problemCount < videos) {
    say("index-state", `Reading ${plural(videos - indexed, "new video")}…`);
  } else {
    const share = indexed < videos ? `${indexed.toLocaleString("en")} of ` : "";
    say("index-state", videos ? `${share}${plural(videos, "video")} indexed, ${roughly(seconds)}` : "");
  }
  const [summary, list] = byId("problems").children;
  byId("problems").hidden = !problemCount;
  summary.textContent = `${plural(problemCount, "file")} could not be indexed`;
  list.replaceChildren(...problems.map((problem) => element("li", {}, problem)));
}

// Each upload has a line of its own, which stays until it is dealt with.
async function upload(file, maxBytes) {
  const line = byId("uploads").appendChild(element("li", { className: "message" }, `Uploading ${file.name}…`));
  try {
    if (file.size > maxBytes) {
      throw new Error(`${file.name} is over the limit of ${maxBytes / 2 ** 20} MB for an upload. Use --videos FOLDER for it.`);
    }
    const { video } = await (await request("videos", { name: file.name }, { method: "POST", body: file })).json();
    const open = () => {
      line.remove();
      viewer.open(video);
    };
    const isInUse = editor.hasMoment() || byId("editor").contains(document.activeElement);
    if (isInUse) say(line, `Uploaded ${file.name}. `, link("Open", open));
    else open();
    refresh();
  } catch (error) {
    say(line, error, " ", link("Dismiss", () => line.remove()));
  }
}

export function acceptUploads(maxBytes) {
  async function uploadAll(files) {
    for (const file of files) await upload(file, maxBytes);
  }

  byId("upload").addEventListener("click", () => byId("upload-file").click());
  byId("upload-file").addEventListener("change", ({ target }) => {
    uploadAll([...target.files]);
    target.value = ""; // so that the same file can be picked again
  });
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  addEventListener("dragover", (event) => hasFiles(event) && event.preventDefault());
  addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    uploadAll([...event.dataTransfer.files]);
  });
}

byId("name-filter").addEventListener("input", () => refresh((count = PAGE)));
byId("more-videos").addEventListener("click", () => refresh((count += 2 * PAGE)));
