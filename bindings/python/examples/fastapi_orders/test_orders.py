import asyncio
from collections.abc import Iterator
from datetime import timedelta

import pytest
from fastapi.testclient import TestClient
from orders_api import Order, app
from orders_worker import make_worker

from rmqcore import Message, Producer
from rmqcore.testing import MockCluster

BOOK = {"id": "order-7", "item": "book"}


@pytest.fixture
def http(mock_cluster: MockCluster, monkeypatch: pytest.MonkeyPatch) -> Iterator[TestClient]:
    monkeypatch.setenv("ROCKETMQ_TOPIC", "orders")
    monkeypatch.setenv("ROCKETMQ_GROUP", "order-workers")
    with TestClient(app) as client:
        yield client


def work_off(cluster: MockCluster, failures: int = 0) -> list[str]:
    """Runs a worker until nothing is left, and gives the orders that it tried to ship."""
    tried = []

    async def ship(order: Order) -> None:
        tried.append(order.id)
        if len(tried) <= failures:
            raise ConnectionError("the warehouse is down")

    async def run() -> None:
        async with make_worker(ship):
            while cluster.backlog("orders", "order-workers"):
                await asyncio.sleep(0.01)

    asyncio.run(asyncio.wait_for(run(), 30))
    return tried


def test_an_order_is_queued_and_shipped(http: TestClient, mock_cluster: MockCluster) -> None:
    assert http.post("/orders", json=BOOK).status_code == 202
    assert [each.keys for each in mock_cluster.messages("orders")] == [["order-7"]]
    assert work_off(mock_cluster) == ["order-7"]


def test_a_refused_send_is_a_503(http: TestClient, mock_cluster: MockCluster) -> None:
    assert http.get("/ready").json()["status"] == "healthy"
    mock_cluster.inject("SendMessage", rocketmq_code=40300)
    assert http.post("/orders", json=BOOK).status_code == 503
    assert http.get("/ready").json()["status"] == "degraded"


def test_a_failed_shipment_is_retried(http: TestClient, mock_cluster: MockCluster) -> None:
    mock_cluster.create_group("order-workers", backoff=timedelta(milliseconds=10))
    http.post("/orders", json=BOOK)
    assert work_off(mock_cluster, failures=1) == ["order-7", "order-7"]


@pytest.mark.usefixtures("http")
def test_a_malformed_order_is_a_dead_letter(mock_cluster: MockCluster) -> None:
    with Producer(load_external=True) as producer:
        producer.send(Message("orders", "not JSON"))
    assert work_off(mock_cluster) == []
    assert [each.body for each in mock_cluster.messages("%DLQ%order-workers")] == [b"not JSON"]
