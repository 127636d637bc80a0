// The labels that the sheet holds, and those that were removed from it, each with its Undo.

import { Newest, fileOf, send } from "./api.js";
import { byId, element, link, reveal, say } from "./dom.js";
import { saving } from "./edits.js";
import { moreLikeLink } from "./query.js";
import { span } from "./time.js";

const LISTED = 200;
const DOUBLE_CLICK_MILLISECONDS = 500;

const listing = new Newest("labels-message");
const offerToSave = saving("save-labels", "Save labels");
let open, onChange;
let rows = null; // as the sheet last had them, in JSON
let removals = []; // each with its label, its place in the list, and the row as the server gave it
let entries = []; // the labels and the removals, in the sheet's order

export function start(sheet, actions) {
  ({ open, onChange } = actions);
  byId("sheet").textContent = sheet;
  refresh();
  addEventListener("focus", refresh); // the sheet may have been edited meanwhile
}

export async function refresh() {
  if (open && (await listing.get("labels", {}, "", show))) byId("labels").hidden = false;
}

// Returns the label's row. `replaces` is the row to change, or null.
export async function keep(video, { start, end }, sentence, replaces) {
  const answer = await send("POST", "labels", [start, end, sentence, replaces], fileOf(video));
  listing.cancel();
  show(answer);
  return answer.kept;
}

// Changes go one at a time, and so slowly that a double click or tap on Remove never reaches Undo.
// `update` adjusts the removals once the server has answered.
async function change(entry, method, value, update) {
  const list = byId("label-list");
  if (list.ariaDisabled) return;
  list.ariaDisabled = "true";
  try {
    const answer = await send(method, "labels", value);
    const place = entries.indexOf(entry);
    update(answer);
    listing.cancel();
    show(answer);
    list.children[entries.length - 1 - place]?.lastElementChild.focus({ preventScroll: true });
  } catch (error) {
    say("labels-message", error);
    reveal("labels-message");
  }
  setTimeout(() => (list.ariaDisabled = null), DOUBLE_CLICK_MILLISECONDS);
}

function remove(label) {
  const place = entries.indexOf(label);
  change(label, "DELETE", label.row, ({ removed }) => removed && removals.push({ ...label, place, removed }));
}

function undo(removal) {
  change(removal, "PUT", removal.removed, () => (removals = removals.filter((each) => each !== removal)));
}

// A removed label keeps its place, so that no other one moves under the pointer.
function show({ labels }) {
  const before = rows;
  rows = JSON.stringify(labels.map((label) => label.row));
  if (before !== null && rows !== before) onChange();
  entries = [...labels];
  for (const removal of removals.sort((a, b) => a.place - b.place)) entries.splice(removal.place, 0, removal);
  byId("labels").hidden &&= !labels.length;
  byId("label-count").textContent = labels.length > LISTED ? `the last ${LISTED} of ${labels.length}` : labels.length;
  byId("label-list").replaceChildren(...entries.slice(-LISTED - removals.length).reverse().map(item));
  const moments = labels.filter((label) => label.video);
  offerToSave({ title: "labels", moments, note: moments.length < labels.length && "Labels of videos that are not in the folder are left out." });
}

function item(label) {
  const note = label.removed ? " (removed)" : label.video ? "" : " (not in the folder)";
  const play = element(
    "button",
    { className: "entry", disabled: label.removed || !label.video, onclick: () => open(label) },
    element(label.removed ? "del" : "span", { dir: "auto" }, label.sentence),
    element("span", { className: "quiet" }, `${span(label)} · ${label.row[0]}${note}`),
  );
  // On a busy machine, the second click of a double click may arrive late.
  const action = label.removed
    ? link("Undo", (click) => click.detail > 1 || undo(label), `Undo: keep the label “${label.sentence}”`)
    : link("Remove", () => remove(label), `Remove the label “${label.sentence}”`);
  return element("li", {}, play, !play.disabled && moreLikeLink(label), action);
}
