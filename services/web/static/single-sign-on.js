// Sends the browser to the site's provider, and finishes the sign-in when it comes back to /callback.

import { call, signIn } from "./api.js";

export const BEGIN = "#single-sign-on";
const BEGUN = "tenure-sign-in";

// The provider returns to `url`, so the sign-in must begin there too: storage belongs to an origin.
export async function begin(url) {
  if (new URL(url).origin !== location.origin) return location.assign(`${url}/${BEGIN}`);
  const start = await (await call("POST", "session/begin")).json();
  sessionStorage.setItem(BEGUN, JSON.stringify({ ...start, page: location.hash }));
  location.assign(start.url);
}

// What the provider sent, if anything. It is removed from the address and from the history.
export function takeAnswer() {
  if (!location.pathname.endsWith("/callback")) return null;
  const answer = Object.fromEntries(new URLSearchParams(location.search));
  history.replaceState(null, "", "./");
  return { ...answer, isForTerminal: Boolean(answer.code && answer.state?.startsWith("terminal.")) };
}

export async function finish({ state, code, error, error_description: description }) {
  const begun = JSON.parse(sessionStorage.getItem(BEGUN));
  sessionStorage.removeItem(BEGUN);
  const isOwn = begun !== null && begun.state === state;
  // Anyone can make a link to this page, so only the answer to this tab's own request is quoted.
  if (!code) throw new Error(`the provider did not sign you in${isOwn ? `: ${description ?? error}` : "."}`);
  if (!isOwn) throw new Error("that sign-in did not begin in this tab. Sign in again.");
  await signIn({ code, verifier: begun.verifier }, "session/finish");
  history.replaceState(null, "", `./${begun.page}`);
}
