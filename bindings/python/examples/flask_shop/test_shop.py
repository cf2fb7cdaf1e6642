import time
from collections.abc import Iterator

import pytest
import shop
from flask.testing import FlaskClient

from rmqcore.testing import MockCluster


@pytest.fixture
def http(mock_cluster: MockCluster, monkeypatch: pytest.MonkeyPatch) -> Iterator[FlaskClient]:
    monkeypatch.setenv("ROCKETMQ_TOPIC", "orders")
    shop.connect()
    yield shop.app.test_client()
    shop.producer().abort()


def test_an_order_is_stored_before_the_answer(http: FlaskClient, mock_cluster: MockCluster) -> None:
    response = http.post("/orders", data="a book")
    [stored] = mock_cluster.messages("orders")
    assert (response.status_code, response.json) == (202, {"message_id": stored.message_id})
    assert (stored.body, stored.tag) == (b"a book", "order")


def test_a_refused_send_is_a_503(http: FlaskClient, mock_cluster: MockCluster) -> None:
    mock_cluster.inject("SendMessage", rocketmq_code=40300)
    assert http.post("/orders", data="a book").status_code == 503
    assert mock_cluster.messages("orders") == []


def test_a_click_outlasts_an_outage(http: FlaskClient, mock_cluster: MockCluster) -> None:
    mock_cluster.stop_proxy()
    while http.get("/ready").status_code != 503:
        time.sleep(0.01)
    assert http.post("/clicks", data="home").status_code == 202
    mock_cluster.resume_proxy()
    shop.producer().flush()
    assert [each.body for each in mock_cluster.messages("orders")] == [b"home"]
