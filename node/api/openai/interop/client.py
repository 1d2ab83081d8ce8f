"""Uses a node through the official client, and prints what it got as JSON.

OPENAI_BASE_URL=… OPENAI_API_KEY=… python client.py CHAT_MODEL TOOL_MODEL EMBEDDING_MODEL
"""

import json
import sys

import openai
from openai.types.chat import ChatCompletionMessageParam
from pydantic import BaseModel

chat_model, tool_model, embedding_model = sys.argv[1:]
client = openai.OpenAI()
messages: list[ChatCompletionMessageParam] = [{"role": "user", "content": "In one sentence, what is an escrow?"}]
usages: list[dict[str, object]] = []


def count(model: str, usage: BaseModel | None) -> None:
    usages.append({"model": model, "usage": usage and usage.model_dump(exclude_none=True)})


models = [model.id for model in client.models.list()]

chat = client.chat.completions.create(model=chat_model, messages=messages, max_tokens=16, temperature=0)
count(chat_model, chat.usage)

streamed = ""
for chunk in client.chat.completions.create(
    model=chat_model,
    messages=messages,
    max_tokens=16,
    temperature=0,
    stream=True,
    stream_options={"include_usage": True},
):
    if chunk.choices:
        streamed += chunk.choices[0].delta.content or ""
    else:
        count(chat_model, chunk.usage)

called = client.chat.completions.create(
    model=tool_model,
    messages=messages,
    tools=[{"type": "function", "function": {"name": "define", "parameters": {"type": "object"}}}],
)
count(tool_model, called.usage)
calls = called.choices[0].message.tool_calls or []

embedded = client.embeddings.create(model=embedding_model, input=["escrow", "channel"])
count(embedding_model, embedded.usage)

missing = None
try:
    client.chat.completions.create(model="no-such-model", messages=messages)
except openai.NotFoundError as error:
    missing = error.code

report = {
    "models": models,
    "chat": chat.choices[0].message.content,
    "streamed": streamed,
    "tool": "".join(call.function.name for call in calls if call.type == "function"),
    "vectors": [item.embedding for item in embedded.data],
    "missing": missing,
    "usages": usages,
}
print(json.dumps(report))
