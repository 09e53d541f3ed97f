"""What a large catalog costs: at rest, beside ordinary writes, and for one new table."""

import time
from collections.abc import Callable

from tests.harness import Agent, Database

from .figures import RUNNEL, Figure, PeakMemory, Target
from .rig import PATIENCE_SECONDS, Rig, progress, scratch_database, settle, showing_logs

TABLE = "create table {}(id int primary key, a text, b timestamptz, c numeric);"
TABLES_AT_ONCE = 250
# With any rule, the publisher also keeps the history of every table.
PUBLICATION = {"tables": ["public.*", {"name": "t0", "exclude_columns": ["a"]}]}
IDLE_TARGET = Target("worst", "under", 2)
# After a change the watch reads the catalog at one or two more heartbeats.
CALMING_WAITS = 3
WRITE_EVERY_SECONDS = 0.5


def few(rig: Rig) -> list[Figure]:
    return _measure(rig, rig.scaled(500))


def many(rig: Rig) -> list[Figure]:
    return _measure(rig, rig.scaled(5000))


def _measure(rig: Rig, count: int) -> list[Figure]:
    name = f"{count:,} tables"
    idle = [
        Figure(f"{name}, idle: load of the {who}", "% of a core", target)
        for who, target in [("agent", IDLE_TARGET), ("source", IDLE_TARGET), ("target", None)]
    ]
    busy = [
        Figure(f"{name}, two writes a second: load of the {who}", "% of a core")
        for who in ["agent", "source", "target"]
    ]
    creation = Figure(f"{name}: the target's CPU for one new table", "s", Target("median", "under", 0.2))
    memory = PeakMemory(name, Target("worst", "under", 128))
    for _ in range(rig.runs if RUNNEL in rig.tools else 0):
        with (
            scratch_database(rig.source) as source,
            scratch_database(rig.target) as target,
            Agent(source, target, name=target.name) as agent,
            showing_logs(agent),
        ):
            _create_tables(source, count)
            agent.configure(PUBLICATION)
            agent.start()
            agent.wait(timeout=PATIENCE_SECONDS)
            settle(source)
            settle(target)
            for _ in range(CALMING_WAITS):
                agent.wait(timeout=PATIENCE_SECONDS)
            progress(f"  the first copy is done, in {agent.peak_memory_bytes():,} bytes")
            _add_loads(rig, agent, idle, lambda: None)
            with source.session() as session:
                write = "insert into t0 select coalesce(max(id), 0) + 1 from t0"
                _add_loads(rig, agent, busy, lambda session=session, write=write: session.sql(write))

            used = rig.target.cpu_seconds()
            source.sql(TABLE.format("fresh") + "insert into fresh values (1)")
            agent.wait(timeout=PATIENCE_SECONDS)
            creation.add(RUNNEL, rig.target.cpu_seconds() - used)
            memory.add_bytes(agent.peak_memory_bytes())
            assert (target.count("fresh"), target.count("t0")) == (1, source.count("t0")), "rows are missing"
    return [*idle, *busy, creation, memory]


def _create_tables(source: Database, count: int) -> None:
    for first in range(0, count, TABLES_AT_ONCE):
        source.sql("".join(TABLE.format(f"t{n}") for n in range(first, min(first + TABLES_AT_ONCE, count))))


def _add_loads(rig: Rig, agent: Agent, figures: list[Figure], write: Callable[[], object]) -> None:
    """Of the agent, the source and the target. The time is long enough for the status to be saved once."""
    users = [agent, rig.source, rig.target]
    start, before = time.monotonic(), [user.cpu_seconds() for user in users]
    while time.monotonic() - start < rig.scaled(30, at_least=4):
        write()
        time.sleep(WRITE_EVERY_SECONDS)
    for figure, user, used in zip(figures, users, before, strict=True):
        figure.add(RUNNEL, 100 * (user.cpu_seconds() - used) / (time.monotonic() - start))
        progress(f"  {figure.name}: {figure.runs[RUNNEL][-1]:.2f}%")
