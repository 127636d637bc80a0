// Building the page. Strings only ever become text nodes, so anyone's text stays text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// Shows a line, or an Error, in its place on the page. With nothing to say, it clears that.
export function say(place, message = "", ...more) {
  const [node, isError] = [place instanceof Node ? place : byId(place), message instanceof Error];
  node.classList.toggle("error", isError);
  node.replaceChildren(...[isError ? message.message : message, ...more].filter(Boolean));
}

export const link = (text, onclick, ariaLabel = null) => element("button", { className: "link", onclick, ariaLabel }, text);

export const reveal = (id) => byId(id).textContent && byId(id).scrollIntoView({ block: "nearest" });

// The page's address holds the search and the open video, for reloading, Back and bookmarks.
export const inAddress = (name) => new URLSearchParams(location.search).get(name) ?? "";

export function setAddress(values, { isNewPage = false } = {}) {
  if (Object.entries(values).every(([name, value]) => value === inAddress(name))) return;
  const url = new URL(location);
  for (const [name, value] of Object.entries(values)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  history[isNewPage ? "pushState" : "replaceState"](null, "", url);
}

// A video's name, from its key such as `folder/NAME`.
export const nameOf = (key) => key.slice(key.indexOf("/") + 1);

// The word for a moment's strength, after a swatch of its colour on the timeline.
export const strengthOf = ({ strength }) => element("span", { className: `strength ${strength}` }, strength);

export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function onSubmit(id, action) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}

export function markCurrent(node, isCurrent) {
  node.setAttribute("aria-current", isCurrent);
}

// A double click presses a button once. Its second half may even land on another button.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
