"""That each call reaches the core. The conformance suite has the clients' behaviour on the mock."""

import socket
from datetime import datetime, timedelta

import pytest
from support import done, manual_sections, python_blocks, until

import rmqcore
from rmqcore import Health, HealthStatus, Message
from rmqcore.testing import MockCluster

HELLO = Message("orders", "hello")


def test_the_options_shape_the_cluster():
    with MockCluster(brokers=2, auto_create=False, max_bytes=1 << 20) as cluster:
        cluster.create_topic("orders", queues=3)
        with rmqcore.Producer(endpoints=cluster.endpoints) as producer:
            assert len(producer.route("orders")["queues"]) == 6
            with pytest.raises(rmqcore.TopicNotFoundError):
                producer.send(Message("refunds", "hello"))
            producer.send_many([Message("orders", bytes(400_000))] * 4)
        assert len(cluster.messages("orders")) == 2


def test_a_close_frees_the_port_and_ends_the_calls():
    with MockCluster() as first:
        port = int(first.endpoints.rpartition(":")[2])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    with pytest.raises(rmqcore.ClosedError):
        first.messages("orders")
    first.close()
    with MockCluster(port=port) as second:
        assert second.endpoints == first.endpoints


def test_a_number_that_does_not_fit_is_refused(mock_cluster):
    for call in [
        lambda: MockCluster(brokers=-1),
        lambda: MockCluster(brokers=27),
        lambda: MockCluster(max_bytes=-1),
        lambda: mock_cluster.advance(timedelta(seconds=-1)),
        lambda: mock_cluster.create_group("g", backoff=timedelta(days=50)),
        lambda: mock_cluster.inject("SendMessage", rocketmq_code=1 << 32),
    ]:
        with pytest.raises(rmqcore.InvalidArgumentError):
            call()


def test_the_fixture_brings_a_pull_consumer_to_the_mock(mock_cluster):
    with rmqcore.Producer(load_external=True) as producer:
        receipt = producer.send(HELLO)
    with rmqcore.PullConsumer(load_external=True, topic="orders") as consumer:
        assert [each.message_id for each in consumer.poll(1)] == [receipt.message_id]


def test_advancing_the_clock_delivers_a_delayed_message(mock_cluster):
    with rmqcore.Producer(load_external=True) as producer:
        producer.send(Message("orders", "later", deliver_at=datetime.now() + timedelta(hours=1)))
    mock_cluster.advance(timedelta(hours=1))
    with rmqcore.SimpleConsumer(load_external=True, group="g", topic="orders") as consumer:
        assert [each.body for each in consumer.receive(1)] == [b"later"]


def test_a_lost_reply_stores_twice_and_only_on_its_topic(mock_cluster):
    mock_cluster.inject("SendMessage", topic="orders", lose_reply=True, times=1)
    with rmqcore.Producer(load_external=True) as producer:
        producer.send(Message("refunds", "hello"))
        producer.send(HELLO)
    assert [len(mock_cluster.messages(each)) for each in ("refunds", "orders")] == [1, 2]


async def test_an_exclusive_groups_newest_subscriber_evicts_the_last(mock_cluster):
    mock_cluster.create_topic("chat", "lite")
    mock_cluster.create_group("readers", exclusive=True)
    options = {"load_external": True, "group": "readers", "topic": "chat", "lite_topics": "room"}
    with rmqcore.SimpleConsumer(**options) as first, rmqcore.SimpleConsumer(**options):
        await until(lambda: first.lite_topics() == [])


async def test_health_follows_a_client_through_a_restart_to_its_abort(api, mock_cluster):
    producer = api.Producer(load_external=True)
    assert producer.health().status is HealthStatus.UNHEALTHY
    assert "start" in producer.health().reason
    await done(producer.start())
    healthy = Health(status=HealthStatus.HEALTHY, reason="")
    assert producer.health() == healthy
    mock_cluster.restart_proxy()
    await until(lambda: producer.statistics().disconnects and producer.health() == healthy)
    producer.abort()
    assert producer.health().status is HealthStatus.UNHEALTHY


def test_the_manuals_recipe_shows_where_a_dead_letter_came_from(mock_cluster, capsys):
    with rmqcore.Producer(load_external=True) as producer:
        receipt = producer.send(HELLO)
    with rmqcore.SimpleConsumer(load_external=True, group="g", topic="orders") as consumer:
        consumer.dead_letter(*consumer.receive(1))
    [recipe] = [each for each in python_blocks("".join(manual_sections())) if "%DLQ%" in each]
    names = {"server": {"load_external": True}}
    exec(recipe, names)
    names["show_dead_letters"]("g")
    assert capsys.readouterr().out == f"orders {receipt.message_id} b'hello'\n"
