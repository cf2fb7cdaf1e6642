"""pytest loads this by an entry point. Nothing else imports it."""

from collections.abc import Iterator

import pytest

from .testing import MockCluster


@pytest.fixture
def mock_cluster(monkeypatch: pytest.MonkeyPatch) -> Iterator[MockCluster]:
    """A new RocketMQ cluster in memory. The ROCKETMQ_* variables point at it during the test."""
    with MockCluster() as cluster:
        for name, value in cluster.environ.items():
            monkeypatch.setenv(name, value)
        yield cluster
