"""Buys a slug: buyer.py TITLE KEY. With the same KEY, another try never pays twice."""

import json
import os
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

title, key = sys.argv[1:]
order = {"target": "text.slugify", "input": {"title": title}, "max_price_atomic": "20000"}  # 0.02 USDC
request = Request(
    os.environ["HANSE_URL"] + "/v1/node/calls",
    data=json.dumps(order).encode(),
    headers={"Authorization": "Bearer " + os.environ["HANSE_TOKEN"], "Idempotency-Key": key},
)
try:
    # A proxy would see the token.
    with build_opener(ProxyHandler({})).open(request, timeout=120) as response:
        answer = json.load(response)
except HTTPError as refusal:
    answer = json.load(refusal)

if error := answer.get("error"):
    sys.exit(f"{error['code']}: {error['message']} (charged: {error['charged']})")
if answer["status"] != "completed":
    sys.exit("The call goes on. Run this again with the same key.")
print(answer["result"]["slug"])
print("paid", answer["receipt"]["amount_atomic"], "in", answer["receipt"]["transaction"], file=sys.stderr)
