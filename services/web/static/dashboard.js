// Signs in, and shows the page that the URL's fragment names.

import { hasSession, signIn, signOut } from "./api.js";
import { notify } from "./forms.js";
import "./job-output.js";
import "./live-part.js";
import * as singleSignOn from "./single-sign-on.js";
import "./time-chart.js";

const PAGES = /^(overview|budgets?|hosts?|queue|job|past)(\?|$)/;
const SECTIONS = { budget: "budgets", host: "hosts", job: "queue" };
const LINK = "#sign-in=";

const byId = (id) => document.getElementById(id);
const main = document.querySelector("main");

function part(src) {
  const element = document.createElement("live-part");
  element.setAttribute("src", src);
  return element;
}

function showPage() {
  const address = PAGES.test(location.hash.slice(1)) ? location.hash.slice(1) : "overview";
  const [name, query] = address.split("?");
  const isPast = name === "past" || new URLSearchParams(query).has("at");
  for (const link of document.querySelectorAll("header nav a")) {
    const isHere = link.hash === `#${isPast ? "past" : (SECTIONS[name] ?? name)}`;
    link.ariaCurrent = isHere ? "page" : null;
  }
  byId("state").hidden = isPast;

  // A filter updates the page in place, so that typing is not interrupted. Anything else replaces it.
  const shown = main.firstElementChild;
  const isFiltering = document.activeElement.closest("form[data-at-once]") !== null;
  if (isFiltering && shown.getAttribute("src").split("?")[0] === name) {
    shown.setAttribute("src", address);
  } else {
    main.replaceChildren(newPage(address, isPast, shown !== null));
  }
}

function newPage(address, isPast, takesFocus) {
  const page = part(address);
  page.className = isPast ? "from-the-journal" : "";
  if (!isPast) page.setAttribute("every", 5);
  page.toggleAttribute("follows", !isPast);
  page.addEventListener("stale", ({ detail }) => showState(`Out of date: ${detail}`));
  page.addEventListener("updated", () => showState(""));
  page.addEventListener("shown", () => showState(""));
  page.addEventListener("shown", () => onFirstShown(page, takesFocus), { once: true });
  return page;
}

function onFirstShown(page, takesFocus) {
  document.title = `${page.querySelector("h1").textContent.trim()} · Tenure`;
  if (takesFocus) main.focus({ preventScroll: true });
}

function showState(warning) {
  const text = warning || "Live";
  if (byId("state").textContent !== text) byId("state").textContent = text;
  byId("state").classList.toggle("stale", warning !== "");
}

function showSignedIn(isSignedIn) {
  document.body.dataset.signedIn = isSignedIn;
  byId("viewer").replaceChildren(isSignedIn ? part("viewer") : "");
  if (isSignedIn) return showPage();
  main.replaceChildren();
  document.title = "Sign in · Tenure";
  (byId("single-sign-on") ?? byId("token")).focus();
}

async function signInAndShow(signingIn) {
  try {
    await signingIn;
    notify("");
  } catch (problem) {
    notify(problem.message, true);
  }
  byId("sign-in").reset();
  main.replaceChildren();
  showSignedIn(hasSession());
}

function beginSingleSignOn() {
  singleSignOn.begin(byId("single-sign-on").dataset.url).catch((problem) => notify(problem.message, true));
}

function showCode(code) {
  document.title = "Finish in your terminal · Tenure";
  byId("for-terminal").hidden = false;
  byId("code").value = code;
  byId("code").select();
  byId("copy").addEventListener("click", () =>
    navigator.clipboard.writeText(code).then(() => notify("Copied.")),
  );
}

function route() {
  const answer = singleSignOn.takeAnswer();
  if (answer) return answer.isForTerminal ? showCode(answer.code) : signInAndShow(singleSignOn.finish(answer));
  if (location.hash === singleSignOn.BEGIN && byId("single-sign-on")) {
    history.replaceState(null, "", location.pathname);
    beginSingleSignOn();
  }
  if (!location.hash.startsWith(LINK)) {
    return document.body.dataset.signedIn === "true" ? showPage() : showSignedIn(hasSession());
  }
  const code = location.hash.slice(LINK.length);
  history.replaceState(null, "", location.pathname);
  signInAndShow(signIn({ secret: code }));
}

addEventListener("hashchange", route);
addEventListener("storage", () => location.reload()); // Another tab signed in or out.
addEventListener("signed-out", () => showSignedIn(false));
byId("skip").addEventListener("click", () => main.focus());
byId("sign-in").addEventListener("submit", () => signInAndShow(signIn({ secret: byId("token").value.trim() })));
byId("single-sign-on")?.addEventListener("click", beginSingleSignOn);
byId("sign-out").addEventListener("click", () =>
  signOut().then(
    () => showSignedIn(false),
    (problem) => notify(`You are still signed in: ${problem.message}`, true),
  ),
);
route();
