"""While one table is copied, compared, repaired or backfilled, the others' changes keep arriving."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import CARRIERS, assert_equal, wait_until

from .repairs import configure, items, reconciles
from .steps import catch_up, noise, resume, start_and_catch_up

# With no key, a change that came twice would show.
HOT = "create table hot (n int); alter table hot replica identity full"
SLOW = "create table slow (n int, v text); alter table slow replica identity full"
ROWS = "insert into slow select g, 'old' from generate_series(1, 100) g"
CHANGES = (
    "insert into slow select g, 'new' from generate_series(201, 220) g; insert into hot values (1)",
    "update slow set n = n + 1000 where n % 5 = 0",
    "delete from slow where n in (7, 207); insert into hot values (2)",
)
GATE = (
    "create function gate() returns bool return pg_advisory_xact_lock_shared(1) is not null",
    "alter table slow add check (public.gate())",
)
AT_THE_GATE = "pg_stat_activity where datname = current_database() and wait_event = 'advisory'"


@contextlib.contextmanager
def closed_gate(target):
    """Meanwhile no row goes into the target's `slow`."""
    with target.session() as session:
        session.sql("select pg_advisory_lock(1)")
        yield


def wait_at_gate(target):
    wait_until(lambda: target.count(AT_THE_GATE), "rows of slow wait at the gate")


def assert_others_go_on(source, target):
    source.sql(*CHANGES)
    wait_until(lambda: target.count("hot") == 2, "the other table has its changes")
    source.sql(items(3))
    wait_until(lambda: target.has_table("item") and target.count("item") == 3, "a new table is copied")
    source.sql("update item set v = 'new'")
    wait_until(lambda: target.count("item where v = 'new'") == 3, "the new table has its changes")


def add_slow_table(source, target):
    source.sql(f"{SLOW}; {ROWS}")
    wait_at_gate(target)


def bring_into_the_stream(agent):
    """A table may be complete before it has rejoined, and would then pass a crash point at the next start."""
    start_and_catch_up(agent)
    wait_until(lambda: agent.table("public.hot")["state"] == "streaming", "hot is in the stream")
    agent.stop()


@pytest.fixture(autouse=True)
def tables(source, target):
    source.sql(HOT)
    target.sql(SLOW, *GATE)


def test_new_table_does_not_wait_for_the_copy_of_the_only_other(source, target, agent):
    source.sql("drop table hot", SLOW, ROWS)
    with closed_gate(target):
        agent.start()
        wait_at_gate(target)
        source.sql(*CHANGES[1:2], items(3))
        wait_until(lambda: target.has_table("item") and target.count("item") == 3, "a new table is copied")
    catch_up(agent)


@pytest.mark.parametrize("carrier", CARRIERS)
def test_others_go_on_beside_a_copy(source, target, new_ends, carrier):
    ends = new_ends(carrier)
    agent = ends.subscriber
    ends.configure({"heartbeat": "100ms"}, {"on_gap": "stop"})
    ends.start()
    agent.wait()
    with closed_gate(target):
        add_slow_table(source, target)
        assert_others_go_on(source, target)
        assert agent.table("public.slow")["state"] == "copying"
        agent.command("wait", "main", "--timeout", "200ms", expect=3)
    catch_up(agent)


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("command", [("verify", "--repair", "--table"), ("backfill",)], ids=lambda c: c[0])
def test_others_go_on_beside_a_repair_or_a_backfill(source, target, new_ends, carrier, command):
    is_backfill = command == ("backfill",)
    source.sql(SLOW, "alter table slow add primary key (n)", ROWS)
    target.sql("alter table slow add primary key (n)")
    ends = new_ends(carrier)
    agent = ends.subscriber
    ends.configure({"heartbeat": "100ms"}, {"overrides": [{"name": "slow", "copy": False}]})
    ends.start()
    agent.wait()
    with ThreadPoolExecutor() as pool, closed_gate(target):
        done = pool.submit(agent.command, command[0], "main", *command[1:], "slow")
        wait_at_gate(target)
        assert_others_go_on(source, target)
        assert not done.done()
    done.result()
    catch_up(agent)
    assert not is_backfill or reconciles(agent) == 0


@pytest.mark.parametrize("carrier", CARRIERS)
def test_all_go_on_beside_a_comparison(source, target, new_ends, carrier):
    source.sql(SLOW, ROWS)
    ends = new_ends(carrier)
    agent = ends.subscriber
    ends.configure({"heartbeat": "100ms"}, {"on_gap": "stop"})
    agent.start(hold_at="verify_at_snapshot")
    ends.start()
    catch_up(agent)
    with ThreadPoolExecutor() as pool:
        done = pool.submit(agent.command, "verify", "main")
        try:
            agent.wait_until_held()
            assert_others_go_on(source, target)
            catch_up(agent)
            assert not done.done()
        finally:
            agent.release()
    done.result()


@pytest.mark.parametrize(
    ("change", "table"),
    [
        ("rename v to w", "item"),
        ("drop v", "item"),
        ("alter id type text", "item"),
        ("rename to piece", "piece"),
    ],
)
def test_comparison_starts_again_after_a_schema_change_beside_it(source, target, agent, change, table):
    source.sql(items(3))
    configure(agent)
    agent.start(hold_at="verify_at_snapshot")
    catch_up(agent, "item")
    with ThreadPoolExecutor() as pool:
        done = pool.submit(agent.command, "verify", "main")
        try:
            agent.wait_until_held()
            source.sql(f"alter table item {change}", f"insert into {table} values ('4')")
            catch_up(agent, "hot")
        finally:
            agent.release()
    done.result()


@pytest.mark.parametrize("successor", ["", f"{SLOW}; insert into slow values (0)"], ids=["free", "taken"])
def test_table_that_is_renamed_during_its_copy_gets_all_its_rows(source, target, agent, successor):
    start_and_catch_up(agent)
    with closed_gate(target):
        add_slow_table(source, target)
        source.sql(CHANGES[0], f"alter table slow rename to later; {successor}")
        source.sql("delete from later where n = 7; insert into hot values (2)")
        wait_until(lambda: target.count("hot") == 2, "the other table has its changes")
    catch_up(agent, "hot", "later", *(["slow"] if successor else []))


def test_backfill_that_is_cut_short_goes_on_under_the_tables_new_name(source, target, agent):
    source.sql(items(2000))
    configure(agent, overrides=[{"name": "item", "copy": False}])
    agent.shrink(range_pages=1)
    agent.start(crash_at="backfill_committed")
    agent.wait()
    agent.command("backfill", "main", "item", expect=None)
    agent.wait_for_crash()
    source.sql("alter table item rename to thing")
    agent.start()
    wait_until(lambda: "backfilled public.thing" in agent.log, "the backfill ends")
    catch_up(agent, "thing")
    assert reconciles(agent) == 0


def test_new_column_is_followed_while_a_migration_has_locked_another_table(source, target, agent):
    source.sql(items(3))
    configure(agent)
    start_and_catch_up(agent, "item", "hot")
    with source.session() as migration:
        migration.sql("begin; lock table item")
        source.sql("alter table hot add note text", "insert into hot values (1, 'a note')")
        wait_until(lambda: target.count("hot") == 1, "the row has arrived")
    catch_up(agent, "item", "hot")


@pytest.mark.parametrize("point", ["table_detached", "table_synced", "catch_up_applied", "table_rejoining"])
def test_kill_on_the_way_back_to_the_stream_loses_and_repeats_nothing(source, target, agent, point):
    configure(agent, on_gap="stop")
    bring_into_the_stream(agent)
    agent.start(crash_at=point)
    agent.wait()
    with closed_gate(target):
        source.sql(f"{SLOW}; {ROWS}")
        if point == "table_detached":
            agent.wait_for_crash()
            source.sql(*CHANGES)
        else:
            wait_at_gate(target)
            source.sql(*CHANGES)
            wait_until(lambda: target.count("hot") == 2, "the stream has passed the snapshot")
    agent.wait_for_crash()
    source.sql(*CHANGES)
    start_and_catch_up(agent)


def test_catch_up_takes_a_schema_change_and_a_large_transaction(source, target, agent):
    configure(agent, on_gap="stop")
    bring_into_the_stream(agent)
    agent.start(hold_at="table_rejoining")
    agent.wait()
    with closed_gate(target):
        add_slow_table(source, target)
        source.sql(
            "insert into slow values (0, 'before')",
            "alter table slow add note text; insert into slow values (-1, 'with', 'a note')",
            f"""with pad as materialized (select {noise(1024)} v from (select 1 g) one)
                insert into slow select -g, v from pad, generate_series(2, 10000) g;
                insert into hot values (1)""",
            "update slow set note = 'after' where n < 3 and n > -3; insert into hot values (2)",
        )
        wait_until(lambda: target.count("hot") == 2, "the other table has its changes")
    agent.wait_until_held()
    assert agent.table("public.slow")["state"] == "catching_up"
    agent.release()
    catch_up(agent)


def test_wait_returns_though_a_table_is_stale_again_after_every_repair(source, target, agent):
    source.sql(
        "create table busy (n int); alter table busy replica identity nothing", "insert into busy values (0)"
    )
    configure(agent)
    start_and_catch_up(agent, "busy")
    with ThreadPoolExecutor() as pool, source.session() as writer:

        def update_until(condition):
            while not condition():
                writer.sql("update busy set n = n + 1")
                writer.sql("select pg_sleep(0.005)")

        wait_until(lambda: writer.sql("update busy set n = n + 1") or reconciles(agent) > 0, "it is repaired")
        committed = source.value("select n from busy")
        waited = pool.submit(agent.wait)
        update_until(waited.done)
    waited.result()
    assert target.value("select n from busy") >= committed
    catch_up(agent, "busy")


def test_commit_that_is_under_way_when_its_job_fails_counts(source, target, agent):
    """The server finishes a commit whose client has gone, and the table then has its rows after all."""
    agent.configure({"heartbeat": "1h"}, {"on_error": "hold_table"})
    start_and_catch_up(agent)
    target.sql(
        """create function late() returns trigger language plpgsql set client_connection_check_interval = 0
           as $$ begin perform pg_advisory_xact_lock_shared(2); return null; end $$""",
        """create constraint trigger late after insert on runnel.tables initially deferred for each row
           when (new.table_name = 'slow' and not new.is_copying) execute function public.late()""",
        "alter table runnel.tables enable always trigger late",
        """create function fail() returns bool language plpgsql
           as $$ begin perform pg_advisory_xact_lock_shared(3); raise insufficient_privilege; end $$""",
        "create table item (id int primary key, v text constraint fails check (public.fail()))",
    )

    def wait_for_lock(kind):
        waiting = (
            "pg_locks join pg_stat_activity using (pid) where datname = current_database() and not granted"
        )
        wait_until(lambda: target.count(f"{waiting} and {kind}"), f"one waits for {kind}")

    with target.session() as gates:
        gates.sql("select pg_advisory_lock(2), pg_advisory_lock(3)")
        source.sql(f"{SLOW}; {ROWS}; {items(1)}")
        agent.command("wait", "main", "--timeout", "200ms", expect=3)
        wait_for_lock("objid = 2")
        wait_for_lock("objid = 3")
        gates.sql("select pg_advisory_unlock(3)")
        wait_for_lock("locktype = 'transactionid'")
        source.sql(*CHANGES)
    wait_until(lambda: agent.table("public.item")["state"] == "blocked", "item is blocked")
    target.sql("alter table item drop constraint fails")
    resume(agent)
    catch_up(agent)


def test_table_waits_for_the_rows_that_its_foreign_key_needs(source, target, new_agent):
    tables = (
        "create table parent (id int primary key); create table child (id int primary key references parent)"
    )
    role = target.as_new_role()  # which may not switch foreign keys off
    target.sql(
        f"grant create on database {target.name} to {role.user}", "grant all on schema public to public"
    )
    role.sql(tables)
    source.sql(
        tables, "insert into parent values (1); insert into child values (1); insert into hot values (1)"
    )
    agent = new_agent(source, role)
    configure(agent, {"tables": ["public.hot"]})
    start_and_catch_up(agent, "hot")
    agent.stop()
    configure(agent)
    with source.session() as early:
        early.sql("begin; insert into parent values (2)")
        agent.start()
        wait_until(lambda: "public.parent" in (agent.subscription()["waiting_for"] or ""), "parent waits")
        source.sql(items(3))
        wait_until(
            lambda: agent.blocking_error() or (target.has_table("item") and target.count("item")),
            "item is copied",
        )
        assert agent.blocking_error() is None
        early.sql("commit")
    catch_up(agent)


def test_once_leaves_the_tables_at_one_commit(source, target, agent):
    """The new table is complete once it is copied, but its catch-up takes several turns."""
    target.sql("alter table slow add check (n <> 0 or pg_sleep(0.3) is not null)")
    large = "insert into slow select g, repeat('x', 1000000) from generate_series(0, 4) g"
    configure(agent)
    bring_into_the_stream(agent)
    with closed_gate(target):
        source.sql(f"{SLOW}; {ROWS}")
        agent.start("--once")
        wait_at_gate(target)
        before = agent.table("public.hot")["complete_through"] or ""
        # The copy's second snapshot follows the moment that the run waits for.
        wait_until(
            lambda: (agent.table("public.hot")["complete_through"] or "") > before, "that moment has come"
        )
        target.sql(f"select pg_terminate_backend(pid, 30000) from {AT_THE_GATE}")
        wait_at_gate(target)
        source.sql(large, large, large, *CHANGES)
        wait_until(lambda: target.count("hot") == 2, "the stream has passed the snapshot")
    assert agent.wait_for_exit() == 0
    assert_equal(source, target)
