"""`runnel verify` on equal tables, and its repair of a few rows. Native replication has neither."""

import contextlib
import json
import time

from tests.harness import Agent, Database, Proxy
from tests.harness.agent import Json

from . import sensors
from .checksum import assert_matches, checksums
from .figures import MEMORY_TARGET, RUNNEL, Figure, PeakMemory, Target
from .rig import PATIENCE_SECONDS, Rig, progress, scratch_database, settle
from .runnel import RunnelReplica

DAMAGE = {"changed": 4, "missing": 3, "extra": 3}
DAMAGED_ROWS = sum(DAMAGE.values())
WAYS_TO_DAMAGE = {
    "changed": "update readings set status = -1 where {row}",
    "missing": "delete from readings where {row}",
    "extra": "insert into readings select ts + interval '0.5 s', device_id, site from readings where {row}",
}


def measure(rig: Rig) -> list[Figure]:
    if RUNNEL not in rig.tools:
        return []
    seconds = rig.scaled(5000)
    rows = seconds * sensors.DEVICES
    speed = Figure(f"Verify, {rows:,} equal sensor rows", "rows/s", Target("median", "at least", 500_000))
    memory = PeakMemory("Verify", MEMORY_TARGET)
    traffic = Figure(
        f"Repair of {DAMAGED_ROWS} rows, traffic with the source",
        "% of the table",
        Target("worst", "under", 1),
    )
    repair_memory = PeakMemory("Repair")
    with contextlib.ExitStack() as cleanup:
        source = cleanup.enter_context(scratch_database(rig.source))
        target = cleanup.enter_context(scratch_database(rig.target))
        link = cleanup.enter_context(Proxy(rig.source))
        replica = RunnelReplica(source.reached_at(link.port), target)
        cleanup.callback(replica.close)
        sensors.create_with_history(source, seconds)
        settle(source)
        wanted, table_bytes = checksums(source), _size_as_copy_text(source)
        replica.first_copy()
        settle(target)

        for _ in range(rig.runs):
            rig.checkpoint()
            with replica.streaming():
                elapsed = _time_verify(replica.agent, rows)
                memory.add_bytes(replica.peak_memory_bytes())
                damage(target, seconds)
                moved_bytes = _repair(replica.agent, link)
                repair_memory.add_bytes(replica.peak_memory_bytes())
            assert_matches(target, wanted)
            speed.add(RUNNEL, rows / elapsed)
            traffic.add(RUNNEL, 100 * moved_bytes / table_bytes)
            progress(f"  verify took {elapsed:.2f} s; repair moved {moved_bytes:,} of {table_bytes:,} bytes")
    return [speed, memory, traffic, repair_memory]


def report_of(agent: Agent, *options: str) -> Json:
    """The report on the one table."""
    result = agent.command("verify", agent.name, "--json", *options, timeout=PATIENCE_SECONDS)
    [table] = json.loads(result.stdout)["tables"]
    return table


def _time_verify(agent: Agent, rows: int) -> float:
    start = time.perf_counter()
    found = report_of(agent)
    elapsed = time.perf_counter() - start
    assert (found["equal"], found["rows"]) == (True, rows), f"verify of {rows} equal rows reported {found}"
    return elapsed


def _repair(agent: Agent, link: Proxy) -> int:
    """Returns the bytes that crossed the link, both ways."""
    before = link.bytes_passed
    found = report_of(agent, "--repair")
    moved_bytes = link.bytes_passed - before
    assert {kind: found[kind] for kind in DAMAGE} == DAMAGE, f"after {DAMAGE}, the repair reported {found}"
    return moved_bytes


def damage(target: Database, seconds: int) -> None:
    """The rows lie far apart, both by key and on disk."""
    kinds = [kind for kind, count in DAMAGE.items() for _ in range(count)]
    for place, kind in enumerate(kinds):
        device, second = place * sensors.DEVICES // DAMAGED_ROWS, place * seconds // DAMAGED_ROWS
        row = f"device_id = {device} and ts = {sensors.START} + interval '{second} s'"
        target.sql(WAYS_TO_DAMAGE[kind].format(row=row))


class _ByteCounter:
    def __init__(self) -> None:
        self.total = 0

    def write(self, data: bytes) -> None:
        self.total += len(data)


def _size_as_copy_text(source: Database) -> int:
    counter = _ByteCounter()
    with source.session() as session, session.connection.cursor() as cursor:
        cursor.copy_expert("copy readings to stdout", counter)
    return counter.total
