"""Fixtures. Each pytest worker shares two servers between its tests, and each test gets new databases."""

import contextlib
import os
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from tests.harness import (
    Agent,
    Authority,
    Database,
    Ends,
    Proxy,
    Server,
    seeded_random,
    source_bin,
    target_bin,
)
from tests.harness.server import TIMESCALE_SETTINGS, timescale_bin
from tests.releases import RELEASES, stage

from .topics import Relay

# Small WAL segments are cheap to create, and let a few megabytes stand for a long history.
SMALL_SERVER = {"wal_segment_mb": 1, "shared_buffers": "32MB"}
SAMPLED_SHARE = 0.7  # of the tests
SANITIZED_SHARE = 1 / 4  # of those for any version, in a sample


ANY_VERSION = {
    "apply", "archive_corrections", "backfill", "beside_the_stream", "commands", "commit_times",
    "completeness", "configuration", "connections", "crashes", "dedup", "demo", "dial_out", "distrust",
    "downlink", "drop", "enrolment", "feed_limits", "filtered_workload", "fleet", "formats", "freshness",
    "guides", "hold_table", "inferred_deletes", "journal", "loops", "manual", "monitoring", "origin",
    "ownership", "packaging", "page", "plain_role", "plant", "pool", "progress", "promote", "pull",
    "refusals", "releases", "renamed_rules", "restarts", "resume", "retention", "row_identity", "security",
    "series_combined", "sidecar", "signals", "skip", "stalls", "state_folder", "table_list", "tag_table",
    "unlike_target", "withheld_rows", "write_modes",
}  # fmt: skip


# These files and tests take another way through PostgreSQL, or are skipped, by the version on one side.
BOTH_WAYS = {
    "capture", "failover", "fixes", "generated_columns", "migration", "predicates", "preflight", "privileges",
    "snapshots", "source_safety", "standby_source", "upgrades",
    "test_wrong_rules_are_refused_with_cause_and_fix",
    "test_inherited_timeouts_do_not_end_the_copy",
}  # fmt: skip


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    seed = os.environ.get("RUNNEL_SAMPLE")
    for number, item in enumerate(items):
        subject = item.path.stem.removeprefix("test_")
        if subject in ANY_VERSION:
            item.add_marker(pytest.mark.any_version)
            if seed and random.Random(seed + item.nodeid).random() >= SANITIZED_SHARE:
                item.add_marker(pytest.mark.unsanitized)
        elif not {subject, item.originalname} & BOTH_WAYS:
            item.add_marker(pytest.mark.downgrade if number % 2 else pytest.mark.upgrade)
    if seed:
        items[:] = sample_cases(items, seed)


def sample_cases(items: list[pytest.Item], seed: str) -> list[pytest.Item]:
    """Most tests, and of their cases a quarter, but at least one. Each worker makes the same choice."""
    cases: dict[str, list[pytest.Item]] = {}
    for item in items:
        cases.setdefault(item.nodeid.partition("[")[0], []).append(item)
    chosen = set()
    for name, group in cases.items():
        chance = random.Random(name + seed)
        if chance.random() < SAMPLED_SHARE:
            chosen.update(chance.sample(group, max(1, len(group) // 4)))
    return [item for item in items if item in chosen]


@pytest.fixture(scope="session")
def source_server() -> Iterator[Server]:
    with Server(source_bin(), **SMALL_SERVER) as server:
        yield server


@pytest.fixture(scope="session")
def target_server() -> Iterator[Server]:
    with Server(target_bin(), **SMALL_SERVER) as server:
        yield server


@pytest.fixture
def cleanup() -> Iterator[contextlib.ExitStack]:
    """Undoes things after the test, latest first: `standby = cleanup.enter_context(server.standby())`."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def new_database(cleanup: contextlib.ExitStack) -> Callable[..., Database]:
    """new_database(server) makes a database on a shared server, and drops it after the test."""

    def create(server: Server, name: str | None = None, options: str = "") -> Database:
        database = server.create_database(name, options)
        cleanup.callback(database.drop)
        return database

    return create


@pytest.fixture(scope="session")
def timescale_server() -> Iterator[Server]:
    """Its new databases have the extension."""
    folder = timescale_bin()
    assert folder is not None
    with Server(folder, **SMALL_SERVER, **TIMESCALE_SETTINGS) as server:
        server.database("template1").sql("create extension timescaledb")
        yield server


@pytest.fixture
def source(source_server: Server, new_database: Callable[..., Database]) -> Database:
    return new_database(source_server)


@pytest.fixture
def target(target_server: Server, new_database: Callable[..., Database]) -> Database:
    return new_database(target_server)


@pytest.fixture
def private_server(cleanup: contextlib.ExitStack) -> Callable[..., Server]:
    """private_server(bin_folder, **settings) starts a server that the test may restart or reconfigure."""

    def start(bin_folder: Path, **settings: object) -> Server:
        server = cleanup.enter_context(Server(bin_folder, **(SMALL_SERVER | settings)))
        cleanup.callback(lambda: print(f"--- log of the server on port {server.port}\n{server.log[-3000:]}"))
        return server

    return start


@pytest.fixture
def private_source(private_server: Callable[..., Server]) -> Callable[..., Database]:
    """private_source(**settings) is a database on a source server of the test's own."""
    return lambda **settings: private_server(source_bin(), **settings).create_database()


@pytest.fixture
def private_target(private_server: Callable[..., Server]) -> Callable[..., Database]:
    """private_target(**settings) is a database on a target server of the test's own."""
    return lambda **settings: private_server(target_bin(), **settings).create_database()


@pytest.fixture
def new_agent(cleanup: contextlib.ExitStack) -> Callable[..., Agent]:
    """new_agent(source, target, *options) is an agent that is not yet started. A failure shows its log."""

    def create(source: Database | str, target: Database | str, *options: str, name: str = "main") -> Agent:
        agent = cleanup.enter_context(Agent(source, target, *options, name=name))
        cleanup.callback(lambda: print(f"--- log of the agent\n{agent.whole_log[-20000:]}"))
        return agent

    return create


@pytest.fixture
def agent(source: Database, target: Database, new_agent: Callable[..., Agent]) -> Agent:
    """The agent from `source` to `target`, not yet started."""
    return new_agent(source, target)


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def released(
    request: pytest.FixtureRequest, cleanup: contextlib.ExitStack, new_agent: Callable[..., Agent]
) -> Callable[..., list[Agent]]:
    """released(scene) are the stopped agents of tests/releases/scenes.py, on a server of the test's own."""
    return lambda scene, broker=None: stage.restore(request.param / scene, cleanup, new_agent, broker)


@pytest.fixture(scope="session")
def authority() -> Iterator[Authority]:
    with Authority() as authority:
        yield authority


@pytest.fixture
def new_ends(source: Database, target: Database, cleanup: contextlib.ExitStack) -> Callable[..., Ends]:
    """new_ends(carrier, authority) are agents from `source` to `target`, not yet configured or started."""

    def create(carrier: str, authority: Authority | None = None, **shape: float) -> Ends:
        ends = cleanup.enter_context(Ends(carrier, source, target, authority, **shape))
        for side, agent in zip(["publisher", "subscriber"], ends.agents, strict=False):
            cleanup.callback(lambda s=side, a=agent: print(f"--- log of the {s}\n{a.whole_log[-20000:]}"))
        return ends

    return create


@pytest.fixture
def slow_copy(source: Database, target: Database, agent: Agent) -> None:
    """Makes each range take a while, so that the copy is still under way when there is a rate to show."""
    items = "create table item (id int primary key, pad text)"
    source.sql(items, "insert into item select g, repeat('x', 500) from generate_series(1, 10000) g")
    target.sql(
        "create function dawdle() returns bool return pg_sleep(0.01) is not null",
        items,
        "alter table item add check (public.dawdle())",
    )
    agent.shrink(range_pages=1)


@pytest.fixture
def chance() -> random.Random:
    return seeded_random()


@pytest.fixture
def new_proxy(cleanup: contextlib.ExitStack) -> Callable[..., Proxy]:
    return lambda server, **behaviour: cleanup.enter_context(Proxy(server, **behaviour))


@pytest.fixture(params=[4, 1000], ids=["few", "many"])
def rows(request: pytest.FixtureRequest) -> int:
    """How many rows to change: a few go to the target one by one, and many as sets."""
    return request.param


@pytest.fixture(scope="session")
def broker() -> Iterator[Any]:
    """Each pytest worker has its own, so a test may kill it, if it starts it again."""
    if "RUNNEL_KAFKA_JARS" not in os.environ:
        pytest.skip("RUNNEL_KAFKA_JARS is not set")
    from tests.harness.broker import Broker  # only `make test-kafka` installs its library

    with Broker() as running:
        yield running


@pytest.fixture
def relay(broker: Any, source: Database, target: Database, new_agent: Callable[..., Agent]) -> Relay:
    return Relay(broker, source, target, new_agent)
