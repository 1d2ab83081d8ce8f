import { handlers } from "./forms.js";
import { loadParts, refresh, watch } from "./live.js";
import { clearMessages, complain, confirmed } from "./messages.js";
import { recall } from "./once.js";

/**
 * @param {HTMLFormElement} form
 * @returns {Promise<string | undefined>} The page to go to, if any.
 */
async function send(form) {
  const fields = Object.fromEntries(Array.from(new FormData(form), ([name, value]) => [name, String(value)]));
  if (form.dataset.confirm && !(await confirmed(form.dataset.confirm, form.querySelector("button")?.textContent ?? "Go on"))) {
    return;
  }
  clearMessages(form);
  const next = await handlers[form.dataset.do ?? ""](form, fields);
  if (next === "") {
    clearMessages(form);
    form.reset();
    await refresh();
  }
  return next;
}

/** @param {HTMLFormElement} form */
async function run(form) {
  if (form.ariaBusy === "true") {
    return;
  }
  form.ariaBusy = "true";
  try {
    const next = await send(form);
    if (next) {
      // The form stays busy, so that it is not sent again while the next page loads.
      return location.assign(next);
    }
  } catch (error) {
    complain(form, error);
  }
  form.ariaBusy = null;
  dispatchEvent(new Event("hanse:sent"));
}

/** @param {HTMLElement} button */
async function copy(button) {
  const source = /** @type {HTMLElement} */ (document.getElementById(button.dataset.copy ?? ""));
  try {
    await navigator.clipboard.writeText(source.dataset.text ?? "");
    button.textContent = "Copied";
  } catch {
    getSelection()?.selectAllChildren(source);
    button.textContent = "Selected; copy it yourself";
  }
}

/** @param {string} selector */
const all = (selector) => /** @type {HTMLFormElement[]} */ (Array.from(document.querySelectorAll(selector)));

document.addEventListener("submit", (event) => {
  if (event.target instanceof HTMLFormElement && event.target.dataset.do) {
    event.preventDefault();
    run(event.target);
  }
});

document.addEventListener("click", (event) => {
  if (event.target instanceof HTMLElement && event.target.dataset.copy) {
    copy(event.target);
  }
});

// A newer link to this very page would not load it again.
addEventListener("hashchange", () => location.hash.length > "#main".length && location.reload());

// The back button can bring a page back just as it was left.
addEventListener("pageshow", (event) => {
  if (event.persisted) {
    for (const form of all("[aria-busy]")) {
      form.ariaBusy = null;
    }
    all("[data-once]").forEach(recall);
    refresh();
  }
  // Or it brings back only what was typed, which must not be sent unseen.
  setTimeout(() => {
    for (const field of all("details textarea")) {
      if (field.value) {
        field.closest("details")?.setAttribute("open", "");
      }
    }
  });
});

// Passkeys work at one origin. The node cannot redirect, since behind a proxy it does not see the browser's.
const home = document.body.dataset.origin;
const [retry] = all("[data-retry]");
if (home && home !== location.origin) {
  location.replace(home + location.pathname + location.search + location.hash);
} else if (retry) {
  location.replace(retry.dataset.retry ?? "");
} else {
  all("[data-once]").forEach(recall);
  all("[data-at-once]").forEach(run);
  loadParts();
  watch();
  document.documentElement.dataset.ready = "";
}
