"""Makes a replica with the tool whose turn it is."""

import contextlib
from collections.abc import Iterator

from tests.harness import Database

from .figures import RUNNEL
from .native import NativeReplica
from .replica import CreateTables, Replica
from .rig import Rig, scratch_database
from .runnel import RunnelReplica


@contextlib.contextmanager
def open_replica(rig: Rig, tool: str, source: Database, create_tables: CreateTables) -> Iterator[Replica]:
    """`create_tables` makes the source's tables, empty, for a tool that does not."""
    with scratch_database(rig.target) as target:
        replica = (
            RunnelReplica(source, target) if tool == RUNNEL else NativeReplica(source, target, create_tables)
        )
        with contextlib.closing(replica):
            yield replica
