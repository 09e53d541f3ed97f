"""Commits have the order of the WAL. Their times may go back or leap ahead, as those of replayed ones do."""

import pytest

from tests.harness import wait_until

from .console import rows
from .metric_tables import now, parse_time
from .steps import NEVER_GULP, catch_up, stop_on_gaps

# Runnel's times count from 1970, and PostgreSQL's from 2000.
TIMES = ["2031-05-01", "1999-01-01", "2200-01-01", "1970-01-01", "1969-07-20", "2031-05-01", "2031-05-01"]
COUNTER = "create table counter (id int primary key, n int); insert into counter values (1, 0)"
EVENTS = "create table event (n int)"
PROMISE = "select complete_through from runnel.completeness"


@pytest.fixture
def commit_at(source, cleanup):
    """commit_at(day, statements) commits them with that time."""
    session = cleanup.enter_context(source.session())
    session.sql("select pg_replication_origin_create(current_database())")
    session.sql("select pg_replication_origin_session_setup(current_database())")
    cleanup.callback(session.sql, "select pg_replication_origin_drop(current_database())")
    cleanup.callback(session.sql, "select pg_replication_origin_session_reset()")
    return lambda day, statements: session.sql(
        f"select pg_replication_origin_xact_setup('0/1', '{day}'); {statements}"
    )


def step(n):
    return f"update counter set n = {n}; insert into event values ({n})"


@pytest.mark.parametrize("bulk_decode_bytes", [NEVER_GULP, 1], ids=["stream", "gulp"])
def test_each_commit_applies_once_and_in_order_whatever_its_time(source, agent, commit_at, bulk_decode_bytes):
    source.sql(COUNTER, EVENTS)
    stop_on_gaps(agent)
    agent.shrink(bulk_decode_bytes=bulk_decode_bytes)
    agent.once()
    for n, day in enumerate(TIMES):
        commit_at(day, step(n))
    agent.start()
    catch_up(agent)
    assert (agent.publication()["gulps"] > 0) == (bulk_decode_bytes != NEVER_GULP)
    assert parse_time(agent.subscription()["complete_through"]) <= now(source)

    assert [time[:10] for (time,) in rows(agent, "select _commit_time from journal.event")] == TIMES
    for test, expected in ("< '1999-06-01Z'", [1, 3, 4]), ("> '2100-01-01Z'", [2]):
        assert rows(agent, f"select n from journal.event where _commit_time {test}", "--allow-gaps") == [
            (n,) for n in expected
        ]


@pytest.mark.parametrize("day", ["1970-01-01", "2200-01-01"])
def test_last_commits_time_moves_no_promise_and_misleads_no_restart(source, target, agent, commit_at, day):
    source.sql(COUNTER, EVENTS)
    stop_on_gaps(agent, heartbeat="1h")
    agent.start()
    agent.wait()
    before = target.value(PROMISE)
    commit_at(day, step(1))
    wait_until(lambda: target.count("event"), "the commit arrives with no heartbeat behind it")
    assert before <= target.value(PROMISE) <= now(source)
    agent.kill()
    commit_at("1999-01-01", step(2))
    agent.start()
    catch_up(agent)


def test_current_version_of_a_history_is_the_last_committed(source, target, agent, commit_at):
    source.sql(COUNTER)
    agent.configure(subscription={"write": "history", "on_gap": "stop"})
    agent.once()
    for n, day in enumerate(TIMES, 1):
        commit_at(day, f"update counter set n = {n}")
    agent.once()
    assert target.column("select _valid_to::date::text from counter order by n") == [*TIMES, None]
