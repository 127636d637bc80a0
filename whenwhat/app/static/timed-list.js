// A list beside the player that marks the entry which is playing, and keeps it in view.

import { byId, element, markCurrent } from "./dom.js";
import * as player from "./player.js";

// Returns the function that fills the list. It takes each entry's time and button.
export function timedList(id) {
  const list = byId(id);
  let entries = [];
  let current;

  function mark(now) {
    const latest = entries.findLast(({ time }) => time <= now + 0.01)?.button;
    if (latest === current) return;
    if (current) markCurrent(current, false);
    if (!(current = latest)) return;
    markCurrent(current, true);
    if (!list.matches(":hover, :focus-within")) list.scrollTop = current.offsetTop - list.clientHeight / 3;
  }

  player.follow(mark);
  return (next) => {
    entries = next;
    list.replaceChildren(...entries.map(({ button }) => element("li", {}, button)));
    mark(player.now());
  };
}
