import { base64, hex, utf8 } from "./http.js";

/**
 * @typedef {{request(call: {method: string, params?: unknown[]}): Promise<any>}} Wallet An EIP-1193 provider.
 * @typedef {{network: string, asset: string, amount: string, payTo: string, maxTimeoutSeconds: number,
 *   extra: {name: string, version: string}}} Requirements What x402 asks for.
 */

/** @param {Record<string, string>} members */
const struct = (members) => Object.entries(members).map(([name, type]) => ({ name, type }));

const types = {
  EIP712Domain: struct({ name: "string", version: "string", chainId: "uint256", verifyingContract: "address" }),
  TransferWithAuthorization: struct({ from: "address", to: "address", value: "uint256", validAfter: "uint256", validBefore: "uint256", nonce: "bytes32" }),
};

/**
 * Has the browser's wallet sign an EIP-3009 transfer, and returns it as an x402 payment header.
 * @param {Requirements} accepted
 * @param {(from: string) => void} announce Is told which account will pay, before the wallet asks.
 */
export async function pay(accepted, announce) {
  const wallet = /** @type {Wallet | undefined} */ (Reflect.get(globalThis, "ethereum"));
  if (!wallet) {
    throw new Error("this browser has no wallet; add one that holds USDC, or open this page in your wallet's own browser");
  }
  /**
   * @param {string} method
   * @param {unknown[]} params
   */
  const ask = (method, ...params) =>
    wallet.request({ method, params }).catch((error) => {
      /** @type {Record<number, string>} */
      const plainly = { 4001: "you declined in your wallet, so nothing was paid", 4902: `add the network ${accepted.network} to your wallet first` };
      throw new Error(plainly[error.code] ?? `the wallet said: ${error.message}`);
    });

  const [from] = await ask("eth_requestAccounts");
  announce(from);
  const chainId = Number(accepted.network.split(":")[1]);
  if (Number(await ask("eth_chainId")) !== chainId) {
    await ask("wallet_switchEthereumChain", { chainId: `0x${chainId.toString(16)}` });
  }
  const authorization = {
    from,
    to: accepted.payTo,
    value: accepted.amount,
    validAfter: "0",
    // Half of the time allowed leaves room for a clock that is wrong either way.
    validBefore: String(Math.floor(Date.now() / 1000 + accepted.maxTimeoutSeconds / 2)),
    nonce: `0x${hex(crypto.getRandomValues(new Uint8Array(32)))}`,
  };
  const domain = { name: accepted.extra.name, version: accepted.extra.version, chainId, verifyingContract: accepted.asset };
  const signature = await ask("eth_signTypedData_v4", from, JSON.stringify({ types, primaryType: "TransferWithAuthorization", domain, message: authorization }));
  return base64(utf8(JSON.stringify({ x402Version: 2, accepted, payload: { signature, authorization } })));
}

/**
 * Turns dollars as typed into millionths, and never rounds.
 * @param {string} typed
 */
export function atomic(typed) {
  const parts = /^\$?\s*(?=\.?\d)(\d{0,9})(?:\.(\d{0,6}))?(?:\s*USDC?)?$/i.exec(typed.trim());
  if (!parts) {
    throw new Error("write the bounty with digits and a point, such as 2.50");
  }
  return BigInt(parts[1] + (parts[2] ?? "").padEnd(6, "0")).toString();
}

/** @param {string} millionths */
export const dollars = (millionths) => (Number(millionths) / 1e6).toLocaleString("en-US", { style: "currency", currency: "USD", maximumFractionDigits: 6 });
