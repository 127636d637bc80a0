// Saving a list of moments for an editor: as a timeline, or joined into one video.

import { asJson, download, fileOf } from "./api.js";
import { byId, element, onSubmit, say } from "./dom.js";

const FORMS = {
  otio: "Timeline: OpenTimelineIO",
  xml: "Timeline: Final Cut 7 XML",
  edl: "Timeline: EDL",
  mp4: "One video: MP4",
};

// Fills the form of that id, and returns a function that gives it a list: a title, the moments,
// and a note on those that are left out.
export function saving(id, action) {
  const choice = element("select", { ariaLabel: "Form of the file" }, ...Object.entries(FORMS).map(([value, text]) => element("option", { value }, text)));
  const [button, message] = [element("button", {}, action), element("p", { className: "message", role: "status" })];
  let list;
  byId(id).append(element("div", { className: "row" }, choice, button), message);
  onSubmit(id, async () => {
    const { title, moments, note } = list;
    const sent = moments.map(({ start, end, sentence, ...video }) => ({ ...fileOf(video), start, end, sentence }));
    button.disabled = true;
    say(message, "Saving…");
    try {
      say(message, await download("edit", { title, ending: choice.value }, asJson("POST", sent)), note && `. ${note}`);
    } catch (error) {
      say(message, error);
    }
    button.disabled = false;
  });
  return (shown) => {
    list = shown;
    byId(id).hidden = !list.moments.length;
    if (!button.disabled) say(message);
  };
}
