"""Takes orders over HTTP, and queues them for `orders_worker.py`.

ROCKETMQ_ENDPOINTS=http://localhost:8081 ROCKETMQ_TOPIC=orders python orders_api.py
"""

import contextlib
import os
import signal
import sys
from collections.abc import AsyncIterator

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from pydantic import BaseModel, Field

import rmqcore
from rmqcore import HealthStatus, Message, aio
from rmqcore.opentelemetry import instrument


class Order(BaseModel):
    id: str = Field(pattern=r"^[\w-]{1,64}$")
    item: str = Field(max_length=200)


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    # The server finishes its requests first, and only then leaves this block.
    async with instrument(aio.Producer(load_external=True)) as producer:
        app.state.producer = producer
        yield


app = FastAPI(lifespan=lifespan)


@app.post("/orders", status_code=202)
async def place(order: Order, request: Request) -> dict[str, str]:
    producer: aio.Producer = request.app.state.producer
    try:
        # The empty topic is the configured one.
        receipt = await producer.send(Message("", order.model_dump_json(), keys=[order.id]))
    except rmqcore.Error as error:
        raise HTTPException(503, "the order could not be queued") from error
    return {"message_id": receipt.message_id}


@app.get("/ready")
async def ready(request: Request, response: Response) -> dict[str, str]:
    health = request.app.state.producer.health()
    response.status_code = 503 if health.status is HealthStatus.UNHEALTHY else 200
    return {"status": health.status.name.lower(), "reason": health.reason}


if __name__ == "__main__":
    # After its graceful shutdown, uvicorn raises the signal again, for the handler that it found.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    uvicorn.run(app, port=int(os.environ.get("PORT", "8000")))
