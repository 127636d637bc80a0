// Requests to the server.

import { element, say } from "./dom.js";

export const address = (path, query = {}) => `/api/${path}?${new URLSearchParams(query)}`;

// What names a video in a request. With its version, the server refuses if the file has changed.
export const fileOf = ({ video, version }) => (version === undefined ? { video } : { video, version });

export const connection = { wasLost: false };

export async function request(path, query, options = {}) {
  const response = await fetch(address(path, query), options).catch(() => {
    connection.wasLost ||= !options.signal?.aborted;
    throw new Error("The app does not answer. Is it still running?");
  });
  if (!response.ok) throw new Error((await response.json()).error, { cause: response.status });
  return response;
}

export const get = async (path, query, signal) => (await request(path, query, { signal })).json();

export const asJson = (method, value) => ({ method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(value) });

export const send = async (method, path, value, query = {}) => (await request(path, query, asJson(method, value))).json();

// Hands the answer to the browser as a file to keep, and says under what name.
export async function download(path, query, options) {
  const response = await request(path, query, options);
  const name = decodeURIComponent(response.headers.get("X-File-Name"));
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return `Saved as ${name}`;
}

// The requests of one part of the page. Only the newest is ever shown, in whatever order they end.
export class Newest {
  #controller;
  #messageId;
  isBusy = false;

  constructor(messageId) {
    this.#messageId = messageId;
  }

  // Drops the request that is under way, and shows `message` in place of its outcome.
  cancel(message = "") {
    this.#controller?.abort();
    this.isBusy = false;
    say(this.#messageId, message);
  }

  // The server's notes and warnings follow whatever `show` returns as a message. Returns the error, if any.
  async get(path, query, waiting, show) {
    this.cancel(waiting);
    const { signal } = (this.#controller = new AbortController());
    this.isBusy = true;
    try {
      const answer = await get(path, query, signal);
      if (signal.aborted) return;
      const warnings = [...(answer.notes ?? []), ...(answer.warnings ?? [])].map((text) => element("span", { className: "warning" }, text));
      say(this.#messageId, show(answer), ...warnings);
    } catch (error) {
      if (signal.aborted) return;
      say(this.#messageId, error);
      return error;
    } finally {
      if (!signal.aborted) this.isBusy = false;
    }
  }
}
