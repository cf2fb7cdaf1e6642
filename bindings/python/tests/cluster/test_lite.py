import pytest
from support import done, until

import rmqcore
from rmqcore import Position


async def test_a_push_consumer_gets_the_lite_topics_that_it_is_subscribed_to(cluster):
    cluster.create(":LITE:1", f":lite={cluster.topic}")
    seen = []
    consumer = cluster.push_consumer(seen.append, lite=True, lite_topics=["a"])
    async with cluster.api.using(consumer):
        await done(consumer.subscribe_lite("b"))
        assert sorted(consumer.lite_topics()) == ["a", "b"]
        for name in "cab":
            cluster.send(f"first of {name}", lite_topic=name)
        await until(lambda: consumer.statistics().acked == 2)
        await done(consumer.unsubscribe_lite("a"))
        assert consumer.lite_topics() == ["b"]
        for name in "ab":
            cluster.send(f"second of {name}", lite_topic=name)
        await until(lambda: consumer.statistics().acked == 3)
    assert sorted((message.topic, message.lite_topic, message.body) for message in seen) == [
        (cluster.topic, "a", b"first of a"),
        (cluster.topic, "b", b"first of b"),
        (cluster.topic, "b", b"second of b"),
    ]


async def test_a_simple_consumer_starts_a_lite_topic_at_a_position(cluster):
    cluster.create(":LITE:1", f":lite={cluster.topic}")
    cluster.send(*"012", lite_topic="a")
    async with cluster.simple_consumer(lite=True) as consumer:
        assert consumer.lite_topics() == []
        await done(consumer.subscribe_lite("a", Position.offset(1)))
        messages = await cluster.take(consumer, 2)
        await done(consumer.ack_many(messages))
        with pytest.raises(rmqcore.InvalidArgumentError):
            await done(consumer.subscribe_lite("b", Position.time(messages[0].stored_at)))
        await done(consumer.unsubscribe_lite("a"))
        assert consumer.lite_topics() == []
    assert [(each.lite_topic, each.body) for each in messages] == [("a", b"1"), ("a", b"2")]


async def test_a_newer_subscriber_evicts_the_older(cluster):
    cluster.create(":LITE:1", f":lite={cluster.topic}:exclusive")
    events, seen_by_older, seen_by_newer = [], [], []
    older = cluster.push_consumer(seen_by_older.append, lite=True, lite_topics=["a"])
    newer = cluster.push_consumer(seen_by_newer.append, lite=True)
    older.on_event(events.append)
    async with cluster.api.using(older), cluster.api.using(newer):
        await done(newer.subscribe_lite("a"))
        evicted = await until(lambda: [e for e in events if e.kind == "lite-topic-evicted"])
        assert (older.lite_topics(), newer.lite_topics()) == ([], ["a"])
        cluster.send("x", lite_topic="a")

        def has_arrived():
            # A message sent in the moment of an eviction may be delivered only with the next one.
            cluster.send("next", lite_topic="a")
            return any(message.body == b"x" for message in seen_by_newer)

        await until(has_arrived)
    assert (evicted[0].details["lite_topic"], seen_by_older) == ("a", [])
