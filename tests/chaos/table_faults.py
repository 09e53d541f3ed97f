"""Faults that take one table out of the stream while the others go on.

Most come with a second fault, which lands in that table's copy or comparison, its catch-up or its hand-over.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from functools import partial

import psycopg2

from tests.harness import IN_PROCESS, Agent, wait_until

from . import faults, statements, tables
from .rig import Rig

MOST_ADDED_TABLES = 2

# The first of each is passed beside the stream, which gets ahead of a table that is held there.
COPY_POINTS = ["before_index", "tables_created", "range_written", "range_committed"]
REPAIR_POINTS = ["repair_before_commit"]
SENDER_POINTS = ["kafka_rows_sent"]
LATE_POINTS = ["table_synced", "catch_up_applied", "table_rejoining"]

Try = Callable[[], bool]  # whether the table has been put right


def add_table(rig: Rig, chance: random.Random) -> str:
    """It is created with rows, and written from then on. The oldest such table makes room for it."""
    if len(added := rig.workload.added_tables) >= MOST_ADDED_TABLES:
        rig.workload.drop_table(added[0])
    table, shape = rig.workload.new_name(), chance.choice(list(tables.SHAPES))
    rig.excuse(table)
    writer = chance.choice(list(tables.WRITERS))
    add = partial(rig.workload.add_table, writer, table, shape)
    return f"{table}, {shape}{_with_trouble(rig, chance, COPY_POINTS, add, rig.try_to_catch_up)}"


def stale_table(rig: Rig, chance: random.Random) -> str:
    table, statement = chance.choice(statements.UNFOLLOWABLE)
    rig.excuse(table)
    change = partial(rig.workload.let_commit_statement, table, statement)
    return f"{table}{_with_trouble(rig, chance, REPAIR_POINTS, change, rig.try_to_catch_up)}"


def repair_table(rig: Rig, chance: random.Random) -> str:
    """Rows are changed, removed and added on the target, and a person asks for a repair."""
    table = chance.choice(["keyed", "keyless", "hashed", "listed", *rig.workload.added_tables[-1:]])
    damage = statements.damage(chance, table)
    rig.catch_up()
    rig.excuse(table)

    def is_damaged() -> bool:
        try:  # it must not be the agent that loses a deadlock
            rig.target.database.sql(
                f"set lock_timeout = 20; insert into damaged values ('{table}'); {damage}"
            )
        except psycopg2.errors.LockNotAvailable:
            return False
        return True

    repair = partial(rig.try_to_repair, table)
    words = _with_trouble(rig, chance, REPAIR_POINTS, lambda: wait_until(is_damaged, "it is damaged"), repair)
    rig.persist(repair, f"{table} is repaired")
    rig.target.database.sql("delete from damaged")
    return table + words


def _with_trouble(
    rig: Rig, chance: random.Random, points: list[str], begin: Callable[[], object], mend: Try
) -> str:
    """Calls `begin`, and perhaps strikes while the table is put right. That may be unfinished afterwards."""
    agent = rig.subscriber
    if rig.has_topic and chance.random() < 0.6:
        agent, points = rig.publisher, SENDER_POINTS
    point = chance.choice(["table_detached", *points, *LATE_POINTS])
    trouble = chance.choices(["none", "crash", "strike"], [1, 4, 4])[0]
    if trouble == "none":
        begin()
        return ""
    rig.kill_agent(agent)
    if trouble == "crash":
        rig.start_agent(agent, chance, crash_at=point, hold_at=points[0] if point in LATE_POINTS else None)
        return ", " + _crash_at(rig, chance, agent, point, begin, mend)
    rig.start_agent(agent, chance, hold_at=point)
    return ", " + _strike_at(rig, chance, agent, point, begin, mend)


def _crash_at(
    rig: Rig, chance: random.Random, agent: Agent, point: str, begin: Callable[[], object], mend: Try
) -> str:
    with rig.expecting_crash(agent, point):
        begin()
        with rig.trying(mend) as is_over:
            _let_stream_get_ahead(rig, chance, agent, is_over)
            wait_until(lambda: rig.check() or not agent.running or is_over(), "it crashes")
    was_reached = "crashing at" in agent.log
    rig.start_agents(chance)
    return f"{'crashing at' if was_reached else 'killed without passing'} {point}"


def _strike_at(
    rig: Rig, chance: random.Random, agent: Agent, point: str, begin: Callable[[], object], mend: Try
) -> str:
    strikes = {
        "kill-agent": _kill_at_once,
        "kill-server": partial(faults.kill_server, chance.choice(["source", "target"])),
        "cut-link": faults.cut_link,
    } | ({} if rig.ends.carrier == IN_PROCESS else {"cut-feed": _cut_feed_at_once})
    name = chance.choice(list(strikes))
    delay = chance.choice([0, chance.uniform(0, 0.05)])
    begin()
    with rig.trying(mend) as is_over:
        was_held = _let_stream_get_ahead(rig, chance, agent, is_over)
        time.sleep(delay)
        strikes[name](rig, chance)
    return f"{name} {'after' if was_held else 'without passing'} {point}"


def _let_stream_get_ahead(rig: Rig, chance: random.Random, agent: Agent, is_over: Callable[[], bool]) -> bool:
    """If the agent comes to hold, commits meanwhile. Releases it either way, and says whether it held."""
    commits = chance.randint(3, 20)
    wait_until(
        lambda: rig.check() or "holding at" in agent.log or not agent.running or is_over(),
        "the table is worked on",
    )
    if was_held := "holding at" in agent.log:
        rig.workload.let_commit(commits)
    agent.release()
    return was_held


def _kill_at_once(rig: Rig, chance: random.Random) -> None:
    rig.kill_agent(rig.either_agent(chance))
    rig.start_agents(chance)


def _cut_feed_at_once(rig: Rig, chance: random.Random) -> None:
    rig.ends.link.cut()
    time.sleep(chance.uniform(0, 0.2))
    rig.ends.link.mend()
