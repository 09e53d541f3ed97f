"""A table that joins the selection is copied, one that leaves it is let go, and the others go on."""

import psycopg2
import pytest

from tests.harness import wait_until

from .bank import customers, let_customers_work, open_bank
from .repairs import configure, ids, items, reconciles, row_versions
from .steps import AGENT_SESSIONS, apply, catch_up, replicate, start_and_catch_up, words_of
from .tasks import reload

LATE = "create table late (id int primary key, v text); insert into late values (1, 'a'), (2, 'b')"


def select(agent, *tables, **subscription):
    configure(agent, {"tables": list(tables)}, **subscription)
    if agent.running:
        reload(agent)


def subscribed(agent):
    return sorted(table["name"] for table in agent.subscription()["tables"])


def is_published(source, table):
    return bool(source.rows("select 1 from pg_publication_tables where tablename = %s", table))


@pytest.mark.parametrize("is_running", [True, False], ids=["reload", "restart"])
def test_added_table_is_copied_and_the_others_are_left_alone(source, target, agent, is_running):
    source.sql(items(100), LATE)
    select(agent, "item", on_gap="stop")
    start_and_catch_up(agent, "item")
    assert not target.has_table("late")
    untouched = row_versions(target, "item")
    if not is_running:
        agent.stop()
    source.sql("insert into late values (3, 'c')", "insert into item values (0, 'new')")
    select(agent, "item", "late", on_gap="stop")
    if not is_running:
        agent.start()
    catch_up(agent)
    assert untouched < row_versions(target, "item")
    assert (agent.table("public.late")["rows_copied"], reconciles(agent)) == (3, 0)
    replicate(agent, "update late set v = 'd'; delete from late where id = 1")


@pytest.mark.heavy
def test_tables_added_under_load_get_each_change_once(source, agent, chance):
    open_bank(source)
    select(agent, "pgbench_branches", on_gap="stop")
    start_and_catch_up(agent, "pgbench_branches")
    with customers(source, chance.randrange(2**31)):
        select(agent, "pgbench_*", on_gap="stop")
        agent.wait()
        let_customers_work(source, 50)
    catch_up(agent)


def test_table_added_while_a_writer_is_open_loses_no_row(source, target, agent):
    source.sql(items(1), LATE)
    select(agent, "item")
    start_and_catch_up(agent, "item")
    with source.session() as writer:
        writer.sql("begin; insert into late values (3, 'before')")
        select(agent, "item", "late")
        locked_out = f"{AGENT_SESSIONS} and wait_event_type = 'Lock'"
        wait_until(
            lambda: "written to public.late" in agent.log or source.count(locked_out), "the agent waits"
        )
        source.sql("set lock_timeout = '20s'", "insert into late values (4, 'beside')")
        writer.sql("insert into late values (5, 'after'); commit")
    catch_up(agent)
    assert ids(target, "late") == [1, 2, 3, 4, 5]


def test_crash_while_an_added_table_is_copied_loses_nothing_of_any_table(source, agent):
    source.sql(items(10), LATE)
    select(agent, "item")
    agent.once()
    select(agent, "item", "late")
    source.sql("update item set v = 'before'")
    agent.start(crash_at="range_written")
    agent.wait_for_crash()
    source.sql("delete from item where id = 1", "delete from late where id = 1")
    start_and_catch_up(agent)


@pytest.mark.parametrize(
    "without_it", [{"tables": ["item"]}, {"exclude_tables": ["la*"]}], ids=["unlisted", "excluded"]
)
def test_removed_table_keeps_its_rows_and_catches_up_if_it_returns(source, target, agent, without_it):
    source.sql(items(1), LATE)
    configure(agent)
    start_and_catch_up(agent)
    configure(agent, without_it)
    reload(agent)
    agent.wait()
    apply(agent, "delete from late where id = 1; insert into late values (3, 'c'); update item set v = 'new'")
    catch_up(agent, "item")
    assert ids(target, "late") == [1, 2]
    assert subscribed(agent) == ["public.item"]
    assert not is_published(source, "late")

    configure(agent)
    reload(agent)
    catch_up(agent)
    replicate(agent, "update late set v = 'd'")


def test_exclusion_of_a_table_that_is_not_there_gets_a_warning(source, agent):
    source.sql(items(1), LATE)
    configure(agent, {"exclude_tables": ["future", "late", "tmp_*"]})
    expected = "no table on the source matches future, so excluding it leaves nothing out"
    assert expected in agent.check().output
    start_and_catch_up(agent, "item")
    [warning] = agent.publication()["warnings"]
    assert expected in words_of(warning)


def test_tables_that_come_to_match_a_pattern_are_copied_unasked(source, target, agent):
    source.sql("create schema sales; create table sales.first (id int primary key)", LATE)
    select(agent, "sales.*", on_gap="stop")
    start_and_catch_up(agent, "sales.first")
    source.sql(
        "create table sales.born as select 1 n from generate_series(1, 3)",
        "alter table late set schema sales",
        "create table elsewhere (id int primary key)",
    )
    joined = ["sales.born", "sales.first", "sales.late"]
    wait_until(lambda: subscribed(agent) == joined, "the new tables have joined")
    source.sql("insert into sales.born values (1)", "delete from sales.late where id = 1")
    catch_up(agent, *joined)
    assert not target.has_table("elsewhere")


def test_table_that_stops_matching_a_pattern_is_let_go(source, target, agent):
    source.sql(items(1), LATE)
    select(agent, "item", "lat*", on_gap="stop")
    start_and_catch_up(agent)
    source.sql("alter table late rename to shelved")
    agent.wait()
    apply(agent, "delete from shelved", "update item set v = 'new'")
    catch_up(agent, "item")
    assert ids(target, "late") == [1, 2]
    assert subscribed(agent) == ["public.item"]
    assert not is_published(source, "shelved")


def test_table_that_is_made_anew_under_its_name_ends_equal(source, agent):
    source.sql(items(3))
    configure(agent)
    start_and_catch_up(agent)
    source.sql(f"drop table item; {items(2)}; update item set v = 'new'")
    catch_up(agent)
    replicate(agent, "insert into item values (3, 'later')")


def test_table_can_be_made_unlogged_once_it_is_let_go(source, agent):
    source.sql(items(1), LATE)
    select(agent, "item", "late")
    start_and_catch_up(agent)
    with pytest.raises(psycopg2.errors.ObjectNotInPrerequisiteState):
        source.sql("alter table late set unlogged")
    select(agent, "item")
    wait_until(lambda: not is_published(source, "late"), "the table is let go")
    source.sql("alter table late set unlogged")
    replicate(agent, "update item set v = 'new'")
