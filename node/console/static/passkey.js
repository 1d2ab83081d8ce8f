import { base64, hex, Problem, post, request, utf8 } from "./http.js";

/**
 * WebAuthn's options, with their bytes in base 64.
 * @typedef {{id: string, type: "public-key"}} Descriptor
 * @typedef {Omit<PublicKeyCredentialRequestOptions, "challenge" | "allowCredentials"> &
 *   {challenge: string, allowCredentials?: Descriptor[]}} RequestOptions
 * @typedef {Omit<PublicKeyCredentialCreationOptions, "challenge" | "user" | "excludeCredentials"> &
 *   {challenge: string, user: {id: string, name: string, displayName: string}, excludeCredentials?: Descriptor[]}} CreationOptions
 */

/** @param {ArrayBuffer | Uint8Array} bytes */
const encode = (bytes) => base64(bytes).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

/** @param {string} text */
const decode = (text) => Uint8Array.from(atob(text.replaceAll("-", "+").replaceAll("_", "/")), (c) => c.charCodeAt(0));

/** @param {Descriptor[]} [list] */
const descriptors = (list) => list?.map((one) => ({ ...one, id: decode(one.id) }));

/** @param {string} text */
const sha256 = (text) => crypto.subtle.digest("SHA-256", utf8(text));

/**
 * Runs a ceremony, and returns the credential as the node reads it.
 * @param {(credentials: CredentialsContainer) => Promise<Credential | null>} ceremony
 * @param {string[]} parts
 */
async function answer(ceremony, parts) {
  if (!navigator.credentials) {
    throw new Error("passkeys need HTTPS or localhost, and a browser that has them");
  }
  // A browser refuses while a wallet's window still has the focus.
  if (!document.hasFocus()) {
    await new Promise((resume) => {
      addEventListener("focus", resume, { once: true });
      setTimeout(resume, 2000);
    });
  }
  const credential = /** @type {PublicKeyCredential} */ (
    await ceremony(navigator.credentials).catch((error) => {
      if (error.name === "NotAllowedError") {
        throw new Problem("no_passkey", "no passkey answered, so nothing was changed");
      }
      throw new Error(error.name === "InvalidStateError" ? "this device has a passkey for the account already" : error.message);
    })
  );
  const response = Object.fromEntries(parts.map((part) => [part, encode(Reflect.get(credential.response, part) ?? new Uint8Array())]));
  return { id: credential.id, rawId: encode(credential.rawId), type: credential.type, response };
}

/** @param {CreationOptions} options */
export function create(options) {
  const publicKey = {
    ...options,
    challenge: decode(options.challenge),
    user: { ...options.user, id: decode(options.user.id) },
    excludeCredentials: descriptors(options.excludeCredentials),
  };
  return answer((credentials) => credentials.create({ publicKey }), ["clientDataJSON", "attestationObject"]);
}

/** @param {RequestOptions} options */
export function assert(options) {
  const publicKey = { ...options, challenge: decode(options.challenge), allowCredentials: descriptors(options.allowCredentials) };
  return answer((credentials) => credentials.get({ publicKey }), ["clientDataJSON", "authenticatorData", "signature", "userHandle"]);
}

/** @param {{publicKey: CreationOptions}} begun */
export const enrol = async (begun) => post("/v1/owner/register/finish", await create(begun.publicKey));

/** Makes the account's first passkey if it has none, and reports whether it did. */
export async function ensurePasskey() {
  const me = await request("GET", "/v1/owner/me");
  if (me.passkeys.length === 0) {
    await enrol(await post("/v1/owner/register/begin"));
  }
  return me.passkeys.length === 0;
}

/**
 * Sends a change with a passkey's signature over its method, path, body and payment.
 * @param {string} method
 * @param {string} path
 */
export async function signed(method, path, body = "", payment = "") {
  await ensurePasskey();
  const wanted = { method, path, body_sha256: hex(await sha256(body)), payment_sha256: hex(await sha256(payment)) };
  const { action, publicKey } = await post("/v1/owner/action/begin", wanted);
  const armed = JSON.parse(action);
  if (publicKey.challenge !== encode(await sha256(action)) || Object.entries(wanted).some(([name, value]) => armed[name] !== value)) {
    throw new Error("the node asked for a signature on something else, so nothing was signed");
  }
  /** @type {Record<string, string>} */
  const headers = { "X-Owner-Assertion": encode(utf8(JSON.stringify(await assert(publicKey)))) };
  if (payment) {
    headers["PAYMENT-SIGNATURE"] = payment;
  }
  return request(method, path, body || undefined, headers);
}
