"""An ordinary FastAPI service that knows nothing of hanse: a key, and slow, file and streaming routes."""

import asyncio
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException
from fastapi.responses import FileResponse, StreamingResponse
from fastapi.security import APIKeyHeader
from pydantic import BaseModel, Field


def require_key(key: Annotated[str, Depends(APIKeyHeader(name="X-API-Key"))]) -> None:
    if key != os.environ["X_API_KEY"]:
        raise HTTPException(403, f"{key} is not the key")


class Cargo(BaseModel):
    name: str
    tonnes: float = Field(gt=0)


class Voyage(BaseModel):
    cargo: list[Cargo]
    seconds: float = 0


class Total(BaseModel):
    tonnes: float


app = FastAPI(title="Harbour Office")
keyed = APIRouter(dependencies=[Depends(require_key)])
sailed = asyncio.Event()


@app.get("/health")
def health() -> str:
    return "ok"


@keyed.post("/weigh")
async def weigh(voyage: Voyage) -> Total:
    """Adds up a ship's cargo, slowly."""
    await asyncio.sleep(voyage.seconds)
    return Total(tonnes=sum(item.tonnes for item in voyage.cargo))


@keyed.get("/charts/{name}")
def chart(name: str) -> FileResponse:
    return FileResponse(Path(os.environ["CHARTS"]) / name)


@keyed.get("/log")
def log(ship: str) -> StreamingResponse:
    """Reports a ship in port, and then waits for it to sail."""

    async def events() -> AsyncIterator[str]:
        yield f"data: {ship} is in port\n\n"
        await sailed.wait()
        yield f"event: sailed\ndata: {ship}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


@keyed.post("/sail", status_code=204)
async def sail() -> None:
    sailed.set()


app.include_router(keyed)
