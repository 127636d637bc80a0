import { get } from "./api.js";
import * as changes from "./changes.js";
import * as indexing from "./indexing.js";
import * as labels from "./labels.js";
import * as search from "./search.js";
import * as uploads from "./uploads.js";
import * as viewer from "./viewer.js";

const session = await get("session");
search.offer(session.examples);
uploads.accept(session.maxUpload);
if (session.captions) changes.enable(session.captions);
if (session.sheet) labels.start(session.sheet, (label) => viewer.open(label.video, label));
indexing.follow({ rescan: true });
// The first search loads and compiles the model. This one does so while the user is still typing.
get("search", { sentence: session.examples[0] ?? "a person walks", count: 1 }).catch(() => {});
addEventListener("focus", () => indexing.follow({ rescan: true }));
