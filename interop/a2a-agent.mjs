// An agent on the official A2A server, which knows nothing of hanse. It shouts a message back, on the port PORT.
import { randomUUID } from "node:crypto";
import { AgentCard, Message } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { agentCardHandler, jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import express from "express";

const card = AgentCard.fromJSON({
  name: "Town Crier",
  description: "Shouts the news.",
  version: "1.2.0",
  supportedInterfaces: [{ url: `http://127.0.0.1:${process.env.PORT}/rpc`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
  capabilities: {},
  defaultInputModes: ["text/plain"],
  defaultOutputModes: ["text/plain"],
  skills: [{ id: "shout", name: "Shout", description: "Repeats a text in capitals.", tags: ["text"] }],
});

const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), {
  async execute({ userMessage, contextId }, events) {
    const parts = [{ text: userMessage.parts[0].content.value.toUpperCase() }];
    events.publish(AgentEvent.message(Message.fromJSON({ messageId: randomUUID(), contextId, role: "ROLE_AGENT", parts })));
    events.finished();
  },
  async cancelTask() {},
});

express()
  .use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
  .use("/rpc", jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  .listen(Number(process.env.PORT), "127.0.0.1");
