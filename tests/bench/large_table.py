"""The lag of the other tables, while a large one is added and copied, verified, and repaired.

The large table is built once, and joins each publication by a reload. Each carrier is measured once: a
percentile already rests on thousands of rows. Kafka has two lags: into the topic, and to a reader's target.
"""

import contextlib
import dataclasses
import signal
import statistics
import struct
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from tests.harness import CARRIERS, Agent, Authority, Database, Ends, wait_until
from tests.harness.agent import Json

from . import latency, pgbench, sensors, verify
from .checksum import assert_matches, checksum
from .debezium import BROKER_JAVA
from .figures import RUNNEL, Figure, Target
from .rig import PATIENCE_SECONDS, Rig, progress, scratch_database, settle, showing_logs

LAG_TARGET = Target("worst", "under", 1)
KAFKA = "Kafka"
# Of a message's unit, its kind and where in the content it starts; of a block there, its first commit time.
BLOCK_START = struct.Struct(">13xc37xI44xq")

LARGE = "public.readings"
OTHERS = ["public.pings", "public.events"]
EVENTS = "create table events (id bigserial primary key, value float8)"
WRITE = (
    f"with more as (insert into events (value) select random() from generate_series(1, 9)) {latency.WRITE}"
)
ARRIVALS = """select id, date_part('epoch', written), date_part('epoch', clock_timestamp() - written)
              from pings where id > %s order by id"""
POLL_SECONDS = 0.01
SHORTEST_STEP_SECONDS = 1  # so that a step has enough rows for a percentile at any scale


Arrival = tuple[int, float, float]  # a number, when it was written, and its age when it was first seen
Watch = Callable[[list[Arrival], threading.Event], None]  # adds to the list until that is set


@dataclasses.dataclass(frozen=True)
class Route:
    """From the source to the target. The last of `subscribers` writes to the target."""

    publisher: Agent
    subscribers: list[Agent]
    configure: Callable[[Json], None]  # with these keys of the publication
    watches: dict[str, Watch]  # by the name of the place

    def wait(self) -> None:
        for agent in self.subscribers:
            agent.wait(timeout=PATIENCE_SECONDS)


def measure(rig: Rig) -> list[Figure]:
    if RUNNEL not in rig.tools:
        return []
    seconds = rig.scaled(20_000, at_least=verify.DAMAGED_ROWS)
    figures = []
    with scratch_database(rig.source) as source:
        source.sql(latency.TABLE, EVENTS)
        sensors.create_with_history(source, seconds)
        settle(source)
        wanted = {LARGE: checksum(source, LARGE)}
        for carrier in [*CARRIERS, KAFKA]:
            source.sql("truncate pings, events")
            with scratch_database(rig.target) as target, _open_route(carrier, source, target) as route:
                rig.checkpoint()
                lags = _lags_by_step(route, source, _steps(carrier, route, target, seconds))
                assert_matches(target, wanted | {table: checksum(source, table) for table in OTHERS})
            for (place, step), of_step in lags.items():
                name = f"Others' lag while {seconds * sensors.DEVICES:,} rows are {step}, {place}"
                figures.append(Figure(f"{name}, 99th percentile", "s", LAG_TARGET))
                figures[-1].add(RUNNEL, statistics.quantiles(of_step, n=100, method="inclusive")[98])
    return figures


@contextlib.contextmanager
def _open_route(carrier: str, source: Database, target: Database) -> Iterator[Route]:
    """It runs, with the other tables alone."""
    with contextlib.ExitStack() as cleanup:
        if carrier == KAFKA:
            from tests.harness.broker import Broker  # few scenarios need its library

            broker = cleanup.enter_context(Broker(BROKER_JAVA))
            url = broker.url(target.name)
            agents = [cleanup.enter_context(Agent(source, end, name=target.name)) for end in (url, target)]
            agents[1].configure_subscriber({"from": url})
            watches = {
                "into a topic": partial(_watch_topic, partial(broker.follower, target.name)),
                "through a topic": partial(_watch_target, source, target),
            }
            route = Route(agents[0], agents, agents[0].configure, watches)
        else:
            authority = cleanup.enter_context(Authority())
            ends = cleanup.enter_context(Ends(carrier, source, target, authority, name=target.name))
            ends.address = f"https://{ends.listener.address}"  # the link would share a lock with the watcher
            agents = list(dict.fromkeys([ends.listener, ends.caller]))
            watches = {carrier: partial(_watch_target, source, target)}
            route = Route(ends.publisher, [ends.subscriber], ends.configure, watches)
        cleanup.enter_context(showing_logs(*agents))
        route.configure({"tables": OTHERS})
        for agent in agents:
            agent.start()
        route.wait()
        yield route


def _steps(carrier: str, route: Route, target: Database, seconds: int) -> dict[str, Callable[[], None]]:
    first = route.subscribers[0]

    def add() -> None:
        route.configure({"tables": [*OTHERS, LARGE]})
        route.publisher.process.send_signal(signal.SIGHUP)
        wait_until(lambda: target.has_table(LARGE), "the copy begins", PATIENCE_SECONDS)

    def compare() -> None:
        found = verify.report_of(first, "--table", LARGE)
        assert (found["equal"], found["rows"]) == (True, seconds * sensors.DEVICES), (
            f"verify reported {found}"
        )

    def repair() -> None:
        verify.damage(target, seconds)
        found = verify.report_of(first, "--table", LARGE, "--repair")
        assert {kind: found[kind] for kind in verify.DAMAGE} == verify.DAMAGE, f"the repair reported {found}"

    def send_again() -> None:
        verify.damage(target, seconds)
        first.command("backfill", first.name, LARGE, timeout=PATIENCE_SECONDS)

    if carrier == KAFKA:
        return {"added": add, "sent again": send_again}
    return {"added": add, "verified": compare, "repaired": repair}


def _lags_by_step(
    route: Route, source: Database, steps: dict[str, Callable[[], None]]
) -> dict[tuple[str, str], list[float]]:
    """By place and step. A row counts for the step in which it was written, which lasts until `wait` ends."""
    spans = {}
    with contextlib.ExitStack() as watching:
        arrivals = {place: watching.enter_context(_watching(watch)) for place, watch in route.watches.items()}
        with pgbench.paced_in_block(source, WRITE, latency.PER_SECOND):
            wait_until(
                lambda: min(map(len, arrivals.values())) >= latency.WARM_UP_ROWS, "the load is under way"
            )
            for name, step in steps.items():
                start = time.time()
                step()
                route.wait()
                progress(f"  {name} in {time.time() - start:.1f} s")
                time.sleep(max(start + SHORTEST_STEP_SECONDS - time.time(), 0))
                spans[name] = start, time.time()
        route.wait()
    return {
        (place, name): [lag for _, written, lag in seen if start <= written < end]
        for place, seen in arrivals.items()
        for name, (start, end) in spans.items()
    }


def _watch_target(
    source: Database, target: Database, arrivals: list[Arrival], has_ended: threading.Event
) -> None:
    with target.session() as reader:
        reader.sql("set enable_seqscan = off")
        is_last = False
        while not is_last:
            is_last = has_ended.wait(POLL_SECONDS)
            arrivals.extend(reader.sql(ARRIVALS, arrivals[-1][0] if arrivals else 0))
    assert len(arrivals) == source.count("pings"), "the watcher missed rows"


def _watch_topic(
    follow: Callable[[], contextlib.AbstractContextManager[Any]],
    arrivals: list[Arrival],
    has_ended: threading.Event,
) -> None:
    """Rows are not decoded. All writes up to the next block count with the age of a block's first."""
    last = None
    with follow() as consumer:
        while not has_ended.is_set():
            message = consumer.poll(POLL_SECONDS)
            if message is None or len(message.value()) < BLOCK_START.size:
                continue
            kind, start, first_us = BLOCK_START.unpack_from(message.value())
            if kind != b"B" or start != 0:
                continue
            written = first_us / 1e6
            if last is not None:
                arrivals.extend([last] * max(round((written - last[1]) * latency.PER_SECOND), 1))
            last = message.offset(), written, time.time() - written


@contextlib.contextmanager
def _watching(watch: Watch) -> Iterator[list[Arrival]]:
    """The list grows meanwhile."""
    arrivals: list[Arrival] = []
    has_ended = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch, arrivals, has_ended)
        try:
            yield arrivals
        finally:
            has_ended.set()
        watcher.result()
