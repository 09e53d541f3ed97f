"""A database client that works in the background, through crashes and promotions."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

import psycopg2

from tests.harness import wait_until
from tests.harness.database import Session

from .pair import Pair

RECONNECT_SECONDS = 0.03


class Client:
    """Calls `step` again and again with a session on the primary. `step` returns how long to rest.

    It begins paused. A lost connection is opened anew; any other error ends it, and check() raises that.
    """

    def __init__(self, pair: Pair, step: Callable[[Session], float]) -> None:
        self._pair = pair
        self._step = step
        self._session: Session | None = None
        self._may_work = threading.Event()
        self._working = threading.Lock()
        self._is_woken = threading.Event()
        self._is_closed = False
        self._failure: Exception | None = None
        threading.Thread(target=self._run, daemon=True).start()

    def resume(self) -> None:
        self._may_work.set()

    def wake(self) -> None:
        """Cuts its rest short."""
        self._is_woken.set()

    def pause(self) -> None:
        """Returns once no step is under way."""
        self._may_work.clear()
        wait_until(lambda: not self._working.locked(), "a client's transaction ends")
        self.check()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._is_closed = True
        self._may_work.set()

    def _run(self) -> None:
        while self._may_work.wait() and not self._is_closed and not self._failure:
            with self._working:
                try:
                    rest = self._try_step() if self._may_work.is_set() else 0
                except Exception as failure:
                    self._failure, rest = failure, 0
            self._is_woken.wait(rest)
            self._is_woken.clear()
        if self._session:
            self._session.connection.close()

    def _try_step(self) -> float:
        if self._session is None:
            with contextlib.suppress(psycopg2.OperationalError):
                self._session = Session(self._pair.database.connect())
            return 0 if self._session else RECONNECT_SECONDS
        try:
            return self._step(self._session)
        except psycopg2.Error as error:
            is_shutdown = (error.pgcode or "").startswith("57P")
            if not (self._session.connection.closed or is_shutdown):
                raise
            self._session.connection.close()
            self._session = None
            return RECONNECT_SECONDS
