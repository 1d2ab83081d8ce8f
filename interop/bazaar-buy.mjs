// Finds a seller with the stock Bazaar client, and pays it from the entry alone. It runs in Node and in a page.
import { HTTPFacilitatorClient } from "@x402/core/http";
import { ExactEvmScheme } from "@x402/evm/exact/client";
import { withBazaar } from "@x402/extensions/bazaar";
import { wrapFetchWithPaymentFromConfig } from "@x402/fetch";
import { privateKeyToAccount } from "viem/accounts";

/**
 * @param {string} url the catalogue
 * @param {string} query
 * @param {`0x${string}`} key
 * @returns {Promise<string>} the seller's answer
 */
export async function findAndPay(url, query, key) {
  const catalogue = withBazaar(new HTTPFacilitatorClient({ url })).extensions.bazaar;
  const [entry] = (await catalogue.search({ query })).resources;
  const { method, body } = entry.extensions.bazaar.info.input;
  const pay = wrapFetchWithPaymentFromConfig(fetch, {
    schemes: [{ network: entry.accepts[0].network, client: new ExactEvmScheme(privateKeyToAccount(key)) }],
  });
  const response = await pay(entry.resource, { method, headers: { "content-type": "application/json" }, body: JSON.stringify(body) });
  if (!response.headers.has("payment-response")) throw new Error(`no settlement came with the ${response.status}`);
  return response.text();
}
