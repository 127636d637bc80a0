// The labels that the sheet holds.

import { Newest, send } from "./api.js";
import { byId, element, say } from "./dom.js";
import { span } from "./time.js";

const LISTED = 200;

const listing = new Newest("labels-message");
let open;

export function start(sheet, onOpen) {
  open = onOpen;
  byId("sheet").textContent = sheet;
  refresh();
  addEventListener("focus", refresh); // the sheet may have been edited meanwhile
}

async function refresh() {
  await listing.get("labels", {}, "", show);
  byId("labels").hidden &&= !byId("labels-message").textContent;
}

export async function add({ video, start, end, sentence }) {
  const answer = await send("POST", "labels", [video, start, end, sentence]);
  listing.cancel();
  show(answer);
}

async function remove(label) {
  const report = (error) => say("labels-message", error);
  const undo = element("button", { className: "link", onclick: () => add(label).catch(report) }, "Undo");
  try {
    show(await send("DELETE", "labels", label.row));
    say("labels-message", `Removed “${label.sentence}”. `, label.video && undo);
    undo.focus();
  } catch (error) {
    report(error);
  }
}

function show({ labels }) {
  byId("labels").hidden &&= !labels.length;
  byId("label-count").textContent = labels.length > LISTED ? `the last ${LISTED} of ${labels.length}` : labels.length;
  byId("label-list").replaceChildren(...labels.slice(-LISTED).reverse().map(item));
}

function item(label) {
  const place = `${span(label)} · ${label.row[0]}${label.video ? "" : " (not in the folder)"}`;
  const play = element(
    "button",
    { className: "entry", disabled: !label.video, onclick: () => open(label) },
    element("span", { dir: "auto" }, label.sentence),
    element("span", { className: "quiet" }, place),
  );
  const ariaLabel = `Remove the label “${label.sentence}”`;
  return element("li", {}, play, element("button", { className: "link", ariaLabel, onclick: () => remove(label) }, "Remove"));
}
