"""Calls a paid URL six times over one channel with the unmodified x402 client, and then takes the rest of its
deposit back. Prints what each call was charged.

    X402_KEY=0x... python channel_client.py URL RPC_URL BODY
"""

import base64
import json
import os
import sys

from eth_account import Account
from x402 import x402ClientSync
from x402.http.clients import x402_requests
from x402.mechanisms.evm.batch_settlement.client import BatchSettlementEvmScheme
from x402.mechanisms.evm.signers import EthAccountSignerWithRPC


def main(url: str, rpc: str, body: str) -> None:
    scheme = BatchSettlementEvmScheme(EthAccountSignerWithRPC(Account.from_key(os.environ["X402_KEY"]), rpc_url=rpc))
    client = x402ClientSync()
    client.register("eip155:84532", scheme)
    charges: list[str] = []
    with x402_requests(client) as session:
        for _ in range(6):
            response = session.post(url, json=json.loads(body))
            response.raise_for_status()
            charges.append(json.loads(base64.b64decode(response.headers["payment-response"]))["extra"]["chargedAmount"])
    assert scheme.refund(url).success
    print(json.dumps(charges))


if __name__ == "__main__":
    main(*sys.argv[1:])
