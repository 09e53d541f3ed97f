"""The source is not harmed: nothing is installed there, WAL is released, and the application goes on."""

import psycopg2
import pytest

from tests.harness import wait_until

from .steps import (
    AGENT_SESSIONS,
    NEVER_GULP,
    assert_refused,
    catch_up,
    insert_only_tables,
    noise,
    replicate,
    slot_has_passed,
    start_and_catch_up,
    stop_on_gaps,
    wait_until_journaled,
    wal_position,
)

ITEMS = "create table item (id int primary key, v text); insert into item values (1, 'a')"


def test_source_gets_two_publications_and_a_slot_and_nothing_else(source, agent):
    source.sql(ITEMS)
    catalogs = ["pg_class", "pg_namespace", "pg_proc", "pg_trigger", "pg_event_trigger", "pg_extension"]
    before = [source.count(catalog) for catalog in catalogs]
    start_and_catch_up(agent)
    slot = f"runnel_{source.name}_main"
    assert source.slots() == [slot] == [agent.publication()["slot"]]
    assert source.publications() == [f"{slot}_inserts", f"{slot}_updates"]
    assert [source.count(catalog) for catalog in catalogs] == before


def test_publications_come_before_the_slot(source, agent):
    source.sql(ITEMS)
    agent.start(hold_at="publications_created")
    agent.wait_until_held()
    assert (len(source.publications()), source.slots()) == (2, [])


def test_second_agent_cannot_take_a_slot_in_use(source, target_server, agent, new_database, new_agent):
    source.sql(ITEMS)
    start_and_catch_up(agent)
    intruder = new_agent(source, new_database(target_server))
    intruder.start()
    wait_until(lambda: agent.publication()["slot"] in intruder.log and "fix" in intruder.log, "it gives way")
    replicate(agent, "update item set v = 'b'")
    assert not intruder.target.has_table("item")


@pytest.mark.parametrize("busy", ["another database", "an unpublished table"])
def test_wal_is_released_while_the_published_tables_are_idle(source, agent, new_database, busy):
    source.sql(ITEMS)
    stop_on_gaps(agent, heartbeat="100ms", tables=["public.item"])
    start_and_catch_up(agent)
    noisy = new_database(source.server) if busy == "another database" else source
    noisy.sql("create table churn as select g, repeat('x', 500) from generate_series(1, 20000) g")
    lsn = wal_position(source)
    wait_until_journaled(source)
    wait_until(
        lambda: source.sql("checkpoint") or slot_has_passed(source, lsn, "restart_lsn"), "the WAL is released"
    )
    agent.kill()  # the slot is past the last row now, which must not look like a gap
    source.sql("update item set v = 'b'")
    start_and_catch_up(agent, "item")


@pytest.mark.heavy
def test_stream_stays_up_while_the_target_is_stuck(source, target, agent):
    source.sql(ITEMS)
    source.set(wal_sender_timeout="2s")
    agent.shrink(bulk_decode_bytes=NEVER_GULP)
    agent.configure(publication={"heartbeat": "1h"})
    start_and_catch_up(agent)
    walsender = "select active_pid from pg_replication_slots where database = current_database()"
    before = source.column(walsender)
    with target.session() as user:
        user.sql("begin; lock table item")
        source.sql("insert into item select g, repeat('x', 500) from generate_series(2, 50000) g")
        stuck = f"{AGENT_SESSIONS} and now() - xact_start > '3s'"
        wait_until(lambda: target.count(stuck), "apply has been stuck for longer than the timeout")
    catch_up(agent)
    assert source.column(walsender) == before


@pytest.mark.parametrize("condition", ["streaming", "batching", "paused", "full"])
def test_fast_shutdown_does_not_wait_for_the_agent(private_source, target, new_proxy, new_agent, condition):
    source = private_source(wal_sender_timeout=0)
    source.sql(ITEMS)
    link = new_proxy(target.server)
    agent = new_agent(source, target.reached_at(link.port))
    batching = {"mode": "batch", "interval": "1h"} if condition == "batching" else {}
    agent.configure(publication={"journal": {"max_size": "1MB"}} | batching)
    agent.shrink(segment_bytes=32768)
    start_and_catch_up(agent)
    if condition == "paused":
        agent.command("pause", "main")
    if condition == "full":
        link.cut()
        source.sql(*[f"update item set v = {noise(100_000)} from (select 1) one (g)"] * 100)
        wait_until(lambda: agent.publication()["gear"] == "waiting", "the journal is full")
    source.sql("update item set v = 'b'")
    source.server.stop("fast", timeout=30)
    assert "database system is shut down" in source.server.log


def test_agent_never_becomes_the_synchronous_standby(private_source, target, new_agent):
    source = private_source(synchronous_commit="local")
    source.sql(ITEMS)
    for names in "*", "runnel", 'ANY 1 (other, "Runnel")':
        source.server.configure(synchronous_standby_names=names)
        assert_refused(new_agent(source, target), "synchronous_standby_names")

    source.server.configure(synchronous_standby_names="runnel_twin, other")
    agent = new_agent(source, target)
    start_and_catch_up(agent)

    source.server.configure(synchronous_standby_names="*")
    agent.wait_for_log("would make Runnel a synchronous standby")
    wait_until(lambda: source.count("pg_stat_replication") == 0, "it has stopped streaming")
    assert agent.publication()["state"] == "retrying"

    source.sql("update item set v = 'b'")
    source.server.configure(synchronous_standby_names="")
    catch_up(agent)


@pytest.mark.parametrize(
    "loss", ["alter table item drop constraint item_pkey", "alter table item replica identity nothing"]
)
def test_updates_work_again_soon_after_a_table_loses_its_identity(source, agent, loss):
    source.sql(ITEMS)
    agent.configure(publication={"heartbeat": "100ms"})
    start_and_catch_up(agent)
    source.sql(loss)

    def update_works():
        try:
            return source.column("update item set v = 'b' returning id") == [1]
        except psycopg2.errors.ObjectNotInPrerequisiteState:
            return False

    wait_until(update_works, "the agent has noticed")
    wait_until(lambda: insert_only_tables(agent) == ["public.item"], "the status says so")


def test_paused_publication_lets_updates_work_on_tables_that_lose_their_key(source, agent):
    source.sql(
        ITEMS,
        "create table sound (id int primary key)",
        "create table days (id int primary key, v text) partition by list (id)",
        "create table day partition of days default; insert into days values (1, 'a')",
    )
    agent.shrink(wal_look_ms=100)
    start_and_catch_up(agent)
    agent.command("pause", "main")
    source.sql("alter table item drop constraint item_pkey; alter table day replica identity nothing")
    updated = "select tablename from pg_publication_tables where pubname ~ '_updates$'"
    wait_until(lambda: source.column(updated) == ["sound"], "the agent has noticed")
    source.sql("update item set v = 'b'; update days set v = 'b'")
    source.sql("alter table item add primary key (id); alter table day replica identity default")
    agent.command("resume", "main")
    catch_up(agent)


def test_table_that_gains_an_identity_gets_its_updates(source, agent):
    source.sql("create table item (id int, v text); insert into item values (1, 'a')")
    start_and_catch_up(agent)
    source.sql("alter table item replica identity full", "update item set v = 'b'")
    catch_up(agent)
    assert insert_only_tables(agent) == []
    replicate(agent, "update item set v = 'c'")


def test_published_table_can_be_dropped(source, target, agent):
    source.sql(ITEMS, "create table doomed (id int primary key); insert into doomed values (1)")
    start_and_catch_up(agent)
    source.sql("insert into doomed values (2); drop table doomed", "update item set v = 'b'")
    catch_up(agent)
    assert 1 in target.column("select id from doomed")
