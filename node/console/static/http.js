/** An error with a code, which is the node's or this script's. */
export class Problem extends Error {
  /**
   * @param {string} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/**
 * Sends a request to this node, and returns the JSON of a success.
 * @param {string} method
 * @param {string} path
 * @param {string} [body]
 * @param {Record<string, string>} [headers]
 * @returns {Promise<any>}
 */
export async function request(method, path, body, headers = {}) {
  const unanswered = () => {
    throw new Problem("no_answer", "the node did not answer; it is safe to try again from this page");
  };
  const response = await fetch(path, { method, body, headers: { "Content-Type": "application/json", ...headers } }).catch(unanswered);
  // Half a reply, or a proxy's own page, says nothing of what the node did.
  const reply = await response.json().catch(unanswered);
  if (!response.ok) {
    throw new Problem(String(reply.error), reply.message ?? `the node answered ${response.status}`);
  }
  return reply;
}

/**
 * @param {string} path
 * @param {unknown} [value]
 */
export const post = (path, value) => request("POST", path, JSON.stringify(value));

/** @param {ArrayBuffer | Uint8Array} bytes */
export const hex = (bytes) => Array.from(new Uint8Array(bytes), (b) => b.toString(16).padStart(2, "0")).join("");

/** @param {ArrayBuffer | Uint8Array} bytes */
export const base64 = (bytes) => btoa(String.fromCharCode(...new Uint8Array(bytes)));

/** @param {string} text */
export const utf8 = (text) => new TextEncoder().encode(text);
