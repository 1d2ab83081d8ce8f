"""A provider of the desk, written from docs/internals/desk-protocol.md.

It is built on xahau-py and toploc 0.1.6.

Usage: provider.py LEDGER_URL DESK_API_URL, with a seed in XAHAU_SEED and escrow/toploc/reference
on PYTHONPATH. It prints "ready", runs the first job that names it, and prints the desk's ruling.
"""

import hashlib
import json
import os
import sys
import time
from typing import Any

import httpx
from xahau.clients import WebsocketClient
from xahau.core import addresscodec, keypairs
from xahau.models.requests import Subscribe

from desk import Desk


def half(data: bytes) -> str:
    return hashlib.sha512(data).hexdigest()[:64].upper()


def await_job(ledger_url: str, desk: str, address: str) -> str:
    """Returns the cref of the first job that is opened for the address."""
    wanted = {"ACT": "01", "PROV": addresscodec.decode_classic_address(address).hex().upper()}
    with WebsocketClient(ledger_url) as ledger:
        ledger.request(Subscribe(accounts=[desk]))
        print("ready", flush=True)
        for event in ledger:
            if event.get("engine_result") != "tesSUCCESS":
                continue
            # The hook takes the first of two parameters with one name.
            items = reversed(event["transaction"].get("HookParameters", []))
            given = {
                bytes.fromhex(p["HookParameterName"]).decode("latin-1"): p["HookParameterValue"]
                for p in (item["HookParameter"] for item in items)
            }
            for run in (item["HookExecution"] for item in event["meta"].get("HookExecutions", [])):
                if run["HookAccount"] == desk and wanted.items() <= given.items():
                    return str(run["HookReturnString"])
    raise ConnectionError("the ledger closed the connection")


def await_description(api: httpx.Client, cref: str, address: str) -> Any:
    while not (view := api.get(f"/job/{cref}").raise_for_status().json())["handedOff"]:
        time.sleep(0.2)
    job, spec = view["job"], view["jobSpec"]
    canonical = json.dumps(spec, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    assert (job["provider"], job["state"], job["requiredProofs"]) == (address, "open", ["toploc"])
    assert job["jobHash"] == half(canonical.encode())
    assert int(job["amountDrops"]) <= int(job["payableDrops"])
    return spec


def main(ledger_url: str, api_url: str) -> None:
    public, private = keypairs.derive_keypair(os.environ["XAHAU_SEED"])
    address = keypairs.derive_classic_address(public)
    with httpx.Client(base_url=api_url, timeout=150, trust_env=False) as api:
        cref = await_job(ledger_url, api.get("/info").json()["desk"], address)
        spec = await_description(api, cref, address)
        payload = json.dumps(Desk(spec["model"], spec["revision"]).prove(spec))
        signature = keypairs.sign(f"HKD-PROOF1|{cref}|{half(payload.encode())}".encode(), private)
        proof = {"cref": cref, "payload": payload, "publicKey": public, "signature": signature}
        print(api.post("/proof", json=proof).text)


if __name__ == "__main__":
    main(*sys.argv[1:])
