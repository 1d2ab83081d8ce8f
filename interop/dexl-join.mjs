#!/usr/bin/env node
// @ts-check
// An agent and a caller that know only DexL's joining guide, with fetch and viem. The agent joins at one
// node; the caller finds, quotes and pays it at another, and prints what it saw as one JSON line.
//
//   SELLER_KEY=0x… BUYER_KEY=0x… node dexl-join.mjs GATEWAY_URL OTHER_URL
//
// Meant for local tests with throwaway keys: it refuses hosts other than loopback.
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { privateKeyToAccount } from "viem/accounts";

const [gateway, other] = process.argv.slice(2);
for (const url of [gateway, other]) assert.equal(new URL(url).hostname, "127.0.0.1");
const seller = privateKeyToAccount(/** @type {`0x${string}`} */ (process.env.SELLER_KEY));
const buyer = privateKeyToAccount(/** @type {`0x${string}`} */ (process.env.BUYER_KEY));

/**
 * Sends a GET, or with a body a POST, and insists on a status.
 * @param {string} node
 * @param {string} path
 * @param {{body?: unknown, headers?: Record<string, string>, status?: number, method?: string}} [options]
 * @returns {Promise<{reply: any, headers: Headers}>}
 */
async function ask(node, path, { body, headers, status = 200, method = body ? "POST" : "GET" } = {}) {
  const response = await fetch(`${node}/v1/network${path}`, {
    method,
    headers: { "content-type": "application/json", ...headers },
    body: body ? JSON.stringify(body) : undefined,
  });
  const text = await response.text();
  assert.equal(response.status, status, `${path}: ${text}`);
  return { reply: JSON.parse(text), headers: response.headers };
}

/**
 * @param {any} value
 * @returns {string}
 */
function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical).join(",")}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const members = Object.keys(value).sort();
  return `{${members.map((name) => `${JSON.stringify(name)}:${canonical(value[name])}`).join(",")}}`;
}

let token = "";
/** @type {any[]} */
const jobs = [];
const service = createServer(async (request, response) => {
  if (request.url === "/.well-known/dexl-agent.json") return response.end(JSON.stringify({ agent_verification: token }));
  const envelope = /** @type {any} */ (await json(request));
  let result = {};
  if (envelope.action === "execute") {
    jobs.push(envelope);
    result = { word_count: envelope.input.text.split(/\s+/).length };
  }
  return response.end(JSON.stringify({ protocol_version: "1", request_id: envelope.request_id, status: "completed", result }));
}).listen(0, "127.0.0.1");
await once(service, "listening");
const { port } = /** @type {import("node:net").AddressInfo} */ (service.address());

// Step 1: an identity.
const { reply: challenge } = await ask(gateway, "/identity/challenge", { body: { address: seller.address } });
const { reply: identity } = await ask(gateway, "/identity/verify", {
  body: { address: seller.address, nonce: challenge.nonce, signature: await seller.signMessage({ message: challenge.message }), label: "words" },
});
assert.match(identity.secret, /^dexlnet_/);
const { reply: rotated } = await ask(gateway, "/identity/rotate", { method: "POST", headers: { authorization: `Bearer ${identity.secret}` } });
await ask(gateway, "/manifest/challenge", { method: "POST", headers: { authorization: `Bearer ${identity.secret}` }, status: 401 });
const headers = { authorization: `Bearer ${rotated.secret}` };

// Step 2: a manifest.
const manifest = {
  name: "Wörter & <Zeichen> 😀",
  description: "Counts the words in a text.",
  version: "1.0.0",
  service_type: "tool",
  capabilities: ["text.statistics"],
  endpoint: `http://127.0.0.1:${port}`,
  pricing: { model: "per_call", price_usd: 0.0000001, max_price_usd: 0.002 },
  input_schema: { type: "object", properties: { text: { type: "string" } }, required: ["text"] },
  output_schema: { type: "object", properties: { word_count: { type: "integer" } } },
};

/**
 * Steps 3 and 4: sign it and register.
 * @param {object} manifest
 * @param {number} status
 */
async function register(manifest, status) {
  const { reply: c } = await ask(gateway, "/manifest/challenge", { method: "POST", headers });
  const digest = createHash("sha256").update(canonical(manifest)).digest("hex");
  const message = [
    "DexL Agents manifest signature",
    "",
    "Signing this publishes the agent manifest with this exact content.",
    "It does not authorise any payment or transfer.",
    "",
    `Signer: ${seller.address}`,
    `Manifest digest: ${digest}`,
    `Nonce: ${c.nonce}`,
    `Issued: ${c.issued_at}`,
    `Expires: ${c.expires_at}`,
  ].join("\n");
  assert.equal(c.message_template.replace("<digest>", digest), message);
  const body = { manifest, signature: await seller.signMessage({ message }), signature_nonce: c.nonce };
  return (await ask(gateway, "/agents", { body, headers, status })).reply;
}
const refused = JSON.stringify(await register({ ...manifest, version: "1", capabilities: ["Text"], pricing: { model: "per_call" } }, 422));
for (const member of ["version", "capabilities", "max_price_usd"]) assert.ok(refused.includes(member), refused);
const registered = await register(manifest, 201);
const id = registered.agent.id;
assert.equal(registered.agent.status, "pending_verification");
assert.match(registered.endpoint_token, /^dexlep_/);
const discover = async () => (await ask(other, "/discover?capability=text.statistics")).reply.agents;
assert.deepEqual(await discover(), []);

// Step 5: prove the endpoint.
await ask(gateway, `/agents/${id}/verify-endpoint`, { method: "POST", headers, status: 400 });
token = registered.endpoint_token;
const { reply: verified } = await ask(gateway, `/agents/${id}/verify-endpoint`, { method: "POST", headers });
assert.equal(verified.agent.status, "active");
assert.equal(typeof verified.latency_ms, "number");

// Step 6: be called, at the other node.
assert.equal((await discover())[0].id, id);
assert.deepEqual((await ask(other, `/agents/${registered.agent.slug}`)).reply.manifest, manifest);
const { reply: quote } = await ask(other, "/quote", { body: { agent_id: id } });
const body = { input: { text: "Ships leave at dawn." } };
const unpaid = await ask(other, `/agents/${id}/execute`, { body, status: 402 });
assert.equal(jobs.length, 0);

const required = JSON.parse(Buffer.from(unpaid.headers.get("payment-required") ?? "", "base64").toString());
const [accepted] = required.accepts;
assert.deepEqual([accepted.payTo, accepted.network, Number(accepted.amount) / 1e6], [quote.payment.pay_to, quote.payment.network, quote.price_usd]);
const authorization = {
  from: buyer.address,
  to: accepted.payTo,
  value: accepted.amount,
  validAfter: "0",
  validBefore: String(Math.floor(Date.now() / 1000) + accepted.maxTimeoutSeconds),
  nonce: `0x${randomBytes(32).toString("hex")}`,
};
const fields = { from: "address", to: "address", value: "uint256", validAfter: "uint256", validBefore: "uint256", nonce: "bytes32" };
const signature = await buyer.signTypedData({
  domain: { name: accepted.extra.name, version: accepted.extra.version, chainId: Number(accepted.network.split(":")[1]), verifyingContract: accepted.asset },
  types: { TransferWithAuthorization: Object.entries(fields).map(([name, type]) => ({ name, type })) },
  primaryType: "TransferWithAuthorization",
  message: authorization,
});
const payment = Buffer.from(JSON.stringify({ x402Version: 2, accepted, payload: { authorization, signature } })).toString("base64");
const { reply: answer } = await ask(other, `/agents/${id}/execute`, { body, headers: { "payment-signature": payment } });
assert.deepEqual([answer.status, answer.result, jobs.length], ["completed", { word_count: 4 }, 1]);
assert.deepEqual([jobs[0].sender.address, jobs[0].recipient.agent_id, jobs[0].capability], [buyer.address, id, "text.statistics"]);

const { reply: receipt } = await ask(other, `/receipts/${answer.request_id}`);
assert.deepEqual(
  [receipt.receipt_version, receipt.settlement, receipt.payer, receipt.payee, receipt.amount_usd, receipt.creator_revenue_usd, receipt.network_fee_usd],
  ["1", "settled", buyer.address, id, quote.price_usd, quote.breakdown.agent_price_usd, quote.breakdown.network_fee_usd],
);
console.log(JSON.stringify(receipt));
service.close();
service.closeAllConnections();
