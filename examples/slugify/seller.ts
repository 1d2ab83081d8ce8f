// Sells text.slugify. The node checks the input and takes the payment before it calls this.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

function slugify(title: string): string {
  const letters = title.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  return letters.match(/[\p{L}\p{N}]+/gu)?.join("-") ?? "";
}

const server = createServer(async (request, response) => {
  // The node's health check is an OPTIONS request.
  if (request.method !== "POST") {
    response.writeHead(204).end();
    return;
  }
  try {
    const order = (await json(request)) as { title: string };
    const result = JSON.stringify({ slug: slugify(order.title) });
    console.error("paid by", request.headers["hanse-payer"]);
    response.writeHead(200, { "Content-Type": "application/json" }).end(result);
  } catch (error) {
    // The node refunds the buyer.
    console.error(error);
    response.writeHead(500).end();
  }
});

server.listen(Number(process.env.PORT ?? 8080), "127.0.0.1");
