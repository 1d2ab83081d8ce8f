// An agent of the desk, written from docs/internals/desk-protocol.md with @transia/xrpl alone.
// Usage: node agent.mjs LEDGER_URL DESK_API_URL PROVIDER_ADDRESS, with an Ed25519 seed in XAHAU_SEED.
// It pays for one answer, lets a second job time out, withdraws, and prints what it saw as JSON.
import assert from "node:assert/strict";
import { createHash, createPrivateKey, sign } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import xrpl from "@transia/xrpl";

const [ledgerUrl, apiUrl, provider] = process.argv.slice(2);
const wallet = xrpl.Wallet.fromSeed(process.env.XAHAU_SEED ?? "");
const client = new xrpl.Client(ledgerUrl);

/** @param {Uint8Array} bytes */
const hex = (bytes) => Buffer.from(bytes).toString("hex").toUpperCase();
/** @param {number} value @param {number} bytes */
const number = (value, bytes) => value.toString(16).toUpperCase().padStart(2 * bytes, "0");
/** @param {string} address */
const account = (address) => hex(xrpl.decodeAccountID(address));
/** The library's types lack Xahau's members. @param {object} request @returns {Promise<any>} */
const ask = async (request) => (await client.request(/** @type {any} */ (request))).result;
const ledgerTime = async () => (await ask({ command: "ledger", ledger_index: "validated" })).ledger.close_time;

/** @param {string} path @param {RequestInit} [init] @returns {Promise<{status: number, body: any}>} */
async function api(path, init) {
  const response = await fetch(apiUrl + path, init);
  return { status: response.status, body: await response.json() };
}

/** @template T @param {() => Promise<T | false | undefined>} look @returns {Promise<T>} */
async function until(look) {
  for (;;) {
    const found = await look();
    if (found) return found;
    await sleep(250);
  }
}

/** @param {string} hash */
const validated = (hash) =>
  until(async () => {
    const tx = await ask({ command: "tx", transaction: hash }).catch(() => undefined);
    return tx?.validated && tx;
  });

/** Sends a transaction to the desk. @param {object} fields @param {Record<string, string>} params */
async function send(fields, params) {
  const { account_data, ledger_current_index } = await ask({ command: "account_info", account: wallet.address });
  /** @type {any} */
  const tx = {
    ...fields,
    Account: wallet.address,
    Destination: info.desk,
    NetworkID: info.network,
    Sequence: account_data.Sequence,
    LastLedgerSequence: ledger_current_index + 100,
    HookParameters: Object.entries(params).map(([name, value]) => ({
      HookParameter: { HookParameterName: hex(Buffer.from(name)), HookParameterValue: value },
    })),
  };
  const { drops } = await ask({ command: "fee", tx_blob: xrpl.encode({ ...tx, Fee: "0", SigningPubKey: "" }) });
  const signed = wallet.sign({ ...tx, Fee: String(Math.ceil(1.5 * drops.base_fee)) });
  const { engine_result } = await ask({ command: "submit", tx_blob: signed.tx_blob });
  assert.match(engine_result, /^te[sc]/);
  const { meta } = await validated(signed.hash);
  const run = meta.HookExecutions.find((/** @type {any} */ e) => e.HookExecution.HookAccount === info.desk);
  /** @type {string} */
  const answer = run.HookExecution.HookReturnString;
  const payout = meta.HookEmissions?.[0].HookEmission.EmittedTxnID;
  return { result: meta.TransactionResult, answer, text: Buffer.from(answer, "hex").toString(), payout };
}

/** @param {Record<string, string>} params */
const invoke = (params) => send({ TransactionType: "Invoke" }, params);

/** Reads a receipt from the ledger, and checks that the desk's API says the same. @param {string} hash */
async function receipt(hash) {
  const tx = await validated(hash);
  const { MemoType, MemoData } = tx.Memos[0].Memo;
  assert.equal(tx.Account, info.desk);
  assert.equal(Buffer.from(MemoType, "hex").toString(), "HKD/R1");
  const memo = Buffer.from(MemoData, "hex");
  const { body } = await api(`/receipt/${hash}`);
  assert.deepEqual(body, {
    payoutTx: hash,
    receipt: {
      status: [null, "released", "returned", "blocked_by_cap", "withdrawn"][memo[0]],
      reason: ["none", "timeout", "bad_proofs", "per_job_cap", "per_day_cap", "payout_failed_timeout"][memo[1]],
      proofTypes: ["toploc", "tee"].filter((_, bit) => memo[2] & (1 << bit)),
      jobHash: hex(memo.subarray(3, 35)),
      challengeRef: hex(memo.subarray(35, 67)),
      amountDrops: String(memo.readBigUInt64BE(67)),
      timestamp: memo.readUInt32BE(75),
      deskAccount: xrpl.encodeAccountID(memo.subarray(79, 99)),
      paidTo: xrpl.encodeAccountID(memo.subarray(99, 119)),
      yellow: { room: "", channel: "" },
    },
    amountPaidDrops: tx.meta.delivered_amount,
    result: "tesSUCCESS",
    validated: true,
  });
  return body;
}

/** @param {string} cref */
function signedHeaders(cref) {
  const expires = String(Math.floor(Date.now() / 1000) + 60);
  const pkcs8 = Buffer.from("302e020100300506032b657004220420" + wallet.privateKey.slice(2), "hex");
  const key = createPrivateKey({ key: pkcs8, format: "der", type: "pkcs8" });
  const signature = hex(sign(null, Buffer.from(`HKD-RESULT1|${cref}|${expires}`), key));
  return { "X-Desk-Public-Key": wallet.publicKey, "X-Desk-Expires": expires, "X-Desk-Signature": signature };
}

await client.connect();
const { body: info } = await api("/info");
const jobSpec = { ...info.allowedModels[0], prompt: 'In one sentence, what is an "escrow" <à la Xahau>?', max_new_tokens: 24 };
const canonical = JSON.stringify(jobSpec, Object.keys(jobSpec).toSorted());
const jobHash = hex(createHash("sha512").update(canonical).digest().subarray(0, 32));

/** @param {number} seconds */
async function open(seconds) {
  const deadline = (await ledgerTime()) + seconds;
  const opened = await invoke({ ACT: "01", PROV: account(provider), AMT: number(500_000, 8), DL: number(deadline, 4), JH: jobHash });
  return { ...opened, deadline };
}

const funded = await send({ TransactionType: "Payment", Amount: "3000000" }, { PROV: account(provider), PJC: number(1_000_000, 8) });
assert.equal(funded.text, "desk: funded");

const { answer: cref, result } = await open(900);
assert.equal(result, "tesSUCCESS");
const handedOff = await api("/job", { method: "POST", body: JSON.stringify({ cref, jobSpec }) });
assert.equal(handedOff.status, 200, handedOff.body.error);
assert.equal((await invoke({ ACT: "02", CREF: cref })).result, "tecHOOK_REJECTED");
const answer = await until(async () => {
  const { status, body } = await api(`/result/${cref}`, { headers: signedHeaders(cref) });
  assert.ok(status === 200 || status === 409, body.error);
  return body.payoutTx && body;
});
const paid = await receipt(answer.payoutTx);
assert.deepEqual([paid.receipt.challengeRef, paid.receipt.jobHash], [cref, jobHash]);

const lapsing = await until(async () => {
  const opened = await open(3);
  return opened.result === "tesSUCCESS" && opened;
});
await until(async () => (await ledgerTime()) > lapsing.deadline);
const returned = await receipt((await invoke({ ACT: "04", CREF: lapsing.answer })).payout);
const withdrawn = await receipt((await invoke({ ACT: "05" })).payout);

console.log(JSON.stringify({ output: answer.output, paid, returned, withdrawn }));
await client.disconnect();
