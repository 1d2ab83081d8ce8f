// Buys a slug: buyer.ts TITLE KEY. With the same KEY, another try never pays twice.
interface Answer {
  status?: "completed" | "failed" | "pending";
  result: { slug: string };
  receipt: { amount_atomic: string; transaction: string };
  error?: { code: string; message: string; charged: boolean };
}

function fail(message: string): never {
  console.error(message);
  process.exit(1);
}

const [title, key] = process.argv.slice(2);
if (!title || !key) fail("usage: buyer.ts TITLE KEY");

const response = await fetch(`${process.env.HANSE_URL}/v1/node/calls`, {
  method: "POST",
  headers: { Authorization: `Bearer ${process.env.HANSE_TOKEN}`, "Idempotency-Key": key },
  body: JSON.stringify({ target: "text.slugify", input: { title }, max_price_atomic: "20000" }), // 0.02 USDC
});
const { status, result, receipt, error } = (await response.json()) as Answer;

if (error) fail(`${error.code}: ${error.message} (charged: ${error.charged})`);
if (status !== "completed") fail("The call goes on. Run this again with the same key.");
console.log(result.slug);
console.error("paid", receipt.amount_atomic, "in", receipt.transaction);
