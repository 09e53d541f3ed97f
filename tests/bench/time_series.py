"""What a row filter and a dedup rule cost, against Runnel's own plain catch-up on sensor rows."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tests.harness import Database

from . import sensors
from .checksum import Checksums, assert_matches, checksum
from .figures import RUNNEL, Figure, Target
from .rig import Rig, progress, scratch_database, settle
from .runnel import RunnelReplica

HISTORY_SECONDS = 50
PLAIN, FILTERED, DEDUPLICATED = "plain", "filtered", "deduplicated"

# Both parts are evaluated for every row, and about 999 in 1,000 pass: no time is won by writing less.
WHERE = "site <> 'site-none' AND temperature > 15.01"

SERIES = {"time": "ts", "primary_tags": ["device_id"]}
APPEND_ONLY = SERIES | {"operations": ["insert"]}
# A tenth of all rows. Half repeat a row of their own transaction, and half one that is long on the target.
REPEATS = 112
REPEAT = f"""
    insert into readings
    select {sensors.START} + case n % 2 when 0 then {{second}} else {{second}} / 2 end * interval '1 s',
           n, 'site-' || n % 20, round(1500 + random() * 1500) / 100, round(random() * 1000) / 10,
           round(3000 + random() * 600) / 1000, 10 + {{second}}
    from generate_series(0, {REPEATS - 1}) n"""
# The later a repeat, the greater its status.
LAST_OF_EACH_KEY = "(select distinct on (device_id, ts) * from readings order by device_id, ts, status desc)"


def row_filter(rig: Rig) -> list[Figure]:
    """All turns read the very same WAL."""
    if RUNNEL not in rig.tools:
        return []
    seconds = _backlog_seconds(rig, 1500)
    rows = len(seconds) * sensors.DEVICES
    plain = Figure(f"Catch-up, {rows:,} sensor rows, with no filter", "rows/s")
    filtered = Figure("The same with a filter on a tag and a data column", "rows/s")
    with scratch_database(rig.source) as source, contextlib.ExitStack() as cleanup:
        sensors.create_with_history(source, seconds.start)
        settle(source)
        options = {PLAIN: {}, FILTERED: {"where": WHERE}}
        turns = [
            (kind, cleanup.enter_context(_copied(rig, source, options[kind])))
            for kind in _turns(rig, FILTERED)
        ]
        sensors.write(source, seconds)
        wanted = {
            PLAIN: _wanted(source, "readings"),
            FILTERED: _wanted(source, f"(select * from readings where {WHERE})"),
        }
        for kind, replica in turns:
            figure = plain if kind == PLAIN else filtered
            figure.add(RUNNEL, rows / _catch_up(rig, kind, replica, wanted[kind]))
    return [plain, filtered, _share("Throughput with the filter", filtered, plain, at_least=90)]


def dedup(rig: Rig) -> list[Figure]:
    """Each turn writes a backlog of its own, so that neither kind reads through the other's WAL."""
    if RUNNEL not in rig.tools:
        return []
    seconds = _backlog_seconds(rig, 800)
    plain_rows, all_rows = len(seconds) * sensors.DEVICES, len(seconds) * (sensors.DEVICES + REPEATS)
    plain = Figure(f"Catch-up, {plain_rows:,} sensor rows with a key", "rows/s")
    deduplicated = Figure(f"Catch-up, {all_rows:,} with no key and 10% repeats, under override", "rows/s")
    proven = Figure("The same without operations: [insert], so that it ends with a proof", "rows/s")
    for kind in _turns(rig, DEDUPLICATED):
        with scratch_database(rig.source) as source:
            if kind == PLAIN:
                plain.add(RUNNEL, plain_rows / _keyed_turn(rig, source, seconds))
            else:
                deduplicated.add(RUNNEL, all_rows / _repeating_turn(rig, source, seconds, APPEND_ONLY))
    for _ in range(rig.runs):
        with scratch_database(rig.source) as source:
            proven.add(RUNNEL, all_rows / _repeating_turn(rig, source, seconds, SERIES))
    return [plain, deduplicated, _share("Throughput with dedup", deduplicated, plain, at_least=50), proven]


def _keyed_turn(rig: Rig, source: Database, seconds: range) -> float:
    sensors.create_with_history(source, seconds.start)
    settle(source)
    with _copied(rig, source, {}) as replica:
        sensors.write(source, seconds)
        return _catch_up(rig, PLAIN, replica, _wanted(source, "readings"))


def _repeating_turn(rig: Rig, source: Database, seconds: range, table: dict[str, Any]) -> float:
    source.sql(sensors.TABLE, sensors.SAME_EVERY_TIME, sensors.INSERT.format(first=0, end=seconds.start))
    settle(source)
    with _copied(rig, source, table, dedup="override") as replica:
        transactions = (
            f"{sensors.INSERT.format(first=second, end=second + 1)}; {REPEAT.format(second=second)}"
            for second in seconds
        )
        source.sql("set synchronous_commit = off", sensors.SAME_EVERY_TIME, *transactions)
        return _catch_up(rig, DEDUPLICATED, replica, _wanted(source, LAST_OF_EACH_KEY))


def _backlog_seconds(rig: Rig, count: int) -> range:
    history = rig.scaled(HISTORY_SECONDS)
    return range(history, history + rig.scaled(count))


def _turns(rig: Rig, variant: str) -> list[str]:
    """Each kind once a run. Which goes first alternates."""
    return [kind for run in range(rig.runs) for kind in [PLAIN, variant][:: -1 if run % 2 else 1]]


@contextlib.contextmanager
def _copied(
    rig: Rig, source: Database, table: dict[str, Any], **subscription: Any
) -> Iterator[RunnelReplica]:
    """A replica of the sensor table with these options, after its first copy."""
    with scratch_database(rig.target) as target, contextlib.closing(RunnelReplica(source, target)) as replica:
        replica.agent.configure({"tables": [{"name": "readings", **table}]}, subscription)
        replica.first_copy()
        yield replica


def _wanted(source: Database, rows: str) -> Checksums:
    """What the target must come to, as PostgreSQL works it out on the source."""
    return {"readings": checksum(source, rows)}


def _catch_up(rig: Rig, kind: str, replica: RunnelReplica, wanted: Checksums) -> float:
    settle(replica.target)
    rig.checkpoint()
    count, _ = wanted["readings"]
    seconds = replica.catch_up(f"select count(*) >= {count} from readings").seconds
    assert_matches(replica.target, wanted)
    progress(f"  {kind} took {seconds:.2f} s")
    return seconds


def _share(name: str, variant: Figure, plain: Figure, at_least: float) -> Figure:
    """Each run against the plain one next to it, so that a machine's drift cancels out."""
    share = Figure(name, "% of plain", Target("median", "at least", at_least))
    for speed, plain_speed in zip(variant.runs[RUNNEL], plain.runs[RUNNEL], strict=True):
        share.add(RUNNEL, 100 * speed / plain_speed)
    return share
