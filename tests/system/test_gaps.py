"""Wherever a change may have gone unseen, `on_gap: stop` blocks and says why."""

import subprocess

import pytest

from tests.harness import wait_until

from .steps import catch_up, idle_slot, replicate, start_and_catch_up, stop_on_gaps, words_of

ITEMS = "create table item (id int primary key, v text); insert into item values (1, 'a')"
UNSEEN = "insert into item values (2, 'unseen')"
LATER = "insert into item values (3, 'later')"


def assert_blocks_at_the_gap(agent, cause):
    """It neither goes on past the gap nor forgets it in a restart."""
    for _ in range(2):
        agent.start()
        error = agent.wait_until_blocked()
        assert cause in words_of(error)
        assert error["fix"]
        assert agent.target.count("item where v = 'later'") == 0
        agent.stop()
    agent.once(expect=1)


SLOT_FAULTS = {
    "dropped": ["select pg_drop_replication_slot('{}')"],
    "made anew": [
        "select pg_drop_replication_slot('{}')",
        "select pg_create_logical_replication_slot('{}', 'pgoutput')",
    ],
    "advanced": ["select pg_replication_slot_advance('{}', pg_current_wal_lsn())"],
}


@pytest.mark.parametrize("fault", SLOT_FAULTS.values(), ids=SLOT_FAULTS)
def test_slot_that_skipped_changes_is_a_gap(source, agent, fault):
    source.sql(ITEMS)
    stop_on_gaps(agent)
    agent.once()
    slot = idle_slot(source)
    source.sql(UNSEEN, *(step.format(slot) for step in fault), LATER)
    assert_blocks_at_the_gap(agent, "slot")


def test_invalidated_slot_is_a_gap(private_source, target, new_agent):
    source = private_source(max_slot_wal_keep_size="2MB")
    source.sql(ITEMS)
    agent = new_agent(source, target)
    stop_on_gaps(agent)
    agent.once()
    idle_slot(source)
    source.sql(UNSEEN, "insert into item select -g, repeat('x', 500) from generate_series(1, 20000) g")
    source.sql("select pg_switch_wal()", "checkpoint", LATER)
    assert source.value("select wal_status from pg_replication_slots") == "lost"
    assert_blocks_at_the_gap(agent, "slot")


def test_slot_made_anew_on_a_promoted_standby_is_a_gap(private_source, target, cleanup, new_agent):
    source = private_source()
    source.sql(ITEMS)
    standby = cleanup.enter_context(source.server.standby())
    agent = new_agent(source.reached_at(source.server.port, standby.port), target)
    stop_on_gaps(agent)
    agent.once()
    slot = idle_slot(source)
    source.sql(UNSEEN)
    standby.catch_up_with(source.server)
    source.server.stop()
    standby.promote()
    source.on(standby).sql(f"select pg_create_logical_replication_slot('{slot}', 'pgoutput')", LATER)
    assert_blocks_at_the_gap(agent, "source")


@pytest.mark.parametrize("new_rows", [0, 5000], ids=["still behind the journal", "past the journal again"])
def test_source_restored_from_its_files_is_a_gap(private_source, target, new_agent, new_rows):
    source = private_source()
    source.sql(ITEMS)
    agent = new_agent(source, target)
    stop_on_gaps(agent)
    agent.once()
    server, saved = source.server, source.server.folder / "saved"
    server.stop()
    subprocess.run(["cp", "--archive", server.data, saved], check=True)
    server.start()
    source.sql("insert into item select g, 'undone' from generate_series(100, 1000) g")
    agent.once()
    server.stop()
    server.data.rename(server.folder / "undone")
    saved.rename(server.data)
    server.start()
    source.sql(LATER, f"insert into item select -g, 'later' from generate_series(1, {new_rows}) g")
    assert_blocks_at_the_gap(agent, "source")


@pytest.mark.parametrize("fault", ["drop publication {}", "alter publication {} drop table item"])
def test_changes_made_while_unpublished_are_a_gap(source, agent, fault):
    source.sql(ITEMS)
    stop_on_gaps(agent)
    agent.once()
    source.sql(fault.format(f"{idle_slot(source)}_inserts"), UNSEEN)
    agent.start()
    assert "publi" in words_of(agent.wait_until_blocked())


def test_dropped_publication_does_not_wedge_the_slot(source, agent):
    source.sql(ITEMS)
    agent.once()
    source.sql(f"drop publication {idle_slot(source)}_updates", UNSEEN, "update item set v = 'b'")
    start_and_catch_up(agent)
    replicate(agent, LATER, "update item set v = 'c'")


QUIET_TABLES = """
    create type hue as enum ('red');
    create table quiet (id int, zone int, n int, h hue, primary key (id, zone)) partition by list (zone);
    create table quiet1 partition of quiet for values in (1);
    insert into quiet values (1, 1, 1, 'red')"""
SILENT_CHANGES = {
    "attached partition": """
        create table quiet2 (like quiet);
        insert into quiet2 values (2, 2, 2, 'red');
        alter table quiet attach partition quiet2 for values in (2)""",
    "rewritten column": "alter table quiet alter n type bigint using n * 10",
    "column rewritten to the same type": "alter table quiet alter n type int using n * 10",
    "new column with a default": "alter table quiet add born timestamptz default now()",
    "column dropped and added again": "alter table quiet drop n; alter table quiet add n int",
    "renamed enum label": "alter type hue rename value 'red' to 'crimson'",
}


@pytest.mark.parametrize("change", SILENT_CHANGES.values(), ids=SILENT_CHANGES)
@pytest.mark.parametrize("is_running", [True, False], ids=["running", "stopped"])
def test_change_that_sends_no_event_is_noticed(source, target, agent, change, is_running):
    source.sql(QUIET_TABLES)
    target.sql(
        "create table quiet (id int, zone int, n bigint, h text, born timestamptz, primary key (id, zone))"
    )
    stop_on_gaps(agent, heartbeat="100ms")
    start_and_catch_up(agent)
    if not is_running:
        agent.stop()
    source.sql(change)
    changed_at = source.value("select clock_timestamp()").isoformat()
    if not is_running:
        agent.start()
    assert "quiet" in words_of(agent.wait_until_blocked())
    promise = agent.command(
        "wait", "main", "--committed-through", changed_at, "--timeout", "100ms", expect=None
    )
    assert promise.returncode in (1, 3)


@pytest.mark.parametrize("change", ["update event set v = 'b'", "delete from event"])
def test_unpublished_change_to_an_insert_only_table_is_noticed(source, agent, change):
    source.sql("create table event (v text); insert into event values ('a')")
    stop_on_gaps(agent, heartbeat="100ms")
    start_and_catch_up(agent)
    source.sql(change)
    assert "event" in words_of(agent.wait_until_blocked())


def test_crash_that_zeroes_the_statistics_hides_no_update(private_source, target, new_agent):
    source = private_source()
    source.sql("create table event (v text); insert into event values ('a')")
    agent = new_agent(source, target)
    stop_on_gaps(agent)
    agent.once()
    source.sql("update event set v = 'b'")
    source.server.restart("immediate")
    agent.shrink(proof_pace_ms=20)
    agent.start()
    assert "event" in words_of(agent.wait_until_blocked())


def test_routine_maintenance_is_no_gap(source, agent):
    source.sql(ITEMS)
    stop_on_gaps(agent)
    start_and_catch_up(agent)
    for chore in [
        "vacuum (freeze, analyze) item",
        "create index on item (v)",
        "reindex table item",
        "alter table item alter v set default 'x', set (fillfactor = 50)",
        "grant select on item to public",
        "truncate item; insert into item values (1, 'a')",
        "vacuum full pg_class",
    ]:
        source.sql(chore, "update item set v = v || '.'")
        catch_up(agent)


def test_vacuum_full_loses_no_change(source, agent):
    source.sql(ITEMS)
    start_and_catch_up(agent)
    source.sql(UNSEEN, "vacuum full item", LATER)
    catch_up(agent)
    wait_until(lambda: agent.table("public.item")["doubt"] is None, "no doubt is left")
