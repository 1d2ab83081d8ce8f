// Calls a paid URL over one channel with the unmodified @x402 client: twice in turn, four times at once, and
// then takes the rest of its deposit back. Prints what each call was charged.
//
//   X402_KEY=0x... node channel-client.mjs URL RPC_URL BODY
import assert from "node:assert/strict";
import { toClientEvmSigner } from "@x402/evm";
import { BatchSettlementEvmScheme } from "@x402/evm/batch-settlement/client";
import { decodePaymentResponseHeader, wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { createPublicClient, http } from "viem";
import { privateKeyToAccount } from "viem/accounts";

const [url, rpc, body] = process.argv.slice(2);
const signer = toClientEvmSigner(privateKeyToAccount(process.env.X402_KEY), createPublicClient({ transport: http(rpc) }));
const scheme = new BatchSettlementEvmScheme(signer);

// The third to sixth payments leave together once all are signed, so that they truly overlap.
let signed = 0;
let allSigned = () => {};
const together = new Promise((resolve) => {
  allSigned = () => resolve(undefined);
});

/** @param {Request} request */
async function send(request) {
  if (request.headers.has("payment-signature")) {
    signed++;
    if (signed === 6) allSigned();
    if (signed > 2) await together;
  }
  return fetch(request);
}

const pay = wrapFetchWithPayment(send, new x402Client().register("eip155:84532", scheme));

/** @returns {Promise<string>} the charge, in atomic units */
async function buy() {
  const response = await pay(url, { method: "POST", body, headers: { "content-type": "application/json" } });
  assert.equal(response.status, 200, await response.text());
  return decodePaymentResponseHeader(response.headers.get("payment-response")).extra.chargedAmount;
}

const charges = [await buy(), await buy(), ...(await Promise.all([buy(), buy(), buy(), buy()]))];
assert.ok((await scheme.refund(url)).success);
console.log(JSON.stringify(charges));
