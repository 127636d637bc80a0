// Building the page. Strings only ever become text nodes, so anyone's text stays text.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// Shows a line, or an Error, in its place on the page. With nothing to say, it clears that.
export function say(id, message = "", ...more) {
  const isError = message instanceof Error;
  byId(id).classList.toggle("error", isError);
  byId(id).replaceChildren(...[isError ? message.message : message, ...more].filter(Boolean));
}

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
