"""Takes orders over HTTP. Gunicorn reads `gunicorn.conf.py` from the current folder.

export ROCKETMQ_ENDPOINTS=http://localhost:8081 ROCKETMQ_TOPIC=orders
gunicorn --workers 2 --preload shop:app    # or --worker-class gevent
"""

from flask import Flask, request
from flask.typing import ResponseReturnValue

import rmqcore
from rmqcore import HealthStatus, Message, Producer

app = Flask(__name__)


def connect() -> None:
    """Each process needs its own producer, so it is not made on import."""
    app.extensions["rocketmq"] = Producer(load_external=True)
    producer().start()


def producer() -> Producer:
    connected: Producer = app.extensions["rocketmq"]
    return connected


@app.post("/orders")
def place() -> ResponseReturnValue:
    """Answers only once the broker has the order."""
    try:
        # The empty topic is the configured one.
        receipt = producer().send(Message("", request.get_data(), tag="order"))
    except rmqcore.InvalidMessageError as error:
        return {"error": str(error)}, 400
    except rmqcore.Error:
        app.logger.exception("an order could not be queued")
        return {"error": "the order could not be queued"}, 503
    return {"message_id": receipt.message_id}, 202


@app.post("/clicks")
def click() -> ResponseReturnValue:
    """Does not wait for the broker. What is still buffered is sent when the worker stops."""
    producer().submit(Message("", request.get_data(), tag="click"))
    return {}, 202


@app.get("/ready")
def ready() -> ResponseReturnValue:
    health = producer().health()
    code = 503 if health.status is HealthStatus.UNHEALTHY else 200
    return {"status": health.status.name.lower(), "reason": health.reason}, code
