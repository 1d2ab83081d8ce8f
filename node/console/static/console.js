import { handlers } from "./forms.js";

/**
 * Shows an error at the end of an element, as a sentence with its commands as code.
 * @param {Element} place
 * @param {unknown} error
 */
function complain(place, error) {
  const text = error instanceof Error ? error.message : String(error);
  const notice = Object.assign(document.createElement("p"), { className: "notice fail", role: "alert" });
  const pieces = `${text.charAt(0).toUpperCase()}${text.slice(1).replace(/\.$/, "")}.`.split("`");
  notice.append(...pieces.map((piece, i) => (i % 2 ? Object.assign(document.createElement("code"), { textContent: piece }) : piece)));
  place.append(notice);
}

/** @param {HTMLFormElement} form */
async function run(form) {
  if (form.ariaBusy === "true") {
    return;
  }
  form.ariaBusy = "true";
  form.querySelector("[role=alert]")?.remove();
  try {
    const fields = Object.fromEntries(Array.from(new FormData(form), ([name, value]) => [name, String(value)]));
    const next = await handlers[form.dataset.do ?? ""](form, fields);
    if (next !== undefined) {
      // The form stays busy, so that it is not sent again while the next page loads.
      return next ? location.assign(next) : location.reload();
    }
  } catch (error) {
    complain(form, error);
  }
  form.ariaBusy = null;
}

/** @param {string} address */
async function fetchPage(address) {
  const response = await fetch(address);
  return { ok: response.ok, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}

/**
 * Fills in a part of the page that is slow to make.
 * @param {HTMLElement} part
 */
async function load(part) {
  try {
    const { page } = await fetchPage(part.dataset.load ?? "");
    part.replaceChildren(...(page.querySelector("main") ?? page.body).childNodes);
  } catch {
    part.replaceChildren();
    complain(part, "the node did not answer; load the page again");
  }
}

/**
 * Keeps a page current while it waits for something. It asks less often the longer nothing changes.
 * @param {HTMLElement} main
 */
async function watch(main) {
  const soon = 500;
  for (let pause = soon; main.dataset.watch; pause = Math.min(1.3 * pause, 15000)) {
    await new Promise((resume) => setTimeout(resume, pause));
    const fresh = document.hidden ? undefined : await fetchPage(location.href).catch(() => undefined);
    const next = fresh?.ok ? fresh.page.querySelector("main") : null;
    if (next && next.dataset.watch !== main.dataset.watch && !main.querySelector("[aria-busy=true]")) {
      main.replaceChildren(...next.childNodes);
      main.dataset.watch = next.dataset.watch ?? "";
      pause = soon;
    }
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

// Neither a newer link to this very page nor the back button would load it again.
addEventListener("hashchange", () => location.hash.length > "#main".length && location.reload());
addEventListener("pageshow", (event) => event.persisted && location.reload());

// Passkeys work at one origin. The node cannot redirect, since behind a proxy it does not see the browser's.
const home = document.body.dataset.origin;
const [retry] = all("[data-retry]");
if (home && home !== location.origin) {
  location.replace(home + location.pathname + location.search + location.hash);
} else if (retry) {
  location.replace(retry.dataset.retry ?? "");
} else {
  all("[data-at-once]").forEach(run);
  all("[data-load]").forEach(load);
  all("[data-watch]").forEach(watch);
  document.documentElement.dataset.ready = "";
}
