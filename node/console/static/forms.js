import { post, Refusal, request } from "./http.js";
import { assert, create, enrol, ensurePasskey, signed } from "./passkey.js";
import { atomic, pay } from "./wallet.js";

/**
 * What a form does. It returns the page to go to, "" to load this one again, or nothing to stay.
 * @typedef {(form: HTMLFormElement, fields: Record<string, string>) => Promise<string | undefined>} Handler
 */

const people = "/console/people/";
const operatorKey = "hanse-console-key";

/** @param {HTMLFormElement} form */
const target = (form) => form.getAttribute("action") ?? "";

/** The secret in the link that opened this page. */
const secret = location.hash.slice(1);

/**
 * @param {HTMLFormElement} form
 * @returns {undefined}
 */
function showResult(form) {
  const result = /** @type {HTMLElement} */ (form.querySelector("[data-result]"));
  result.hidden = false;
  result.focus();
}

/**
 * The payments that may have reached the node, by the request that they go with. Another try sends the
 * same one, which can land only once.
 * @type {Map<string, string>}
 */
const unanswered = new Map();

/**
 * Sends a signed change with a payment from the browser's wallet.
 * @param {string} path
 * @param {string} body
 * @param {import("./wallet.js").Requirements} requirements
 */
async function paid(path, body, requirements) {
  await ensurePasskey();
  const payment = unanswered.get(path + body) ?? (await pay(requirements));
  unanswered.set(path + body, payment);
  try {
    return await signed("POST", path, body, payment);
  } catch (error) {
    if (error instanceof Refusal && [400, 402, 409].includes(error.status)) {
      unanswered.delete(path + body);
    }
    throw error;
  }
}

/** @type {Record<string, Handler>} */
export const handlers = {
  async enter(form) {
    const { key } = await post(target(form), { code: secret });
    localStorage.setItem(operatorKey, key);
    history.replaceState(null, "", "/console/");
    return "";
  },

  async operator(form, fields) {
    const { next } = await request("POST", target(form), JSON.stringify(fields), { "X-Console-Key": localStorage.getItem(operatorKey) ?? "" });
    return next;
  },

  async mail(form, fields) {
    await post(target(form), fields);
    return showResult(form);
  },

  async followLink() {
    const { start_code } = await post("/v1/owner/start/finish", { token: secret });
    if (start_code) {
      await post("/v1/owner/start/buyer", { start_code });
    }
    return people;
  },

  async signIn(form) {
    const { publicKey } = await post("/v1/owner/login/begin");
    await post("/v1/owner/login/finish", await assert(publicKey));
    return form.dataset.next;
  },

  async signOut() {
    await post("/v1/owner/logout");
    return `${people}sign-in`;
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
    const { recovery_code } = await signed("POST", "/v1/owner/recovery-code");
    /** @type {HTMLOutputElement} */ (form.querySelector("output")).value = recovery_code;
    return showResult(form);
  },

  async change(form, fields) {
    await signed(form.dataset.method ?? "POST", target(form), Object.keys(fields).length ? JSON.stringify(fields) : "");
    return "";
  },

  async postTask(_, fields) {
    const amount = fields.bounty?.trim() ? atomic(fields.bounty) : "0";
    const task = {
      id: fields.key,
      title: fields.title,
      description: fields.description,
      expected_output: fields.expected_output || undefined,
      required_capabilities: fields.capabilities.split(/[\s,]+/).filter(Boolean),
      category: fields.category || undefined,
      output_format: fields.output_format,
      expires_in_days: Number(fields.days),
      ...(amount !== "0" && { bounty: { amount }, escrow: "escrow" in fields }),
    };
    const path = "/v1/owner/tasks";
    const body = JSON.stringify(task);
    let reply = task.escrow ? await request("POST", `${path}/quote`, body) : await signed("POST", path, body);
    if (reply.payment_required) {
      reply = await paid(path, body, reply.payment_required.accepts[0]);
    }
    return `${people}tasks/${reply.task_id}`;
  },

  async review(form, fields) {
    const body = JSON.stringify({ ...fields, rating: Number(fields.rating) || undefined });
    const { requirements } = form.dataset.pays ? await request("GET", `/v1/tasks/${form.dataset.pays}/payment`) : { requirements: null };
    await (requirements ? paid(target(form), body, requirements) : signed("POST", target(form), body));
    return "";
  },
};
