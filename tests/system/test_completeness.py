"""`complete_through` keeps moving, and all that was committed before it is on the target."""

import itertools
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from tests.harness import wait_until

from .metric_tables import PAST, TELEGRAF, Reading, Table, now, parse_time, publish, regular_readings, start
from .repairs import configure, miss
from .steps import resume

CPU = Table("cpu", TELEGRAF)
RIGHTS = "usage on schema runnel", "select on runnel.completeness"
PROMISE = "select complete_through from runnel.completeness where subscription = 'main'"


@pytest.fixture(autouse=True)
def quick_proofs(agent):
    """The table has no key, so the promise moves when it has been compared."""
    agent.shrink(proof_pace_ms=20)


def promised(target):
    return target.value(f"select ({PROMISE})")


def wait_for_promise(target, time):
    wait_until(lambda: (promise := promised(target)) and promise >= time, f"the view has reached {time}")


def wait_through(agent, time, timeout="60s", expect=0):
    agent.command(
        "wait", "main", "--committed-through", time.isoformat(), "--timeout", timeout, expect=expect
    )


def test_view_promises_nothing_during_the_copy_and_then_moves_on_an_idle_source(source, target, agent):
    source.sql(CPU.create, CPU.insert(regular_readings(1000)))
    publish(agent, [CPU])
    agent.shrink(range_pages=2)
    agent.start(hold_at="range_committed:2")
    agent.wait_until_held()
    assert promised(target) is None
    agent.release()
    for _ in range(2):
        time = now(source)
        wait_for_promise(target, time)
    wait_until(lambda: parse_time(agent.subscription()["complete_through"]) >= time, "the status agrees")
    assert promised(target) <= now(source)
    assert target.count("cpu") == 1000


def test_view_has_a_row_for_each_subscription_and_needs_only_its_own_grant(source, target, agent):
    source.sql(CPU.create)
    both = {"from": "main", "target": target.url}
    agent.configure(
        {"heartbeat": "100ms"},
        subscriptions={"main": both, "second": both | {"overrides": [{"name": "cpu", "into": "second.cpu"}]}},
    )
    time = now(source)
    start(agent)
    reader = target.as_new_role()
    target.sql(*(f"grant {right} to {reader.user}" for right in RIGHTS))
    complete = "select subscription from runnel.completeness where complete_through >= %s order by 1"
    wait_until(lambda: reader.column(complete, time) == ["main", "second"], "both are in the view")


def test_promise_is_never_ahead_of_the_rows_under_load(source, target, agent, chance):
    source.sql(CPU.create)
    configure(agent, {"heartbeat": "10ms", "tables": [CPU.entry]})
    start(agent)
    finished = threading.Event()
    numbers = itertools.count()
    commits = []  # (a time by which it had committed, its number)

    def write(longest_seconds, seed):
        pauses = random.Random(seed)
        with source.session() as session:
            while not finished.is_set():
                number = next(numbers)
                insert = CPU.insert([Reading(0, PAST + number, uptime=number)])
                session.sql(f"begin; {insert}; select pg_sleep({pauses.uniform(0, longest_seconds)})")
                commits.append((session.value("commit; select clock_timestamp()"), number))

    seen = {}  # the rows that came with the first sight of each promise
    with ThreadPoolExecutor() as threads, target.session() as reader:
        writers = [threads.submit(write, longest, chance.random()) for longest in (0.003, 0.03, 0.2)]

        def has_seen_enough():
            [(promise, present)] = reader.sql(f"select ({PROMISE}), array(select uptime from cpu)")
            if promise:
                seen.setdefault(promise, set(present))
            return len(seen) >= 8 and len(commits) >= 150

        try:
            while not has_seen_enough() and not any(writer.done() for writer in writers):
                assert len(commits) < 10000, "the promise stands still"
                finished.wait(0.003)
        finally:
            finished.set()
        for writer in writers:
            writer.result()

    assert list(seen) == sorted(seen), "the promise went back"
    assert max(seen) > min(commits)[0]
    for promise, present in seen.items():
        assert {number for time, number in commits if time <= promise} <= present


def test_wait_gates_on_the_commit_not_on_the_start_of_a_transaction(source, target, agent):
    source.sql(CPU.create)
    publish(agent, [CPU])
    start(agent)
    with source.session() as slow, target.session() as user:
        slow.sql(f"begin; {CPU.insert([Reading(0, PAST)])}")
        while_open = now(source)
        wait_through(agent, while_open)
        user.sql("begin; lock table cpu in share mode")
        committed = slow.value("commit; select clock_timestamp()")
        wait_until(lambda: target.count("pg_locks where not granted"), "the agent waits to write the row")
        wait_through(agent, committed, "200ms", expect=3)
        assert promised(target) < committed
        assert parse_time(agent.subscription()["complete_through"]) < committed
        wait_through(agent, while_open)
        user.sql("rollback")
    wait_through(agent, committed)
    assert target.count("cpu") == 1
    wait_through(agent, committed + timedelta(hours=1), "100ms", expect=3)


def test_promise_outlasts_the_agent_and_stands_still_over_a_gap(source, target, agent):
    source.sql(CPU.create)
    publish(agent, [CPU], on_gap="stop")
    before = now(source)
    start(agent)
    wait_for_promise(target, before)
    agent.stop()
    stopped = now(source)
    miss(agent, CPU.insert([Reading(0, PAST)]))
    error = agent.wait_until_blocked()
    assert before <= promised(target) <= stopped
    resume(agent, "--accept", error["id"])
    wait_for_promise(target, now(source))
    assert target.count("cpu") == 1
