"""A seller on the official Python server SDK. It takes PORT, FACILITATOR, PAY_TO and PRICE."""

import os

import uvicorn
from fastapi import FastAPI
from x402.http import FacilitatorConfig, HTTPFacilitatorClient, PaymentOption
from x402.http.middleware.fastapi import PaymentMiddlewareASGI
from x402.http.types import RouteConfig
from x402.mechanisms.evm.exact import register_exact_evm_server
from x402.schemas import AssetAmount
from x402.server import x402ResourceServer

NETWORK = "eip155:84532"

facilitator = HTTPFacilitatorClient(FacilitatorConfig(url=os.environ["FACILITATOR"]))
server = x402ResourceServer(facilitator)
register_exact_evm_server(server, NETWORK)
price = AssetAmount.model_validate_json(os.environ["PRICE"])
option = PaymentOption("exact", os.environ["PAY_TO"], price, NETWORK)

app = FastAPI()
app.add_middleware(
    PaymentMiddlewareASGI, routes={"POST /echo": RouteConfig(option)}, server=server
)


@app.post("/echo")
def echo(body: dict[str, str]) -> dict[str, str]:
    return body


uvicorn.run(app, host="127.0.0.1", port=int(os.environ["PORT"]), log_level="warning")
