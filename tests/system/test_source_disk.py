"""Runnel does not fill the source's disk, with WAL or with temporary files."""

import re

import pytest

from tests.harness import Database, wait_until

from .repairs import BULK, EVENTS, assert_healed, configure, reconciles
from .steps import catch_up, resume, start_and_catch_up, stop_on_gaps

LIMITED = {"max_source_wal": "2MB"}


def write_past_the_limit(source: Database) -> None:
    source.sql(*[BULK] * 30)


@pytest.mark.parametrize("state", ["paused", "blocked", "retrying"])
def test_publication_that_does_not_capture_keeps_max_source_wal(private_source, target, new_agent, state):
    source = private_source(synchronous_commit="local")
    source.sql(EVENTS)
    agent = new_agent(source, target)
    configure(agent, LIMITED | {"tables": [{"name": "public.event", "where": "n < 1000"}]})
    agent.shrink(wal_look_ms=100)
    start_and_catch_up(agent)
    if state == "paused":
        agent.command("pause", "main")
    elif state == "blocked":
        source.sql("alter table event alter n type point using null")
    else:
        source.server.configure(synchronous_standby_names="*")
    wait_until(lambda: agent.publication()["state"] == state, f"it is {state}")

    source.sql("create table churn (v text)", "insert into churn values ('under the limit')")
    wait_until(lambda: agent.publication()["wal_is_measured"], "it has looked at the slot")
    assert len(source.slots()) == 1
    source.sql("insert into churn select repeat('x', 1000) from generate_series(1, 3000)")
    wait_until(lambda: agent.publication()["lacks_slot"], "it has given up the slot")
    assert (source.slots(), agent.publication()["slots_lost"]) == ([], 1)

    source.server.configure(synchronous_standby_names="")
    source.sql("drop table churn; alter table event alter n type int using 0", BULK)
    resume(agent)
    assert_healed(agent)
    assert agent.publication()["slots_lost"] == 1


def test_paused_publication_leaves_alone_a_slot_that_another_agent_reads(
    source, agent, new_agent, new_database
):
    source.sql(EVENTS)
    configure(agent, LIMITED)
    agent.shrink(wal_look_ms=50)
    start_and_catch_up(agent)
    other = new_agent(source, new_database(agent.target.server))
    other.start(hold_at="gear_due")
    agent.command("pause", "main")
    other.wait_until_held()
    write_past_the_limit(source)
    agent.wait_for_log("another agent is using the slot")
    assert len(source.slots()) == 1


def test_one_look_does_not_cost_a_slot_that_was_over_the_limit_at_the_start(source, agent):
    source.sql(EVENTS)
    stop_on_gaps(agent, **LIMITED)
    agent.shrink(wal_look_ms=3_600_000)
    start_and_catch_up(agent)
    agent.command("pause", "main")
    agent.stop()
    write_past_the_limit(source)
    agent.start()
    wait_until(lambda: agent.publication()["retained_wal_bytes"] > 2 * 2**20, "it has looked at the slot")
    resume(agent)
    catch_up(agent)
    assert reconciles(agent) == 0


def test_long_intervals_do_not_hold_wal_past_the_limit(source, agent, new_database):
    source.sql(EVENTS)
    agent.configure(LIMITED | {"heartbeat": "1h", "mode": "batch", "interval": "1h"})
    start_and_catch_up(agent)
    new_database(source.server).sql(
        "create table churn as select repeat('x', 1000) from generate_series(1, 3000)"
    )
    hoarding = """pg_replication_slots where database = current_database()
                  and pg_current_wal_lsn() - confirmed_flush_lsn > 2 * 1024 * 1024"""
    wait_until(lambda: source.count(hoarding) == 0, "the WAL is released")
    assert len(source.slots()) == 1


@pytest.mark.parametrize("role", ["superuser", "plain"])
def test_temporary_file_of_a_gulp_is_bounded_whatever_its_values_expand_to(
    private_source, target, new_agent, role
):
    source = private_source(log_temp_files=0)
    source.sql("create table item (id serial primary key, pad text)")
    reader = source
    if role == "plain":
        reader = source.as_new_role("replication")
        source.sql(
            f"alter table item owner to {reader.user}; grant create on database {source.name} to public"
        )
    agent = new_agent(reader, target)
    stop_on_gaps(agent, tables=[{"name": "public.item", "columns": ["id"]}])
    agent.shrink(bulk_decode_bytes=4096, spill_bytes=32 * 2**20)
    agent.once()
    source.sql("insert into item (pad) select repeat('x', 100000) from generate_series(1, 100)")
    source.sql(*["insert into item (pad) select pad from item where id <= 100"] * 39)  # 400 MB in 5 of WAL
    agent.once()
    assert target.count("item") == 4000
    assert "grew too large" in agent.log
    largest = max(map(int, re.findall(r"temporary file: .* size (\d+)", source.server.log)))
    # Without the right to set a limit, the file can only be looked at, and grows between two looks.
    assert largest <= (32 if role == "superuser" else 250) * 2**20


def test_gulp_that_was_too_large_is_followed_by_smaller_ones(private_source, target, new_agent):
    source = private_source()
    source.sql(EVENTS)
    agent = new_agent(source, target)
    stop_on_gaps(agent)
    agent.shrink(bulk_decode_bytes=4096, smallest_bulk_decode=2**16, spill_bytes=2**20)
    agent.once()
    source.sql(*["insert into event select g, repeat('x', 1000) from generate_series(1, 100) g"] * 120)
    start_and_catch_up(agent)
    assert "temporary file size exceeds" in source.server.log
    assert "streaming for a while" not in agent.log
    assert agent.publication()["gulps"] >= 10
