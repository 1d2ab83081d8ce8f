// This file is what the script says to the reader.

import { Problem } from "./http.js";

/**
 * Makes a sentence of some text or an error, with its commands as code.
 * @param {unknown} what
 */
export function sentence(what) {
  const text = what instanceof Error ? what.message : String(what);
  const pieces = `${text.charAt(0).toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`.split("`");
  return pieces.map((piece, i) => (i % 2 ? Object.assign(document.createElement("code"), { textContent: piece }) : piece));
}

/**
 * @param {string} href
 * @param {string} textContent
 * @param {boolean} newTab Leaves this page, and what was typed in it, as it is.
 */
export const link = (href, textContent, newTab = false) => Object.assign(document.createElement("a"), { href, textContent, target: newTab ? "_blank" : "" });

/**
 * Removes a form's own messages, and the passing ones of every other.
 * @param {HTMLFormElement} form
 */
export function clearMessages(form) {
  for (const message of document.querySelectorAll("[data-message]")) {
    if (form.contains(message) || !message.hasAttribute("data-while")) {
      message.remove();
    }
  }
}

/**
 * Shows a message at the end of a form. That of a small form goes at the top of the page, where there is room.
 * @param {HTMLFormElement} form
 * @param {"ok" | "busy" | "warn" | "fail"} tone
 * @param {(string | Node)[]} content
 */
export function say(form, tone, ...content) {
  clearMessages(form);
  const message = Object.assign(document.createElement("div"), { className: `notice ${tone}`, role: tone === "fail" ? "alert" : "status" });
  message.dataset.message = "";
  message.append(...content);
  if (form.isConnected && !form.closest("header, .heading, li")) {
    form.append(message);
  } else {
    document.querySelector("main")?.prepend(message);
  }
  message.scrollIntoView({ block: "nearest" });
  return message;
}

/**
 * Where to go from each error that the reader can do something about.
 * @type {Record<string, () => Node>}
 */
const remedies = {
  unauthorized: () => link(`/console/people/sign-in?next=${location.pathname}`, "Sign in in a new tab, then press again here.", true),
  stale_link: () => link(document.querySelector("[data-new-link]")?.getAttribute("data-new-link") ?? "", "Ask for a new link."),
  no_passkey: () => link("/console/people/recover", "Is your passkey on another device, or lost?", true),
  tasks_open: () => link("/console/people/", "See your tasks."),
};

/**
 * @param {HTMLFormElement} form
 * @param {unknown} error
 */
export function complain(form, error) {
  const forPeople = "origin" in document.body.dataset;
  const remedy = forPeople && error instanceof Problem && Object.hasOwn(remedies, error.code) ? [" ", remedies[error.code]()] : [];
  say(form, "fail", ...sentence(error), ...remedy);
}

/**
 * Asks before something that cannot be undone.
 * @param {string} question
 * @param {string} yes The button's label.
 * @returns {Promise<boolean>}
 */
export function confirmed(question, yes) {
  const dialog = /** @type {HTMLDialogElement} */ (document.querySelector("dialog"));
  /** @type {HTMLElement} */ (dialog.querySelector("p")).textContent = question;
  /** @type {HTMLElement} */ (dialog.querySelector("[value=yes]")).textContent = yes;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((answer) => dialog.addEventListener("close", () => answer(dialog.returnValue === "yes"), { once: true }));
}
