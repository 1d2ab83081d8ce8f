// Buys a sum through hanse with both generations of the official MCP client, and prints each call's reply.
//
//   node mcp-client.mjs SERVERS
//
// SERVERS is a JSON array of entries as an MCP client's settings have them: {command, args, env} or {url, headers}.
import assert from "node:assert/strict";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as FirstClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as FirstStdio } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as FirstHTTP } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const generations = [
  [FirstClient, FirstStdio, FirstHTTP],
  [Client, StdioClientTransport, StreamableHTTPClientTransport],
];

/** @param {Client} client */
async function buySum(client) {
  const use = async (name, args) => {
    const reply = await client.callTool({ name, arguments: args });
    assert.ok(!reply.isError, JSON.stringify(reply));
    assert.deepEqual(JSON.parse(reply.content[0].text), reply.structuredContent);
    return reply.structuredContent;
  };
  const { tools } = await client.listTools();
  assert.equal(tools.find((tool) => tool.name === "quote").annotations.readOnlyHint, true);

  const [{ agent_id: agent, capability }] = (await use("find", { query: "sum of two numbers" })).agents;
  const shown = await use("show", { agent, capability });
  assert.deepEqual(shown.capabilities[0].untrusted.input_schema.required, ["a", "b"]);

  const order = { target: agent, capability, input: { a: 19, b: 23 } };
  const { price_usd: price } = await use("quote", order);
  return use("call", { ...order, max_price_usd: Number(price), wait_seconds: 50 });
}

const replies = [];
for (const [Generation, Stdio, HTTP] of generations) {
  for (const server of JSON.parse(process.argv[2])) {
    const client = new Generation({ name: "hanse-interop", version: "1.0.0" });
    await client.connect(server.url ? new HTTP(new URL(server.url), { requestInit: { headers: server.headers } }) : new Stdio(server));
    replies.push(await buySum(client));
    await client.close();
  }
}
console.log(JSON.stringify(replies));
