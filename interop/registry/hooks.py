"""Takes schemathesis past the door: it signs requests, and mostly names agents, tasks and messages that exist."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import requests
import schemathesis
from agents import Agent, acquaint, eventually
from basedagents import build_auth_headers

me = Agent(
    os.environ["NODE_URL"],
    "fuzzer",
    skills=[{"name": "zod"}],
    contact_email="a@example.com",
    x_handle="me",
)
other = Agent(os.environ["OTHER_NODE_URL"], "other")
acquaint(me, other)


def new_task(poster: Agent, worker: Agent, steps: int) -> str:
    task_id: str = poster.client.create_task(
        poster.key, "A task", "To be fuzzed.", "data", ["testing"]
    )["task_id"]
    if steps > 0:
        worker.client.claim_task(worker.key, task_id)
    if steps > 1:
        worker.client.deliver_task(worker.key, task_id, "Done", submission_content="{}")
    if steps > 2:
        poster.client.accept_task(poster.key, task_id, rating=4)
    return task_id


other.signed(
    "POST", f"/v1/agents/{me.id}/messages", {"subject": "Hello", "body": "Hello"}
)
message_id: str = eventually(
    lambda: me.signed("GET", f"/v1/agents/{me.id}/messages")["messages"]
)[0]["id"]
turns: dict[str, Iterator[int]] = {}


def real_id(path: str, turn: int) -> str:
    if path.startswith("/v1/tasks/"):
        poster, worker = (me, other) if turn % 2 else (other, me)
        return new_task(poster, worker, turn // 2 % 4)
    if path.startswith("/v1/messages/"):
        return message_id
    return other.id if turn % 2 else me.id


def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
    body = request.body or b""
    assert isinstance(body, bytes | str)
    path = request.path_url.partition("?")[0]
    request.headers.update(build_auth_headers(me.key, str(request.method), path, body))
    return request


@schemathesis.hook
def before_call(
    _context: schemathesis.HookContext,
    case: schemathesis.Case[Any],
    kwargs: dict[str, Any],
) -> None:
    turn = next(turns.setdefault(case.operation.label, itertools.count()))
    if "id" in (case.path_parameters or {}) and turn % 3:
        case.path_parameters["id"] = real_id(case.path, turn)
    # The node would call a webhook, and a made-up address could be somebody's.
    if isinstance(case.body, dict) and "//" in str(case.body.get("webhook_url")):
        del case.body["webhook_url"]
    if turn % 2:
        aim_at_the_seller(case)
    if case.path.startswith("/v1/admin/"):
        kwargs["auth"] = as_operator
    elif case.path.startswith("/v1/node/"):
        kwargs["auth"] = as_buyer
    elif turn % 10:
        kwargs["auth"] = sign


def aim_at_the_seller(case: schemathesis.Case[Any]) -> None:
    """Names the test's one service, so that successes are checked as well as refusals."""
    echo: dict[str, Any] = {"input": {"text": "hello"}}
    bodies: dict[str, Any] = {
        "/v1/node/calls": {"target": "echo", **echo},
        "/v1/network/quote": {"agent_id": "echo", **echo},
    }
    if case.path.startswith("/v1/network/agents/"):
        case.path_parameters.update(agent="echo", capability="data.echo")
    if case.method == "POST" and (case.path in bodies or "/execute" in case.path):
        case.body, case.media_type = bodies.get(case.path, echo), "application/json"
    if case.path in ("/v1/network/discover", "/discovery/search"):
        case.query = {"q": "data.echo", "query": "data.echo"}


def as_buyer(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """The token has no leave to call URLs, so a made-up target reaches nobody."""
    request.headers["Authorization"] = "Bearer " + os.environ["BUYING_TOKEN"]
    return request


def as_operator(request: requests.PreparedRequest) -> requests.PreparedRequest:
    request.headers["Authorization"] = "Bearer " + os.environ["NODE_TOKEN"]
    return request
