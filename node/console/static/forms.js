import { Problem, post, request } from "./http.js";
import { refresh } from "./live.js";
import { say, sentence } from "./messages.js";
import { noteResult, noteUnanswered, sending, startAnew } from "./once.js";
import { assert, create, enrol, ensurePasskey, signed } from "./passkey.js";
import { atomic, dollars, pay } from "./wallet.js";

/**
 * What a form does. It returns the page to go to, "" to bring this one up to date, or nothing to stay.
 * @typedef {(form: HTMLFormElement, fields: Record<string, string>) => Promise<string | undefined>} Handler
 */

const people = "/console/people/";
const operatorKey = "hanse-console-key";

/** @param {HTMLFormElement} form */
const target = (form) => form.getAttribute("action") ?? "";

/** The secret in the link that opened this page. */
const secret = location.hash.slice(1);

/**
 * @param {unknown} error
 * @param {string[]} codes
 */
const is = (error, ...codes) => error instanceof Problem && codes.includes(error.code);

/**
 * Sends a signed change with a payment. The wallet is asked each time, since its account may have changed,
 * and the node takes one payment for a task however many it is sent.
 * @param {HTMLFormElement} form
 * @param {string} body
 * @param {import("./wallet.js").Requirements} requirements
 */
async function paid(form, body, requirements) {
  await ensurePasskey();
  const payment = await pay(requirements, (from) => say(form, "busy", ...sentence(`the wallet \`${from}\` will pay ${dollars(requirements.amount)}`)));
  return signed("POST", target(form), body, payment);
}

/**
 * Sends a form under its idempotency key.
 * @param {(key: string) => Promise<string>} act Returns the page of its result.
 */
async function once(act) {
  try {
    return noteResult(await act(sending().key));
  } catch (error) {
    if (is(error, "no_answer", "host_unreachable")) {
      noteUnanswered();
    }
    throw error;
  }
}

/**
 * Reads a list of capabilities. A name may have spaces in it, so only commas and semicolons part them.
 * @param {string} typed
 */
const capabilities = (typed) => typed.split(/[,;，、]/).map((name) => name.trim().replace(/\s+/g, " ")).filter(Boolean);

/**
 * @param {HTMLFormElement} form
 * @param {Record<string, string>} fields
 * @param {string} key
 */
async function postTask(form, fields, key) {
  const amount = fields.bounty?.trim() ? atomic(fields.bounty) : "0";
  const task = {
    id: key,
    title: fields.title,
    description: fields.description,
    expected_output: fields.expected_output || undefined,
    required_capabilities: capabilities(fields.capabilities),
    category: fields.category || undefined,
    output_format: fields.output_format,
    expires_in_days: Number(fields.days),
    ...(amount !== "0" && { bounty: { amount }, escrow: "escrow" in fields }),
  };
  const body = JSON.stringify(task);
  let reply = task.escrow ? await request("POST", `${target(form)}/quote`, body) : await signed("POST", target(form), body);
  if (reply.payment_required) {
    reply = await paid(form, body, reply.payment_required.accepts[0]);
  }
  return `${people}tasks/${reply.task_id}`;
}

/** @type {Record<string, Handler>} */
export const handlers = {
  async enter(form) {
    const { key } = await post(target(form), { code: secret });
    localStorage.setItem(operatorKey, key);
    history.replaceState(null, "", "/console/");
    return "/console/";
  },

  async operator(form, fields) {
    const { next } = await request("POST", target(form), JSON.stringify(fields), { "X-Console-Key": localStorage.getItem(operatorKey) ?? "" });
    return next;
  },

  call: (form, fields) => once(async (nonce) => (await handlers.operator(form, { ...fields, nonce, unanswered: String(sending().unanswered) })) ?? ""),

  async mail(form, fields) {
    await (form.hasAttribute("data-signed") ? signed("POST", target(form), JSON.stringify(fields)) : post(target(form), fields));
    say(form, "ok", form.dataset.sent ?? "");
  },

  // A page that an e-mail leads to names the account, and offers nothing if its link is dead.
  async readLink() {
    const { email } = await post("/v1/owner/link", { token: secret });
    /** @type {HTMLElement} */ (document.getElementById("address")).textContent = email;
    /** @type {HTMLElement} */ (document.getElementById("linked")).hidden = false;
    /** @type {HTMLElement} */ (document.querySelector("#linked :is(input, button)")).focus();
  },

  async followLink(form) {
    const { start_code } = await post("/v1/owner/start/finish", { token: secret });
    if (start_code) {
      await post("/v1/owner/start/buyer", { start_code });
    }
    return form.dataset.next;
  },

  async confirmAddress() {
    await post("/v1/owner/email/finish", { token: secret });
    return `${people}account`;
  },

  async signIn(form) {
    const { publicKey } = await post("/v1/owner/login/begin");
    await post("/v1/owner/login/finish", await assert(publicKey));
    return form.dataset.next;
  },

  async signOut() {
    await post("/v1/owner/logout").catch((error) => {
      if (!is(error, "unauthorized")) {
        throw error;
      }
    });
    return `${people}sign-in`;
  },

  async deleteAccount() {
    await signed("DELETE", "/v1/owner/me");
    return `${people}?deleted`;
  },

  async recover(_, { code }) {
    const { publicKey } = await post("/v1/owner/recover/options", { token: secret, code });
    await post("/v1/owner/recover/finish", await create(publicKey));
    return `${people}account`;
  },

  async addPasskey() {
    if (!(await ensurePasskey())) {
      await enrol(await signed("POST", "/v1/owner/register/begin"));
    }
    return "";
  },

  async recoveryCode(form) {
    const { recovery_code, issued_at } = await signed("POST", "/v1/owner/recovery-code").catch((error) => {
      throw is(error, "no_answer") ? new Error("the node did not answer, and any earlier code may no longer work; make a new one") : error;
    });
    await refresh();
    const code = Object.assign(document.createElement("output"), { className: "code secret", value: recovery_code });
    say(form, "ok", "Keep this somewhere safe. It is not shown again.", code).dataset.while = `[data-issued="${issued_at}"]`;
  },

  async change(form, fields) {
    await signed(form.dataset.method ?? "POST", target(form), Object.keys(fields).length ? JSON.stringify(fields) : "");
    return "";
  },

  async writeNotice(form, fields) {
    await handlers.change(form, { ...fields, id: sending().key });
    startAnew();
    return "";
  },

  async postTask(form, fields) {
    try {
      return await once((key) => postTask(form, fields, key));
    } catch (error) {
      if (!is(error, "escrow_unavailable")) {
        throw error;
      }
      await refresh();
      throw new Error("no node can hold a bounty in escrow just now, so nothing was posted or paid; try later, or post on the terms that the form now shows");
    }
  },

  async review(form, fields) {
    const body = JSON.stringify({ ...fields, rating: Number(fields.rating) || undefined, delivery: Number(fields.delivery) || undefined });
    const { requirements } = form.dataset.pays ? await request("GET", `/v1/tasks/${form.dataset.pays}/payment`) : { requirements: null };
    try {
      await (requirements ? paid(form, body, requirements) : signed("POST", target(form), body));
    } catch (error) {
      if (is(error, "escrow_unavailable")) {
        throw new Error("the node that would hold the bounty takes no deposits just now, so nothing was paid; try later, or cancel this task and post it again");
      }
      if (is(error, "task_changed", "invalid_state")) {
        await refresh();
        throw new Error("the task changed after this page was loaded, so nothing was done; the page now shows how it stands");
      }
      throw error;
    }
    // One answer to a delivery ends the drafts of the others.
    for (const other of document.forms) {
      other.reset();
    }
    return "";
  },
};
