// Uses a node through the official client, and prints what it got as JSON.
//
//   OPENAI_BASE_URL=… OPENAI_API_KEY=… tsx client.ts CHAT_MODEL TOOL_MODEL EMBEDDING_MODEL
import OpenAI from "openai";

const [chatModel = "", toolModel = "", embeddingModel = ""] = process.argv.slice(2);
const client = new OpenAI();
const messages = [{ role: "user" as const, content: "In one sentence, what is an escrow?" }];
const usages: { model: string; usage: unknown }[] = [];

const models = (await client.models.list()).data.map((model) => model.id);

const chat = await client.chat.completions.create({ model: chatModel, messages, max_tokens: 16, temperature: 0 });
usages.push({ model: chatModel, usage: chat.usage });

const stream = client.chat.completions.stream({
  model: chatModel,
  messages,
  max_tokens: 16,
  temperature: 0,
  stream_options: { include_usage: true },
});
const streamed = await stream.finalChatCompletion();
usages.push({ model: chatModel, usage: streamed.usage });

const called = await client.chat.completions.create({
  model: toolModel,
  messages,
  tools: [{ type: "function", function: { name: "define", parameters: { type: "object" } } }],
});
usages.push({ model: toolModel, usage: called.usage });
const call = called.choices[0]?.message.tool_calls?.[0];

const embedded = await client.embeddings.create({ model: embeddingModel, input: ["escrow", "channel"] });
usages.push({ model: embeddingModel, usage: embedded.usage });

const missing = await client.chat.completions
  .create({ model: "no-such-model", messages })
  .catch((error: unknown) => (error instanceof OpenAI.NotFoundError ? error.code : String(error)));

console.log(
  JSON.stringify({
    models,
    chat: chat.choices[0]?.message.content,
    streamed: streamed.choices[0]?.message.content,
    tool: call?.type === "function" ? call.function.name : "",
    vectors: embedded.data.map((item) => item.embedding),
    missing,
    usages,
  }),
);
