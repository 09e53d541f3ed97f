"""What was measured, and whether it is good enough."""

import dataclasses
import statistics
from typing import Literal

RUNNEL = "runnel"
SIDECARS = "two agents"
NATIVE = "native"
NATIVE_UNSTREAMED = "native, streaming off"
DEBEZIUM = "Debezium"
PGCOPYDB = "pgcopydb"
MB = 1024 * 1024


@dataclasses.dataclass(frozen=True)
class Target:
    """A limit on Runnel's median, on its worst run, or on the ratio of its median to its rival's."""

    of: Literal["median", "worst", "ratio"]
    relation: Literal["at least", "at most", "under"]
    limit: float

    def admits(self, value: float) -> bool:
        if self.relation == "at least":
            return value >= self.limit
        return value <= self.limit if self.relation == "at most" else value < self.limit


@dataclasses.dataclass
class Figure:
    """One row of the table."""

    name: str
    unit: str
    target: Target | None = None
    runs: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    rival: str = NATIVE

    def add(self, tool: str, value: float) -> None:
        self.runs.setdefault(tool, []).append(value)

    def median(self, tool: str) -> float:
        return statistics.median(self.runs[tool])

    @property
    def ratio(self) -> float | None:
        has_both = {RUNNEL, self.rival} <= self.runs.keys() and self.median(self.rival) > 0
        return self.median(RUNNEL) / self.median(self.rival) if has_both else None

    @property
    def met(self) -> bool | None:
        """None if there is no target, or a tool that it needs was left out."""
        if self.target is None or RUNNEL not in self.runs:
            return None
        if self.target.of == "worst":
            return all(map(self.target.admits, self.runs[RUNNEL]))
        value = self.ratio if self.target.of == "ratio" else self.median(RUNNEL)
        return None if value is None else self.target.admits(value)


MEMORY_TARGET = Target("worst", "at most", 128)


class PeakMemory(Figure):
    """The agent's peak resident memory during the figure in the row above."""

    def __init__(self, scenario: str, target: Target | None = None) -> None:
        super().__init__(f"{scenario}: peak memory", "MB", target)

    def add_bytes(self, size: int | None) -> None:
        """Native replication has no process of its own, and passes None."""
        if size is not None:
            self.add(RUNNEL, size / MB)
