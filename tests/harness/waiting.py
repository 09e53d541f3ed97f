"""Waiting for conditions."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = 60.0


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = PATIENCE_SECONDS) -> T:
    """Returns the first true value of `condition`. `what` finishes the phrase "waiting until"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up after {timeout:g} s of waiting until {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
