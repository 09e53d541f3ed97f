"""Catching up with a backlog that was written while the tools were stopped.

Every turn has a replica and a slot of its own, all made beforehand, so all turns read the very same WAL.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable

from tests.harness import Database

from . import pgbench, sensors
from .checksum import assert_matches, checksums
from .figures import MB, MEMORY_TARGET, Figure, PeakMemory, Target
from .replica import CreateTables
from .rig import Rig, progress, scratch_database, settle
from .tools import open_replica

SPEED_TARGET = Target("ratio", "at least", 1.5)

# Commits arrive in order, so the last one speaks for all. Looking for it costs the target next to nothing.
FINISH_LINE = "create table finish_line (crossed bool primary key)"
CROSS_FINISH_LINE = "insert into finish_line values (true)"
ARRIVED = "select exists (select from finish_line)"

WIDE_TABLE = "create table wide (id int primary key, body text)"
WIDE_ROW_BYTES = 1024
# Eight digests in hex: text that the journal cannot compress to a size that would flatter it.
WIDE_BODY = " || ".join(f"encode(sha512(int8send(n * 8::int8 + {part})), 'hex')" for part in range(8))


@dataclasses.dataclass(frozen=True)
class Backlog:
    size: float  # in what the figure counts each second
    create_source: CreateTables
    create_target: CreateTables
    write: Callable[[Database], None]


def sensor_rows(rig: Rig) -> list[Figure]:
    history, seconds = rig.scaled(50), rig.scaled(2000)
    backlog = Backlog(
        size=seconds * sensors.DEVICES,
        create_source=functools.partial(sensors.create_with_history, seconds=history),
        create_target=sensors.create,
        write=functools.partial(sensors.write, seconds=range(history, history + seconds)),
    )
    speed = Figure(f"Catch-up, {backlog.size:,} sensor rows", "rows/s", SPEED_TARGET)
    return _measure(rig, backlog, speed, PeakMemory("Catch-up, sensor rows"))


def pgbench_transactions(rig: Rig) -> list[Figure]:
    scale, per_client = rig.scaled(10), rig.scaled(150_000 // pgbench.CLIENTS)
    backlog = Backlog(
        size=per_client * pgbench.CLIENTS,
        create_source=functools.partial(pgbench.create_with_rows, scale=scale),
        create_target=pgbench.create,
        write=functools.partial(pgbench.write, transactions_per_client=per_client),
    )
    speed = Figure(f"Catch-up, {backlog.size:,} of pgbench scale {scale}", "transactions/s", SPEED_TARGET)
    return _measure(rig, backlog, speed, PeakMemory("Catch-up, pgbench"))


def large_transaction(rig: Rig) -> list[Figure]:
    megabytes = rig.scaled(500)
    rows = megabytes * MB // WIDE_ROW_BYTES

    def create(database: Database) -> None:
        database.sql(WIDE_TABLE)

    def write(database: Database) -> None:
        database.sql(f"insert into wide select n, {WIDE_BODY} from generate_series(1, {rows}) n")

    speed = Figure(f"One transaction of {megabytes:,} MB", "MB/s")
    memory = PeakMemory("One transaction", MEMORY_TARGET)
    return _measure(rig, Backlog(megabytes, create, create, write), speed, memory)


def _measure(rig: Rig, backlog: Backlog, speed: Figure, memory: PeakMemory) -> list[Figure]:
    def create_target(database: Database) -> None:
        backlog.create_target(database)
        database.sql(FINISH_LINE)

    with scratch_database(rig.source) as source, contextlib.ExitStack() as cleanup:
        backlog.create_source(source)
        source.sql(FINISH_LINE)
        settle(source)
        turns = []
        for tool in rig.turns():
            replica = cleanup.enter_context(open_replica(rig, tool, source, create_target))
            replica.first_copy()
            turns.append((tool, replica))

        backlog.write(source)
        # Reading new rows writes WAL. Before the finish line, both tools have to get through it.
        wanted = checksums(source)
        del wanted["public.finish_line"]
        source.sql(CROSS_FINISH_LINE)

        for tool, replica in turns:
            settle(replica.target)
            rig.checkpoint()
            cost = replica.catch_up(ARRIVED)
            assert_matches(replica.target, wanted)
            speed.add(tool, backlog.size / cost.seconds)
            memory.add_bytes(cost.peak_memory_bytes)
            progress(f"  {tool} took {cost.seconds:.2f} s")
    return [speed, memory]
