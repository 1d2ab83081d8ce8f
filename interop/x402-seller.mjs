// A seller on the official TypeScript server SDK, and the SDK's facilitator for the other test sellers.
// It takes PORT, RPC, GAS_KEY, PAY_TO and PRICE, which is an x402 price with its asset, in JSON.
import { x402Facilitator } from "@x402/core/facilitator";
import { toFacilitatorEvmSigner } from "@x402/evm";
import { registerExactEvmScheme } from "@x402/evm/exact/facilitator";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import express from "express";
import { createWalletClient, http, publicActions } from "viem";
import { privateKeyToAccount } from "viem/accounts";
import { baseSepolia } from "viem/chains";

const { PORT, RPC, GAS_KEY, PAY_TO: payTo, PRICE } = process.env;
const network = "eip155:84532";
const price = JSON.parse(PRICE);

const account = privateKeyToAccount(GAS_KEY);
const chain = { ...baseSepolia, rpcUrls: { default: { http: [RPC] } } };
const wallet = createWalletClient({ account, chain, transport: http(RPC), pollingInterval: 200 }).extend(publicActions);
const facilitator = new x402Facilitator();
registerExactEvmScheme(facilitator, { signer: toFacilitatorEvmSigner({ ...wallet, address: account.address }), networks: network });

const app = express();
app.use(express.json());
app.get("/facilitator/supported", (_, response) => response.json(facilitator.getSupported()));
for (const act of ["verify", "settle"]) {
  app.post(`/facilitator/${act}`, async ({ body }, response) => response.json(await facilitator[act](body.paymentPayload, body.paymentRequirements)));
}

// The SDK no longer serves version 1, but its facilitator still settles it.
app.post("/v1", async (request, response) => {
  const terms = {
    scheme: "exact", network: "base-sepolia", maxAmountRequired: price.amount, asset: price.asset, extra: price.extra, payTo,
    resource: `http://127.0.0.1:${PORT}/v1`, description: "", mimeType: "application/json", maxTimeoutSeconds: 60,
  };
  const header = request.get("X-PAYMENT");
  const settled = header && (await facilitator.settle(JSON.parse(atob(header)), terms));
  if (!settled?.success) return response.status(402).json({ x402Version: 1, error: settled?.errorReason ?? "pay", accepts: [terms] });
  response.set("X-PAYMENT-RESPONSE", btoa(JSON.stringify(settled))).json(request.body);
});

const client = {
  verify: (payment, terms) => facilitator.verify(payment, terms),
  settle: (payment, terms) => facilitator.settle(payment, terms),
  getSupported: async () => facilitator.getSupported(),
};
const server = new x402ResourceServer(client).register(network, new ExactEvmScheme());
app.use(paymentMiddleware({ "POST /echo": { accepts: { scheme: "exact", network, payTo, price } } }, server));
app.post("/echo", (request, response) => response.json(request.body));
app.listen(Number(PORT), "127.0.0.1");
