// Requests to the server.

import { say } from "./dom.js";

export const address = (path, query = {}) => `/api/${path}?${new URLSearchParams(query)}`;

export async function request(path, query, options = {}) {
  const response = await fetch(address(path, query), options).catch(() => {
    throw new Error("The app does not answer. Is it still running?");
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

export const get = async (path, query, signal) => (await request(path, query, { signal })).json();

export async function send(method, path, value) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, {}, { method, headers, body: JSON.stringify(value) })).json();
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

  async get(path, query, waiting, show) {
    this.cancel(waiting);
    const { signal } = (this.#controller = new AbortController());
    this.isBusy = true;
    try {
      const answer = await get(path, query, signal);
      if (signal.aborted) return;
      say(this.#messageId);
      show(answer);
    } catch (error) {
      if (!signal.aborted) say(this.#messageId, error);
    }
    if (!signal.aborted) this.isBusy = false;
  }
}
