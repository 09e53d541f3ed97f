"""The first copy reads page ranges in parallel under one snapshot, where the stream takes over."""

import pytest

from tests.harness import differences, wait_until

from .steps import (
    AGENT_SESSIONS,
    BEGIN_UNSEEN,
    catch_up,
    end_agent_sessions,
    replicate,
    start_and_catch_up,
    stop_on_gaps,
)

ROWS = 6000
HEAP = f"""
    create table heap (id int primary key, n int, pad text);
    insert into heap select g, 0, repeat('x', 100) from generate_series(1, {ROWS}) g"""
KEYLESS = "alter table heap drop constraint heap_pkey, replica identity full"


@pytest.fixture(autouse=True)
def small_ranges(agent):
    agent.shrink(range_pages=4)


def hold_in_mid_copy(agent, point="range_committed:3"):
    agent.start(hold_at=point)
    agent.wait_until_held()


def test_every_row_is_copied_and_counted(source, agent):
    source.sql(HEAP, "create table empty (id int primary key)")
    start_and_catch_up(agent)
    wait_until(lambda: agent.subscription()["state"] == "streaming", "the tables have rejoined the stream")
    status = agent.subscription()
    copied = {table["name"]: (table["state"], table["rows_copied"]) for table in status["tables"]}
    assert copied == {"public.heap": ("streaming", ROWS), "public.empty": ("streaming", 0)}
    assert (status["state"], status["progress"], status["reconciles"]) == ("streaming", None, 0)


def test_stale_statistics_and_empty_pages_hide_no_rows(source, agent):
    source.sql(
        HEAP,
        "delete from heap where id between 100 and 5000",
        "vacuum analyze heap",
        "insert into heap select -g, 0, repeat('y', 100) from generate_series(1, 10000) g",
    )
    start_and_catch_up(agent)


def test_ranges_are_copied_in_parallel(source, agent):
    source.sql(HEAP)
    hold_in_mid_copy(agent, "range_written")
    wait_until(lambda: agent.log.count("holding at") >= 2, "two ranges are under way at once")
    agent.release()
    catch_up(agent)


def test_copy_keeps_within_max_connections(source, target, agent):
    source.sql(HEAP)
    role = target.as_new_role("connection limit 2")
    target.sql(
        f"grant create on database {target.name} to {role.user}; grant all on schema public to {role.user}",
        f"alter role {role.user} set session_replication_role = replica",
    )
    agent.target = role
    agent.configure(subscription={"max_connections": 2})
    hold_in_mid_copy(agent, "range_written")
    assert target.count(AGENT_SESSIONS) <= 2
    agent.release()
    catch_up(agent)


def test_index_is_built_after_the_rows(source, target, agent):
    source.sql(HEAP)
    indexes = "pg_index where indrelid = 'heap'::regclass"
    hold_in_mid_copy(agent, "before_index")
    assert (target.count("heap"), target.count(indexes)) == (ROWS, 0)
    agent.release()
    catch_up(agent)
    assert target.count(f"{indexes} and indisprimary") == 1


def test_status_shows_the_progress_and_promises_nothing_yet(source, agent):
    source.sql(HEAP)
    hold_in_mid_copy(agent, "range_committed:8")
    status = agent.subscription()
    assert (status["state"], status["complete_through"]) == ("copying", None)
    assert status["progress"]["activity"] == "copying"
    assert 0 < status["progress"]["bytes_done"] < status["progress"]["bytes_total"]
    agent.command("wait", "main", "--timeout", "100ms", expect=3)


def test_copy_bypasses_the_journal(source, agent):
    source.sql(HEAP, "update heap set pad = md5(id::text)")
    start_and_catch_up(agent)
    assert agent.publication()["journal_bytes"] < ROWS * 4


@pytest.mark.parametrize("keyless", [False, True], ids=["keyed", "keyless"])
def test_changes_in_mid_copy_apply_exactly_once(source, agent, keyless):
    source.sql(HEAP, *[KEYLESS] * keyless)
    stop_on_gaps(agent)
    hold_in_mid_copy(agent)
    source.sql(
        "update heap set n = n + 1 where id % 7 = 0",
        "update heap set id = -id where id % 100 = 0",
        "delete from heap where id % 11 = 0",
        "insert into heap values (0, 0, 'new')",
        "vacuum heap",
    )
    agent.release()
    catch_up(agent)


def test_changes_between_slot_and_cut_apply_exactly_once(source, target, agent):
    source.sql("create table event (v text); insert into event values ('before the slot')")
    stop_on_gaps(agent)
    hold_in_mid_copy(agent, "slot_created")
    source.sql("insert into event values ('before the cut')")
    agent.release()
    catch_up(agent)
    assert target.count("event") == 2


def test_large_value_arrives_when_only_its_neighbour_changes_in_mid_copy(source, agent):
    source.sql(
        HEAP,
        "alter table heap alter pad set storage external",
        "update heap set pad = repeat('k', 9000) where id % 500 = 0",
    )
    stop_on_gaps(agent)
    hold_in_mid_copy(agent)
    source.sql("update heap set n = 1 where id % 500 = 0")
    agent.release()
    catch_up(agent)


def test_order_of_keys_does_not_matter(source, target, agent):
    has_icu = all(side.count("pg_collation where collname = 'en-x-icu'") for side in (source, target))
    source.sql(f"""
        create type prio as enum ('urgent', 'normal', 'low');
        create table job (p prio, k text collate "{"en-x-icu" if has_icu else "POSIX"}", n int default 0,
                          pad char(1500) default '', primary key (p, k)) with (fillfactor = 10);
        insert into job (p, k) select p, k
            from unnest(enum_range(null::prio)) p, unnest(array['', 'a', 'B', 'é', 'Z', '_x']) k""")
    agent.shrink(range_pages=1)
    hold_in_mid_copy(agent)
    source.sql(
        "update job set n = n + 1", "update job set p = 'urgent', k = 'aa' where p = 'low' and k = 'Z'"
    )
    agent.release()
    catch_up(agent)


REWRITES = {
    "vacuum full": "vacuum full heap",
    "cluster": "cluster heap using heap_pkey",
    "truncate": "truncate heap; insert into heap select g, 1, 'new' from generate_series(1, 3000) g",
    "rewriting alter": "alter table heap alter n type int using n + id",
    "rename swap": """
        create table fresh (like heap including all);
        insert into fresh select id, 2, pad from heap;
        alter table heap rename to stale;
        alter table fresh rename to heap;
        drop table stale""",
}


@pytest.mark.parametrize("rewrite", REWRITES.values(), ids=REWRITES)
def test_rewrite_in_mid_copy_is_not_held_up_and_loses_no_rows(source, agent, rewrite):
    source.sql(HEAP, "delete from heap where id % 2 = 0")
    hold_in_mid_copy(agent)
    source.sql("set lock_timeout = '20s'", rewrite)
    agent.release()
    catch_up(agent)


def test_copy_gives_way_to_a_lock_and_goes_on(source, agent):
    source.sql(HEAP)
    hold_in_mid_copy(agent)
    with source.session() as owner:
        owner.sql("set lock_timeout = '20s'; begin; lock table heap")
        agent.release()
        wait_until(lambda: source.count(f"{AGENT_SESSIONS} and wait_event_type = 'Lock'"), "the copy waits")
        owner.sql("commit")
    catch_up(agent)


@pytest.mark.heavy
def test_read_that_waits_for_a_lock_leaves_the_queue_and_is_tried_again(source, agent):
    source.sql(HEAP)
    hold_in_mid_copy(agent, "tables_loaded_for_copy")
    with source.session() as owner:
        owner.sql("begin; lock table heap")
        agent.release()
        agent.wait_for_log("lock timeout")
    catch_up(agent)


@pytest.mark.parametrize("keyless", [False, True], ids=["keyed", "keyless"])
def test_ranges_from_two_cuts_neither_repeat_nor_miss_rows(source, agent, keyless):
    source.sql(HEAP, *[KEYLESS] * keyless)
    agent.start(crash_at="range_committed:10")
    agent.wait_for_crash()
    source.sql(
        "update heap set n = 1 where id <= 1000", "vacuum heap", "update heap set n = 2 where id > 5000"
    )
    start_and_catch_up(agent)


def test_finished_table_is_not_copied_again(source, target, agent):
    source.sql(HEAP, "create table other as table heap; alter table other add primary key (id)")
    agent.start(crash_at="before_index")
    agent.wait_for_crash()
    finished = next(table for table in ("heap", "other") if not differences(source, target, table))
    versions = f"select id, xmin::text from {finished} order by id"
    before = target.rows(versions)
    start_and_catch_up(agent)
    assert target.rows(versions) == before


def test_restart_after_the_copy_copies_nothing(source, target, agent):
    source.sql(HEAP)
    agent.once()
    versions = "select id, xmin::text from heap order by id"
    before = target.rows(versions)
    start_and_catch_up(agent)
    assert target.rows(versions) == before
    assert agent.subscription()["reconciles"] == 0


@pytest.mark.parametrize("side", ["source", "target"])
def test_interrupted_range_is_never_taken_as_done(source, agent, side):
    source.sql(HEAP, KEYLESS)
    hold_in_mid_copy(agent, "range_written:5")
    end_agent_sessions(getattr(agent, side))
    agent.release()
    catch_up(agent)


def test_inherited_timeouts_do_not_end_the_copy(source, target, agent):
    source.sql(HEAP)
    for side in source, target:
        side.set(statement_timeout="1s", idle_in_transaction_session_timeout="1s")
        side.set(idle_session_timeout="1s", lock_timeout="1s")
        if side.server.version >= 17:
            side.set(transaction_timeout="1s")
    hold_in_mid_copy(agent, "range_written")
    old = f"{AGENT_SESSIONS} and now() - xact_start > '1500ms'"
    wait_until(lambda: source.count(old) and target.count(old), "the sessions have outlived the timeouts")
    agent.release()
    catch_up(agent)
    with target.session() as user:
        user.sql("begin; lock table heap")
        source.sql("update heap set n = 1 where id = 1")
        wait_until(lambda: target.count(old), "a statement has outlived the timeouts")
    replicate(agent)
    assert "timeout" not in agent.log


def test_writer_that_is_open_at_the_start_loses_no_row(source, target, agent):
    source.sql("create table late (id int primary key)")
    with source.session() as writer:
        writer.sql("begin; insert into late values (1)")
        agent.start()
        wait_until(lambda: source.count(f"{AGENT_SESSIONS} and wait_event_type = 'Lock'"), "the agent waits")
        source.sql("set lock_timeout = '20s'", "insert into late values (2)")
        writer.sql("insert into late values (3); commit")
    catch_up(agent)
    assert target.count("late") == 3


def test_status_names_the_writer_that_a_table_waits_for(source, agent):
    source.sql("create table late (id int primary key)")
    hold_in_mid_copy(agent, "slot_created")
    with source.session() as writer:
        pid = writer.value(f"{BEGIN_UNSEEN}; insert into late values (1); select pg_backend_pid()")
        agent.release()
        wait_until(lambda: str(pid) in (agent.subscription()["waiting_for"] or ""), "the status names it")
        writer.sql("commit")
    catch_up(agent)


def test_cut_pins_no_wal_and_is_given_up_after_the_copy(source, agent):
    source.sql(HEAP)
    hold_in_mid_copy(agent)
    slots = "pg_replication_slots where database = current_database()"
    wait_until(lambda: source.count(slots) == 1, "no temporary slot is left")
    agent.release()
    catch_up(agent)
    wait_until(
        lambda: source.count(f"{AGENT_SESSIONS} and state ~ 'in transaction'") == 0, "no snapshot is held"
    )


@pytest.mark.parametrize("first_type", ["int8", "int4"])
def test_column_retyped_on_the_target_in_mid_copy_is_not_misread(source, target, agent, first_type):
    """Binary values of the same width would pass for the new type, and shorter ones break the protocol."""
    source.sql(f"create table item as select g::{first_type} n from generate_series(1, 2000) g")
    agent.shrink(range_pages=1)
    agent.start(hold_at="tables_loaded_for_copy")
    agent.wait_until_held()
    target.sql("alter table item alter n type float8")
    agent.release()
    agent.wait()
    assert target.value("select sum(n) from item") == source.value("select sum(n) from item")


@pytest.mark.parametrize("other_type", ["float8", "int4"])
def test_column_replaced_on_the_source_in_mid_copy_is_not_misread(source, target, agent, other_type):
    """Nothing is rewritten, so only the type tells that the cut is void."""
    source.sql(f"create table item as select g::int8 n, g::{other_type} m from generate_series(1, 2000) g")
    hold_in_mid_copy(agent, "tables_loaded_for_copy")
    source.sql(
        "alter table item rename n to x; alter table item rename m to n; alter table item rename x to m"
    )
    agent.release()
    agent.wait()
    assert target.rows("select n, m from item order by 1") == source.rows("select n, m from item order by 1")
    assert "altered or dropped after the snapshot" in agent.log
