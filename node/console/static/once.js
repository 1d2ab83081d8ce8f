// This file makes a form that is sent twice act once. Its idempotency key is kept in the tab's history
// entry, which outlives a lost reply, a reload and the back button.

import { hex } from "./http.js";
import { clearMessages, link, say } from "./messages.js";

/** @typedef {{key: string, unanswered?: boolean, result?: string}} Sending */

/** @param {Sending} sending */
const keep = (sending) => history.replaceState(sending, "");

/** Makes the form's next sending a new act. */
export const startAnew = () => keep({ key: hex(crypto.getRandomValues(new Uint8Array(16))) });

/** @returns {Sending} */
export function sending() {
  if (!history.state?.key) {
    startAnew();
  }
  return history.state;
}

/** Notes that the node may have acted, though no answer came. */
export const noteUnanswered = () => keep({ ...sending(), unanswered: true });

/**
 * Notes the page of the form's result, and returns the address to go to. That page says so if the form was sent before.
 * @param {string} result
 */
export function noteResult(result) {
  const before = sending();
  keep({ key: before.key, result });
  return before.unanswered || before.result === result ? `${result}?again` : result;
}

/**
 * Tells a reader who has come back to a form that it was sent.
 * @param {HTMLFormElement} form
 */
export function recall(form) {
  const { result } = sending();
  if (!result) {
    return;
  }
  const anew = Object.assign(document.createElement("button"), { type: "button", className: "small", textContent: form.dataset.anew });
  anew.addEventListener("click", () => {
    startAnew();
    clearMessages(form);
  });
  say(form, "warn", `${form.dataset.once} `, link(result, "See it."), " ", anew);
}
