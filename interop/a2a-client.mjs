// Sends TEXT to a paid agent with the official A2A client, twice: paying through HTTP 402, and then through
// A2A's x402 extension. Prints both tasks.
//
//   X402_KEY=0x... node a2a-client.mjs AGENT_URL TEXT
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { SendMessageRequest, Task, TaskState } from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory, ServiceParameters, withA2AExtensions } from "@a2a-js/sdk/client";
import { ExactEvmScheme } from "@x402/evm/exact/client";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { privateKeyToAccount } from "viem/accounts";

const [url, text] = process.argv.slice(2);
const payments = new x402Client().register("eip155:84532", new ExactEvmScheme(privateKeyToAccount(process.env.X402_KEY)));

/** @param {object} [members] */
const request = (members) =>
  SendMessageRequest.fromJSON({ message: { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }], ...members } });

const paying = new JsonRpcTransportFactory({ fetchImpl: wrapFetchWithPayment(fetch, payments) });
const overHTTP = await (await new ClientFactory({ transports: [paying] }).createFromUrl(url)).sendMessage(request());

const client = await new ClientFactory().createFromUrl(url);
const { uri } = (await client.getAgentCard()).capabilities.extensions.find((extension) => extension.uri.includes("x402"));
const options = { serviceParameters: ServiceParameters.create(withA2AExtensions(uri)) };
const asked = await client.sendMessage(request(), options);
assert.equal(asked.status.state, TaskState.TASK_STATE_INPUT_REQUIRED);
const metadata = {
  "x402.payment.status": "payment-submitted",
  "x402.payment.payload": await payments.createPaymentPayload(asked.status.message.metadata["x402.payment.required"]),
};
const inBand = await client.sendMessage(request({ taskId: asked.id, contextId: asked.contextId, metadata }), options);
assert.deepEqual((await client.getTask({ id: asked.id })).artifacts, inBand.artifacts);

console.log(JSON.stringify([overHTTP, inBand].map((task) => Task.toJSON(task))));
