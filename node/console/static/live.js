// This file keeps a page current, and says so when it cannot.

import { link, sentence } from "./messages.js";
import { patch } from "./patch.js";

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const warning = /** @type {HTMLElement} */ (document.getElementById("stale"));

/** Pauses are in milliseconds. A page is asked for less often the longer nothing changes. */
const pause = { first: 1000, longest: 15000, part: 30000 };
const patience = 20000;

let updated = new Date();

/** Counts the times that the page was asked for, so that a late answer never undoes a newer one. */
let asked = 0;

/** The reader is no longer the one that the page was made for. */
class SignedOut extends Error {}

/**
 * Returns a fresh copy of the page's main element, or of a part's.
 * @param {string} address
 */
async function fetchContent(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(address === location.href ? patience : 6 * patience) }).catch(() => {
    throw new Error("the node does not answer");
  });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const reader = response.headers.get("Hanse-Reader");
  if (reader !== null && document.body.dataset.reader && reader !== document.body.dataset.reader) {
    throw new SignedOut("you are signed out");
  }
  if (!response.ok) {
    throw new Error(page.querySelector("[data-problem]")?.textContent ?? `the node answered ${response.status}`);
  }
  return page.querySelector("main") ?? page.body;
}

/** @param {unknown} error */
function warn(error) {
  const since = `This page has not been updated since ${updated.toLocaleTimeString()}. `;
  warning.replaceChildren(since, ...sentence(error));
  if (error instanceof SignedOut && document.body.dataset.reader === "operator") {
    warning.append(" ", ...sentence("run `hanse console` for a new link"));
  } else if (error instanceof SignedOut) {
    warning.append(" ", link(`/console/people/sign-in?next=${location.pathname}`, "Sign in again, in a new tab", true));
  }
  warning.hidden = false;
}

/**
 * Fills in a part of the page that is slow to make.
 * @param {HTMLElement} part
 */
async function load(part) {
  const started = String(performance.now());
  part.dataset.started = started;
  const content = await fetchContent(part.dataset.load ?? "").catch((error) => {
    const failure = document.createElement("div");
    failure.appendChild(Object.assign(document.createElement("p"), { className: "notice fail" })).append(...sentence(error));
    return failure;
  });
  if (part.dataset.started === started) {
    patch(part, content);
  }
}

/** Loads each slow part that is new or old. A part gets a new id when what it depends on changes. */
export function loadParts() {
  for (const part of /** @type {NodeListOf<HTMLElement>} */ (main.querySelectorAll("[data-load]"))) {
    if (!part.dataset.started || performance.now() - Number(part.dataset.started) > pause.part) {
      load(part);
    }
  }
}

/**
 * Brings the page up to date, and reports whether it changed.
 * @param {() => boolean} wanted Is asked again once the answer has come.
 */
export async function refresh(wanted = () => true) {
  const mine = ++asked;
  const before = main.textContent;
  try {
    const fresh = await fetchContent(location.href);
    if (mine === asked && wanted()) {
      patch(main, fresh);
      main.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
      updated = new Date();
      warning.hidden = true;
      loadParts();
    }
  } catch (error) {
    warn(error);
  }
  return main.textContent !== before;
}

/** Nothing moves under a form that is being confirmed, signed or sent. */
const idle = () => !document.querySelector("[aria-busy=true]");

/** Keeps the page current while it is in view. */
export async function watch() {
  let wake = () => {};
  document.addEventListener("visibilitychange", () => wake());
  addEventListener("hanse:sent", () => wake());
  for (let wait = pause.first; main.hasAttribute("data-live"); ) {
    const woken = await new Promise((resume) => {
      wake = () => resume(true);
      setTimeout(resume, wait);
    });
    const changed = !document.hidden && idle() && (await refresh(idle));
    wait = woken || changed || !idle() ? pause.first : Math.min(1.3 * wait, pause.longest);
  }
}
