// Videos from outside the folder, picked or dropped on the page.

import { request } from "./api.js";
import { byId, say } from "./dom.js";
import * as indexing from "./indexing.js";
import * as viewer from "./viewer.js";

export function accept(maxBytes) {
  async function uploadOne(file) {
    if (file.size > maxBytes) {
      throw new Error(`${file.name} is over the limit of ${maxBytes / 2 ** 20} MB for an upload. Use --videos FOLDER for it.`);
    }
    say("page-message", `Uploading ${file.name}…`);
    const response = await request("videos", { name: file.name }, { method: "POST", body: file });
    viewer.open((await response.json()).video);
    indexing.follow();
  }

  async function upload(files) {
    const failures = [];
    for (const file of files) await uploadOne(file).catch((error) => failures.push(error.message));
    say("page-message", failures.length ? new Error(failures.join("\n")) : "");
  }

  byId("upload").addEventListener("click", () => byId("upload-file").click());
  byId("upload-file").addEventListener("change", ({ target }) => {
    upload([...target.files]);
    target.value = ""; // so that the same file can be picked again
  });
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  addEventListener("dragover", (event) => hasFiles(event) && event.preventDefault());
  addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    upload([...event.dataTransfer.files]);
  });
}
