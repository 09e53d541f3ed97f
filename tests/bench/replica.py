"""What a scenario may ask of either tool."""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from tests.harness import Database

CreateTables = Callable[[Database], None]


@dataclasses.dataclass(frozen=True)
class Cost:
    seconds: float
    peak_memory_bytes: int | None = None


class Replica(Protocol):
    """A target database of its own, and a tool that feeds it. Between calls the tool is stopped."""

    target: Database

    def first_copy(self) -> Cost:
        """From nothing until the target has every row and its keys."""

    def catch_up(self, arrived: str) -> Cost:
        """From the start until the backlog is on the target, which makes the query `arrived` true there."""

    def streaming(self) -> AbstractContextManager[None]:
        """Keeps the tool running."""

    def peak_memory_bytes(self) -> int | None:
        """Since streaming() began, for a tool with a process of its own."""
