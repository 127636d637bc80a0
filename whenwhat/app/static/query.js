// What is searched for: a sentence, the look of the video `like` at the time `at`, or both.
// It is kept in the page's address.

import { inAddress, link, setAddress } from "./dom.js";
import { span } from "./time.js";

const followers = [];

export const current = () => ({ sentence: inAddress("q"), like: inAddress("like"), at: inAddress("at") });

export const isEmpty = () => !inAddress("q") && !inAddress("like");

export const follow = (follower) => followers.push(follower);

// `offer` is a sentence with which the user may want to narrow the search.
export function set({ sentence = "", like = "", at = "" }, offer = "") {
  setAddress({ q: sentence.trim(), like, at }, { isNewPage: true });
  for (const follower of followers) follower(offer);
}

export function moreLike({ video, start, end, peak = (start + end) / 2, sentence }) {
  set({ like: video, at: String(Math.floor(100 * peak) / 100) }, sentence);
  scrollTo(0, 0);
}

export const moreLikeLink = (moment) => link("More like this", () => moreLike(moment), `More like this: ${span(moment)}`);
