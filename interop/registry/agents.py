"""Agents of the stock basedagents package, for the scripts beside this file."""

import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx
from basedagents import (
    BasedAgentsError,
    RegistryClient,
    build_auth_headers,
    generate_keypair,
)

PATIENCE_SECONDS = 60


class Agent:
    """An agent that registers at one node, which becomes its home."""

    def __init__(self, url: str, name: str, **profile: Any) -> None:
        self.url, self.client, self.key = (
            url,
            RegistryClient(url, timeout=PATIENCE_SECONDS),
            generate_keypair(),
        )
        self.id: str = self.key.agent_id
        defaults = {
            "name": name,
            "description": f"The {name}.",
            "capabilities": ["testing"],
            "protocols": ["https"],
        }
        self.registration: dict[str, Any] = self.client.register(
            self.key, defaults | profile
        )

    def signed(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        """Calls a route that the package has no method for, with the package's signature."""
        text = "" if body is None else json.dumps(body)
        headers = build_auth_headers(self.key, method, path, text)
        response = httpx.request(
            method,
            self.url + path,
            content=text,
            headers=headers,
            timeout=PATIENCE_SECONDS,
        )
        assert response.is_success, response.text
        return response.json()


def eventually(read: Callable[[], Any]) -> Any:
    """Waits for something to spread to a node."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            if result := read():
                return result
        except BasedAgentsError as error:
            if error.status != 404:
                raise
        assert time.monotonic() < deadline, "it never arrived"
        time.sleep(0.02)


def acquaint(*agents: Agent) -> None:
    """Waits until each agent's home knows all the others."""
    for reader in agents:
        for other in agents:
            eventually(partial(reader.client.get_agent, other.id))
