"""A primary and its standby, each behind a proxy. They swap roles, and keep their ports."""

from __future__ import annotations

import contextlib
import shutil
from pathlib import Path

from tests.harness import Database, Proxy, Server

# Small, so that recovery and a base backup are quick.
SETTINGS = {
    "shared_buffers": "16MB",
    "min_wal_size": "2MB",
    "max_wal_size": "32MB",
    "autovacuum_naptime": "5s",
    "deadlock_timeout": "100ms",  # after this, autovacuum gives way to a TRUNCATE
    "wal_retrieve_retry_interval": "100ms",
    "jit": "off",
}
SLOT = "standby"


class Pair:
    """`cleanup` removes it."""

    def __init__(self, bin_folder: Path, cleanup: contextlib.ExitStack) -> None:
        self.primary = cleanup.enter_context(Server(bin_folder, wal_segment_mb=1, **SETTINGS))
        self.standby = cleanup.enter_context(self.primary.standby(SLOT))
        self._proxies = [cleanup.enter_context(Proxy(server)) for server in (self.primary, self.standby)]

    @property
    def database(self) -> Database:
        """On the primary of the moment. Its `url` lists both proxies, and never changes."""
        return self.primary.database().reached_at(*(proxy.port for proxy in self._proxies))

    def cut(self) -> None:
        for proxy in self._proxies:
            proxy.cut()

    def freeze(self) -> None:
        for proxy in self._proxies:
            proxy.freeze()

    def stall(self) -> None:
        for proxy in self._proxies:
            proxy.stall()

    def mend(self) -> None:
        for proxy in self._proxies:
            proxy.mend()

    def catch_up(self) -> None:
        self.standby.catch_up_with(self.primary)

    def fail_over(self) -> None:
        """Crashes the primary, promotes the standby, which may be stopped, and rebuilds the former."""
        self.primary.stop("immediate")
        if not self.standby.running:
            self.standby.start()
        self.standby.promote()
        self.primary, self.standby = self.standby, self.primary
        with contextlib.closing(self.primary.standby(SLOT)) as backup:
            shutil.rmtree(self.standby.data)
            backup.data.rename(self.standby.data)
        self.standby.start()
