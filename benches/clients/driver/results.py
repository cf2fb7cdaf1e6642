"""Every run's figures."""

import json
import statistics
from collections import defaultdict
from pathlib import Path


class Results:
    """Lists of figures by server, client, work and measure."""

    def __init__(self) -> None:
        self._figures: dict[tuple[str, ...], list[float]] = defaultdict(list)

    def __bool__(self) -> bool:
        return bool(self._figures)

    def add(self, server: str, client: str, work: str, figures: dict[str, float]) -> None:
        for measure, value in figures.items():
            self._figures[server, client, work, measure].append(value)

    def median(self, server: str, client: str, work: str, measure: str) -> float | None:
        values = self._figures.get((server, client, work, measure))
        return statistics.median(values) if values else None

    def total(self, server: str, client: str, work: str, measure: str) -> float:
        return sum(self._figures.get((server, client, work, measure), ()))

    def spread(self, server: str, client: str, work: str, measure: str) -> float:
        """Half the range, as a share of the median."""
        values = self._figures[server, client, work, measure]
        return (max(values) - min(values)) / 2 / statistics.median(values)

    def times_floor(self, server: str, client: str, work: str) -> float | None:
        unit = self.median(server, "floor", "receive" if work == "push" else work, "cpu_us")
        return ratio(self.median(server, client, work, "cpu_us"), unit)

    def versus(self, server: str, ours: str, theirs: str, work: str, measure: str) -> float | None:
        return ratio(*(self.median(server, client, work, measure) for client in (ours, theirs)))

    def save(self, path: Path) -> None:
        figures = {"/".join(key): values for key, values in self._figures.items()}
        path.write_text(json.dumps(figures, indent=1), encoding="utf-8")

    def load(self, path: Path) -> None:
        for key, values in json.loads(path.read_text(encoding="utf-8")).items():
            self._figures[tuple(key.split("/"))] += values


def ratio(value: float | None, unit: float | None) -> float | None:
    return value / unit if value is not None and unit else None
