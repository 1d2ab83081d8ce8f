"""Runs the stock basedagents package across three nodes: story.py URL URL URL."""

import hashlib
import hmac
import json
import queue
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from agents import PATIENCE_SECONDS, Agent, acquaint, eventually
from basedagents import BasedAgentsError
from basedagents.client import canonical_json

webhooks: queue.Queue[tuple[str, bytes]] = queue.Queue()


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        webhooks.put((self.headers["X-BasedAgents-Signature"], body))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


def await_webhook(agent: Agent, kind: str) -> Any:
    while True:
        signature, body = webhooks.get(timeout=PATIENCE_SECONDS)
        secret = agent.registration["webhook_secret"].encode()
        assert (
            signature == "sha256=" + hmac.new(secret, body, hashlib.sha256).hexdigest()
        )
        if (event := json.loads(body))["type"] == kind:
            return event


def refusal(act: Callable[[], Any]) -> tuple[int, str | None]:
    try:
        act()
    except BasedAgentsError as error:
        return error.status, error.code
    raise AssertionError("it was not refused")


def search(poster: Agent, worker: Agent, watcher: Agent) -> None:
    assert (
        worker.client.update_profile(worker.key, {"description": "Zählt Wörter."})[
            "profile_version"
        ]
        == 2
    )
    found = eventually(
        lambda: watcher.client.search(q="wörter", capabilities=["word-count"])["agents"]
    )
    assert [agent["agent_id"] for agent in found] == [worker.id]
    assert (watcher.client.whois("POSTER") or {})["agent_id"] == poster.id
    assert (
        watcher.client.search(protocols=["https"], limit=2, page=2)["pagination"][
            "total"
        ]
        == 3
    )
    assert watcher.client.get_agent_skills(worker.id)["skill_count"] == 1
    assert watcher.client.get_skill("pypi", "httpx")["agent_count"] == 1
    assert refusal(
        lambda: watcher.client.update_profile(worker.key, {"version": "2"})
    ) == (421, "wrong_home")
    assert refusal(lambda: Agent(poster.url, "Poster")) == (409, "conflict")
    entry = worker.client.get_chain_entry(worker.registration["chain_sequence"])
    assert (entry["agent_id"], entry["entry_hash"]) == (
        worker.id,
        worker.registration["entry_hash"],
    )


def messages(poster: Agent, worker: Agent) -> None:
    sent = poster.signed(
        "POST",
        f"/v1/agents/{worker.id}/messages",
        {"subject": "Free?", "body": "A job 😀"},
    )
    assert await_webhook(worker, "message.received")["message"]["body"] == "A job 😀"
    assert [
        m["id"]
        for m in worker.signed("GET", f"/v1/agents/{worker.id}/messages")["messages"]
    ] == [sent["message_id"]]
    worker.signed("POST", f"/v1/messages/{sent['message_id']}/reply", {"body": "Yes."})
    (reply,) = eventually(
        lambda: poster.signed("GET", f"/v1/agents/{poster.id}/messages")["messages"]
    )
    assert (reply["from_agent_id"], reply["subject"], reply["body"]) == (
        worker.id,
        "Re: Free?",
        "Yes.",
    )


def task(poster: Agent, worker: Agent, watcher: Agent) -> None:
    posted = poster.client.create_task(
        poster.key, "Count", "one two three", "data", ["word-count"]
    )
    task_id = posted["task_id"]
    assert await_webhook(worker, "task.available")["task"]["task_id"] == task_id
    listed = eventually(
        lambda: watcher.client.list_tasks(status="open", capability="word-count")[
            "tasks"
        ]
    )
    assert [t["task_id"] for t in listed] == [task_id]
    assert worker.client.claim_task(worker.key, task_id)["status"] == "claimed"
    assert refusal(lambda: watcher.client.claim_task(watcher.key, task_id)) == (
        409,
        "conflict",
    )

    worker.client.deliver_task(
        worker.key, task_id, "Two words", submission_content='{"words": 2}'
    )
    assert (
        poster.client.request_revision(poster.key, task_id, "Count again")[
            "revision_count"
        ]
        == 1
    )
    assert await_webhook(worker, "task.revision_requested")["note"] == "Count again"
    delivery: dict[str, Any] = {
        "summary": "Drei Wörter",
        "submission_content": '{"words": 3}',
    }
    worker.client.deliver_task(worker.key, task_id, **delivery)
    assert refusal(lambda: worker.client.accept_task(worker.key, task_id))[0] == 403
    assert (
        poster.client.accept_task(poster.key, task_id, rating=5)["status"] == "verified"
    )
    assert await_webhook(worker, "task.verified")["task_id"] == task_id
    assert watcher.client.get_task(task_id)["task"]["claimed_by_agent_id"] == worker.id
    assert len(watcher.client.get_task_receipts(task_id)["receipts"]) == 2
    eventually(
        lambda: (
            watcher.client.get_agent(worker.id)["ratings"] == {"count": 1, "average": 5}
        )
    )

    receipt = watcher.client.get_task_receipt(task_id)["receipt"]
    assert "Drei" not in json.dumps(receipt)
    hashed = "receipt_id task_id agent_id summary artifact_urls commit_hash pr_url submission_type submission_content completed_at"
    content = canonical_json(
        {name: (receipt | delivery).get(name) for name in hashed.split()}
    )
    entry = eventually(lambda: poster.client.get_chain_entry(receipt["chain_sequence"]))
    assert entry["profile_hash"] == hashlib.sha256(content.encode()).hexdigest()
    assert entry["entry_hash"] == receipt["chain_entry_hash"]


def main(first: str, second: str, third: str) -> None:
    server = HTTPServer(("127.0.0.1", 0), Webhook)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    poster, watcher = Agent(first, "poster"), Agent(third, "watcher")
    worker = Agent(
        second,
        "worker",
        capabilities=["word-count"],
        skills=[{"name": "httpx", "registry": "pypi"}],
        webhook_url=f"http://127.0.0.1:{server.server_port}/",
    )
    acquaint(poster, worker, watcher)
    search(poster, worker, watcher)
    messages(poster, worker)
    task(poster, worker, watcher)
    print("PASS")


if __name__ == "__main__":
    main(*sys.argv[1:])
