"""The faults. Each finds the agents, the servers and the workload running, and leaves them so.

An agent may still be recovering from the fault before. A fault returns a few words on what it chose.
"""

from __future__ import annotations

import contextlib
import random
import signal
import time
from typing import Literal

import psycopg2

from tests.harness import Agent, Database, Link, wait_until

from . import disk, tables
from .pair import Pair
from .rig import Rig

Side = Literal["source", "target"]

# With the most passes to let go by before the crash.
STREAM_POINTS = {
    "publications_created": 1,
    "journal_written": 12,
    "journal_synced": 12,
    "wal_confirmed": 3,
    "segment_started": 1,
    "bulk_decode_journaled": 1,
    "apply_before_commit": 12,
    "apply_committed": 12,
}
SENDER_POINTS = {"kafka_before_commit": 6, "kafka_committed": 6}
UNSYNCED_POINTS = ["journal_written", "wal_confirmed"]
COPY_POINTS = ["tables_created", "range_written", "range_committed", "before_index"]
REPAIR_POINTS = {"slot_created": 1, "repair_before_commit": len(tables.ALL)}
SUBSCRIBER_POINTS = {"apply_before_commit", "apply_committed", "repair_before_commit", *COPY_POINTS}
LEAST_BULK_BYTES = 20_000  # what a large transaction, or a copy of its rows, takes on the link at least


# The agents


def kill_agent(rig: Rig, chance: random.Random) -> str:
    in_bulk = chance.random() < 0.1
    if in_bulk:
        rig.workload.let_commit_bulk()
    time.sleep(chance.uniform(0, 0.1))
    agent = rig.either_agent(chance)
    rig.kill_agent(agent)
    rig.workload.let_commit(chance.choice([0, 0, 10]))
    rig.start_agents(chance)
    return f"the {rig.role(agent)}{', behind a large transaction' if in_bulk else ''}"


def crash_point(rig: Rig, chance: random.Random) -> str:
    points = [*STREAM_POINTS, *(SENDER_POINTS if rig.has_topic else [])]
    words = _crash_in_stream(rig, chance, chance.choice(points))
    rig.start_agents(chance)
    return words


def power_cut(rig: Rig, chance: random.Random) -> str:
    if chance.random() < 0.75:
        words = _crash_in_stream(rig, chance, chance.choice(UNSYNCED_POINTS))
    else:
        words = "at a random moment"
        rig.kill_agent(rig.publisher)
    lost = rig.disk.lose_unsynced(chance)
    rig.start_agents(chance)
    return f"{words}, losing {lost} bytes"


def crash_in_copy(rig: Rig, chance: random.Random) -> str:
    """A table that is gone from the target is copied anew."""
    table, point = chance.choice(tables.ALL), chance.choice(COPY_POINTS)
    rig.kill_agent(rig.subscriber)
    rig.target.database.sql(f"drop table if exists {table}")
    words = _crash(rig, chance, point, 1)
    rig.start_agents(chance)
    return f"of {table}, {words}"


def crash_in_repair(rig: Rig, chance: random.Random) -> str:
    point = chance.choice(list(REPAIR_POINTS))
    for agent in {rig.publisher, _agent_at(rig, point)}:
        rig.kill_agent(agent)
    _drop_slot(rig.source.database)
    rig.workload.let_commit(5)
    words = _crash(rig, chance, point, REPAIR_POINTS[point])
    rig.start_agents(chance)
    return words


def _crash_in_stream(rig: Rig, chance: random.Random, point: str) -> str:
    rig.kill_agent(_agent_at(rig, point))
    sizes = {"segment_started": {"segment_bytes": 4096}, "bulk_decode_journaled": {"bulk_decode_bytes": 4096}}
    if point == "bulk_decode_journaled":  # the backlog must also be worth the WAL that a gulp reads again
        rig.workload.let_commit_bulk()
    return _crash(rig, chance, point, (STREAM_POINTS | SENDER_POINTS)[point], **sizes.get(point, {}))


def _crash(rig: Rig, chance: random.Random, point: str, most_passes: int, **sizes: int) -> str:
    passes = chance.randint(1, most_passes)
    was_reached = rig.run_to_crash(_agent_at(rig, point), chance, point, passes, **sizes)
    return f"{'at' if was_reached else 'killed on the way to'} {point}:{passes}"


def _agent_at(rig: Rig, point: str) -> Agent:
    return rig.subscriber if point in SUBSCRIBER_POINTS else rig.publisher


# The state folder and the slot


def damage_journal(rig: Rig, chance: random.Random) -> str:
    """Of the last segments, which the target lacks more often than not."""
    damage, is_unread = chance.choice(disk.DAMAGES), chance.random() < 0.7
    wait_until(lambda: rig.check() or rig.disk.segments(), "there is a journal")
    if is_unread:
        rig.downstream.cut()
        rig.workload.let_commit(30)
    rig.kill_agent(rig.publisher)
    segment = chance.choice(rig.disk.segments()[-3:])
    damage(segment, chance)
    rig.downstream.mend()
    rig.start_agents(chance)
    return f"{damage.__name__} {segment.name}{', with the target behind' if is_unread else ''}"


def lose_state(rig: Rig, chance: random.Random) -> str:
    is_unread = chance.random() < 0.5
    if is_unread:
        rig.downstream.cut()
        rig.workload.let_commit(20)
    rig.kill_agent(rig.publisher)
    rig.disk.lose_state()
    rig.downstream.mend()
    rig.start_agents(chance)
    return "with the target behind" if is_unread else ""


def drop_slot(rig: Rig, chance: random.Random) -> str:
    is_running = chance.random() < 0.5
    wait_until(lambda: rig.check() or rig.source.database.slots(), "there is a slot")
    if is_running:
        _drop_slot(rig.source.database)
        return "under the running agent"
    rig.kill_agent(rig.publisher)
    _drop_slot(rig.source.database)
    rig.workload.let_commit(10)
    rig.start_agents(chance)
    return "while the agent is down"


def _drop_slot(source: Database) -> None:
    slot = "pg_replication_slots where slot_type = 'logical' and not temporary"

    def is_dropped() -> bool:
        with contextlib.suppress(psycopg2.errors.ObjectInUse, psycopg2.errors.UndefinedObject):
            source.sql(
                f"select pg_terminate_backend(active_pid, 1000) from {slot}",
                f"select pg_drop_replication_slot(slot_name) from {slot}",
            )
            return True
        return False

    wait_until(is_dropped, "the slot is dropped")


# Servers


def kill_server(side: Side, rig: Rig, _: random.Random) -> str:
    server = getattr(rig, side).primary
    server.kill()
    server.start()
    return ""


def restart_server(side: Side, rig: Rig, chance: random.Random) -> str:
    mode = chance.choice(["fast", "fast", "immediate"])
    getattr(rig, side).primary.restart(mode)
    return mode


def promote(side: Side, rig: Rig, chance: random.Random) -> str:
    pair, lags = getattr(rig, side), chance.random() < 0.5
    pair.catch_up()  # so that it lacks nothing of an earlier round
    if lags:
        pair.standby.stop()
        rig.workload.let_commit(chance.randint(5, 40))
        rig.catch_up()
    pair.fail_over()
    return "a standby that lags" if lags else "a standby that keeps up"


# Links


def cut_link(rig: Rig, chance: random.Random) -> str:
    sides = chance.choice([["source"], ["target"], ["source", "target"]])
    for side in sides:
        getattr(rig, side).cut()
    time.sleep(chance.uniform(0, 0.2))
    for side in sides:
        getattr(rig, side).mend()
    return " and ".join(sides)


def half_open_link(rig: Rig, chance: random.Random) -> str:
    """The agent has to notice, and to get past its own sessions, which the server still has."""
    side = chance.choice(["source", "target"])
    return side + _leave_half_open(rig, getattr(rig, side), chance)


def _leave_half_open(rig: Rig, link: Pair | Link, chance: random.Random) -> str:
    stalls = chance.random() < 0.3
    if stalls:
        link.stall()
        _idle(rig, chance.uniform(0.2, 1.5))
        link.mend()
    else:
        link.freeze()
    rig.catch_up()
    # The proxy answers keepalives, so the server would keep those sessions for ever.
    link.cut()
    link.mend()
    return ", taking no new connections for a while" if stalls else ""


# The link between two agents, or from both to the broker


def cut_feed(rig: Rig, chance: random.Random) -> str:
    """At any byte of any message, in either direction, and up to three times in a row."""
    sizes = [chance.randint(1, 5000) for _ in range(chance.choice([1, 1, 3]))]
    for size in sizes:
        rig.ends.link.cut_after(size)
        _mend_once_cut(rig, chance)
    return f"after {sizes} bytes"


def cut_in_block(rig: Rig, chance: random.Random) -> str:
    """A large transaction is kept from the publisher until the cut is set, and is then next on the link."""
    size = chance.randrange(LEAST_BULK_BYTES // 4, LEAST_BULK_BYTES)
    rig.catch_up()
    rig.source.cut()
    rig.workload.let_commit_bulk()
    rig.ends.link.cut_after(size)
    rig.source.mend()
    _mend_once_cut(rig, chance)
    return f"after {size} bytes"


def cut_in_copy(rig: Rig, chance: random.Random) -> str:
    """The subscriber waits before the first range of a table that is copied anew, until the cut is set."""
    size = chance.randrange(1, LEAST_BULK_BYTES)
    rig.kill_agent(rig.subscriber)
    rig.workload.let_commit_bulk()
    rig.workload.pause()  # or the rows would be thinned out before the copy
    rig.target.database.sql("drop table if exists bulk")
    rig.start_agent(rig.subscriber, chance, hold_at="tables_created")
    wait_until(lambda: rig.check() or "holding at" in rig.subscriber.log, "the copy is about to begin")
    rig.ends.link.cut_after(size)
    rig.subscriber.release()
    rig.workload.resume()
    _mend_once_cut(rig, chance)
    return f"after {size} bytes"


def half_open_feed(rig: Rig, chance: random.Random) -> str:
    return _leave_half_open(rig, rig.ends.link, chance).removeprefix(", ")


def _mend_once_cut(rig: Rig, chance: random.Random) -> None:
    wait_until(lambda: rig.check() or rig.ends.link.is_cut, "the link is cut")
    _idle(rig, chance.choice([0, 0, 0, 0.2, 2]))  # the longest outlasts stall_timeout
    rig.ends.link.mend()


# The broker


def kill_broker(rig: Rig, _: random.Random) -> str:
    rig.ends.broker.kill()
    with rig.workload.easing():
        rig.ends.broker.start()
    return ""


def suspend_broker(rig: Rig, chance: random.Random) -> str:
    """As a long garbage collection does."""
    seconds = chance.choice([0.1, 0.5, 2])  # the longest outlasts stall_timeout
    rig.ends.broker.process.send_signal(signal.SIGSTOP)
    _idle(rig, seconds)
    rig.ends.broker.process.send_signal(signal.SIGCONT)
    return f"for {seconds} s"


def _idle(rig: Rig, seconds: float) -> None:
    with rig.workload.easing():
        time.sleep(seconds)
